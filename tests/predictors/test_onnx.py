import json

import numpy as np
import onnx
import pytest
import skops.io
from lightgbm import LGBMClassifier, LGBMRegressor
from onnx import TensorProto, helper, numpy_helper
from onnxmltools import convert_lightgbm
from onnxmltools.convert.common.data_types import FloatTensorType
from scipy.special import softmax
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fedboost import FedBoost, FedBoostError, Pool, load, simulate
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
    features, y = frame[["ward", "age"]], frame["outcome"]
    prepare = make_column_transformer((OneHotEncoder(), ["ward"]), remainder="passthrough")
    model = make_pipeline(prepare, LogisticRegression(max_iter=500)).fit(features, y)
    onnx.save(to_onnx(model, features[:1]), tmp_path / "a.onnx")
    run = simulate(FedBoost(Pool.load(tmp_path)), {"a": (frame.drop(columns="outcome"), y)}, 1)
    assert run.ensemble.predict_proba(frame) == pytest.approx(
        model.predict_proba(features), abs=1e-3
    )


@pytest.mark.parametrize(("batch", "classes"), [(None, None), (1, None), (None, ["yes", "no"])])
def test_a_networks_columns_are_the_sorted_labels_unless_it_says(tmp_path, batch, classes):
    pool = network(tmp_path / "a.onnx", batch, **({"classes": classes} if classes else {}))
    run = simulate(FedBoost(pool), {"a": (X, np.where(Y, "yes", "no"))}, 1)
    expected = softmax(X @ MATRIX, axis=1)[:, :: -1 if classes else 1]
    assert run.ensemble.predict_proba(X) == pytest.approx(expected, abs=1e-3)


def test_what_is_wrong_with_a_network_is_said_before_round_1(tmp_path):
    with pytest.raises(FedBoostError, match=r"'a': its outputs are not probabilities"):
        simulate(FedBoost(network(tmp_path / "a.onnx", normalise=False)), sites(), 1)
    with pytest.raises(FedBoostError, match=r"'a': its labels \(0, 1\) are not the data's"):
        simulate(FedBoost(network(tmp_path / "a.onnx")), {"s": (X[:3], ["x", "y", "z"])}, 1)
    (tmp_path / "a.onnx").write_bytes((tmp_path / "a.onnx").read_bytes()[:40])
    with pytest.raises(FedBoostError, match=r"a\.onnx: it cannot be loaded"):
        Pool.load(tmp_path)
