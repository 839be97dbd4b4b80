"""XGBoost, LightGBM, CatBoost and PyTorch, as their users have them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fedboost import FedBoost, FedBoostError, Pool, simulate
from tests.models.boosted import COLUMNS, SUFFIXES, TABLE, TARGETS, fitted, save, unfitted

TORCH = Path(__file__).parents[1] / "fixtures/torch"
NEW_PROCESS = """
import pathlib, numpy, pandas, fedboost
for path in pathlib.Path().glob("*.fedboost"):
    model = fedboost.load(path)
    answer = getattr(model, "predict_proba", model.predict)
    numpy.save(path.stem, answer(pandas.read_csv("rows.csv")))
"""


def alone(pool, target):
    return simulate(FedBoost(pool), {"a": (TABLE[sorted(COLUMNS)], TARGETS[target])}, 1)


def test_objects_and_files_give_their_own_answers_in_a_new_process(tmp_path):
    expected = {}
    for library, suffix in SUFFIXES.items():
        for target in TARGETS:
            model, own = fitted(library, target)
            file = tmp_path / f"{library}-{target}{suffix}"
            save(model, file)
            for form, pool in ("object", Pool([model])), ("file", Pool.load(file)):
                alone(pool, target).ensemble.save(tmp_path / f"{file.stem}-{form}.fedboost")
                floored = own if own.ndim == 1 else 0.999 * own + 0.001 / own.shape[1]
                expected[f"{file.stem}-{form}"] = floored
    TABLE.to_csv(tmp_path / "rows.csv", index=False)
    subprocess.run([sys.executable, "-c", NEW_PROCESS], cwd=tmp_path, check=True)
    for name, answers in expected.items():
        assert np.load(tmp_path / f"{name}.npy") == pytest.approx(answers, abs=1e-6), name


@pytest.mark.parametrize("library", SUFFIXES)
def test_a_file_that_is_cut_short_is_named(library, tmp_path):
    file = tmp_path / f"model{SUFFIXES[library]}"
    save(fitted(library, "two")[0], file)
    file.write_bytes(file.read_bytes()[:900])
    with pytest.raises(FedBoostError, match=file.name):
        Pool.load(tmp_path)


@pytest.mark.parametrize("library", SUFFIXES)
def test_clients_fit_them_with_five_rows_in_a_leaf(library):
    X = TABLE[COLUMNS][:60]
    y = TABLE["outcome"][:60]
    loose = {"xgboost": {"min_child_weight": 0}, "lightgbm": {"min_child_samples": 1}}
    chosen = {"own": unfitted(library, True, **loose.get(library, {}))}
    run = simulate(FedBoost(cross_fit=True), {"a": (X, y)}, 1, models=lambda task: chosen)
    (packed,) = run.pool.packed
    assert packed.header.format == "booster"
    assert run.ensemble.score(X, y) > max(y.value_counts(normalize=True))
    terms = packed.model.preparation.terms(run.ensemble._table(X).encoded(packed.header.features))
    booster = packed.model.booster
    if library == "catboost":
        assert min(booster.get_leaf_weights()[booster.get_leaf_values() != 0]) >= 5
    else:
        rows = packed.model.library.DMatrix(terms) if library == "xgboost" else terms
        for tree in booster.predict(rows, pred_leaf=True).T:
            assert np.unique(tree, return_counts=True)[1].min() >= 5


def test_categories_that_xgboost_garbles_are_refused():
    X = TABLE[COLUMNS].replace("west", "süd").astype({"ward": "category"})
    with pytest.raises(FedBoostError, match="cut short the categories of 'ward'"):
        Pool([unfitted("xgboost", True).fit(X, TARGETS["two"])])


def test_pytorchs_default_export_has_a_second_file_logits_and_two_inputs(tmp_path):
    expected = json.loads((TORCH / "expected.json").read_text())
    X = np.array(expected["rows"])
    own = np.array(expected["probabilities"])
    shutil.copy(TORCH / "network.onnx", tmp_path)
    with pytest.raises(FedBoostError, match=r"weights are in network\.onnx\.data; put that file"):
        Pool.load(tmp_path)
    shutil.copy(TORCH / "network.onnx.data", tmp_path)
    run = simulate(FedBoost(Pool.load(tmp_path)), {"a": (X, np.arange(12) % 3)}, 1)
    assert run.ensemble.predict_proba(X) == pytest.approx(0.999 * own + 0.001 / 3, abs=1e-6)
