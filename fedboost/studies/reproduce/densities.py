"""Made-up clients who hold symbols, and runs of the real strategies on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedboost.core.arrays import Floats, Ints
from fedboost.models.pool import Pool
from fedboost.models.predictors.categorical import Categorical
from fedboost.sims.population import Population, SimulatedClients
from fedboost.strategies.boost import FedBoost
from fedboost.studies.central import Pooled
from fedboost.studies.replay import ReplayGrid, track


class Densities:
    """A problem of density estimation.

    Parameters
    ----------
    counts : array of shape (clients, symbols)
        How often each client holds each symbol.
    predictors : array of shape (predictors, symbols)
        The pool, a distribution a row.
    """

    def __init__(self, counts: Ints, predictors: Floats, divergence: bool = False) -> None:
        self.counts = counts
        self.predictors = predictors
        self._divergence = divergence
        symbols = np.arange(counts.shape[1])
        clients = {at: (None, np.repeat(symbols, held)) for at, held in enumerate(counts)}
        self._grid = ReplayGrid(SimulatedClients(Population(clients)))
        self._pool = Pool(
            Categorical({int(symbol): row[symbol] for symbol in np.flatnonzero(row)})
            for row in predictors
        )

    def learn(self, kind: type[FedBoost], rounds: int, **settings: Any) -> dict[int, Floats]:
        """Run a strategy, and return its output weights by round."""
        strategy = kind(self._pool, divergence=self._divergence, **settings)
        return track(strategy, self._grid, rounds)

    def final(self, kind: type[FedBoost], rounds: int, **settings: Any) -> Floats:
        weights = self.learn(kind, rounds, **settings)
        return weights[max(weights)]

    def pooled(self, worst: bool) -> Pooled:
        """Return the same problem for the central solver, with each client a domain."""
        clients, symbols = np.nonzero(self.counts)
        counts = self.counts[clients, symbols].astype(float)
        return Pooled(self.predictors[:, symbols], counts, clients, cap=1.0 if worst else None)


def divergence(truth: Floats, model: Floats) -> Floats:
    """Return KL(truth ‖ model) in nats, along the last axis."""
    ratios = np.where(truth > 0, truth / np.maximum(model, 1e-300), 1)
    return np.asarray((truth * np.log(ratios)).sum(axis=-1))


def fitted_power(x: Sequence[float], y: Sequence[float]) -> float:
    """Return the power of x that fits y best."""
    return float(np.polyfit(np.log(x), np.log(np.maximum(y, 1e-300)), 1)[0])
