"""Backbones that travel once, with ONNX heads as the example; and rows that keep their shape."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from scipy.special import softmax

from fedboost import ClientData, FedBoost, FedBoostError, Pool, load, simulate
from fedboost.base.refusals import Refusal
from fedboost.client.shelf import FolderShelf
from fedboost.models.large.parts import part_at
from fedboost.models.predictors.spelling import SpellingNGram
from tests.support import Wire, weights_on

EMBEDDING = np.random.default_rng(0).normal(size=(1000, 16)).astype("f4")
HEADS = np.random.default_rng(1).normal(size=(5, 16, 3)).astype("f4")


def save(path, nodes, given, weights):
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["rows", 3])
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "net", [given], [logits], stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    path.write_bytes(model.SerializeToString())


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    """Five files, each of which averages the same embeddings of any number of token ids."""
    folder = tmp_path_factory.mktemp("heads")
    nodes = [
        helper.make_node("Gather", ["embedding", "ids"], ["tokens"]),
        helper.make_node("ReduceMean", ["tokens"], ["mean"], axes=[1], keepdims=0),
        helper.make_node("MatMul", ["mean", "head"], ["logits"]),
    ]
    ids = helper.make_tensor_value_info("ids", TensorProto.INT64, ["rows", "length"])
    for at, head in enumerate(HEADS):
        save(folder / f"head-{at}.onnx", nodes, ids, {"embedding": EMBEDDING, "head": head})
    return Pool.load(folder)


def chances(ids):
    return 0.999 * softmax(EMBEDDING[ids].mean(axis=1) @ HEADS, axis=2) + 0.001 / 3


def clients():
    found = {}
    for at, name in enumerate("abc"):
        ids = np.random.default_rng(at).integers(1000, size=(20, 2 + at))
        found[name] = ClientData(name, ids, chances(ids)[at].argmax(axis=1))
    return found


def pieces_to(grid, name):
    return [e.fields["piece"] for e in grid.log if e.client == name and "piece" in e.fields]


@pytest.mark.long
@pytest.mark.parametrize(
    "settings", [{"budget": 1}, {"budget": "9kB"}, {"cache": 0}, {"method": "exact"}]
)
def test_a_client_is_sent_the_backbone_once_and_a_simulation_counts_the_same(heads, settings):
    grid = Wire(clients())
    weights = weights_on(grid, FedBoost(heads, **settings), 12)
    for name in clients():
        assert b"".join(pieces_to(grid, name)) == EMBEDDING.tobytes()
    assert max(map(len, pieces_to(grid, "a"))) <= (9_000 if "9kB" in settings.values() else 64_000)

    run = simulate(FedBoost(heads, **settings), clients(), 12)
    assert run.weights == pytest.approx(weights, abs=1e-6)
    assert run.summary["part_bytes"]["down"] == pytest.approx(3 * EMBEDDING.nbytes, rel=0.02)
    assert run.summary["pool_bytes"] < 1.1 * EMBEDDING.nbytes
    ids = np.arange(14).reshape(2, 7)
    kept = [heads.names.index(name) for name in run.ensemble.pool.names]
    expected = np.tensordot(run.ensemble.weights, chances(ids)[kept], 1)
    assert run.ensemble.predict_proba(ids) == pytest.approx(expected, abs=1e-6)


@pytest.mark.long
def test_a_site_that_has_the_backbone_or_its_start_is_sent_only_the_rest(heads, tmp_path):
    strategy = FedBoost(heads)
    strategy.pool.save(tmp_path / "installed")
    (part,) = strategy.pool.parts
    FolderShelf(tmp_path / "b", {}).keep(part, 0, EMBEDDING.tobytes()[:1000])
    configs = {name: {"store": str(tmp_path / name)} for name in "abc"}
    configs["a"]["backbones"] = str(tmp_path / "installed")
    for expected in ([0, part.size - 1000, part.size], [0, 0, 0]):  # and in a later run, nothing
        grid = Wire(clients(), config=configs.get)
        weights_on(grid, strategy, 2)
        assert [sum(map(len, pieces_to(grid, name))) for name in "abc"] == expected


def test_a_site_that_loses_its_parts_is_sent_them_again(heads, tmp_path):
    def meddle(client, message, reply):
        if client == "a" and message.metadata.group_id == "round 2":
            shutil.rmtree(tmp_path / "a/parts")
        return reply

    grid = Wire(clients(), meddle=meddle, config=lambda name: {"store": str(tmp_path / name)})
    strategy = FedBoost(heads, budget=1)
    weights_on(grid, strategy, 10)
    assert len(pieces_to(grid, "a")) == 2
    assert [(fault.client, fault.kind) for fault in strategy.faults] == [("a", "lost its store")]


def test_a_secure_run_delivers_parts_too(heads):
    plain = simulate(FedBoost(heads, method="exact"), clients())
    secure = simulate(FedBoost(heads, secure=True), clients())
    assert secure.weights == pytest.approx(plain.weights, abs=1e-6)


def test_a_part_is_kept_only_if_it_has_its_digest(tmp_path):
    (tmp_path / "file").write_bytes(b"weights")
    part = part_at(tmp_path / "file", "file")
    shelf = FolderShelf(tmp_path / "store", {})
    with pytest.raises(Refusal, match="does not follow on"):
        shelf.keep(part, 3, b"ghts")
    with pytest.raises(Refusal, match="does not have its digest"):
        shelf.keep(part, 0, b"wrights")
    assert shelf.bytes_held(part) == 0
    for start, piece in [(0, b"wei"), (3, b"ghts"), (3, b"ghts")]:
        shelf.keep(part, start, piece)
    assert Path(tmp_path, "store/parts", part.sha256).read_bytes() == b"weights"


def test_pruning_by_bytes_counts_a_backbone_once(heads):
    run = simulate(FedBoost(heads), clients(), 5, keep="68kB")
    assert 1 < run.summary["model"]["predictors"] < 5
    assert EMBEDDING.nbytes < run.summary["model"]["size"] <= 68_000


def test_images_of_any_size_reach_an_onnx_file(tmp_path):
    nodes = [
        helper.make_node("Cast", ["image"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMean", ["floats"], ["logits"], axes=[2, 3], keepdims=0),
    ]
    image = helper.make_tensor_value_info("image", TensorProto.UINT8, ["rows", 3, "high", "wide"])
    save(tmp_path / "means.onnx", nodes, image, {})
    X = np.random.default_rng(0).integers(4, size=(9, 3, 4, 5), dtype=np.uint8)
    run = simulate(FedBoost(Pool.load(tmp_path)), [(X, np.arange(9) % 3)], 1)
    expected = 0.999 * softmax(X[..., :2].mean(axis=(2, 3)), axis=1) + 0.001 / 3
    assert run.ensemble.predict_proba(list(X[..., :2])) == pytest.approx(expected, abs=1e-6)
    with pytest.raises(FedBoostError, match="differ in length; pad"):
        run.ensemble.predict([[1, 2], [3]])


def test_a_stored_pool_and_model_with_parts_still_open():
    """The fixtures are never regenerated."""
    stored = Path(__file__).parents[1] / "fixtures/parts-1"
    ids = np.arange(6).reshape(2, 3)
    for packed, expected in zip(Pool.load(stored / "heads").packed, chances(ids), strict=False):
        assert packed.model.predict_proba(ids) == pytest.approx(expected, abs=1e-3)
    model = load(stored / "heads.fedboost")
    expected = np.tensordot(model.weights, chances(ids)[:2], 1)
    assert model.predict_proba(ids) == pytest.approx(expected, abs=1e-6)
    (ngram,) = Pool.load(stored / "grams").packed
    assert " Cat," in SpellingNGram.from_bytes(ngram.model.written).known
