"""Densities far beyond the range of a float.

Each row comes from one of two models, which is 1,000 nats the better there. So the best weights are
the two kinds' shares of the rows, and their loss is the better model's plus the shares' entropy.
"""

import numpy as np
import pytest

from fedboost import Categorical, ClientData, FedBoost, register, simulate
from tests.support import Wire, weights_on

SHARES = np.array([0.75, 0.25])
ENTROPY = -SHARES @ np.log(SHARES)


@register
class Peaked:
    def __init__(self, kind, here, elsewhere):
        self.numbers = np.array([kind, here, elsewhere], float)

    def score_samples(self, X):
        kind, here, elsewhere = self.numbers
        return np.where(np.asarray(X)[:, 0] == kind, here, elsewhere)

    def to_bytes(self):
        return self.numbers.tobytes()

    @classmethod
    def from_bytes(cls, data):
        return cls(*np.frombuffer(data))


def peaks(level, drop=1000):
    return [Peaked(kind, level, level - drop) for kind in (0, 1)]


def clients():
    X = np.column_stack([np.arange(20) % 4 == 0, np.arange(20) / 7])
    return {name: ClientData(name, X, None, test=(X * [1, -1], None)) for name in "ab"}


@pytest.mark.parametrize(
    ("level", "settings"),
    [
        (-800, {"method": "exact"}),
        (900, {"method": "em"}),
        (-800, {}),
        (-800, {"cache": 0}),
        (-80, {"method": "paper", "step_size": 1.0, "sampling": "none"}),
    ],
)
def test_weights_and_losses_are_right(level, settings):
    run = simulate(FedBoost(peaks(level), task="density", **settings), clients(), 60)
    assert run.weights == pytest.approx(SHARES, abs=0.02)
    for losses in run.summary["fit"], {key: s["loss"] for key, s in run.summary["test"].items()}:
        assert losses["ensemble"] == pytest.approx(ENTROPY - level, abs=2e-3)
        assert losses["uniform"] == pytest.approx(np.log(2) - level)
        assert losses["best_single"] == pytest.approx(1000 * SHARES[1] - level)
    if proof := run.summary.get("certificate"):
        assert proof["lower_bound"] - 1e-9 <= ENTROPY - level <= proof["loss"] + 1e-9
        assert run.summary["test"]["personal"]["loss"] == pytest.approx(ENTROPY - level, abs=1e-4)
    expected = level + np.log(run.ensemble.weights)
    assert run.ensemble.score_samples([[0, 0], [1, 0]]) == pytest.approx(expected)


def test_a_real_store_and_densities_of_zero():
    strategy = FedBoost(peaks(-800, np.inf), task="density", method="exact")
    assert weights_on(Wire(clients()), strategy, 20) == pytest.approx(SHARES, abs=1e-3)
    run = simulate(strategy, clients())
    assert run.summary["test"]["ensemble"]["loss"] == pytest.approx(ENTROPY + 800, abs=1e-4)
    assert run.ensemble.score_samples([[2, 0]]).tolist() == [-np.inf]


def test_method_paper_learns_from_symbols_that_every_predictor_finds_rare():
    rare = [Categorical({symbol: 1e-30, "other": 1}) for symbol in "ab"]
    strategy = FedBoost(rare, method="paper", step_size=1.0, sampling="none")
    assert simulate(strategy, {"x": (None, list("aaab"))}, 60).weights == pytest.approx(
        SHARES, abs=0.02
    )
