"""Fitting the joint models across the sites, and adding them to the pool."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.base.mode import MOST_JOINT_CLIENTS, Mode
from fedboost.core.arrays import Flags
from fedboost.data.schema import Schema
from fedboost.models.joint import Fitting, Model, limits
from fedboost.models.packed import Header, JointOrigin, Packed
from fedboost.models.pool import Pool
from fedboost.strategies.federation.accounts import all_failed
from fedboost.strategies.federation.federation import Federation
from fedboost.strategies.stages.joint_rounds import JointRounds, overhead_of
from fedboost.strategies.stages.state import JOINT, RunState

NAMES = "joint/trees", "joint/linear", "joint/both"  # the last only if trees add to the linear
ADDITIVE = "joint/additive"  # in their place, under epsilon


def refuse_joint(schema: Schema, clients: int) -> None:
    """Raise if joint models cannot be fitted on such data."""
    if not schema.family.supervised:
        raise FedBoostError(f"joint models are for tables with a target, not for {schema.task}")
    limits.refuse_beyond(clients, MOST_JOINT_CLIENTS, "clients")
    limits.refuse_beyond(len(schema.labels), limits.MOST_LABELS, "labels")
    limits.refuse_beyond(len(schema.across_sites().features), limits.MOST_COLUMNS, "columns")


def refuse_namesakes(given: Pool) -> None:
    if taken := {*NAMES, ADDITIVE} & set(given.names):
        raise FedBoostError(f"the pool has a {min(taken)!r} already; start from its run instead")


class JointFit(ABC):
    """One way to fit models across the sites."""

    model_names: ClassVar[tuple[str, ...]]  # of the models that it always adds to the pool

    def __init__(self, federation: Federation, run: RunState, mode: Mode) -> None:
        """Begin, or carry on from the run's checkpoint."""
        self._federation = federation
        self._run = run
        federation.use_plan(run.setup.plan)
        federation.check_budget(run.pool)  # now, and not once the fit is done

    @property
    @abstractmethod
    def departed(self) -> list[str]:
        """The sites that have left for good."""

    @abstractmethod
    def survey(self) -> None:
        """Hold the rounds after which nothing about the data can be refused."""

    @abstractmethod
    def finish(self) -> None:
        """Hold the other rounds, and add the models to the pool."""

    @property
    def _overhead(self) -> int:
        """The bytes of a joint round's message that are not its question."""
        return overhead_of(self._federation)

    def _add_to_pool(self, models: Mapping[str, Model], sites: list[str]) -> None:
        run = self._run
        plan = run.setup.plan
        rows = "" if self.departed else plan.digest  # a later run may reuse models of all its rows
        origin = JointOrigin(
            labels=plan.data.labels, seed=plan.seed, sites=tuple(sites), digest=rows
        )
        features = run.setup.data.across_sites().features
        header = Header(format="joint", features=features, joint=origin)
        run.checkpoint()
        packed = {name: Packed.of(header, model.to_bytes()) for name, model in models.items()}
        run.add(Pool(packed), [])
        if run.folder:
            run.folder.extend_pool(run.pool)
        run.sources.pop(JOINT)


@dataclass
class Partners:
    """The sites of a joint fit. It is checkpointed, beside the fitting."""

    present: Flags  # (sites,): not gone for good


class ExactFit(JointFit):
    """Fits trees and a linear model from exact sums over all partners.

    If one partner leaves, the others begin again without it.
    """

    model_names = NAMES[:2]

    def __init__(self, federation: Federation, run: RunState, mode: Mode) -> None:
        super().__init__(federation, run, mode)
        self._rounds = JointRounds(federation, run.setup, JOINT)
        self._names = run.setup.trainers
        self._partners = run.keep("partners", Partners(np.ones(len(self._names), bool)))
        restored = run.restored(JOINT)
        self._adopt(Fitting.from_arrays(restored) if restored else self._fresh())
        # Simulated sites die with the server. Real ones would still have what they are now sent.
        self._warming = bool(restored) and federation.abilities.simulated

    @property
    def departed(self) -> list[str]:
        return sorted(set(self._names).difference(self._sites))

    def survey(self) -> None:
        """Hold the rounds that agree on the bins."""
        while self._fitting.survey is not None:
            self._round()

    def finish(self) -> None:
        while not self._fitting.finished:
            self._round()
        self._run.tree_losses = self._fitting.tree_losses()
        models = {f"joint/{name}": model for name, model in self._fitting.result().items()}
        self._add_to_pool(models, self._sites)

    @property
    def _sites(self) -> list[str]:
        return [self._names[at] for at in np.flatnonzero(self._partners.present)]

    def _fresh(self) -> Fitting:
        setup = self._run.setup
        return self._rounds.new_fitting(setup.mean_weight(self._sites), setup.data.life_table)

    def _adopt(self, fitting: Fitting) -> None:
        self._fitting = fitting
        self._run.sources[JOINT] = fitting.to_arrays

    def _round(self) -> None:
        federation = self._federation
        sites = self._sites
        if self._warming:
            federation.each(
                "measurement", self._rounds.renewed(self._fitting, sites, "measurement")
            )
            self._warming = False
        total, gone, errors = self._rounds.whole_sum(self._fitting, sites)
        if len(gone) == len(sites):
            raise all_failed(errors, "to fit the joint models")
        if gone:
            federation.lose(gone, errors, "the joint models start again")
            self._partners.present[[self._names.index(name) for name in gone]] = False
            self._adopt(self._fresh())
        else:
            self._fitting.update(total)
        self._run.end_joint_round()
