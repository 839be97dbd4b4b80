"""The queries of a run that hides whole clients. Each reply is one vector, at most 1 long."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from fedboost.core.arrays import TINY, Flags, Floats
from fedboost.core.cohorts import judge
from fedboost.core.families.figures import ACCURACY
from fedboost.core.losses import Examples, finite
from fedboost.protocol.messages import Malformed
from fedboost.protocol.query import SumQuery
from fedboost.protocol.site.view import Site


@dataclass
class UnitVector:
    values: Floats


class ClientQuery(SumQuery[UnitVector]):
    """A sum to which every client adds as much as any other. A client with no rows adds zeros.

    The server cuts each vector to length 1 itself, so nothing rests on the client's arithmetic.
    """

    reply = UnitVector

    @property
    @abstractmethod
    def length(self) -> int:
        """How many numbers a reply has."""

    def check(self, reply: UnitVector, client: str, sizes: Floats | None) -> None:
        if len(reply.values) != self.length:
            raise Malformed(f"expected {self.length} numbers")

    def summand(self, reply: UnitVector) -> Floats:
        return reply.values[None]


@dataclass(frozen=True)
class Lengths:
    """How the length of a reply to `JudgeClipped` is divided. The squares add up to at most 1."""

    gradient: float
    vote: float
    shares: float = 0.0
    losses: float = 0.0


ON_AVERAGE = Lengths(gradient=0.979, vote=0.2)
BY_DOMAIN = Lengths(gradient=0.75, vote=0.16, shares=0.25, losses=0.565)


@dataclass
class JudgeClipped(ClientQuery):
    """The gradient in u, where α = u², over the round's draw; and whether that had to be clipped.

    For AFLBoost there follow whether a loss had to be clipped, the share of the client's rows that
    each domain has, and those shares times the clipped losses.
    """

    kind = "train.fedboost_clipped"
    weights: Floats
    chances: Floats  # γ
    bounds: Floats  # the longest gradient; and for AFLBoost, the losses' centre and their reach
    stakes: Floats | None = None  # of each declared domain, the largest being 1

    @property
    def length(self) -> int:
        return len(self.weights) + 1 + (0 if self.stakes is None else 1 + 2 * len(self.stakes))

    def answer(self, site: Site) -> UnitVector:
        examples, scores = site.scored()
        if not len(examples.counts):
            return UnitVector(np.zeros(self.length))
        clipped, were_clipped, losses = self.clipped(examples, scores)
        if self.stakes is None:
            return UnitVector(on_average(clipped, were_clipped)[0])

        # Rows of a domain that was not declared count for nothing.
        held = np.array(site.rows().weighing.domain_names)
        shares = (np.array(site.plan().domains)[:, None] == held) * examples.sizes
        shares /= shares.sum() + TINY
        _, centre, reach = self.bounds
        excess = (losses - centre) / reach
        votes = shares.sum(axis=0) @ np.column_stack([were_clipped, np.abs(excess) > 1])
        parts = [
            BY_DOMAIN.gradient * (self.stakes @ shares @ clipped),
            BY_DOMAIN.vote * votes,
            BY_DOMAIN.shares * shares.sum(axis=1),
            BY_DOMAIN.losses * (shares @ excess.clip(-1, 1)),
        ]
        return UnitVector(np.concatenate(parts))

    def clipped(self, examples: Examples, scores: Floats) -> tuple[Floats, Flags, Floats]:
        """Return each domain's gradient in units of the clip, whether it was cut, and its loss."""
        derivatives, losses = judge(examples, scores, self.weights, self.chances)
        gradients = derivatives * np.sqrt(self.weights / self.chances)
        lengths = np.sqrt((gradients**2).sum(axis=1))
        longest = self.bounds[0]
        return gradients / np.maximum(lengths, longest)[:, None], lengths > longest, losses


def on_average(clipped: Floats, were_clipped: Flags) -> Floats:
    """Return FedBoost's reply for each row of clipped gradients."""
    return np.column_stack([ON_AVERAGE.gradient * clipped, ON_AVERAGE.vote * were_clipped])


@dataclass
class ScoreClient(ClientQuery):
    """Whether a client has test rows, the mixture's mean loss on them, and its accuracy."""

    kind = "evaluate.fedboost_client_score"
    needs = "pool"
    weights: Floats
    cap: Floats  # (1,): the most that a client's mean loss counts for

    length = 3
    NORM = math.sqrt(3)

    def answer(self, site: Site) -> UnitVector:
        from fedboost.protocol.site.testing import scores_and_answers

        rows = site.rows()
        test = rows.test
        if not len(test):
            return UnitVector(np.zeros(self.length))
        scores, answers, _ = scores_and_answers(site, site.predictors(), {"": self.weights})
        examples = rows.examples_of(test, by_domain=False)
        found = finite(scores[""][None])[0] if examples.in_logarithms else scores[""]
        loss = np.clip(examples.losses(found)[0] / self.cap[0], 0, 1)
        accuracy = 0.0
        if ACCURACY in rows.plan.data.family.figures:
            accuracy = float(np.average(answers[""] == test.y, weights=test.counts))
        return UnitVector(np.array([1, loss, accuracy]) / self.NORM)
