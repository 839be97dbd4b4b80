"""The questions of a secure run's evaluation, and of the private joint model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedboost.core.arrays import Floats, Ints
from fedboost.errors import Refusal, gist
from fedboost.log import log
from fedboost.privacy.numbers import Figures
from fedboost.protocol import NoisyQuery, Part, Query, SecretQuery
from fedboost.queries.census import Done
from fedboost.queries.evaluation import ScoreTestRows, Tested
from fedboost.site import summed_tests
from fedboost.site.view import Site


@dataclass
class SumSteps(NoisyQuery):
    """A round of the private joint model. `joint.additive` says what it means."""

    kind, needs = "train.fedboost_additive", "plan"
    question: bytes

    def vectors(self, site: Site) -> tuple[Any, Ints | None]:
        from fedboost.joint import additive, records

        steps = records.from_bytes(additive.Steps, self.question, additive.MARK)
        schema, rows = site.rows().plan.data, site.rows().private
        if steps.target.labels != len(schema.labels):
            raise Refusal("the question is about other labels than the plan's")
        X = rows.training.inputs.encoded(schema.features)
        return steps.vectors(X, np.asarray(rows.training.y, float)), rows.trainers


@dataclass
class SumTestRows(SecretQuery):
    kind, needs = "evaluate.fedboost_test_sum", "pool"
    weights: Floats
    kept: int
    best: int
    shuffles: int | None = None
    grain: int = 0  # weights are counted in steps of 2 to this power

    def part(self, site: Site) -> Part:
        asked = ScoreTestRows(self.weights, self.kept, self.best, self.shuffles)
        report = asked.answer(site).report
        return Part(Figures(*summed_tests.exact_part(report, site.rows().plan, self.grain)))

    def arranged(self, total: Figures) -> Floats:
        return np.concatenate([total.counts.astype(float), total.reals])[None]


@dataclass
class CountTestRows(NoisyQuery):
    """The number of training rows, and then one mixture's figures on the test rows."""

    kind, needs = "evaluate.fedboost_test_noisy", "pool"
    weights: Floats

    def vectors(self, site: Site) -> tuple[Any, Ints | None]:
        from scipy.sparse import block_diag

        from fedboost.site.private_rows import row_by_row

        pool, rows, weights = site.predictors(), site.rows().private, self.weights
        if len(pool) != len(weights) or not (weights.min() >= 0 and abs(weights.sum() - 1) < 1e-6):
            raise Refusal("the question's weights are no mixture of the pool")
        mixed: Any = sum(
            weight * row_by_row(packed, rows.test)
            for weight, packed in zip(weights, pool, strict=True)
            if weight
        )
        with np.errstate(all="ignore"):
            tests = summed_tests.noisy_vectors(
                mixed, np.asarray(rows.test.y), rows.test.inputs.schema
            )
        return block_diag([np.ones((len(rows.training), 1)), tests], "csr"), rows.persons


@dataclass
class TuneAtHome(Query[Done]):
    """The site finds its own model and verdict. The reply does not even say whether it could."""

    kind, reply, needs, public = "evaluate.fedboost_tune", Done, "pool", True
    weights: Floats
    kept: int

    def answer(self, site: Site) -> Done:
        site.predictors()
        try:
            ScoreTestRows(self.weights, self.kept, int(self.weights.argmax())).answer(site)
        except Exception as error:
            log.error("The site could not make its own model: %s", gist(error))
        return Done()


class ShowVerdict(ScoreTestRows):
    """What no real server sees of a secure run. A real site refuses."""

    kind, counted = "evaluate.fedboost_show", False

    def answer(self, site: Site) -> Tested:
        if not site.simulated:
            raise Refusal("a site's verdict stays with it")
        return super().answer(site)
