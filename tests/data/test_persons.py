"""A person's rows are found, and stay together."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fedboost
from fedboost import ClientData, FedBoost, simulate
from fedboost.base.config import Data
from fedboost.base.errors import FedBoostError
from fedboost.core.personal import gain
from fedboost.data.check import NO_PERSONS, examine
from fedboost.data.client_rows import ClientRows
from fedboost.data.persons import person_columns
from fedboost.data.sources import open_clients
from fedboost.runs.folder import RunFolder
from tests.support import linear_only


def visits(persons=120, each=4, seed=0):
    """Nothing predicts the outcome, but a person's rows are easy to know again."""
    rng, who = np.random.default_rng(seed), np.repeat(np.arange(persons), each)
    return pd.DataFrame(
        {
            "site": np.array(["a", "b"])[who % 2],
            "code": [f"K{at}" for at in who],
            "sex": rng.choice(["f", "m"], persons)[who],
            "height": rng.normal(170, 9, persons).round(1)[who],
            "weight_kg": rng.normal(75, 12, persons).round(1)[who],
            "pulse": rng.normal(70, 9, len(who)).round(),
            "year": np.tile(2001 + np.arange(each), persons),
            "ill": rng.integers(0, 2, persons)[who],
        }
    )


def found_in(table):
    return person_columns(table.drop(columns=["site", "ill"]), table["ill"].to_numpy())


def test_a_column_of_any_name_is_found_by_what_stays_constant_within_it():
    assert found_in(visits()) == ("code",)
    assert found_in(visits().assign(code=lambda t: t["code"].str[1:].astype(int))) == ("code",)


def test_without_that_column_the_rows_that_agree_are_found():
    assert found_in(visits().drop(columns="code")) == ("height", "sex", "weight_kg")
    near = visits(400, 6).drop(columns=["code", "year"])
    near["pulse"] = (near["pulse"] / 3 + 2 * near["height"]).round()  # often the same at two visits
    assert found_in(near) == ("height", "sex", "weight_kg")


@pytest.mark.parametrize("name", ["postcode", "sector"])
def test_a_place_is_no_person(name):
    table, rng = visits(600, 1).drop(columns="code"), np.random.default_rng(1)
    places = rng.integers(0, 150, 600)
    table[name] = [f"Z{at}" for at in places]
    table = table.assign(deprivation=rng.random(150)[places], rainfall=rng.random(150)[places])
    assert found_in(table) == ()


def test_rows_that_repeat_by_chance_are_no_persons():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 4, (2000, 4)), columns=[*"abcd"])
    assert person_columns(table, (table.sum(axis=1) > 6).to_numpy()) == ()


@pytest.mark.parametrize(
    ("columns", "settings"),
    [((), {}), ((), {"person": "code"}), ((), {"drop": "code"}), (("code",), {})],
)
def test_no_person_is_in_two_folds_or_on_both_sides_of_the_split(write, columns, settings):
    file = write(visits().drop(columns=[*columns]))
    for client in open_clients(
        Data(data=file, target="ill", client="site", **settings)
    ).clients.values():
        rows, test = ClientRows.training(client), ClientRows.test(client)
        who, tested = (set(zip(r.X["height"], r.X["weight_kg"], strict=True)) for r in (rows, test))
        assert tested and not who & tested
        folds = rows.X.assign(fold=rows.folds(0), half=rows.fitting_half(0))
        assert folds.groupby(["height", "weight_kg"])[["fold", "half"]].nunique().eq(1).all().all()


def test_a_test_group_reaches_the_folds(write):
    table = visits(240, 1).assign(ward=np.arange(240) // 16)
    settings = Data(data=write(table), target="ill", client="site", test_group="ward")
    rows = ClientRows.training(open_clients(settings).clients["a"])
    folds = pd.Series(rows.folds(0)).groupby(rows.X["ward"].to_numpy())
    assert folds.nunique().eq(1).all() and folds.first().nunique() == 3


def test_a_row_that_names_no_person_is_one_of_its_own(write):
    table = visits(30, 2).assign(code=lambda t: t["code"].where(t.index >= 20, "NA"))
    settings = Data(data=write(table), target="ill", partition="iid", clients=1, test_fraction=0)
    (client,) = open_clients(settings.model_copy(update={"person": "code"})).clients.values()
    assert len(set(ClientRows.training(client).persons)) == 20 + 20


def test_the_plain_run_is_not_fooled_by_knowing_persons_again():
    run = fedboost.run(visits(), target="ill", client="site", models="tests.support:linear_only")
    score, new = run.summary["test"]["ensemble"], visits(500, 1, seed=9)
    given = run.ensemble.predict_proba(new)[np.arange(500), new["ill"]]
    assert score["rows"] == 4 * score["persons"]
    assert score["loss"] > 0.6 and -np.log(given).mean() < np.log(2) + 0.06
    assert "code" not in run.ensemble.required_columns
    assert any("'code' names persons" in note for note in run.summary["notes"])


def test_it_is_said_what_to_do_without_persons_and_when_the_test_knows_them(write):
    settings = {"target": "ill", "client": "site"}
    assert examine(Data(data=write(visits(200, 1)), **settings)).persons == (NO_PERSONS,)
    found = examine(Data(data=write(visits()), test_latest="year", **settings))
    assert "persons who have training rows too: 120 of 120" in " ".join(found.warnings)


def test_a_named_column_must_be_there():
    table = visits()
    with pytest.raises(FedBoostError, match="no column 'who'"):
        simulate(FedBoost(person="who"), {"a": (table.drop(columns="ill"), table["ill"])}, 1)


def test_an_interval_by_person_is_the_t_interval_of_their_means():
    differences = np.random.default_rng(0).normal(0.1, 1, (30, 5))
    groups = np.repeat(np.arange(30), 5)
    found = gain(differences.ravel() + 9, np.full(150, 9.0), np.ones(150), groups=groups)
    expected = stats.ttest_1samp(differences.mean(axis=1), 0).confidence_interval()
    assert found[1:] == pytest.approx(tuple(expected))


@pytest.mark.parametrize("secure", [False, True])
def test_copying_each_test_row_changes_no_interval(secure):
    def summary(copies):
        clients = {}
        for name, rows in visits(400, 1).drop(columns="code").groupby("site"):
            X, y = rows.drop(columns=["site", "ill"]), rows["ill"].to_numpy()
            tested = np.repeat(np.arange(160, 200), copies)
            clients[name] = ClientData(name, X[:160], y[:160], test=(X.iloc[tested], y[tested]))
        strategy = FedBoost(joint=True, secure=True) if secure else FedBoost(method="exact")
        return simulate(strategy, clients, models=linear_only, importance=0).summary

    once, often = summary(1), summary(8)
    for one, many in zip(once["sites"], often["sites"], strict=True):
        assert many["shared_gain"] == pytest.approx(one["shared_gain"])
        assert many["test_persons"] == one["test_rows"]
    margin = once["test"]["site_rate"]["margin"]
    assert often["test"]["site_rate"]["margin"] == pytest.approx(margin)
    if secure:
        assert often["privacy"]["margins"] == pytest.approx(once["privacy"]["margins"])


@pytest.mark.parametrize("secure", [False, True])
def test_an_unfinished_run_that_was_split_by_rows_begins_again(tmp_path, monkeypatch, secure):
    monkeypatch.setattr("fedboost.runs.report.page.write_report", lambda *_: None)  # which is slow
    keys = {"target": "ill", "client": "site", "models": "tests.support:linear_only"}
    keys |= {"out": (out := tmp_path / "run"), "secure": secure, "importance": 0}
    with monkeypatch.context() as earlier:
        earlier.setattr("fedboost.data.populations.person_columns", lambda *_: ())
        fedboost.run(visits(60), **keys)
    stored = json.loads((out / "setup.json").read_text())
    del stored["setup"]["by_person"]
    RunFolder(out).write("setup.json", json.dumps(stored, separators=(",", ":")))
    with pytest.raises(FedBoostError, match="cannot resume"):
        fedboost.run(visits(60), **keys, resume=True)
    (out / "summary.json").unlink()
    score = fedboost.run(visits(60), **keys, resume=True).summary["test"]["ensemble"]
    assert score["rows"] == 4 * score["persons"]
