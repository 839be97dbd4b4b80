"""A model reads new rows as it read its training rows, and each row by itself."""

import json
import shutil
from datetime import date
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fedboost import FedBoost, FedBoostError, Pool, load, simulate
from fedboost.base.config import Data
from fedboost.cli.predict import score_file
from fedboost.data.new_rows import as_read_at_site
from fedboost.data.sources import open_clients
from fedboost.models.ensemble import mixture
from tests.support import linear_only

FIXTURES = Path(__file__).parents[1] / "fixtures"
STYLES = {  # the separator, the marks of thousands and decimals, and the dates
    "german": (";", ".,", "%d.%m.%Y"),
    "british": ("\t", ",.", "%d/%m/%Y"),
    "american": (",", ",.", "%m/%d/%Y"),
    "plain": (",", " .", "%Y-%m-%d"),
}
CODES = ["1.1", "1.10", "V"]


def written(rows, style):
    separator, marks, dates = STYLES[style]
    table = pd.DataFrame(rows, columns=["pay", "day", "code", "y"][: len(rows[0])], dtype=object)
    spelling = str.maketrans(",.", marks)
    table["pay"] = [f"{pay:,}".translate(spelling) if pay else "" for pay in table["pay"]]
    table["day"] = [day.strftime(dates) if day else "" for day in table["day"]]
    return table.to_csv(sep=separator, index=False)


def training_rows():
    for at in range(60):
        pay, day = 1000 + 37.5 * at, pd.Timestamp("2024-01-01") + pd.Timedelta(days=at * at % 97)
        yield pay, day, CODES[at % 3], pay / 100 + day.day_of_year + 50 * (at % 3)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The model of a file in a style, and a path for new rows."""
    folder = tmp_path_factory.mktemp("styles")

    @cache
    def train(*styles):
        (sites := folder / "-".join(styles)).mkdir()
        for style in styles:
            (sites / f"{style}.csv").write_text(written(list(training_rows()), style))
        clients = open_clients(Data(data=sites, target="y", task="regression")).clients
        return simulate(FedBoost(task="regression"), clients, 1, models=linear_only).ensemble

    return train, folder / "new.csv"


def scored(model, path, text, **flags):
    path.write_text(text)
    return score_file(model, path, flags)["prediction"].tolist()


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(list(STYLES)),
    st.lists(
        st.tuples(
            st.sampled_from([None, 5, 1234, 1.234, 12.5, 20500, 1234.5]),
            st.none() | st.dates(date(2024, 1, 1), date(2024, 2, 20)),
            st.sampled_from([*CODES, None]),
        ),
        min_size=2,
        max_size=5,
    ),
    st.integers(1, 4),
)
def test_a_file_scores_the_same_whole_in_pieces_and_row_by_row(trained, style, rows, size):
    train, path = trained
    truth = train(style).predict(pd.DataFrame(rows, columns=["pay", "day", "code"]))
    for step in {len(rows), size, 1}:
        pieces = (written(rows[at : at + step], style) for at in range(0, len(rows), step))
        answers = [answer for text in pieces for answer in scored(train(style), path, text)]
        assert answers == pytest.approx(truth)


@pytest.mark.parametrize(
    ("styles", "rows", "flag"),
    [
        (["plain"], "1.234;;V\n2,5;;V", "--decimal"),
        (["plain"], "1,234;;V", "--decimal"),
        (["plain"], "1;01.02.2024;V\n1;02.13.2024;V", "--dates"),
        (["plain"], "1;01/02/2024;V\n1;13/02/2024;V", "--dates"),
        (["german"], "1.234;;V\n2.5;;V", "--decimal"),
        (["british"], "1;01/02/2024;V\n1;02/13/2024;V", "--dates"),
        (["german", "american"], "1.234;;V", "--decimal"),
        (["german", "american"], "1;01/02/2024;V", "--dates"),
    ],
)
def test_a_cell_in_doubt_is_refused(trained, styles, rows, flag):
    train, path = trained
    with pytest.raises(FedBoostError, match=flag):
        scored(train(*styles), path, f"pay;day;code\n{rows}\n")


def test_flags_win_and_a_sites_own_model_reads_as_the_site_does(trained):
    train, path = trained
    model, text = train("german", "american"), "pay;day;code\n1.234;01/02/2024;V\n"
    truth = model.predict(pd.DataFrame({"pay": [1234], "day": ["2024-02-01"], "code": ["V"]}))
    assert scored(model, path, text, decimal=",", dates="day-first") == pytest.approx(truth)
    site = open_clients(Data(data=path.parent / "german-american", target="y")).clients["german"]
    own = mixture(model.pool, model.weights, as_read_at_site(model.schema.for_clients(), site.X))
    assert scored(own, path, text) == pytest.approx(truth)


def test_a_file_of_one_column_may_have_decimal_commas(tmp_path):
    pay = pd.DataFrame({"pay": np.arange(20.0)})
    model = simulate(FedBoost([Ridge(0).fit(pay, 2 * pay["pay"])]), {"a": (pay, pay)}, 1).ensemble
    assert scored(model, tmp_path / "t.csv", "pay\n1,5\n2,25\n") == pytest.approx([3, 4.5])


def test_keys_are_carried_as_text_and_unknown_categories_are_named(trained, capsys):
    train, path = trained
    path.write_text("id,pay,day,code\n007,1,,V\n,,,\n\n=1+2,2,,v\nNA,3,,1.1\n")
    table = score_file(train("plain"), path, {}, ["ID"])
    assert table["id"].tolist() == ["007", "", "'=1+2", "NA"] and table["prediction"].notna().all()
    assert "'code': 25.0% of the rows (1 of 4) hold a category that" in capsys.readouterr().err


def test_empty_rows_below_the_data_count_unless_the_file_has_the_target(fedboost):
    fedboost("run --data table.csv --target outcome --client site --rounds 1 --contributors 1")
    for rows, text in {
        3: "age,dose,ward\n,,\n50,1,north\n,,",
        2: "age,dose,ward,outcome\n,,,\n50,1,north,ill\n,,,",
    }.items():
        Path("new.csv").write_text(text)
        assert len(fedboost("predict run new.csv").split()) == 1 + rows


def test_a_pools_text_and_the_runs_settings_reach_predict(fedboost):
    X = pd.DataFrame({"x0": np.arange(40.0), "x2": ["01", "1"] * 20})
    encoder = make_column_transformer((OneHotEncoder(), ["x2"]), remainder="passthrough")
    model = make_pipeline(encoder, Ridge()).fit(X, y := X["x0"] + 9 * (X["x2"] == "01"))
    Pool([model]).save("models")
    rows = X.assign(x1=y).replace({"x2": {"1": "один"}}).sort_index(axis=1)
    options = {"sep": ":", "header": False, "index": False}
    rows.to_csv("rows.csv", encoding="cp1251", **options)
    flags = "--no-header --separator : --encoding cp1251 --map x2:один=1 --target x1"
    fedboost(f"run --data rows.csv {flags} --pool models --rounds 1 --clients 2")
    rows.drop(columns="x1").to_csv("new.csv", **options)
    for file in ("rows.csv", "new.csv"):
        answers = fedboost(f"predict run/model.fedboost {file}").split()[1:]
        assert list(map(float, answers)) == pytest.approx(model.predict(X))


def test_a_folder_of_format_1_still_knows_its_decimal_mark(fedboost):
    shutil.copytree(FIXTURES / "format-1/finished", "run")
    with Path("run/experiment.toml").open("a") as file:
        file.write('decimal = ","\n')
    Path("new.csv").write_text("age;dose;ward\n50;1,234;north\n")
    truth = load("run").predict_proba(pd.DataFrame({"age": [50], "dose": 1.234, "ward": "north"}))
    assert float(fedboost("predict run new.csv").split(",")[-1]) == pytest.approx(truth[0, -1])


def test_a_model_of_format_2_opens(tmp_path):
    stored = json.loads((FIXTURES / "format-2/model.json").read_text())
    answers = scored(load(FIXTURES / "format-2/model.fedboost"), tmp_path / "t.csv", stored["rows"])
    assert answers == pytest.approx(stored["predictions"])


@pytest.mark.parametrize("carried", ["", "--carry site"])
def test_overwrite_replaces_predictions_and_nothing_else(fedboost, carried):
    fedboost("run --data table.csv --target outcome --client site --rounds 1 --contributors 1")
    for _ in range(2):
        fedboost(f"predict run table.csv --out scored.csv --overwrite {carried}")
    Path("notes.csv").write_text("mine")
    refusal = fedboost("predict run table.csv --out notes.csv --overwrite", fails=True)
    assert "not a file that fedboost wrote" in refusal
    assert Path("notes.csv").read_text() == "mine"
