"""A given model's labels are never guessed in silence, and boosters agree with their libraries."""

import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
import xgboost
from onnx import TensorProto, helper
from scipy.sparse import csr_array
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LinearRegression

import fedboost
from fedboost import FedBoost, Pool, simulate
from fedboost.base.errors import FedBoostError
from fedboost.models.vetting import pool_task
from fedboost.strategies.stages.label_order import plainly_better_order

X = np.random.default_rng(0).normal(size=(240, 3)) * 5
PLACES = X.argmax(axis=1)
SIZES = np.array(["small", "medium", "large"])
LIGHT = {"verbose": -1, "n_jobs": 1, "n_estimators": 10}


def onnx_file(path, nodes, inputs, width):
    output = helper.make_tensor_value_info("p", TensorProto.FLOAT, ["rows", width])
    tensors = [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in inputs.items()]
    graph = helper.make_graph(nodes, "g", tensors, [output])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )
    return path


@pytest.fixture
def net(tmp_path):
    """It gives each row the place of its greatest column."""
    nodes = [helper.make_node("Softmax", ["x"], ["p"])]
    return onnx_file(tmp_path / "net.onnx", nodes, {"x": ["rows", 3]}, 3)


def run(pool, y, rows=slice(None), **settings):
    clients = {name: (X[rows][at::2], y[rows][at::2]) for at, name in enumerate("ab")}
    return simulate(FedBoost(pool, **settings), clients, 2)


@pytest.mark.parametrize("settings", [{}, {"method": "exact"}, {"secure": True}])
def test_an_order_that_the_rows_contradict_stops_the_run(net, settings):
    with pytest.raises(FedBoostError, match="--pool-labels 'net=small,medium,large'"):
        run(Pool.load(net), SIZES[PLACES], **settings)


def test_an_order_that_they_bear_out_is_said(net):
    found = run(Pool.load(net), np.array([*"abc"])[PLACES])
    assert "sorted order: 0 = a, 1 = b, 2 = c" in found.summary["notes"][0]
    assert run(Pool.load(net), PLACES).summary["notes"] == []


def test_named_labels_are_kept_and_may_be_more_than_the_data_has(net, tmp_path):
    run(Pool.load(net, labels=SIZES), SIZES[PLACES], PLACES != 1).ensemble.save(tmp_path / "m")
    assert fedboost.load(tmp_path / "m").predict(X).tolist() == SIZES[PLACES].tolist()


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["a", "b"], "needs 3 different"), ([*"aab"], "needs 3"), ({"other": [*"abc"]}, "pool lacks")],
)
def test_labels_that_do_not_fit_are_refused(net, labels, message):
    with pytest.raises(FedBoostError, match=message):
        Pool.load(net, labels=labels)


def test_a_model_that_ignores_its_columns_contradicts_no_order():
    assert plainly_better_order(np.array([[100.0, 900], [0, 0]])) is None
    assert plainly_better_order(np.array([[1.0, 3], [3, 1]])) is None
    assert plainly_better_order(np.array([[100.0, 300], [300, 100]])).tolist() == [1, 0]


def test_a_file_with_fewer_labels_than_the_data_must_name_them(tmp_path):
    model = lightgbm.LGBMClassifier(**LIGHT).fit(X[PLACES != 1], PLACES[PLACES != 1])
    file = tmp_path / "light.txt"
    model.booster_.save_model(file)
    with pytest.raises(FedBoostError, match="it has 2 labels, which it only numbers"):
        run(Pool.load(file), PLACES)
    found = run(Pool.load(file, labels=[0, 2]), PLACES).ensemble.predict(X)
    assert found.tolist() == model.predict(X).tolist()


def test_inputs_of_no_fixed_length_are_refused_for_that(tmp_path):
    nodes = [helper.make_node("Mul", ["ids", "mask"], ["p"])]
    inputs = dict.fromkeys(("ids", "mask"), ("rows", "length"))
    with pytest.raises(FedBoostError, match="ids, mask have no fixed length"):
        run(Pool.load(onnx_file(tmp_path / "words.onnx", nodes, inputs, "length")), PLACES)


SHARE = 1 / (1 + np.exp(-X[:, 0] / 5))


@pytest.mark.parametrize(
    ("model", "task"),
    [
        (xgboost.XGBRegressor(objective="binary:logistic", n_estimators=5), "regression"),
        (xgboost.XGBRegressor(booster="gblinear", n_estimators=5), "regression"),
        (xgboost.XGBClassifier(objective="reg:logistic", n_estimators=5), "classification"),
        (lightgbm.LGBMRegressor(objective="cross_entropy", **LIGHT), "regression"),
        (lightgbm.LGBMClassifier(objective="cross_entropy", **LIGHT), "classification"),
    ],
)
def test_an_object_and_its_file_give_the_librarys_answers(model, task, tmp_path):
    y = SHARE if task == "regression" else (SHARE > 0.5).astype(int)
    model.fit(X, y)
    file = tmp_path / "model.json"
    getattr(model, "booster_", model).save_model(file)
    assert pool_task(Pool([model])) == task and pool_task(Pool.load(file)) in (task, None)
    for pool in Pool([model]), Pool.load(file):
        found = run(pool, y).ensemble
        if task == "regression":
            assert found.predict(X) == pytest.approx(model.predict(X).clip(0), abs=1e-6)
        else:
            assert found.predict_proba(X) == pytest.approx(model.predict_proba(X), abs=1e-3)


def test_a_bare_boosters_file_uses_every_round(tmp_path):
    rows = xgboost.DMatrix(X, SHARE)
    held = [(xgboost.DMatrix(X, 1 - SHARE), "held")]
    bare = xgboost.train({}, rows, 30, evals=held, early_stopping_rounds=5, verbose_eval=False)
    file = tmp_path / "bare.json"
    bare.save_model(file)
    assert run(Pool.load(file), SHARE).ensemble.predict(X) == pytest.approx(bare.predict(rows))


@pytest.mark.parametrize("wards", [6, 3])
def test_lightgbms_categories_go_to_their_own_column_or_are_refused(wards):
    table = pd.DataFrame({"ward": np.arange(240) % wards, "dose": np.array([5, 15, 40])[PLACES]})
    y = 2.0 * (table["ward"] == 1) + (table["dose"] == 15)
    typed = table.assign(dose=pd.Categorical(table["dose"], ordered=True))
    model = lightgbm.LGBMRegressor(**LIGHT).fit(typed, y, categorical_feature=["ward"])
    if wards == 3:  # either column could hold the three categories
        with pytest.raises(FedBoostError, match="has not recorded which columns"):
            simulate(FedBoost([model]), {"a": (table, y)}, 1)
    else:
        found = simulate(FedBoost([model]), {"a": (table, y)}, 1).ensemble
        assert found.predict(table) == pytest.approx(model.predict(typed))


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_columns_go_by_their_index(tmp_path, zero_based):
    table = np.random.default_rng(1).uniform(1, 2, (80, 12))
    model = LinearRegression().fit(table, table @ np.arange(12))
    table[:40, 1] = table[:, 4] = 0
    (tmp_path / "sites").mkdir()
    for name, rows in zip("ab", np.split(table, 2), strict=True):
        file = str(tmp_path / f"sites/{name}.svm")
        dump_svmlight_file(rows, model.predict(rows), file, zero_based=zero_based)
    Pool([model]).save(tmp_path / "pool")
    found = fedboost.run(tmp_path / "sites", pool=tmp_path / "pool", rounds=1)
    assert found.summary["test"]["ensemble"]["loss"] < 1e-12


def test_xgboost_takes_what_sparse_rows_leave_out_for_missing():
    sparse = csr_array(np.where(X > 0, X, 0))
    y = sparse @ np.array([1, 5, 9])
    model = xgboost.XGBRegressor(n_estimators=10).fit(sparse, y)
    found = simulate(FedBoost([model]), {"a": (sparse, y)}, 1).ensemble
    assert found.predict(sparse) == pytest.approx(model.predict(sparse))
