"""The queries of a differentially private run."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats, Ints
from fedboost.core.families import as_supervised
from fedboost.protocol.queries.census import Done
from fedboost.protocol.query import NoisyQuery, Query
from fedboost.protocol.site import noisy_tally
from fedboost.protocol.site.view import Site

if TYPE_CHECKING:
    from fedboost.models.joint.additive import Steps

# A row's vector in `SumGradients` is at most 1 long. One number of it counts the row.
CLIP = 2.0  # the longest that a row's gradient may be
COUNTED = 0.2  # the length that a row spends on being counted
GRADIENT_LENGTH = math.sqrt(1 - COUNTED**2)  # the length that is left for its gradient


@dataclass
class SumSteps(NoisyQuery):
    """A round of the private joint model. `joint.additive` says what it means."""

    kind = "train.fedboost_additive"
    needs = "plan"
    question: bytes

    def checked_length(self, site: Site) -> int:
        schema = site.plan().data
        asked = self._steps.target.family
        if (asked.task, asked.labels) != (schema.task, len(schema.labels)):
            raise FedBoostError("the question is about other labels than the plan's")
        return self._steps.checked_length(len(schema.features))

    def vectors(self, site: Site) -> tuple[Any, Ints | None]:
        rows = site.rows().private
        X = rows.training.inputs.encoded(site.plan().data.features)
        return self._steps.vectors(X, np.asarray(rows.training.y, float)), rows.trainers

    @cached_property
    def _steps(self) -> "Steps":
        from fedboost.base import codec
        from fedboost.models.joint import additive

        return codec.from_bytes(additive.Steps, self.question, additive.MARK)


@dataclass
class SumGradients(NoisyQuery):
    """A round of the private weights: the rows' clipped gradients in u, where α = u²."""

    kind = "train.fedboost_private"
    needs = "pool"
    point: Floats  # u

    def checked_length(self, site: Site) -> int:
        if not 0 < len(site.predictors()) == len(self.point):
            raise FedBoostError("the question does not have a weight for each predictor")
        return len(self.point) + 1

    def vectors(self, site: Site) -> tuple[Any, Ints | None]:
        rows = site.rows().private
        scores = rows.scores(site.predictors())
        family = as_supervised(site.plan().data.family, "epsilon")
        u = self.point[:, None]
        with np.errstate(all="ignore"):
            mixed = (u**2 * scores).sum(axis=0)
            derivatives = family.private_gradients(mixed, np.asarray(rows.training.y))
            gradients = (u * (scores - mixed) * derivatives).T
            gradients /= np.maximum(np.linalg.norm(gradients, axis=1, keepdims=True), CLIP)
        counts = np.full(len(mixed), COUNTED)
        return np.column_stack([GRADIENT_LENGTH * gradients, counts]), rows.trainers


@dataclass
class CountTestRows(NoisyQuery):
    """The number of training rows, and then one mixture's figures on the test rows."""

    kind = "evaluate.fedboost_test_noisy"
    needs = "pool"
    weights: Floats
    cap: Floats  # (1,): the most that a row's loss counts for

    def checked_length(self, site: Site) -> int:
        _check_mixture(self.weights, site)
        if not (self.cap.shape == (1,) and 0 < self.cap[0] < np.inf):
            raise FedBoostError("the question has no cap on a row's loss")
        return 1 + noisy_tally.vector_length(site.plan().data.family)

    def vectors(self, site: Site) -> tuple[Any, Ints | None]:
        from scipy.sparse import block_diag

        from fedboost.protocol.site.private_rows import row_by_row

        pool = site.predictors()
        rows = site.rows().private
        mixed: Any = sum(
            weight * row_by_row(packed, rows.test)
            for weight, packed in zip(self.weights, pool, strict=True)
            if weight
        )
        with np.errstate(all="ignore"):
            tests = noisy_tally.row_vectors(
                mixed, np.asarray(rows.test.y), site.plan().data.family, self.cap[0]
            )
        return block_diag([np.ones((len(rows.training), 1)), tests], "csr"), rows.persons


@dataclass
class TuneAtHome(Query[Done]):
    """The site will find its own model and verdict. The reply comes first, and says nothing."""

    kind = "evaluate.fedboost_tune"
    reply = Done
    needs = "pool"
    public = True
    weights: Floats
    kept: int

    def answer(self, site: Site) -> Done:
        _check_mixture(self.weights, site)
        site.tune_later(self.weights, self.kept)
        return Done()


def _check_mixture(weights: Floats, site: Site) -> None:
    sound = len(site.predictors()) == len(weights) and abs(weights.sum() - 1) < 1e-6
    if not (sound and weights.min() >= 0):
        raise FedBoostError("the question's weights are no mixture of the pool")
