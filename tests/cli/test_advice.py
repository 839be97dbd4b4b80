"""Each piece of advice that names a flag is followed, as it is written, and the fault is gone."""

import re
import shlex
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xgboost
from click.testing import CliRunner

from fedboost.base.errors import FedBoostError
from fedboost.cli.main import cli

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "site": np.resize(["a", "b"], 120),
        "age": RNG.integers(20, 80, 120).astype(str),
        "sex": RNG.choice(["F", "M"], 120),
        "died": RNG.choice(["no", "yes"], 120),
    }
)
CHECK = "check --data t.csv --client site --target died"
RUN = "run --data t.csv --client site --target died --models tests.support:linear_only"
EXACT = f"{RUN} --method exact --importance 0"


def said(line):
    try:
        result = CliRunner().invoke(cli, shlex.split(line), catch_exceptions=False)
    except FedBoostError as error:
        return f"Error: {error}"
    return " ".join(result.output.split())


def with_cells(column, *cells, **options):
    def write():
        rows = ROWS.copy()
        rows.loc[range(3, 3 + len(cells)), column] = cells
        rows.to_csv("t.csv", index=False, **options)

    return write


def with_column(**columns):
    return lambda: ROWS.assign(**columns).to_csv("t.csv", index=False)


def as_text(text, encoding="utf-8"):
    return lambda: Path("t.csv").write_text(text, encoding=encoding)


def on_second_sheet():
    book = openpyxl.Workbook()
    book.active.append(["notes", "on the study"])
    book.active.append(["none", "at all"])
    sheet = book.create_sheet("rows")
    for row in [list(ROWS), *ROWS.to_numpy().tolist()]:
        sheet.append(row)
    book.save("t.xlsx")


def with_swapped_booster():
    rows = ROWS.assign(age=ROWS["age"].astype(int)).drop(columns="sex")
    rows.assign(died=np.where(rows["age"] > 50, "yes", "no")).to_csv("t.csv", index=False)
    xgboost.XGBClassifier(n_estimators=3).fit(rows[["age"]], rows["age"] <= 50).save_model("m.json")


def with_model(write_new=lambda: None, rows=ROWS):
    def write():
        rows.to_csv("t.csv", index=False)
        said(EXACT)
        write_new()

    return write


SCORES = RNG.normal(50, 5, 120).round(1)
CSV = ROWS.to_csv(index=False)
THREE = ROWS.assign(died=RNG.choice([*"abc"], 120))
# How to make the fault, the command, its symptom, the advice, and what the user must fill in.
CASES = {
    "strays": (with_cells("age", "n/k", "lost"), CHECK, "is not a number", "--stray-as-missing"),
    "bounds": (with_cells("age", "> 89", "<=18"), CHECK, "is not a number", "--map '.*=18'"),
    "words": (with_cells("age", "old"), CHECK, "is not a number", "--categorical '.*?'"),
    "twins": (with_cells("age", "1.1", "1.10"), CHECK, "one number", "--categorical '.*?'"),
    "decimal": (with_cells("age", "1,234"), CHECK, "may be", "--decimal ,"),
    "dates": (with_column(seen="01/02/2024"), CHECK, "may start", "--dates day-first"),
    "spelling": (with_cells("sex", "f", "f"), CHECK, "holds both", "--map '.*?'"),
    "labels": (with_cells("died", *["Yes"] * 9), CHECK, "look alike", "--map '[^:]*?'"),
    "placeholder": (with_cells("age", *["999.0"] * 12), CHECK, "holds 999", "--map '.*?'"),
    "target": (
        with_column(died=np.r_[9999, SCORES[1:]]),
        CHECK,
        "target holds",
        "--map '.*?'",
    ),
    "label 99": (
        with_column(died=np.resize([0, 1, 1, 99, 0], 120)),
        CHECK,
        "target holds",
        "--task classification",
    ),
    "leak": (with_column(end=ROWS["died"]), CHECK, "gives the target away", "--drop '.*?'"),
    "follow-up": (with_column(time=SCORES), CHECK, "follow-up time", "--drop '.*?'"),
    "header": (
        as_text("3,1\n4,0\n" * 9),
        "check --data t.csv --target x1",
        "looks like data",
        "--no-header",
    ),
    "encoding": (as_text(CSV, "utf-16-le"), CHECK, "not text", "--encoding utf-16-le"),
    "sheet": (on_second_sheet, CHECK.replace("csv", "xlsx"), "no column", "--sheet", "rows"),
    "no target": (as_text(CSV), "check --data t.csv", "name what to", "--target", "died"),
    "no text": (as_text(CSV), "check --data t.csv --task text", "name its", "--text", "sex"),
    "order": (
        with_swapped_booster,
        "run --data t.csv --client site --target died --pool m.json --rounds 1",
        "contradict",
        "--pool-labels '.*?'",
    ),
    "new spelling": (
        with_model(with_cells("sex", "m")),
        "predict run t.csv",
        "never saw",
        "--map '.*?'",
    ),
    "threshold": (
        with_model(rows=THREE),
        "predict run t.csv --threshold 0.2",
        "needs a label",
        "'c=0.2'",
    ),
    "overwrite": (with_model(), EXACT, "holds a finished run", "--overwrite"),
    "deploy": (
        as_text(CSV),
        "deploy --sites a --sites b --text sex",
        "cannot be secure",
        "--no-secure",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_advice_is_right_when_followed(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "2000")
    monkeypatch.setattr("fedboost.runs.report.page.write_report", lambda *_: None)  # which is slow
    make, line, symptom, advice, *filled = CASES[case]
    make()
    before = said(line)
    assert symptom in before
    flags = re.search(advice, before)[0]
    after = said(" ".join([line.removesuffix(" 0.2"), flags, *filled]))  # a threshold is replaced
    assert symptom not in after and "Error" not in after and "matches no cell" not in after
