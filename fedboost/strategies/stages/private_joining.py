"""Fitting the private joint model, and adding it to the pool."""

from fedboost.base.config import Learning
from fedboost.base.errors import FedBoostError
from fedboost.data.declared import declared_in
from fedboost.models.joint import additive, records
from fedboost.models.joint.bins import CELLS
from fedboost.models.joint.fitting import FRAME
from fedboost.protocol.privacy.budget import Budget
from fedboost.protocol.queries.secret import SumSteps
from fedboost.strategies.federation.federation import Federation
from fedboost.strategies.stages.joining import ADDITIVE, Joining, add_to_pool, overhead_of
from fedboost.strategies.stages.state import JOINT, RunState


def joining_for(
    federation: Federation, run: RunState, settings: Learning
) -> "Joining | PrivateJoining":
    return (
        PrivateJoining(federation, run, settings) if settings.epsilon else Joining(federation, run)
    )


class PrivateJoining:
    departed: tuple[str, ...] = ()

    def __init__(self, federation: Federation, run: RunState, settings: Learning) -> None:
        self._federation, self._run, self._sites = federation, run, list(run.setup.members)
        self._budget = Budget.of(settings, len(self._sites), weighs=len(run.pool) > 0)
        federation.adopt(run.setup.plan)
        restored = run.restored(JOINT)
        self._fit = records.from_arrays(additive.Additive, restored) if restored else self._fresh()
        run.sources[JOINT] = lambda: records.to_arrays(self._fit)
        self._check_bytes()

    def survey(self) -> None:
        """Its survey costs ε, so it waits until the run has a folder to be resumed from."""

    def fit(self) -> None:
        while not self._fit.finished:
            question, share = records.to_bytes(self._fit.steps, additive.MARK), self._fit.share
            query = SumSteps(self._budget.noise("joint", share), question)
            total = self._federation.sum(JOINT, query, self._sites).sums[0]
            self._fit.update(total, self._budget.deviation("joint", share))
            self._run.end_joint_round()
        add_to_pool(self._run, {ADDITIVE: self._fit.result()}, self._sites, whole=True)

    def _check_bytes(self) -> None:
        """Now, since ε that is spent on a run that cannot end is lost."""
        self._federation.check_budget(self._run.pool)
        limit, needed = self._federation.limit, overhead_of(self._federation) + FRAME
        if limit and (needed := needed + self._fit.most_bytes) > limit:
            raise FedBoostError(
                f"a budget of {limit:,} bytes is too small: the private model needs {needed:,}"
            )

    def _fresh(self) -> additive.Additive:
        schema, declared = self._run.setup.data, declared_in(str(self._run.setup.plan.declared))
        hashes = {column.name: list(column.known) for column in schema.columns}
        for name, known in hashes.items():
            if len(known) >= CELLS:
                raise FedBoostError(
                    f"the schema declares {len(known):,} categories of {name!r}, and a joint "
                    f"model takes {CELLS - 1}; list the common ones"
                )
        columns = [declared.columns[name].range or hashes[name] for name, _ in schema.features]
        return additive.Additive.start([*columns, (schema.low, schema.high)], len(schema.labels))
