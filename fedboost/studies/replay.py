"""Running many strategies on the same clients, which fit and score their models only once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord
from flwr.serverapp import Grid

from fedboost.core.arrays import Floats
from fedboost.data.inputs import Batch
from fedboost.models.packed import Packed
from fedboost.models.pool import Pool
from fedboost.protocol.flower_internals.post import Body
from fedboost.protocol.queries.setup import Contribute, Describe
from fedboost.protocol.site.scores import GroupScores
from fedboost.protocol.site.store import Scored
from fedboost.sims.grid import LocalGrid
from fedboost.sims.population import SimulatedClients
from fedboost.sims.worker import Client, Group, Worker
from fedboost.strategies.boost import FedBoost
from fedboost.studies.output import quiet_log

MARK_SPACING = 1.3


class ReplayGrid(LocalGrid):
    """A local grid on which many strategies run in turn.

    They must agree in all that shapes the pool: the seed, the task and the split.
    """

    worker: "ReplayWorker"

    def __init__(self, simulated: SimulatedClients) -> None:
        super().__init__(simulated, np.inf)
        self.worker = ReplayWorker(simulated, np.inf)


class ReplayWorker(Worker):
    """A worker that remembers its clients' models and scores from one run to the next.

    It serves set-up and the rounds. Studies do the final evaluation themselves.
    """

    def __init__(self, simulated: SimulatedClients, memory: float) -> None:
        super().__init__(simulated, memory)
        self._answers: dict[tuple[Any, ...], Body] = {}

    def share(self, plan: bytes, pool: Pool) -> None:
        super().share(plan, pool)
        if not hasattr(self, "sites"):
            self.sites = [self.rows(name, self.plan) for name in sorted(self.simulated.clients)]
            group = GroupScores(self.sites, np.inf)
            places = range(len(self.sites))
            self.scores = np.hstack(
                [group.scores(at, self._catalogue, self._memory.pool) for at in places]
            )
            self.site_scores = by_site(self.scores, [site.weighing for site in self.sites])
        self._places = {key: place for place, key in enumerate(self._catalogue)}
        self._scored = {
            site.name: (site.examples_of(site.weighing, self.plan.by_domain), scores)
            for site, scores in zip(self.sites, self.site_scores, strict=True)
        }

    def handle(self, groups: Sequence[Group]) -> list[Body]:
        if groups[0].letters[0].kind not in (Describe.kind, Contribute.kind):
            return super().handle(groups)
        replies = []
        for group in groups:
            for name, letter in zip(group.names, group.letters, strict=True):
                key = name, letter.kind, letter.fields.get("task"), letter.fields.get("first")
                if key not in self._answers:
                    (self._answers[key],) = super().handle([Group(None, [name], [name], [letter])])
                replies.append(self._answers[key])
        return replies

    def scored(self, client: Client, keys: Sequence[int], pool: Mapping[int, Packed]) -> Scored:
        examples, scores = self._scored[client.name]
        if client.parcel.catalogue and client.parcel.judged is None:
            return examples, scores
        return examples, scores[[self._places[key] for key in keys]]


def by_site(scores: Floats, batches: Sequence[Batch]) -> list[Floats]:
    """Split the scores of all sites' rows into each site's own."""
    return np.split(scores, np.cumsum([len(batch) for batch in batches])[:-1], axis=-1)


def marked_rounds(most: int) -> set[int]:
    """Return the rounds at which a contender is judged: ever further apart, and the last."""
    steps = int(np.log(most) / np.log(MARK_SPACING)) + 2
    return set(np.geomspace(1, most, steps).round().astype(int).tolist())


def track(strategy: FedBoost, grid: Grid, rounds: int) -> dict[int, Floats]:
    """Run a strategy, and return its weights at the start, the marked rounds and the end."""
    due = {0, *marked_rounds(rounds)}
    weights = {}

    def note(number: int, arrays: ArrayRecord) -> None:
        if number in due:
            weights[number] = arrays["weights"].numpy()

    untested = ConfigRecord({"test": False})
    with quiet_log("flwr"):  # or each of a study's many thousand rounds would get a line
        result = strategy.start(
            grid, ArrayRecord(), rounds, evaluate_config=untested, evaluate_fn=note
        )
    return weights | {len(result.train_metrics_clientapp): result.arrays["weights"].numpy()}
