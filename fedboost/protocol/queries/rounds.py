"""The queries of the rounds that learn the weights. Each method asks one of them."""

from dataclasses import dataclass, replace

import numpy as np

from fedboost.core.arrays import TINY, Floats
from fedboost.core.losses import LOG_LOSS, LogLoss, gradient, judge
from fedboost.protocol.query import DomainFigures, MixtureQuery
from fedboost.protocol.site.view import Site

# ε inside the logarithm, since a draw can give an example probability 0. It is a share of the
# example's best drawn score, or it would swamp small densities.
FLOOR = 1e-6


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

    kind = "train.fedboost_judge_kept"
    needs = "pool"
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

    kind = "train.fedboost_judge_held"
    needs = "pool"

    def answer(self, site: Site) -> DomainFigures:
        examples, scores = site.scored()
        gradients, losses = gradient(examples, scores, self.weights)
        return DomainFigures(
            gradients - (gradients @ self.weights)[:, None], losses, examples.sizes
        )

    def summand(self, reply: DomainFigures) -> Floats:
        """Return sums over each domain's rows, which add up over sites as means do not."""
        table = super().summand(reply)
        table[:, :-1] *= table[:, -1:]
        return table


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
