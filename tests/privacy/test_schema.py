import tomllib

import numpy as np
import pandas as pd
import pytest

from fedboost import FedBoostError, Run, load
from fedboost.base.config import Columns
from fedboost.data.declared import read_declared
from fedboost.data.rows import read_rows
from tests.privacy.consortium import SCHEMA, patients

DRAFT = "check --data rows.csv --target outcome --client site --write-schema schema.toml"


def test_a_draft_warns_hides_the_rare_and_runs(fedboost, tmp_path):
    rows = patients().assign(seen="2021-03-04", name=lambda t: [f"N. {n}" for n in t.index])
    rows.loc[0, ["ward", "age", "seen"]] = "prison", 101, "2023-05-06"
    rows.to_csv("rows.csv", index=False)
    assert "Review it before you share it" in fedboost(DRAFT, "--person", "patient")
    text = (tmp_path / "schema.toml").read_text(encoding="utf-8")
    columns = tomllib.loads(text)["columns"]
    assert "Review it before you share it" in text
    assert list(columns) == ["age", "dose", "ward", "seen"]
    assert columns["age"]["range"] == [20, 110]
    assert columns["ward"]["categories"] == ["north", "south", "süd"]
    assert list(map(str, columns["seen"]["range"])) == ["2021-01-01", "2024-01-01"]
    assert "may have been reviewed" in fedboost(DRAFT, fails=True)

    run = "run --data rows.csv --client site --joint --schema schema.toml --person patient"
    said = fedboost(run, "--epsilon", 2, "--models", "tests.support:linear_only")
    assert "ε = 2 and δ = 1e-05 for each person" in said
    assert "no real server sees it" in said
    assert Run.load("run").summary["privacy"]["person"] == "patient"
    assert "'patient'" in load("run").privacy
    fedboost("predict run rows.csv --out predictions.csv")
    assert len(pd.read_csv("predictions.csv")) == len(rows)
    assert "neither secure nor epsilon" in fedboost("compare run/experiment.toml", fails=True)


def test_values_outside_the_schema_are_clipped_or_missing(tmp_path):
    (tmp_path / "schema.toml").write_text(SCHEMA, encoding="utf-8")
    lines = [
        "Age,dose,ward,outcome,name",
        "140,old, north,ill,a",
        "-3,2.5,east,well,b",
        "9,1,süd,?,c",
    ]
    (tmp_path / "rows.csv").write_text("\n".join([*lines, "9,1,süd,dead,d"]), encoding="utf-8")
    settings = Columns(target="outcome", schema=tmp_path / "schema.toml")
    rows, notes = read_rows(tmp_path / "rows.csv", settings)
    assert list(rows.X) == ["age", "dose", "ward"]
    np.testing.assert_equal(rows.X[["age", "dose"]].to_numpy(), [[100, np.nan], [0, 2.5]])
    assert rows.X["ward"].fillna("").tolist() == ["north", ""]
    assert rows.y.tolist() == ["ill", "well"]
    assert all(word in " ".join(notes) for word in ("clipped", "'old'", "'east'", "'dead'"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[0, 100]", "[100, 0]", "columns.age: a range is"),
        ("[0, 100]", "[0, inf]", "columns.age: a range is"),
        ("{ range = [0, 100] }", "[0, 100]", "columns.age: write it as"),
        ("gaps", "gap", "columns.dose.gap: unknown key"),
        ('"south"', '"north "', "is there twice"),
        ("dose =", "AGE =", "'AGE' is there twice"),
        ('["ill", "well"]', '["ill"]', "two or more"),
        ("[target]", "[targets]", "target: it is missing"),
        ("format = 1", "format = 2", "format"),
        ('"north",', '"north"', "line 10"),
    ],
)
def test_a_fault_in_the_file_is_named(tmp_path, old, new, cause):
    (tmp_path / "schema.toml").write_text(SCHEMA.replace(old, new), encoding="utf-8")
    with pytest.raises(FedBoostError, match=cause):
        read_declared(tmp_path / "schema.toml")
