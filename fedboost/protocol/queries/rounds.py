"""The queries of the rounds that learn the weights. Each method asks one of them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import TINY, Floats, Ints
from fedboost.core.losses import LOG_LOSS, LogLoss, gradient, judge
from fedboost.protocol.query import DomainFigures, MixtureQuery, NoisyQuery
from fedboost.protocol.site.view import Site

# ε inside the logarithm, since a draw can give an example probability 0. It is a share of the
# example's best drawn score, or it would swamp small densities.
FLOOR = 1e-6

# A row's vector in `SumGradients` is at most 1 long. One number of it counts the row.
CLIP = 2.0  # the longest that a row's gradient may be
COUNTED = 0.2  # the length that a row spends on being counted
GRADIENT_LENGTH = math.sqrt(1 - COUNTED**2)  # the length that is left for its gradient


class Gradient(MixtureQuery):
    """The gradient of the loss at α, over the whole pool."""

    kind = "train.fedboost_exact"
    needs = "pool"

    def answer(self, site: Site) -> DomainFigures:
        examples, scores = site.scored()
        return DomainFigures.summed(*gradient(examples, scores, self.weights), examples)


@dataclass
class Judge(MixtureQuery):
    """How much each drawn predictor would raise the loss. The reply holds means, not sums."""

    kind = "train.fedboost_judge"
    chances: Floats  # γ

    def answer(self, site: Site) -> DomainFigures:
        examples, scores = site.scored()
        return DomainFigures(*judge(examples, scores, self.weights, self.chances), examples.sizes)


@dataclass
class JudgeKept(MixtureQuery):
    """The same of all that a client has scored. Those from earlier rounds have γ = 1."""

    kind, needs = "train.fedboost_judge_kept", "pool"
    drawn: bytes  # a bit for each predictor, set where γ < 1
    chances: Floats  # of those

    @classmethod
    def of(cls, weights: Floats, chances: Floats) -> "JudgeKept":
        return cls(weights, np.packbits(chances < 1).tobytes(), chances[chances < 1])

    def answer(self, site: Site) -> DomainFigures:
        chances = np.ones(len(self.weights))
        chances[np.flatnonzero(np.unpackbits(np.frombuffer(self.drawn, np.uint8)))] = self.chances
        return Judge(self.weights, chances).answer(site)


class JudgeHeld(MixtureQuery):
    """The derivative towards each predictor, at their own mixture. The reply holds means."""

    kind, needs = "train.fedboost_judge_held", "pool"

    def answer(self, site: Site) -> DomainFigures:
        examples, scores = site.scored()
        slopes, losses = gradient(examples, scores, self.weights)
        return DomainFigures(slopes - (slopes @ self.weights)[:, None], losses, examples.sizes)


class DrawnGradient(MixtureQuery):
    """The gradient of the loss at w = α/γ, over the drawn predictors."""

    kind = "train.fedboost_gradient"

    def answer(self, site: Site) -> DomainFigures:
        examples, scores = site.scored()
        examples, scores = examples.linear(scores)
        if examples.loss is LOG_LOSS:
            best = scores.max(axis=0)
            examples = replace(examples, loss=LogLoss(FLOOR * np.where(best > TINY, best, 1)))
        return DomainFigures.summed(*gradient(examples, scores, self.weights), examples)


@dataclass
class SumGradients(NoisyQuery):
    kind, needs = "train.fedboost_private", "pool"
    point: Floats  # u

    def checked_length(self, site: Site) -> int:
        if not 0 < len(site.predictors()) == len(self.point):
            raise FedBoostError("the question does not have a weight for each predictor")
        return len(self.point) + 1

    def vectors(self, site: Site) -> tuple[Any, Ints | None]:
        pool, rows, u = site.predictors(), site.rows().private, self.point[:, None]
        scores, schema = rows.scores(pool), rows.training.inputs.schema
        with np.errstate(all="ignore"):
            mixed = (u**2 * scores).sum(axis=0)
            slopes = -1 / mixed
            if not schema.labels:  # errors count in sixths of the declared range
                slopes = (mixed - rows.training.y) * (6 / (schema.high - schema.low)) ** 2
            gradients = (u * (scores - mixed) * slopes).T
            gradients /= np.maximum(np.linalg.norm(gradients, axis=1, keepdims=True), CLIP)
        return np.column_stack(
            [GRADIENT_LENGTH * gradients, np.full(len(mixed), COUNTED)]
        ), rows.trainers
