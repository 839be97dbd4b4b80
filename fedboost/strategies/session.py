"""A run in progress: what was set up, the method's state, and the rounds so far."""

import time
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from flwr.app import Message

from fedboost import protocol
from fedboost.config import Learning
from fedboost.core.arrays import Floats
from fedboost.errors import FedBoostError
from fedboost.predictors.pool import Pool
from fedboost.strategies.courier import Courier
from fedboost.strategies.exchange import Exchange, Outcome, Traffic, all_failed
from fedboost.strategies.formulation import formulate
from fedboost.strategies.inheritance import Earlier
from fedboost.strategies.remembered import RememberedRounds
from fedboost.strategies.sampled import SampledRounds
from fedboost.strategies.setup import Setup

REVIVAL = 0.02  # uniform weight mixed into a warm start, since data that drifts wants other models
SNAPSHOT_SPACING = 1.25


class Session:
    def __init__(
        self,
        settings: Learning,
        exchange: Exchange,
        setup: Setup,
        names: list[str],
        pool: Pool,
        start: Floats | None,
        earlier: Earlier | None,
    ) -> None:
        self.settings, self.exchange, self.setup = settings, exchange, setup
        self.names, self.pool = names, pool
        self.plan = protocol.squeezed(setup.plan)
        self.formulation = formulate(setup, names, len(pool), settings)
        self.setup_traffic = exchange.traffic
        self.history: list[dict[str, float]] = []
        self.snapshots: dict[int, Floats] = {}  # the output weights, at rounds ever further apart
        exchange.predictor_names = {protocol.key_name(p.key): name for name, p in pool.items()}
        if isinstance(exchange.grid, protocol.Simulator):
            exchange.grid.share(self.plan, pool)

        self.rounds: SampledRounds | RememberedRounds
        start = _starting_weights(pool, start, earlier, settings.method == "exact")
        if settings.method == "exact":
            if earlier is not None:
                held = {packed.key for packed in earlier.pool.packed}
                self.courier.assume_held(set(earlier.holders), held)
            relative = setup.data.task == "regression"
            self.rounds = RememberedRounds(
                self.formulation, exchange, self.courier, start, settings.tolerance, relative
            )
        else:
            self.rounds = SampledRounds(settings, self.formulation, self.plan, pool, start)
        self._asked = 0
        self._vigil = _Vigil(len(self.formulation.clients))

    @cached_property
    def courier(self) -> Courier:
        return self.courier_for(self.names)

    def courier_for(self, names: list[str]) -> Courier:
        limit = self.settings.byte_budget
        count = None if limit else int(self.settings.budget)
        return Courier(names, self.plan, self.pool, count, limit)

    @property
    def departed(self) -> list[str]:
        """The clients that left for good. Only `exact`, which awaits them all, can tell."""
        return self.rounds.departed if isinstance(self.rounds, RememberedRounds) else []

    def open_round(self, round_number: int) -> list[Message]:
        self.exchange.traffic = Traffic()
        requests = self.rounds.requests(round_number)
        self._asked = len(requests)
        return self.exchange.post(f"round {round_number}", requests)

    def close_round(self, round_number: int, replies: Iterable[Message]) -> dict[str, float]:
        outcome = self.exchange.receive(replies, self.rounds.read)
        if self._asked and isinstance(self.rounds, SampledRounds):
            self._vigil.keep(round_number, outcome)
        row = {"round": round_number, **self.rounds.absorb(round_number, outcome)}
        traffic = self.exchange.traffic
        row |= {"bytes_down": traffic.down, "bytes_up": traffic.up}
        row |= {"asked": self._asked, "replies": len(outcome.answers)}
        self.history.append(row)
        if round_number >= SNAPSHOT_SPACING * next(reversed(self.snapshots), 0):
            self.snapshots[round_number] = self.rounds.weights()
        return row

    def check_that_someone_answered(self) -> None:
        if any(row["asked"] for row in self.history) and not any(
            row["replies"] for row in self.history
        ):
            entries = self.exchange.faults.entries.values()
            errors = {each.client: each.detail for each in entries if each.kind != "missing"}
            raise all_failed(errors, "in any round" if not errors else "in every round")


class _Vigil:
    """Ends a sampled run in which every client fails, but not one with a few poor rounds."""

    def __init__(self, clients: int) -> None:
        self._enough = min(clients, 30)
        self._errors: dict[str, str] = {}
        self._rounds = 0
        self._since = time.monotonic()

    def keep(self, round_number: int, outcome: Outcome) -> None:
        if outcome.answers:
            self._errors, self._rounds, self._since = {}, 0, time.monotonic()
            return
        self._errors |= outcome.errors
        self._rounds += 1
        seconds = time.monotonic() - self._since
        failing = len(self._errors) >= self._enough and (self._rounds >= 3 or seconds > 5)
        if failing or self._rounds >= 200 or (self._rounds >= 5 and seconds > 120):
            raise all_failed(self._errors, f"by round {round_number}")


def _starting_weights(
    pool: Pool, given: Floats | None, earlier: Earlier | None, exact: bool
) -> Floats:
    uniform = np.full(len(pool), 1 / len(pool))
    if given is not None:
        if given.shape != uniform.shape or not (given.min() >= 0 and 0 < given.sum() < np.inf):
            raise FedBoostError(
                f"the initial weights must be {len(pool)} numbers, one a predictor, none negative"
            )
        start: Floats = given / given.sum()
    elif earlier is not None:
        start = np.array([earlier.weights.get(name, 1 / len(pool)) for name in pool.names])
        start = start / start.sum() if start.any() else uniform
    else:
        return uniform
    return (1 - REVIVAL) * start + REVIVAL * uniform if exact or earlier else start
