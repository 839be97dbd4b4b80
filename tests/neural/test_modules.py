"""PyTorch classifiers in a pool."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import fedboost
from fedboost import ClientData, FedBoost, FedBoostError, Pool, simulate
from fedboost.client.config import read_node
from fedboost.models.packed import Packed
from fedboost.models.predictors.neural.structure import TRUSTED_OBJECTS


class Pixels(nn.Module):
    """It needs bytes, in their shape."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout())
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        assert x.dtype == torch.uint8 and x.shape[1:] == (3, 6, 6)
        return self.head(self.layers(x / 64).mean(dim=(2, 3)))


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8)
        self.attend = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True, activation="gelu")
        self.recur = nn.LSTM(8, 1, batch_first=True)

    def forward(self, ids):
        return torch.sigmoid(self.recur(self.attend(self.embed(ids)))[0][:, -1]).squeeze(1)


def images(seed, count=30):
    rng = np.random.default_rng(seed)
    return rng.integers(256, size=(count, 3, 6, 6), dtype=np.uint8), rng.integers(3, size=count)


@torch.no_grad()
def mixed(run, answers):
    floored = 0.999 * np.array(answers) + 0.001 / answers[0].shape[1]
    kept = [run.pool.names.index(name) for name in run.ensemble.pool.names]
    return np.tensordot(run.ensemble.weights, floored[kept], 1)


@pytest.mark.parametrize("settings", [{}, {"secure": True}])
def test_images_reach_a_module_in_their_shape_and_type(settings):
    torch.manual_seed(0)
    modules = [Pixels() for _ in range(3)]
    clients = {name: ClientData(name, *images(at), test=images(9)) for at, name in enumerate("abc")}
    run = simulate(FedBoost(modules, **settings), clients, 20)
    X, y = images(9)
    with torch.no_grad():
        expected = mixed(run, [each.eval()(torch.tensor(X)).softmax(1) for each in modules])
    assert run.ensemble.predict_proba(torch.tensor(X)) == pytest.approx(expected, abs=1e-6)
    loss = -np.log(expected[np.arange(len(y)), y]).mean()
    assert run.summary["test"]["ensemble"]["loss"] == pytest.approx(loss, rel=1e-5)
    with pytest.raises(FedBoostError, match=r"like the training rows.*3, 6, 6"):
        run.ensemble.predict(X[:, 0])


def test_token_ids_may_have_another_length_at_each_client():
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    modules = [Reader().eval() for _ in range(2)]
    clients = [(rng.integers(20, size=(12, 3 + at)), np.arange(12) % 2) for at in range(3)]
    run = simulate(FedBoost(modules), clients, 10)
    X = rng.integers(20, size=(5, 9))
    with torch.no_grad():
        chances = [each(torch.tensor(X)).numpy() for each in modules]
    expected = mixed(run, [np.column_stack([1 - each, each]) for each in chances])
    assert run.ensemble.predict_proba(X) == pytest.approx(expected, abs=1e-6)


def test_a_classifier_of_transformers_takes_its_arrays_by_name():
    shape = {"vocab_size": 20, "dim": 8, "n_layers": 1, "n_heads": 2, "hidden_dim": 8}
    config = transformers.DistilBertConfig(**shape, num_labels=3, initializer_range=1.0)
    modules = [transformers.DistilBertForSequenceClassification(config).eval() for _ in range(2)]
    rng = np.random.default_rng(0)
    X = {"input_ids": rng.integers(20, size=(10, 5)), "attention_mask": np.tri(10, 5, dtype=int)}
    run = simulate(FedBoost(modules), [(X, np.arange(10) % 2)] * 2, 5)  # nobody has the label 2
    with torch.no_grad():
        feed = {name: torch.tensor(array) for name, array in X.items()}
        expected = mixed(run, [each(**feed).logits.softmax(1) for each in modules])
    assert run.ensemble.predict_proba(X) == pytest.approx(expected, abs=1e-6)


def test_a_module_takes_a_table_for_regression_beside_joint_models():
    X = np.random.default_rng(0).normal(size=(300, 2))
    exact = nn.Linear(2, 1)
    y = exact(torch.tensor(X).float()).detach().numpy().ravel()
    run = simulate(FedBoost({"exact": exact}, joint=True), [(X[::2], y[::2]), (X[1::2], y[1::2])])
    assert run.ensemble.predict(X) == pytest.approx(y, abs=0.02)


def test_heads_share_their_backbone_and_the_saved_model_stands_alone(tmp_path):
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Flatten(), nn.Linear(108, 400), nn.ReLU())
    pool = Pool([nn.Sequential(backbone, nn.Linear(400, 3)) for _ in range(8)])
    (part,) = pool.parts
    assert part.size == pytest.approx(4 * 109 * 400, rel=0.01) and max(pool.sizes) < 8_000

    clients = [(X / 255, y) for X, y in map(images, range(3))]
    run = simulate(FedBoost(pool, budget=1), clients, 20)
    assert run.summary["part_bytes"]["down"] == pytest.approx(3 * part.size, rel=0.01)
    run.ensemble.save(tmp_path / "model")
    (tmp_path / "data").mkdir()
    code = "import fedboost, numpy, pathlib, sys; from fedboost.models.large import parts; "
    code += "parts.remember = lambda places: None; model = fedboost.load(sys.argv[1]); "
    code += "print(model.predict_proba(numpy.ones((1, 3, 6, 6)))[0, 0])"
    other_machine = {"XDG_DATA_HOME": str(tmp_path / "data")}
    printed = subprocess.check_output(
        [sys.executable, "-c", code, tmp_path / "model"], env=other_machine
    )
    assert float(printed) == pytest.approx(run.ensemble.predict_proba(np.ones((1, 108)))[0, 0])


def test_a_class_is_built_only_where_it_was_registered(monkeypatch):
    module = Pixels()
    payload = Pool([module]).packed[0].payload
    monkeypatch.delitem(TRUSTED_OBJECTS, f"{__name__}.Pixels")
    with pytest.raises(FedBoostError, match="Pixels, which this process has not been told to"):
        Packed(payload).model.predict_proba(images(0)[0])
    fedboost.register(module)
    assert Packed(payload).model.predict_proba(images(0)[0]).shape == (30, 3)


def test_what_only_a_pickle_could_store_is_refused():
    module = nn.Linear(2, 2)
    module.register_forward_hook(lambda *given: None)
    with pytest.raises(FedBoostError, match=r"a lambda or a closure.*export it to ONNX"):
        Pool([module])


@pytest.mark.parametrize(
    "attributes", [{"forward": torch.relu}, {"__get__": torch.relu}, {"_keys": {"eval": None}}]
)
def test_a_layer_cannot_be_told_to_call_something_else(attributes):
    module = nn.Linear(2, 2)
    vars(module).update(attributes)
    with pytest.raises(FedBoostError, match="Linear has attributes that no such layer has"):
        Pool([module]).packed[0].model.predict_proba(np.ones((1, 2)))


def test_one_row_does_not_decide_how_another_is_read():
    module = nn.Linear(2, 2, bias=False)
    module.weight.data = torch.eye(2)
    model = Pool([module]).packed[0].model
    alone = model.predict_proba([[0.3, 0.7]])  # logits that happen to add up to 1
    assert alone[0, 1] == pytest.approx(1 / (1 + np.exp(-0.4)))


def test_a_deployments_sites_vouch_for_its_modules(fedboost):
    pool = Pool([nn.Linear(2, 2)])
    pool.save("pool")
    fedboost("deploy --sites a --sites b --target y --pool pool")
    (listed,) = read_node(Path("deployment/sites/a/node.toml"), {}).allow_pool
    assert Pool.load("deployment/sites/a" / listed).packed == pool.packed
