"""Setting up the weighing: from what the clients said to the problem that a method solves."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedboost.config import Learning, size_in_bytes
from fedboost.core.arrays import Floats
from fedboost.core.problem import Cache, Census, Problem
from fedboost.core.pruning import ranking
from fedboost.data.describe import MOST_ASKED
from fedboost.errors import FedBoostError
from fedboost.federation.delivery import too_large
from fedboost.federation.federation import Federation
from fedboost.log import log
from fedboost.methods import method_for
from fedboost.methods.adaptive import Adaptive
from fedboost.methods.method import Solution
from fedboost.protocol import FIELD_NAMES, FRAMING, FRAMING_A_PREDICTOR, squeezed
from fedboost.stages.inheritance import Earlier
from fedboost.stages.state import RunState

MOST_DOMAINS_ADVISED = 1_000
REVIVAL = 0.02  # uniform weight mixed into a warm start, since data that drifts wants other models
_BESIDE_EACH = 3 * 8 + FRAMING_A_PREDICTOR  # a drawn predictor's key, weight and chance
_BESIDE_A_CACHE = 2 * 8 + 1  # for each of the pool: its key in the catalogue, its weight, and marks
_MESSAGE = 64  # with a cache: the names of the other fields, and the catalogue's
SAVING_WORTH_TELLING, BYTES_WORTH_TELLING, WEIGHT_WORTH_TELLING = 3, 10e6, 0.1


class Weighing:
    """A method with its state, ready for its next round."""

    def __init__(
        self,
        federation: Federation,
        run: RunState,
        settings: Learning,
        names: Sequence[str],
        earlier: Earlier | None = None,
    ) -> None:
        """`names` are all clients. Those of a small population that have no rows are left out."""
        self.federation, self.run, self.settings = federation, run, settings
        setup, pool, self._kind = run.setup, run.pool, method_for(settings)
        if setup.complete:
            names = setup.having("sizes")
        if not names:
            raise FedBoostError("no client has a row to weigh the pool on")
        federation.enrol(setup, names, pool)
        if self._kind.needs.all_clients:
            federation.delivery.check_budget()
            if earlier is not None:
                held = {packed.key for packed in earlier.pool.packed}
                federation.delivery.assume_held(set(earlier.holders), held)
            run.keep("holdings", federation.delivery.holdings)
            left = np.array([(name, "left") in run.accounts.faults for name in names])
            federation.attendance.present[left] = federation.attendance.awaited[left] = False
            if not settings.secure:  # there nobody leaves, and a sum that was cut short is no use
                run.keep("attendance", federation.attendance)
        elif settings.cache:
            run.keep("holdings", federation.delivery.holdings)
        self.problem = self._formulate(names)
        self._warm = earlier is not None
        known = earlier and [earlier.weights.get(name, 1 / len(pool)) for name in pool.names]
        self.start(np.array(known) if known and any(known) else None)

    def start(self, weights: Floats | None = None) -> None:
        """Start the method among the clients that are present, from uniform weights by default."""
        problem, count = self.problem, self.problem.predictors
        start = np.full(count, 1 / count)
        if weights is not None:
            if weights.shape != (count,) or not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
                raise FedBoostError(
                    f"the initial weights must be {count} numbers, one a predictor, none negative"
                )
            revival = REVIVAL if self._warm or self._kind.needs.positive_weights else 0
            start = (1 - revival) * (weights / weights.sum()) + revival * start
        if census := problem.census:
            sizes = census.sizes * self.federation.attendance.present[census.clients]
            problem = replace(problem, census=replace(census, sizes=sizes))
        self.method = self._kind(problem, self.settings)
        self.state = self.run.keep("state", self.method.start(start))

    def solution(self) -> Solution:
        return self.method.solution(self.state)

    def domain_weights(self) -> dict[str, float]:
        """AFLBoost's λ, by name."""
        names, census = self.run.setup.domains, self.method.problem.census
        live = np.flatnonzero(census.domain_sizes).tolist() if census and names else ()
        return {names[at]: w for at, w in zip(live, self.solution().domain_weights, strict=False)}

    @property
    def departed(self) -> list[str]:
        """The clients that left for good. Only a method that awaits them all can tell."""
        gone = np.flatnonzero(~self.federation.attendance.present).tolist()
        return [self.federation.clients[at] for at in gone]

    def advice(self) -> list[str]:
        """A sentence, if a cache would have spared most of the bytes, or was too small."""
        history, pool = self.run.history, self.run.pool
        if cache := self.problem.cache:
            order = ranking(weights := self.solution().weights)
            left_out = float(weights[order] @ (np.cumsum(cache.sizes[order]) > cache.room))
            sentence = (
                f"The predictors that do not fit in the cache have {left_out:.0%} of the weight. "
                "A larger cache, or none, may find better weights."
            )
            return [sentence] if left_out > WEIGHT_WORTH_TELLING else []
        if not issubclass(self._kind, Adaptive) or not self.run.setup.complete:
            return []
        sent, asked = (sum(row[key] for row in history) for key in ("bytes_down", "asked"))
        # At worst every client is sent the plan and the whole pool, and each message all weights.
        once = sum(pool.sizes) + len(squeezed(self.run.setup.plan)) + _BESIDE_A_CACHE * len(pool)
        needed = self.problem.clients * once + asked * (_MESSAGE + 9 * len(pool))
        if sent < max(SAVING_WORTH_TELLING * needed, BYTES_WORTH_TELLING):
            return []
        return [
            f"The rounds sent {sent / 1e6:,.0f} MB, mostly the same predictors again. If clients "
            f"can keep the pool, adaptive with --cache {sum(pool.sizes) // 1000 + 1}kB sends about "
            f"{needed / 1e6:,.1f} MB or less, and usually finds better weights."
        ]

    def _cache(self, names: Sequence[str]) -> Cache | None:
        room, pool, delivery = self.settings.cache, self.run.pool, self.federation.delivery
        if not room:
            return None
        if not self.run.setup.complete:
            raise FedBoostError(
                f"a cache is for clients that come back, so it takes at most {MOST_ASKED:,}, "
                f"not {len(names):,}"
            )
        sizes = np.array(pool.sizes, float) if isinstance(room, str) else np.ones(len(pool))
        if (room := size_in_bytes(room) if isinstance(room, str) else room) < sizes.min():
            raise FedBoostError(
                f"a cache of {room:,} bytes holds no predictor: the least takes {sizes.min():,.0f}"
            )
        return Cache(room, sizes, lambda client: delivery.held_by(names[client]))

    def _formulate(self, names: Sequence[str]) -> Problem:
        setup, pool, settings = self.run.setup, self.run.pool, self.settings
        census, cap, sizes = None, None, None
        if setup.complete:
            domains, rows = zip(*setup.cells().values(), strict=True)
            clients = np.repeat(np.arange(len(domains)), list(map(len, domains)))
            census = Census(clients, np.concatenate(domains), np.concatenate(rows))
            cap = _cap(settings.domain_cap, len(setup.domains)) if setup.plan.by_domain else None
        budget = settings.byte_budget or int(settings.budget)
        if settings.byte_budget and not self._kind.needs.all_clients:
            # A draw needs room for two predictors, beside all else that a message holds.
            sizes = np.array(pool.sizes, float) + _BESIDE_EACH
            overhead = FRAMING + len(squeezed(setup.plan)) + FIELD_NAMES
            overhead += _MESSAGE + _BESIDE_A_CACHE * len(pool) if settings.cache else 0
            if (needed := min(sizes.sum(), 2 * sizes.max()) + overhead) > budget:
                raise too_large(pool, budget, int(needed))
            budget -= overhead
        cohort = min(settings.clients_per_round or len(names), len(names))
        loss, in_units = setup.plan.objective, setup.data.task == "regression"
        return Problem(
            *(len(pool), len(names), cohort, budget, settings.seed, census, cap, sizes),
            *(loss, self._cache(names), in_units),
        )


def _cap(cap: float, domains: int) -> float:
    if cap * domains < 1 - 1e-9:
        raise FedBoostError(
            f"domain-cap: {domains} domains' weights cannot sum to 1 if each is at most {cap:g}"
        )
    if domains > MOST_DOMAINS_ADVISED:
        log.warning("%d domains are too many to weigh well; group them with --domain.", domains)
    return cap
