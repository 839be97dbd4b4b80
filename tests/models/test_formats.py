"""The table of formats: a new one is one class and one row, and no body is copied needlessly."""

import hashlib
import tracemalloc

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from fedboost import Categorical, FedBoost, FedBoostError, Pool, load, simulate
from fedboost.base.config import Reading
from fedboost.models.export.checked import exported
from fedboost.models.export.sample import read_sample
from fedboost.models.export.summand import Summand
from fedboost.models.formats import FORMATS
from fedboost.models.formats.base import Format
from fedboost.models.header import Header
from fedboost.models.packed import Packed
from fedboost.models.pool_folder import saved_files
from tests.support import models, sites


class Slopes:
    """A linear model with no intercept, which the package knows nothing of."""

    def __init__(self, slopes):
        self.slopes = np.array(slopes, "<f8")
        self.n_features_in_ = len(self.slopes)

    def predict(self, X):
        return X @ self.slopes


class SlopesFormat(Format):
    name = "slopes"
    files = "files of slopes"
    suffixes = (".slopes",)

    def recognises(self, model):
        return isinstance(model, Slopes)

    def pack(self, model):
        return Header(format=self.name), model.slopes.tobytes()

    def load(self, header, body):
        return Slopes(np.frombuffer(body, "<f8"))

    def export(self, model, header, layout, fields):
        def product(graph):
            return graph.add("MatMul", graph.columns(fields), model.slopes[:, None])

        return [lambda: Summand(np.zeros(1), computed=product)]


@pytest.fixture
def new_row(monkeypatch):
    monkeypatch.setitem(FORMATS, "slopes", SlopesFormat())


def test_a_new_format_is_one_class_and_one_row(new_row, tmp_path):
    Pool({"first": Slopes([1, 0])}).save(tmp_path / "pool")
    (tmp_path / "pool/second.slopes").write_bytes(np.array([0, 1], "<f8").tobytes())
    pool = Pool.load(tmp_path / "pool")
    assert pool.names == ("first", "second")

    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
    y = 0.25 * X["a"] + 0.75 * X["b"]
    run = simulate(FedBoost(pool, method="exact"), {"site": (X, y)})
    assert run.weights == pytest.approx([0.25, 0.75], abs=1e-3)
    with pytest.raises(FedBoostError, match="'wide': it takes 3 features, but the data has 2"):
        simulate(FedBoost({"wide": Slopes([1, 1, 1])}), {"site": (X, y)}, 1)

    run.ensemble.save(tmp_path / "model")
    model = load(tmp_path / "model")
    X.to_csv(tmp_path / "like.csv", index=False)
    export = exported(model, read_sample(model, tmp_path / "like.csv", Reading()))
    session = onnxruntime.InferenceSession(export.content)
    (found,) = session.run(None, {name: X[[name]].to_numpy() for name in X})
    assert found == pytest.approx(y.to_numpy(), abs=1e-2)


@pytest.mark.parametrize("name", ["slopes", "../elsewhere"])
def test_a_format_with_no_row_is_refused_by_name(name, tmp_path):
    problem = f"the format '{name}', which this release does not know"
    with pytest.raises(FedBoostError, match=problem):
        _ = Packed.of(Header(format=name), b"").header

    Pool([Categorical({"a": 1})]).save(tmp_path)
    manifest = tmp_path / "pool.json"
    manifest.write_text(manifest.read_text().replace('"categorical"', f'"{name}"'))
    with pytest.raises(FedBoostError, match=rf"pool\.json: .*{problem}"):
        Pool.load(tmp_path)


def test_a_body_is_digested_and_saved_without_a_copy(tmp_path):
    body = bytes(8_000_000)
    packed = Packed.of(Header(format="onnx", labels=("no", "yes")), body)
    pool = Pool({"large": packed})
    tracemalloc.start()
    try:
        digest = packed.model_digest
        pool.save(tmp_path)
        intact = saved_files(tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(body) / 2
    assert digest == hashlib.sha256(b'{"format":"onnx"}\n' + body).digest()
    assert intact[0].read_bytes() == body


def test_a_model_file_that_lacks_its_middle_is_called_damaged(tmp_path):
    run = simulate(FedBoost(models()[:1]), sites(), 1)
    path = tmp_path / "model"
    run.ensemble.save(path)
    content = path.read_bytes()
    path.write_bytes(content[:50] + content[60:])
    with pytest.raises(FedBoostError, match="is damaged, or is not a fedboost model"):
        load(path)
