"""Exports are run by onnxruntime alone, on rows that they were not checked on."""

import csv
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fedboost import FedBoost, Pool, load, simulate
from fedboost.models.joint import settings
from tests.models import boosted
from tests.models.test_boosters import TORCH
from tests.support import table


def answers(model, file):
    session = onnxruntime.InferenceSession(model)
    with Path(file).open(encoding="utf-8") as lines:
        rows = list(csv.DictReader(lines))
    feed = {}
    for each in session.get_inputs():
        cells = [[row[each.name]] for row in rows]
        if each.name == "day":
            cells = np.array(cells, "datetime64[D]").astype(float)
        elif each.type != "tensor(string)":
            cells = np.array([[float(cell or "nan")] for (cell,) in cells])
        feed[each.name] = np.array(cells, object if each.type == "tensor(string)" else float)
    return dict(
        zip((each.name for each in session.get_outputs()), session.run(None, feed), strict=True)
    )


def assert_alike(fedboost, run="run", like="table.csv", new="new.csv", flags=""):
    said = fedboost(f"export {run} --like {like} --overwrite {flags}")
    expected = pd.read_csv(io.StringIO(fedboost(f"predict {run} {new} {flags}")))
    found = answers("model.onnx", new)
    if "prediction" in found:
        assert found["prediction"] == pytest.approx(expected["prediction"], rel=1e-5, abs=1e-6)
    else:
        assert list(found) == ["label", "probabilities"]
        assert found["probabilities"] == pytest.approx(
            expected.to_numpy()[:, 1:].astype(float), abs=1e-5
        )
        assert found["label"].tolist() == expected["prediction"].tolist()
    return said


def visits(seed):
    frame = table(seed)
    frame["day"] = (
        np.datetime64("2024-01-01") + frame["age"].to_numpy(int) * 3 + np.arange(240) % 40
    )
    frame["stage"] = np.where(frame["age"] > 65, "late", frame["outcome"])
    frame.loc[::7, "ward"] = "?"
    frame.loc[::11, "dose"] = -999
    frame.loc[1::13, "ward"] = "Nord"
    return frame


@pytest.mark.long
@pytest.mark.parametrize(
    "flags",
    [
        "--target outcome --drop stage --method exact",
        pytest.param("--target stage --drop outcome --method exact", marks=pytest.mark.slow),
        "--target age --task regression --method exact",
        pytest.param("--target outcome --drop stage --joint", marks=pytest.mark.slow),
        "--target stage --drop outcome --joint",
        "--target age --task regression --joint",
    ],
)
def test_shared_and_own_models_take_raw_columns(fedboost, flags):
    visits(0).to_csv("table.csv", index=False)
    new = visits(1)
    new.loc[::10, "ward"] = "east"
    new.loc[3, "dose"] = 1e9
    new.loc[4, "ward"] = ""
    new.to_csv("new.csv", index=False)
    fedboost(
        f"run --data table.csv --client site {flags} --missing ? --missing -999 --map Nord=north"
    )
    assert "Warning" not in assert_alike(fedboost)
    assert_alike(fedboost, flags="--client bern")


def test_categories_past_a_columns_cells_under_masks(fedboost, monkeypatch):
    pace_for = settings.pace_for
    monkeypatch.setattr(settings, "pace_for", lambda each: replace(pace_for(each), most_trees=10))
    rng = np.random.default_rng(0)
    codes = rng.permutation(3000) % 300
    effects = rng.normal(size=300)
    frame = pd.DataFrame({"postcode": [f"P{code}" for code in codes], "site": codes % 3})
    frame.assign(y=effects[codes] + rng.normal(0, 0.5, 3000)).to_csv("table.csv", index=False)
    pd.DataFrame({"postcode": [f"P{code}" for code in range(301)]}).to_csv("new.csv", index=False)
    fedboost("run --data table.csv --client site --target y --joint --secure --test-fraction 0")
    assert_alike(fedboost)
    with pytest.warns(UserWarning, match=r"\(1 of 301\).*'P300'"):
        load("run").predict(pd.read_csv("new.csv"))
    found = answers("model.onnx", "new.csv")["prediction"]
    assert np.mean((found[:300] - effects) ** 2) < 0.06  # a mean of ten rows has 0.025


@pytest.mark.parametrize("target", boosted.TARGETS)
def test_boosters_given_and_fitted(fedboost, target):
    boosted.TABLE.to_csv("table.csv", index=False)
    table(1).replace("süd", "west").to_csv("new.csv", index=False)
    given = {name: boosted.fitted(name, target)[0] for name in ("xgboost", "lightgbm")}
    chosen = {name: boosted.unfitted(name, target != "number") for name in boosted.SUFFIXES}
    clients = {"a": (boosted.TABLE[boosted.COLUMNS], boosted.TARGETS[target])}
    strategy = FedBoost(given, contributors=1, method="paper")
    run = simulate(strategy, clients, 1, models=lambda task: chosen, prune_tolerance=None)
    run.ensemble.save("model.fedboost")
    assert "5 predictors" in assert_alike(fedboost, "model.fedboost")


def test_scikit_learn_models_go_through_their_converter(fedboost):
    frame = table()
    table(1).to_csv("new.csv", index=False)
    X = frame[["ward", "age"]]
    columns = make_column_transformer((OneHotEncoder(), ["ward"]), (StandardScaler(), ["age"]))
    given = [make_pipeline(columns, LogisticRegression()).fit(X, frame["outcome"])]
    run = simulate(FedBoost(given), {"a": (X, frame["outcome"])}, 1)
    run.ensemble.save("model.fedboost")
    assert_alike(fedboost, "model.fedboost")
    clients = {"a": (frame[["ward", "dose"]], frame["age"])}
    chosen = {"net": MLPRegressor(hidden_layer_sizes=[4])}
    simulate(FedBoost(), clients, 1, models=lambda task: chosen).ensemble.save("model.fedboost")
    assert_alike(fedboost, "model.fedboost")


def test_pytorchs_export_is_set_into_it(fedboost):
    X = np.column_stack([np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) % 3])
    pd.DataFrame(X, columns=["x0", "x1", "x2"]).to_csv("new.csv", index=False)
    run = simulate(FedBoost(Pool.load(TORCH / "network.onnx")), {"a": (X, np.arange(30) % 3)}, 1)
    run.ensemble.save("model.fedboost")
    assert_alike(fedboost, "model.fedboost", like="new.csv")


def test_what_cannot_be_exported_is_named_with_its_cost(fedboost):
    boosted.TABLE.assign(outcome=boosted.TARGETS["two"]).to_csv("table.csv", index=False)
    Pool({name: boosted.fitted(name, "two")[0] for name in ("catboost", "xgboost")}).save("pool")
    fedboost(
        "run --data table.csv --target outcome --client site --pool pool --method paper --rounds 1"
    )
    refusal = fedboost("export run --like table.csv", fails=True)
    assert "'catboost', with 50.0% of the weight: only CatBoost can" in refusal
    own = [boosted.fitted(name, "two")[1] for name in ("catboost", "xgboost")]
    loss = -np.log(0.999 * own[1][np.arange(400), boosted.TARGETS["two"]] + 0.0005).mean()
    assert f"to {loss:.4f}." in refusal
    assert not Path("model.onnx").exists()
    fedboost("export run --like table.csv --partial")
    found = answers("model.onnx", "table.csv")["probabilities"]
    assert found == pytest.approx(0.999 * own[1] + 0.0005, abs=1e-5)


def test_it_warns_of_lacking_categories_and_keeps_rare_ones_and_files_to_itself(fedboost):
    fedboost("run --data table.csv --target outcome --client site --rounds 2")
    frame = table().query("ward != 'south'").reset_index(drop=True)
    frame.loc[0, "ward"] = "Anna's room"
    frame.to_csv("few.csv", index=False)
    assert "lacks 1 of the 3 categories" in fedboost("export run --like few.csv")
    assert b"Anna" not in Path("model.onnx").read_bytes()
    assert "give --overwrite" in fedboost("export run --like few.csv", fails=True)
    line = "export run --like few.csv --out table.csv --overwrite"
    assert "not a file that fedboost wrote" in fedboost(line, fails=True)
    frame.drop(columns="age").to_csv("few.csv", index=False)
    assert "lacks these columns: age" in fedboost("export run --like few.csv --out a", fails=True)
