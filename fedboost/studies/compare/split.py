"""One split of the data and one pool, on which every contender is trained and judged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Any, TypeVar

import numpy as np
from flwr.app import ArrayRecord

from fedboost.base.config import Experiment
from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats
from fedboost.core.losses import LOG_LOSS, SQUARED_LOSS, finite
from fedboost.data.inputs import Batch
from fedboost.models.outputs import score
from fedboost.models.pool import blaming
from fedboost.server.preparation import strategy_for
from fedboost.sims.simulation import simulated_clients
from fedboost.strategies.boost import weighing_of
from fedboost.strategies.stages.weighing import Weighing
from fedboost.studies.central import Pooled
from fedboost.studies.replay import ReplayGrid

Variant = TypeVar("Variant")

MOST_ADDED_STEPS = 4


class NotApplicable(Exception):
    """A contender cannot take on this task. The message says why."""


@dataclass(frozen=True)
class Mark:
    """Where a contender stood after some rounds. Bytes are both ways, set-up included."""

    rounds: int | None  # None, like `bytes`, if all rows had to be in one place
    bytes: int | None
    test_loss: float
    worst_domain_loss: float


@dataclass(frozen=True)
class Attempt:
    """How a contender did at one setting."""

    marks: Sequence[Mark]  # the last is the result
    setting: str = ""
    objective: float = np.nan  # on training rows; it is what settings are chosen by
    weights: Floats | None = field(default=None, repr=False)


class Split:
    """The sites, their pool and its scores, for one seed.

    Attributes
    ----------
    fitting, test : Pooled
        The pool's scores on the rows that weigh it and on the test rows, site after site.
    test_scores : array of shape (predictors, test examples)
        As a site holds them, so perhaps as logarithms.
    """

    def __init__(self, experiment: Experiment, chosen: dict[str, Any]) -> None:
        """Fit and score the pool. `chosen` holds what tuning has picked, and all seeds share it."""
        self.experiment = experiment
        self._chosen = chosen
        self.simulated, notes = simulated_clients(experiment)
        self.grid = ReplayGrid(self.simulated)
        run = self.weighing(method="exact").run
        self.pool = run.pool
        self.plan = run.setup.plan
        self.notes = (f"Task: {run.setup.data.sentence()}.", *notes, *run.setup.remarks)
        self.setup_bytes = sum(vars(run.accounts.traffic["set-up"]).values())
        store = self.grid.worker
        self.sites = store.sites
        self.site_scores = store.site_scores
        self.test_rows = Batch.joined([site.test for site in self.sites])
        if not len(self.test_rows):
            raise FedBoostError("a comparison needs test rows; give a --test-fraction above 0")
        weighing_rows = Batch.joined([site.weighing for site in self.sites])
        self.fitting = self.pooled(store.scores, weighing_rows)
        rows = self.test_rows
        scores = []
        for name, packed in self.pool.items():
            with blaming(name):
                scores.append(score(packed.model, packed.header.features, rows.inputs, rows.y))
        self.test_scores = np.array(scores)
        self.test = self.pooled(self.test_scores, rows)
        self.examples = self.sites[0].examples_of(rows, by_domain=False)  # all the test rows

    def weighing(self, **changes: Any) -> Weighing:
        """Return a strategy that has been set up, and has run no round."""
        strategy = strategy_for(self.experiment.model_copy(update=changes))
        strategy.start(self.grid, ArrayRecord(), num_rounds=0)
        return weighing_of(strategy)

    def mark(self, test_scores: Floats, rounds: int | None, sent: int | None) -> Mark:
        """Judge a model by its score for each test example."""
        if self.examples.in_logarithms:
            losses = -test_scores
        else:
            losses, _ = self.test.pointwise(test_scores)
        mean = np.average(losses, weights=self.test.counts)
        return Mark(rounds, sent, float(mean), float(self.test.means(losses).max()))

    def mixed(self, weights: Floats) -> Floats:
        """Return a mixture's score for each test example."""
        return self.examples.mixed(weights, self.test_scores)

    def tuned(
        self,
        name: str,
        steps: Sequence[float],
        variants: Sequence[Variant],
        attempt: Callable[[float, Variant], Attempt],
    ) -> Attempt:
        """Return the attempt with the best objective. Later seeds keep the first seed's choice.

        Every variant is tried with every step size. While the best step is the smallest or the
        largest, the grid gains another beyond it.
        """
        tried = cache(attempt)
        grid = sorted(set(steps))
        if name not in self._chosen:
            for _ in range(1 + MOST_ADDED_STEPS):
                best = min(product(grid, variants), key=lambda each: tried(*each).objective)
                if len(grid) == 1 or grid[0] < best[0] < grid[-1]:
                    break
                neighbour = grid[1] if best[0] == grid[0] else grid[-2]
                grid = sorted([*grid, best[0] ** 2 / neighbour])
            self._chosen[name] = best
        return tried(*self._chosen[name])

    def pooled(self, scores: Floats, rows: Batch) -> Pooled:
        """Return the rows as the central solver takes them.

        Logarithms become each example's densities over its best, which shifts every loss.
        """
        family = self.plan.data.family
        if family.in_logarithms:
            scores = np.exp(finite(scores) - finite(scores).max(axis=0))
        if family.loss not in (LOG_LOSS, SQUARED_LOSS):
            raise FedBoostError(f"a comparison has no solver for the {family.loss.title}")
        targets = rows.y if family.loss is SQUARED_LOSS else None
        return Pooled(scores, rows.counts, rows.domains, targets)
