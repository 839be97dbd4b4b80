"""A user's own language model in a text pool."""

import json

import numpy as np
import pytest

import fedboost
from fedboost import FedBoost, FedBoostError, simulate

LINES = {"a": (["up down"] * 30, None), "b": (["up up"] * 10, None)}


class Follower:
    """A word's probability after the one before."""

    def __init__(self, table):
        self.table = table

    def predict_next(self, contexts, words):
        return [[self.table.get(f"{last} {word}", 0) for word in words] for _, last in contexts]

    def to_bytes(self):
        return json.dumps(self.table).encode()

    @classmethod
    def from_bytes(cls, data):
        return cls(json.loads(data))


def test_its_weight_is_the_share_of_the_text_that_only_it_explains(tmp_path, monkeypatch):
    monkeypatch.setattr("fedboost.models.predictors.next_words._AT_ONCE", 4)  # a context at a time
    models = [Follower({"<s> up": 0.5, f"up {word}": 1}) for word in ("down", "up")]
    run = simulate(FedBoost(models, method="exact", tolerance=1e-9), LINES, out=tmp_path)
    assert run.weights == pytest.approx([0.75, 0.25], abs=1e-3)
    model = fedboost.load(tmp_path)
    assert model.next_words("up", 1) == [("down", pytest.approx(0.75, abs=1e-3))]
    assert model.perplexity("sideways") == pytest.approx(2, rel=1e-2)  # what it left over


def test_it_is_weighed_beside_the_clients_n_grams():
    given = {"wrong": Follower({"<s> down": 1})}
    run = simulate(FedBoost(given, method="exact", contributors=2), LINES)
    assert len(run.pool) == 7
    assert run.named_weights["wrong"] < 1e-3


@pytest.mark.parametrize("value", [2, -0.1, np.nan])
def test_what_is_no_distribution_is_refused_before_round_1(value):
    bad = Follower({f"{first} up": value for first in ("up", "down")})
    with pytest.raises(
        FedBoostError, match="predictor 'bad': predict_next must give probabilities"
    ):
        simulate(FedBoost({"bad": bad}), LINES)
