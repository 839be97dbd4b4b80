import json

import numpy as np
import onnx
import pandas as pd
import pytest
import skops.io
from lightgbm import LGBMClassifier, LGBMRegressor
from onnx import TensorProto, helper, numpy_helper
from onnxmltools import convert_lightgbm
from onnxmltools.convert.common.data_types import FloatTensorType
from scipy.special import softmax
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import BayesianRidge, LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC

from fedboost import FedBoost, FedBoostError, Pool, load, simulate
from fedboost.models.predictors.onnx_model import OnnxModel
from fedboost.models.vetting import text_columns
from tests.support import models, rows, sites, table

X, Y = rows(0, 200)
INPUT = [("X", FloatTensorType([None, 3]))]
MATRIX = np.array([[-1, 1], [0.5, -0.5], [0, 0]], np.float32)


def network(path, batch=None, normalise=True, **metadata):
    """A graph of the shape that neural-network libraries export."""
    nodes = [helper.make_node("MatMul", ["X", "W"], ["logits"])]
    nodes.append(helper.make_node("Softmax" if normalise else "Identity", ["logits"], ["out"]))
    ends = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, [batch, w])]
        for n, w in (("X", 3), ("out", 2))
    ]
    graph = helper.make_graph(nodes, "net", *ends, [numpy_helper.from_array(MATRIX, "W")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return Pool.load(path)


@pytest.mark.parametrize("zipmap", [True, False])
def test_lightgbm_joins_scikit_learn_in_one_pool(tmp_path, zipmap):
    boosted = LGBMClassifier(n_estimators=10, verbose=-1).fit(X, Y)
    onnx.save(convert_lightgbm(boosted, initial_types=INPUT, zipmap=zipmap), tmp_path / "a.onnx")
    skops.io.dump(models()[4], tmp_path / "b.skops")
    run = simulate(FedBoost(Pool.load(tmp_path)), sites(), 5, out=tmp_path / "run")
    both = [boosted.predict_proba(X), models()[4].predict_proba(X)]
    expected = 0.999 * np.tensordot(run.weights, both, 1) + 0.0005
    assert load(tmp_path / "run").predict_proba(X) == pytest.approx(expected, abs=1e-5)


def test_a_regressor(tmp_path):
    features, y = rows(0, 200, "regression")
    boosted = LGBMRegressor(n_estimators=10, verbose=-1).fit(features, y)
    onnx.save(convert_lightgbm(boosted, initial_types=INPUT), tmp_path / "a.onnx")
    run = simulate(FedBoost(Pool.load(tmp_path)), sites("regression"), 1)
    assert run.ensemble.predict(X) == pytest.approx(boosted.predict(X), abs=1e-4)


def test_an_input_a_column_with_text_labels(tmp_path):
    frame = table().astype({"age": np.float32, "ward": object})
    features = frame[["ward", "age"]]
    y = frame["outcome"]
    prepare = make_column_transformer((OneHotEncoder(), ["ward"]), remainder="passthrough")
    model = make_pipeline(prepare, LogisticRegression(max_iter=500)).fit(features, y)
    onnx.save(to_onnx(model, features[:1]), tmp_path / "a.onnx")
    run = simulate(FedBoost(Pool.load(tmp_path)), {"a": (frame.drop(columns="outcome"), y)}, 1)
    assert run.ensemble.predict_proba(frame) == pytest.approx(
        model.predict_proba(features), abs=1e-3
    )


@pytest.mark.parametrize(("batch", "classes"), [(1, None), (32, None), (None, ["yes", "no"])])
def test_a_networks_columns_are_the_sorted_labels_unless_it_says(tmp_path, batch, classes):
    pool = network(tmp_path / "a.onnx", batch, **({"classes": classes} if classes else {}))
    run = simulate(FedBoost(pool), {"a": (X, np.where(Y, "yes", "no"))}, 1)
    expected = softmax(X @ MATRIX, axis=1)[:, :: -1 if classes else 1]
    assert run.ensemble.predict_proba(X) == pytest.approx(expected, abs=1e-3)


def test_what_is_wrong_with_a_network_is_said_before_round_1(tmp_path):
    logits = simulate(FedBoost(network(tmp_path / "a.onnx", normalise=False)), sites(), 1)
    assert "is taken to give logits" in str(logits.summary["notes"])
    chances = simulate(FedBoost(network(tmp_path / "a.onnx")), sites(), 1).ensemble.predict_proba(X)
    assert logits.ensemble.predict_proba(X) == pytest.approx(chances, abs=1e-6)
    with pytest.raises(FedBoostError, match=r"'a': it has 2 labels.* the data has 3"):
        simulate(FedBoost(network(tmp_path / "a.onnx")), {"s": (X[:3], ["x", "y", "z"])}, 1)
    (tmp_path / "a.onnx").write_bytes((tmp_path / "a.onnx").read_bytes()[:40])
    with pytest.raises(FedBoostError, match=r"a\.onnx is damaged, or is not a model file"):
        Pool.load(tmp_path)


def mixed_alone(folder, model, features, y, given=None, **options):
    """A run whose pool is the model's export."""
    onnx.save(
        to_onnx(model.fit(features, y), features[:1], options=options or None), folder / "a.onnx"
    )
    return simulate(
        FedBoost(Pool.load(folder)), {"a": (features if given is None else given, y)}, 1
    )


NARROW = X.astype(np.float32)
THREE = np.array([5, 9, 10])[np.digitize(X[:, 0], [-0.5, 0.5])]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (LogisticRegression(), {"zipmap": "columns"}),
        (KNeighborsClassifier(), {"zipmap": "columns"}),
        (GaussianNB(), {"zipmap": False, "output_class_labels": True}),
        (RandomForestClassifier(2), {"zipmap": False, "decision_leaf": True}),
    ],
)
def test_the_probabilities_are_found_among_the_outputs(tmp_path, model, options):
    run = mixed_alone(tmp_path, model, NARROW, THREE, **options)
    assert run.ensemble.predict_proba(X) == pytest.approx(model.predict_proba(NARROW), abs=1e-3)


@pytest.mark.parametrize(("model", "y"), [(SVC(), THREE), (RidgeClassifier(), Y)])
@pytest.mark.filterwarnings("ignore:Attribute `prob")  # read by the exporter
def test_a_model_that_gives_margins_is_sure_of_its_label(tmp_path, model, y):
    run = mixed_alone(tmp_path, model, NARROW, y)
    expected = model.predict(NARROW)[:, None] == model.classes_
    assert run.ensemble.predict_proba(X) == pytest.approx(1.0 * expected, abs=1e-3)
    assert "gives no probabilities" in str(run.summary["notes"])


def test_a_regressors_spread_is_not_its_prediction(tmp_path):
    model = BayesianRidge()
    run = mixed_alone(tmp_path, model, NARROW, X[:, 1], return_std=True)
    assert run.ensemble.predict(X) == pytest.approx(model.predict(NARROW), abs=1e-4)


def test_rewritten_names_match_and_numbers_are_spelled_as_the_models_codes(tmp_path):
    wards = np.array(["01", "2"], object)[Y]
    frame = pd.DataFrame({"age (years)": NARROW[:, 0], "ward": pd.Series(wards, dtype=object)})
    prepare = make_column_transformer((OneHotEncoder(), ["ward"]), remainder="passthrough")
    model = make_pipeline(prepare, LogisticRegression())
    numbers = frame.astype(float)
    run = mixed_alone(tmp_path, model, frame, Y, numbers)
    assert run.ensemble.predict_proba(numbers) == pytest.approx(
        model.predict_proba(frame), abs=1e-3
    )
    assert "hold numbers, but a model was fitted on text: ward" in str(run.summary["notes"])
    assert text_columns(run.pool) == {"ward"}
    with pytest.raises(FedBoostError, match=r"numbers only, but these hold text: age \(years\)"):
        simulate(FedBoost(run.pool), {"a": (frame.assign(**{"age (years)": "old"}), Y)}, 1)


def test_missing_values_get_a_note_or_a_refusal(tmp_path):
    gaps = np.where(NARROW > 1, np.nan, NARROW)
    run = mixed_alone(tmp_path, RandomForestClassifier(2), NARROW, Y, gaps)
    assert "go into an ONNX model" in str(run.summary["notes"])
    for features in (NARROW, NARROW.astype(np.int64)):
        with pytest.raises(FedBoostError, match="cannot take missing values"):
            mixed_alone(tmp_path, LogisticRegression(), features, Y, gaps)


@pytest.mark.parametrize("place", ["initializer", "constant"])
def test_no_file_outside_is_read_through_a_sparse_tensor(tmp_path, monkeypatch, place):
    values = numpy_helper.from_array(np.float32([2, 3]), "W")
    onnx.external_data_helper.set_external_data(values, "side.bin")
    values.ClearField("raw_data")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64([0, 1])), [2, 1])
    nodes = [helper.make_node("MatMul", ["X", "W"], ["Y"])]
    if place == "constant":
        nodes.insert(0, helper.make_node("Constant", [], ["W"], sparse_value=sparse))
    graph = helper.make_graph(
        nodes,
        "sparse",
        [helper.make_tensor_value_info("X", TensorProto.FLOAT, [None, 2])],
        [helper.make_tensor_value_info("Y", TensorProto.FLOAT, [None, 1])],
        sparse_initializer=[sparse] if place == "initializer" else [],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "side.bin").write_bytes(np.float32([7, 8]).tobytes())
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(FedBoostError, match=r"sparse tensor in side\.bin"):
        Pool.load(tmp_path / "model.onnx")
    with pytest.raises(FedBoostError, match="in another file"):  # as it would come from a server
        OnnxModel(model.SerializeToString())
