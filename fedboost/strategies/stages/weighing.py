"""Setting up the weighing: from what the clients said to the problem that a method solves."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedboost.base.config import ALL, Learning, size_in_bytes
from fedboost.base.errors import FedBoostError
from fedboost.base.log import log
from fedboost.base.migrations import STEADY
from fedboost.core.arrays import Floats
from fedboost.core.problem import DomainCensus, Problem
from fedboost.protocol.messages import FIELD_NAMES, FRAMING, FRAMING_A_PREDICTOR
from fedboost.protocol.privacy.numbers import REAL_BYTES
from fedboost.strategies.federation.delivery import too_large
from fedboost.strategies.federation.federation import Federation
from fedboost.strategies.methods import method_for
from fedboost.strategies.methods.adaptive import Adaptive
from fedboost.strategies.methods.cached import CachedOnSums
from fedboost.strategies.methods.method import Solution
from fedboost.strategies.methods.rules import RULES, rule_for
from fedboost.strategies.stages.inheritance import Earlier
from fedboost.strategies.stages.label_order import refuse_contradicted_labels
from fedboost.strategies.stages.state import RunState

MOST_DOMAINS_ADVISED = 1_000
REVIVAL = 0.02  # uniform weight mixed into a warm start, since data that drifts wants other models
_BESIDE_EACH = 3 * 8 + FRAMING_A_PREDICTOR  # a drawn predictor's key, weight and chance
_BESIDE_KEPT = 2 * 8 + 1  # for each of the pool: its key in the catalogue, its weight, and marks
_MESSAGE = 80  # if scores are kept: the names of the other fields, and the catalogue's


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
        self.federation = federation
        self.run = run
        self.settings = settings
        self._kind = method_for(settings)
        self._method_settings = settings
        self._is_warm = earlier is not None

        setup = run.setup
        if setup.complete:
            names = setup.weighers
        if not names:
            raise FedBoostError("no client has a row to weigh the pool on")
        federation.enrol(setup, names, run.pool)
        supply = federation.messenger.supply
        if supply and not federation.aggregator.hides_clients:
            supply.restore(run.restored("supply"))
            run.sources["supply"] = supply.to_arrays
        if self._kind.needs.all_clients:
            self._track_clients(names, earlier)
        if setup.guessed and not run.history:
            refuse_contradicted_labels(federation, run)

        self.problem = self._formulate(names)
        if self._kind is Adaptive:
            self._choose_rule(names)
        elif self._kind is CachedOnSums:
            self._take_sites_as_one(names)
        elif not self._kind.needs.all_clients:
            self.problem = self._within_bytes(kept=False)
        self.start(earlier.weights_for(run.pool) if earlier else None)

    def start(self, weights: Floats | None = None) -> None:
        """Start the method among the clients that are present, from uniform weights by default."""
        problem = self.problem
        count = problem.predictors
        start = np.full(count, 1 / count)
        if weights is not None:
            if weights.shape != (count,) or not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
                raise FedBoostError(
                    f"the initial weights must be {count} numbers, one a predictor, none negative"
                )
            revival = REVIVAL if self._is_warm or self._kind.needs.positive_weights else 0
            start = (1 - revival) * (weights / weights.sum()) + revival * start
        if census := problem.census:
            sizes = census.sizes * self.federation.attendance.present[census.clients]
            problem = replace(problem, census=replace(census, sizes=sizes))
        self.method = self._kind(problem, self._method_settings)
        self.state = self.run.keep("state", self.method.start(start))

    def solution(self) -> Solution:
        return self.method.solution(self.state)

    def domain_weights(self) -> dict[str, float]:
        """Return AFLBoost's λ, by the domains' names."""
        names = self.run.setup.domains
        census = self.method.problem.census
        if not (census and names):
            return dict(zip(names, self.solution().domain_weights, strict=False))
        with_rows = [names[place] for place in np.flatnonzero(census.domain_sizes)]
        return dict(zip(with_rows, self.solution().domain_weights, strict=False))

    @property
    def departed(self) -> list[str]:
        """The clients that left for good. Only a method that awaits them all can tell."""
        gone = np.flatnonzero(~self.federation.attendance.present).tolist()
        return [self.federation.clients[at] for at in gone]

    def _track_clients(self, names: Sequence[str], earlier: Earlier | None) -> None:
        """Keep account of what each client holds and who is present, for a method that asks all."""
        federation = self.federation
        federation.delivery.check_budget()
        if earlier is not None:
            held = {packed.key for packed in earlier.pool.packed}
            federation.delivery.assume_held(set(earlier.holders), held)
        self.run.keep("holdings", federation.delivery.holdings)
        has_left = np.array([(name, "left") in self.run.accounts.faults for name in names])
        federation.attendance.present[has_left] = False
        federation.attendance.awaited[has_left] = False
        if not federation.aggregator.needs_everyone:  # otherwise a partial sum is of no use
            self.run.keep("attendance", federation.attendance)

    def _choose_rule(self, names: Sequence[str]) -> None:
        """Settle what each side of method adaptive remembers. A resumed run has done so."""
        run = self.run
        settings = self.settings
        delivery = self.federation.delivery
        kept = run.rule.kept if run.rule else self._can_keep()
        self.problem = self._within_bytes(kept)
        if kept:
            self.problem = replace(self.problem, scored=delivery.scored_among(names))
            if isinstance(settings.cache, int):
                delivery.limit_caches(np.ones(len(run.pool)), settings.cache)
            elif settings.cache != ALL:
                sizes = np.array(run.pool.sizes, float)
                delivery.limit_caches(sizes, size_in_bytes(settings.cache))
            run.keep("holdings", delivery.holdings)
        ledger = settings.ledger and settings.method != STEADY
        run.rule = run.rule or rule_for(self.problem, ledger, kept)
        self._kind = RULES[run.rule.name]
        self._method_settings = settings.model_copy(update={"ledger": run.rule.ledger})

    def _take_sites_as_one(self, names: Sequence[str]) -> None:
        """Pose the problem of sampled rounds under masks, whose one client is all the sites."""
        delivery = self.federation.delivery
        limit = self.federation.limit
        reals = (len(self.run.pool) + 2) * self.problem.domains
        needed = FRAMING + 2 * FIELD_NAMES + REAL_BYTES * reals
        if limit and limit < needed:
            raise FedBoostError(
                f"a budget of {limit:,} bytes is too small: a masked reply needs {needed:,}"
            )
        self.problem = replace(
            self._within_bytes(kept=True),
            clients=1,
            cohort=1,
            scored=lambda place: delivery.scored_by_all(names),
        )
        self.run.keep("holdings", delivery.holdings)

    def _can_keep(self) -> bool:
        """Return whether clients are to keep their scores.

        They do, unless they are too many to return or a budget in bytes forbids it. It does so if a
        number for each of the pool would crowd predictors out of the message, or overfill a reply.
        """
        limit = self.settings.byte_budget
        census = self.problem.census
        count = len(self.run.pool)
        if not self.settings.cache or census is None:
            return False
        if limit is None:
            return True
        reply = FRAMING + FIELD_NAMES + 8 * (count + 2) * np.diff(census.starts).max()
        crowded = self._overhead(kept=True) - self._overhead(kept=False) > limit / 2
        worse = (crowded or limit < self._least(kept=True)) and limit >= self._least(kept=False)
        return bool(reply <= limit) and not worse

    def _within_bytes(self, kept: bool) -> Problem:
        """Return the problem with the room that a budget in bytes leaves for a draw."""
        limit = self.settings.byte_budget
        if limit is None:
            return self.problem
        if limit < self._least(kept):
            raise too_large(self.run.pool, limit, self._least(kept))
        sizes = np.array(self.run.pool.sizes, float) + _BESIDE_EACH
        return replace(self.problem, budget=limit - self._overhead(kept), sizes=sizes)

    def _overhead(self, kept: bool) -> int:
        """Return the bytes that a message holds beside predictors."""
        overhead = FRAMING + self.federation.overhead + FIELD_NAMES
        return overhead + kept * (_MESSAGE + _BESIDE_KEPT * len(self.run.pool))

    def _least(self, kept: bool) -> int:
        """Return the least budget: for any one predictor, or for two if a client has no others."""
        sizes = [size + _BESIDE_EACH for size in self.run.pool.sizes]
        return min(sum(sizes), max(sizes) * (1 if kept else 2)) + self._overhead(kept)

    def _formulate(self, names: Sequence[str]) -> Problem:
        setup = self.run.setup
        settings = self.settings
        census = None
        cap = None
        if setup.complete:
            domains, rows = zip(*setup.cells().values(), strict=True)
            clients = np.repeat(np.arange(len(domains)), list(map(len, domains)))
            census = DomainCensus(clients, np.concatenate(domains), np.concatenate(rows))
        if setup.plan.by_domain:
            cap = _cap(settings.domain_cap, len(setup.domains))
        return Problem(
            predictors=len(self.run.pool),
            clients=len(names),
            cohort=min(settings.clients_per_round or len(names), len(names)),
            budget=settings.byte_budget or int(settings.budget),
            seed=settings.seed,
            census=census,
            cap=cap,
            loss=setup.plan.objective,
            noise=self.federation.aggregator.added_noise,
            in_units=setup.data.family.in_units,
            supervised=setup.data.family.supervised,
        )


def check_cap(cap: float, domains: int) -> None:
    if domains and cap * domains < 1 - 1e-9:
        raise FedBoostError(
            f"domain-cap: {domains} domains' weights cannot sum to 1 if each is at most {cap:g}"
        )


def _cap(cap: float, domains: int) -> float:
    check_cap(cap, domains)
    if domains > MOST_DOMAINS_ADVISED:
        log.warning("%d domains are too many to weigh well; group them with --domain.", domains)
    return cap
