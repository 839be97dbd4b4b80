"""Fitting the private joint model, and adding it to the pool."""

from fedboost.base import codec
from fedboost.base.errors import FedBoostError
from fedboost.base.mode import Mode
from fedboost.data.declared import declared_in
from fedboost.models.joint import additive
from fedboost.models.joint.bins import CELLS
from fedboost.models.joint.fitting import FRAME
from fedboost.protocol.privacy.budget import Budget
from fedboost.protocol.queries.private import SumSteps
from fedboost.strategies.federation.federation import Federation
from fedboost.strategies.stages.joining import ADDITIVE, JointFit
from fedboost.strategies.stages.state import JOINT, RunState


class PrivateFit(JointFit):
    """Fits an additive model from noisy sums."""

    model_names = (ADDITIVE,)

    def __init__(self, federation: Federation, run: RunState, mode: Mode) -> None:
        super().__init__(federation, run, mode)
        self._sites = list(run.setup.members)
        self._budget = Budget.of(mode, len(self._sites), weighs=len(run.pool) > 0)
        restored = run.restored(JOINT)
        self._fit = codec.from_arrays(additive.Additive, restored) if restored else self._fresh()
        run.sources[JOINT] = lambda: codec.to_arrays(self._fit)
        self._check_bytes()

    @property
    def departed(self) -> list[str]:
        return []

    def survey(self) -> None:
        """Do nothing yet: the survey costs ε, so it waits until the run can be resumed."""

    def finish(self) -> None:
        while not self._fit.finished:
            question = codec.to_bytes(self._fit.steps, additive.MARK)
            share = self._fit.share
            query = SumSteps(self._budget.noise("joint", share), question)
            total = self._federation.sum(JOINT, query, self._sites).sums[0]
            self._fit.update(total, self._budget.deviation("joint", share))
            self._run.end_joint_round()
        self._add_to_pool({ADDITIVE: self._fit.result()}, self._sites)

    def _check_bytes(self) -> None:
        """Refuse too small a budget at once, since ε spent on a run that cannot end is lost."""
        limit = self._federation.limit
        needed = self._overhead + FRAME + self._fit.most_bytes
        if limit and needed > limit:
            raise FedBoostError(
                f"a budget of {limit:,} bytes is too small: the private model needs {needed:,}"
            )

    def _fresh(self) -> additive.Additive:
        schema = self._run.setup.data
        declared = declared_in(str(self._run.setup.plan.declared))
        hashes = {column.name: list(column.known) for column in schema.columns}
        for name, known in hashes.items():
            if len(known) >= CELLS:
                raise FedBoostError(
                    f"the schema declares {len(known):,} categories of {name!r}, and a joint "
                    f"model takes {CELLS - 1}; list the common ones"
                )
        columns = [declared.columns[name].range or hashes[name] for name, _ in schema.features]
        return additive.Additive.start([*columns, (schema.low, schema.high)], len(schema.labels))
