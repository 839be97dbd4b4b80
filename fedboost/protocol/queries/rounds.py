"""The queries of the rounds that learn the weights. Each method asks one of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from fedboost.core.arrays import TINY, Floats
from fedboost.core.cohorts import Arithmetic, Member, for_each, gradients, judgements
from fedboost.core.losses import LOG_LOSS, Examples, LogLoss
from fedboost.protocol.query import DomainFigures, MixtureQuery
from fedboost.protocol.site.view import Site

# ε inside the logarithm, since a draw can give an example probability 0. It is a share of the
# example's best drawn score, or it would swamp small densities.
FLOOR = 1e-6


class RoundQuery(MixtureQuery):
    """A question whose arithmetic is written for a cohort. A real site is a cohort of one."""

    in_cohorts = True
    arithmetic: ClassVar[Arithmetic] = gradients

    def member(self, site: Site) -> Member:
        """Return what the arithmetic needs of a client and of this question."""
        return Member(*site.scored(), self.weights)

    def figures(self, values: Floats, losses: Floats, sizes: Floats) -> DomainFigures:
        """Return the reply, given the means over each domain's rows."""
        return DomainFigures(sizes[:, None] * values, sizes * losses, sizes)

    def answer(self, site: Site) -> DomainFigures:
        return self.answer_cohort([(self, site)])[0]

    @classmethod
    def answer_cohort(cls, asked: Sequence[tuple[Self, Site]]) -> list[DomainFigures]:
        examples: list[Examples] = []

        def members() -> Iterator[Member]:
            for query, site in asked:
                member = query.member(site)
                examples.append(member.examples)
                yield member

        found = for_each(cls.arithmetic, members())
        return [
            query.figures(values, losses, own.sizes)
            for (query, _), (values, losses), own in zip(asked, found, examples, strict=True)
        ]


class Gradient(RoundQuery):
    """The gradient of the loss at α, over the whole pool."""

    kind = "train.fedboost_exact"
    needs = "pool"


@dataclass
class Judging(RoundQuery):
    """How much each predictor would raise the loss. The reply holds means, not sums."""

    arithmetic = judgements

    def figures(self, values: Floats, losses: Floats, sizes: Floats) -> DomainFigures:
        return DomainFigures(values, losses, sizes)


@dataclass
class Judge(Judging):
    """That of each drawn predictor."""

    kind = "train.fedboost_judge"
    chances: Floats  # γ

    def member(self, site: Site) -> Member:
        return Member(*site.scored(), self.weights, self.chances)


@dataclass
class JudgeKept(Judging):
    """That of all that a client has scored. Those from earlier rounds have γ = 1."""

    kind = "train.fedboost_judge_kept"
    needs = "pool"
    drawn: bytes  # a bit for each predictor, set where γ < 1
    chances: Floats  # of those

    @classmethod
    def of(cls, weights: Floats, chances: Floats) -> "JudgeKept":
        return cls(weights, np.packbits(chances < 1).tobytes(), chances[chances < 1])

    def member(self, site: Site) -> Member:
        chances = np.ones(len(self.weights))
        chances[np.flatnonzero(np.unpackbits(np.frombuffer(self.drawn, np.uint8)))] = self.chances
        return Member(*site.scored(), self.weights, chances)


class JudgeHeld(RoundQuery):
    """The derivative towards each predictor, at their own mixture. The reply holds means."""

    kind = "train.fedboost_judge_held"
    needs = "pool"

    def figures(self, values: Floats, losses: Floats, sizes: Floats) -> DomainFigures:
        return DomainFigures(values - (values @ self.weights)[:, None], losses, sizes)

    def summand(self, reply: DomainFigures) -> Floats:
        """Return sums over each domain's rows, which add up over sites as means do not."""
        table = super().summand(reply)
        table[:, :-1] *= table[:, -1:]
        return table


class DrawnGradient(RoundQuery):
    """The gradient of the loss at w = α/γ, over the drawn predictors."""

    kind = "train.fedboost_gradient"

    def member(self, site: Site) -> Member:
        examples, scores = site.scored()
        examples, scores = examples.linear(scores)
        if examples.loss is LOG_LOSS:
            best = scores.max(axis=0)
            examples = replace(examples, loss=LogLoss(FLOOR * np.where(best > TINY, best, 1)))
        return Member(examples, scores, self.weights)
