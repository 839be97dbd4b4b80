"""Fitting the joint models across the sites, and adding them to the pool."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedboost.base.config import Learning
from fedboost.base.errors import FedBoostError
from fedboost.base.mode import MOST_JOINT_CLIENTS
from fedboost.core.arrays import Flags, Ints
from fedboost.core.tasks import TASKS
from fedboost.data.schema import Schema
from fedboost.models.joint import Fitting, Model, limits
from fedboost.models.packed import Header, Packed, Together
from fedboost.models.pool import Pool
from fedboost.protocol.messages import FRAMING
from fedboost.protocol.queries.joint import FitJointly
from fedboost.protocol.queries.setup import Piece
from fedboost.runs.plan import digest
from fedboost.strategies.federation.accounts import all_failed
from fedboost.strategies.federation.attendance import Replies
from fedboost.strategies.federation.federation import Federation
from fedboost.strategies.stages.balancing import mean_weight
from fedboost.strategies.stages.state import JOINT, RunState

NAMES = "joint/trees", "joint/linear"
ADDITIVE = "joint/additive"  # in their place, under epsilon
SETBACKS = 4  # errors or lost stores in one round, after which a site is left out
_FIELDS = 160  # bytes of a message that are neither Flower's, nor the plan, nor the question


def refuse_joint(schema: Schema, clients: int) -> None:
    """Raise if joint models cannot be fitted on such data."""
    if not TASKS[schema.task].supervised:
        raise FedBoostError(
            f"joint models are for classification and regression on tables, not for {schema.task}"
        )
    limits.refuse_beyond(clients, MOST_JOINT_CLIENTS, "clients")
    limits.refuse_beyond(len(schema.labels), limits.MOST_LABELS, "labels")
    limits.refuse_beyond(len(schema.across_sites().features), limits.MOST_COLUMNS, "columns")


def refuse_namesakes(given: Pool) -> None:
    if taken := {*NAMES, ADDITIVE} & set(given.names):
        raise FedBoostError(f"the pool has a {min(taken)!r} already; start from its run instead")


def add_to_pool(run: RunState, models: Mapping[str, Model], sites: list[str], whole: bool) -> None:
    """`whole` says whether the models saw the rows of all the run's sites."""
    plan, features = run.setup.plan, run.setup.data.across_sites().features
    digest = plan.digest if whole else ""
    together = Together(labels=plan.data.labels, seed=plan.seed, sites=tuple(sites), digest=digest)
    header = Header(format="joint", features=features, joint=together)
    run.checkpoint()
    run.add(Pool({name: Packed.of(header, each.to_bytes()) for name, each in models.items()}), [])
    if run.folder:
        run.folder.extend_pool(run.pool)
    run.sources.pop(JOINT)


def overhead_of(federation: Federation) -> int:
    """The bytes of a joint round's message that are not its question."""
    return FRAMING + _FIELDS + len(federation.plan) + federation.seal_bytes


def is_due(settings: Learning, run: RunState) -> bool:
    """Not if the pool has this run's joint models already, from before a kill or an earlier run."""
    return settings.joint and not {*([ADDITIVE] if settings.epsilon else NAMES)} <= {
        *run.pool.names
    }


@dataclass
class Partners:
    """It is checkpointed, beside the fitting."""

    present: Flags  # (sites,): not gone for good


class Joining:
    """Every sum is over all partners. If one leaves, the others begin again without it."""

    def __init__(self, federation: Federation, run: RunState) -> None:
        self._federation, self._run, setup = federation, run, run.setup
        federation.adopt(setup.plan)
        federation.check_budget(run.pool)  # before, not after
        self._names = setup.having("rows")
        self._features = setup.data.across_sites().features
        self._partners = run.keep("partners", Partners(np.ones(len(self._names), bool)))
        restored = run.restored(JOINT)
        self._adopt(Fitting.from_arrays(restored) if restored else self._fresh())
        # Simulated sites die with the server. Real ones would still have what they are now sent.
        self._warming = bool(restored) and federation.abilities.simulated

    @property
    def departed(self) -> list[str]:
        return sorted(set(self._names).difference(self._sites))

    def survey(self) -> None:
        """The rounds that agree on bins. After them, nothing about the data can be refused."""
        while self._fitting.survey is not None:
            self._round()

    def fit(self) -> None:
        while not self._fitting.finished:
            self._round()
        self._run.tree_losses = self._fitting.tree_losses()
        models = {f"joint/{name}": model for name, model in self._fitting.result().items()}
        add_to_pool(self._run, models, self._sites, whole=not self.departed)

    @property
    def _sites(self) -> list[str]:
        return [self._names[at] for at in np.flatnonzero(self._partners.present)]

    def _fresh(self) -> Fitting:
        plan, kinds = self._run.setup.plan, [kind == "category" for _, kind in self._features]
        overhead = overhead_of(self._federation)
        limit, unit = self._federation.limit, mean_weight(self._run.setup, self._sites)
        return Fitting.start(kinds, len(plan.data.labels), plan.seed, limit, overhead, unit)

    def _adopt(self, fitting: Fitting) -> None:
        self._fitting, self._run.sources[JOINT] = fitting, fitting.to_arrays

    def _round(self) -> None:
        if self._warming:
            self._federation.each("measurement", self._renewed(self._sites, "measurement"))
            self._warming = False
        total, gone = self._whole_sum()
        for name in gone:
            self._partners.present[self._names.index(name)] = False
        if gone:
            self._adopt(self._fresh())
        else:
            self._fitting.update(total)
        self._run.end_joint_round()

    def _whole_sum(self) -> tuple[Ints, list[str]]:
        """The sum over all partners, and those who did not give their part."""
        fitting, federation, sites = self._fitting, self._federation, self._sites
        heard, setbacks = Replies[Any](), Counter[str]()
        queries = self._queries(sites, question=fitting.question())
        gone, query = list[str](), queries[sites[0]]
        while queries:
            replies = federation.each(JOINT, queries)
            heard.errors |= replies.errors
            behind = [name for name, reply in replies.answers.items() if reply.sums is None]
            heard.answers |= {n: reply for n, reply in replies.answers.items() if n not in behind}
            gone += queries.keys() - {*replies.answers, *replies.errors}
            setbacks.update([*behind, *replies.errors])
            gone += [name for name in (*behind, *replies.errors) if setbacks[name] >= SETBACKS]
            if gone:
                break
            queries = {name: queries[name] for name in replies.errors} | self._renewed(behind)
        if len(gone) == len(sites):
            raise all_failed(heard.errors, "to fit the joint models")
        if gone:
            federation.lose(sorted(gone), heard, "the joint models start again")
            return np.empty(0, np.int64), gone
        return federation.total(query, heard)[0], []

    def _renewed(self, names: list[str], stage: str = JOINT) -> dict[str, FitJointly]:
        """The question for sites that remember nothing. Over a budget, it goes ahead in pieces."""
        if not names:
            return {}
        question, limit = self._fitting.catch_up(), self._federation.limit
        room = limit - self._fitting.overhead if limit else len(question)
        if len(question) <= room:
            return self._queries(names, question=question)
        key = digest(question)
        for start in range(0, len(question), room):
            piece = Piece(key, start, question[start : start + room])
            self._federation.each(stage, dict.fromkeys(names, piece))
        return self._queries(names, kept_as=key)

    def _queries(
        self, names: list[str], question: bytes = b"", kept_as: str | None = None
    ) -> dict[str, FitJointly]:
        members, length = self._run.setup.members, self._fitting.reply_length
        return {name: FitJointly(members[name].digest, length, question, kept_as) for name in names}
