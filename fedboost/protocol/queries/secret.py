"""The questions of a secure run's evaluation, and of the private joint model."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.base.refusals import Reason, Refusal
from fedboost.core.arrays import Floats, Ints
from fedboost.protocol.privacy.numbers import Figures
from fedboost.protocol.queries.census import Done
from fedboost.protocol.queries.evaluation import ScoreTestRows, Tested
from fedboost.protocol.query import NoisyQuery, Part, Query, SecretQuery
from fedboost.protocol.site import summed_tests
from fedboost.protocol.site.view import Site

if TYPE_CHECKING:
    from fedboost.models.joint.additive import Steps


@dataclass
class SumSteps(NoisyQuery):
    """A round of the private joint model. `joint.additive` says what it means."""

    kind, needs = "train.fedboost_additive", "plan"
    question: bytes

    def checked_length(self, site: Site) -> int:
        schema = site.plan().data
        if self._steps.target.labels != len(schema.labels):
            raise FedBoostError("the question is about other labels than the plan's")
        return self._steps.checked_length(len(schema.features))

    def vectors(self, site: Site) -> tuple[Any, Ints | None]:
        rows = site.rows().private
        X = rows.training.inputs.encoded(site.plan().data.features)
        return self._steps.vectors(X, np.asarray(rows.training.y, float)), rows.trainers

    @cached_property
    def _steps(self) -> "Steps":
        from fedboost.models.joint import additive, records

        return records.from_bytes(additive.Steps, self.question, additive.MARK)


@dataclass
class SumTestRows(SecretQuery):
    kind, needs = "evaluate.fedboost_test_sum", "pool"
    weights: Floats
    kept: int
    best: int
    unit: Floats  # (1,): a typical row's weighted loss
    shuffles: int | None = None
    grain: int = 0  # weights are counted in steps of 2 to this power

    def part(self, site: Site) -> Part:
        from fedboost.protocol.site.testing import report_on_test_rows

        report = report_on_test_rows(site, self.weights, self.kept, self.best, self.shuffles or 0)
        counts, reals = summed_tests.exact_part(report, site.rows().plan, self.grain)
        margins = summed_tests.margins_part(report, self.unit[0])
        return Part(Figures(counts, np.append(reals, margins)))

    def arranged(self, total: Figures) -> Floats:
        return np.concatenate([total.counts.astype(float), total.reals])[None]


@dataclass
class CountTestRows(NoisyQuery):
    """The number of training rows, and then one mixture's figures on the test rows."""

    kind, needs = "evaluate.fedboost_test_noisy", "pool"
    weights: Floats
    cap: Floats  # (1,): the most that a row's loss counts for

    def checked_length(self, site: Site) -> int:
        _check_mixture(self.weights, site)
        if not (self.cap.shape == (1,) and 0 < self.cap[0] < np.inf):
            raise FedBoostError("the question has no cap on a row's loss")
        return 1 + summed_tests.noisy_length(site.plan().data)

    def vectors(self, site: Site) -> tuple[Any, Ints | None]:
        from scipy.sparse import block_diag

        from fedboost.protocol.site.private_rows import row_by_row

        pool, rows, weights = site.predictors(), site.rows().private, self.weights
        mixed: Any = sum(
            weight * row_by_row(packed, rows.test)
            for weight, packed in zip(weights, pool, strict=True)
            if weight
        )
        with np.errstate(all="ignore"):
            tests = summed_tests.noisy_vectors(
                mixed, np.asarray(rows.test.y), rows.test.inputs.schema, self.cap[0]
            )
        return block_diag([np.ones((len(rows.training), 1)), tests], "csr"), rows.persons


@dataclass
class TuneAtHome(Query[Done]):
    """The site will find its own model and verdict. The reply comes first, and says nothing."""

    kind, reply, needs, public = "evaluate.fedboost_tune", Done, "pool", True
    weights: Floats
    kept: int

    def answer(self, site: Site) -> Done:
        _check_mixture(self.weights, site)
        site.tune_later(self.weights, self.kept)
        return Done()


class ShowVerdict(ScoreTestRows):
    """What no real server sees of a secure run. A real site refuses."""

    kind, counted = "evaluate.fedboost_show", False

    def answer(self, site: Site) -> Tested:
        if not site.simulated:
            raise Refusal(Reason.OWN_MODELS)
        return super().answer(site)


def _check_mixture(weights: Floats, site: Site) -> None:
    sound = len(site.predictors()) == len(weights) and abs(weights.sum() - 1) < 1e-6
    if not (sound and weights.min() >= 0):
        raise FedBoostError("the question's weights are no mixture of the pool")
