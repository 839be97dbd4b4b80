"""The ledger of `adaptive`: predictors take turns, and old replies stand in for absent ones."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from fedboost.core.arrays import Floats, Ints
from fedboost.core.problem import Answers, Draw, Problem, totals
from fedboost.core.sampling import generator

MOST_ENTRIES = 2_000_000
JITTER = 0.3  # varies which predictors travel together


def ledger_fits(problem: Problem) -> bool:
    """A ledger needs every client's size, and room for a number per cell and predictor."""
    census = problem.census
    return census is not None and len(census.sizes) * problem.predictors <= MOST_ENTRIES


@dataclass
class Ledger:
    credit: Floats  # (clients, predictors): how overdue each predictor is at each client
    last: Floats  # (cells, predictors): the latest e, scaled by the cell's share of its domain
    known: Floats  # (domains, predictors): the sum of `last` over each domain

    @classmethod
    def blank(cls, problem: Problem) -> "Ledger":
        assert problem.census is not None
        width = problem.predictors
        return cls(
            credit=generator(problem.seed, "ledger").random((problem.clients, width)),
            last=np.zeros((len(problem.census.sizes), width)),
            known=np.zeros((problem.domains, width)),
        )

    def turns(self, problem: Problem, clients: Ints, chances: Floats, rng: Generator) -> list[Ints]:
        """For each client, the predictors with γ = 1 and then the most overdue that fit."""
        waiting = -(self.credit[clients] + chances)
        waiting -= JITTER * rng.random(waiting.shape)
        waiting[:, chances >= 1] = -np.inf
        if problem.sizes is None:
            count = min(int(problem.budget), len(chances))
            return list(np.sort(np.argpartition(waiting, count - 1)[:, :count]))
        queues = np.argsort(waiting, kind="stable")
        fits = np.cumsum(problem.sizes[queues], axis=1) <= problem.budget
        return [np.sort(queue[fit]) for queue, fit in zip(queues, fits, strict=True)]

    def enter(self, draw: Draw, answers: Answers) -> Floats:
        """Record a round's replies, and return the direction d."""
        rows, predictors = answers.rows, answers.predictors
        cells, domains = answers.cells[rows], answers.domains[rows]
        chances = draw.chances[predictors]

        # e is known only up to a constant, so the news is centred as e was.
        news = answers.shares[rows] * answers.values - self.last[cells, predictors]
        boosted = draw.weights[predictors] / chances
        news -= (np.bincount(rows, news * boosted) / np.bincount(rows, boosted))[rows]
        emphasis = np.maximum(1, 0.5 / (answers.client_chances[rows] * chances))
        direction = draw.domain_weights @ self.known + totals(
            predictors, draw.domain_weights[domains] * news * emphasis, len(draw.weights)
        )

        self.last[cells, predictors] += news
        np.add.at(self.known, (domains, predictors), news)
        self.credit[draw.clients[answers.members]] += draw.chances
        picks = [draw.picks[member] for member in answers.members.tolist()]
        clients = np.repeat(draw.clients[answers.members], [len(pick) for pick in picks])
        self.credit[clients, np.concatenate(picks)] -= 1
        return np.asarray(draw.chances * (direction - draw.weights @ direction))
