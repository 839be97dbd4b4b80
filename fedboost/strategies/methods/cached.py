"""The rule of `adaptive` in which a client gives the gradient over all that it has scored."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedboost.core.arrays import TINY, Floats, Ints
from fedboost.core.problem import DomainCensus
from fedboost.core.sampling import Draw, explore, fitting, generator, totals
from fedboost.core.simplex import capped_softmax, softmax
from fedboost.protocol.queries.rounds import JudgeHeld
from fedboost.protocol.query import DomainFigures
from fedboost.strategies.methods.adaptive import (
    DEPTH,
    DOMAIN_DEPTH,
    Answers,
    Sampled,
    SampledState,
    favour_worst_domains,
    near_top,
)
from fedboost.strategies.methods.method import Needs, Request

STEP = 0.3
# Steps start longer, since weights must first move far. A density's, which all matter, overshoot.
HASTE = 3.0
HASTE_OF_DENSITIES = 1.0
HASTE_MEMORY = 0.98
FRESH_ROUNDS = 10  # if replies stand for longer, steps shrink, or α would overshoot before it hears
MEMORY = 0.95  # of the squared directions, so that steps stay long as the replies come to agree
DOMAIN_STEP = 0.2
DOMAIN_MEMORY = 0.98
DOMAIN_DAMPING = 3.0  # λ also answers to the present losses, or it and α would circle each other
EMPHASIS = 0.5  # on news, as a share of 1/π, which would leave no bias


@dataclass
class Tangents:
    """The ledger: each cell's loss as a linear function of α, from its latest replies.

    All are scaled by the cell's share of its domain.
    """

    slopes: Floats  # (cells, predictors): the gradients, under the name that checkpoints store
    levels: Floats  # (cells,): the loss is levels + slopes · α
    heard: Floats  # (cells,): the share, once the cell has replied
    known: Floats  # (domains, predictors): the sum of `slopes` over each domain
    domain_logits: Floats  # (domains,): what log λ has built up

    @classmethod
    def blank(cls, cells: int, domains: int, predictors: int) -> "Tangents":
        return cls(
            slopes=np.zeros((cells, predictors)),
            levels=np.zeros(cells),
            heard=np.zeros(cells),
            known=np.zeros((domains, predictors)),
            domain_logits=np.zeros(domains),
        )

    def enter(self, answers: Answers, weights: Floats) -> Floats:
        """Record a round's replies, and return what is new in each value."""
        rows = answers.rows
        predictors = answers.predictors
        cells = answers.cells
        news = answers.shares[rows] * answers.values - self.slopes[cells[rows], predictors]
        self.slopes[cells[rows], predictors] += news
        np.add.at(self.known, (answers.domains[rows], predictors), news)
        self.levels[cells] = answers.shares * answers.losses - self.slopes[cells] @ weights
        self.heard[cells] = answers.shares
        return np.asarray(news)

    def excess(self, census: DomainCensus, weights: Floats, domain_weights: Floats) -> Floats:
        """Return how far each domain's loss is above the λ-weighted mean, or 0 if not yet heard."""
        heard = totals(census.domains, self.heard, len(domain_weights))
        sums = totals(census.domains, self.levels, len(heard)) + self.known @ weights
        losses = sums / (heard + TINY)
        stakes = domain_weights * (heard > 0)
        return np.asarray((losses - stakes @ losses / stakes.sum()) * (heard > 0))


@dataclass
class CachedState(SampledState):
    ledger: Tangents | None
    haste: float  # what is added to the step, as a multiple of it


class Cached(Sampled[CachedState]):
    needs = Needs(single_replies=True)

    def start(self, weights: Floats) -> CachedState:
        ledger = None
        if self.has_ledger:
            ledger = Tangents.blank(len(self._census.sizes), self.problem.domains, len(weights))
        haste = HASTE if self.problem.supervised else HASTE_OF_DENSITIES
        return CachedState(**vars(self.beginning(weights)), ledger=ledger, haste=haste)

    def ask(self, state: CachedState, round_number: int) -> Request:
        problem = self.problem
        weights = softmax(state.logits)
        assert problem.scored is not None
        rng = generator(problem.seed, "round", round_number)
        clients, client_chances = self.cohort(state, round_number, rng)
        priorities = self.own_chances(weights) if self.sampling_function else explore(weights)
        if problem.sizes is not None:
            priorities = priorities / np.sqrt(problem.sizes)
        # Where every client is asked they share one draw, so masks would change nothing.
        shared = rng.random(len(weights)) if problem.cohort == problem.clients else None
        picks = []
        for client in clients.tolist():
            judged = problem.scored(client).copy()
            lacking = np.flatnonzero(~judged)
            lots = rng.random(len(lacking)) if shared is None else shared[lacking]
            judged[self._newcomers(lacking[np.argsort(lots / priorities[lacking])])] = True
            picks.append(np.flatnonzero(judged))
        draw = Draw(
            clients, client_chances, picks, weights, priorities, state.domain_weights, kept=True
        )
        return Request([JudgeHeld(weights[own] / weights[own].sum()) for own in picks], draw)

    def step(self, state: CachedState, draw: Draw, answers: Answers, loss: float) -> None:
        weights = draw.weights
        ledger = state.ledger
        cap = self.problem.cap
        if ledger is None:
            direction = answers.summed(draw.domain_weights, len(weights))
            if cap is not None:
                favour_worst_domains(state, answers, loss, cap)
        else:
            news = ledger.enter(answers, weights)
            if cap is not None:
                self._follow_tangents(state, ledger, weights, cap)
            # News counts once in the ledger, and again as far as its client is seldom drawn.
            again = np.maximum(0, EMPHASIS / answers.client_chances - 1)
            news *= (again * state.domain_weights[answers.domains])[answers.rows]
            direction = state.domain_weights @ ledger.known
            direction += totals(answers.predictors, news, len(weights))
        direction = np.sqrt(weights) * (direction - weights @ direction)
        state.squares = MEMORY * state.squares + direction**2
        freshness = FRESH_ROUNDS * self.problem.cohort / self.problem.clients if ledger else 1
        state.haste *= HASTE_MEMORY
        step = STEP * (1 + state.haste) * min(1, freshness) ** 0.5
        change = step * direction / np.sqrt(state.squares + state.squares.mean() + TINY)
        state.logits = near_top(state.logits - change, DEPTH)

    def _newcomers(self, queue: Ints) -> Ints:
        """Return as many of the predictors that a client lacks as the budget holds, in turn."""
        problem = self.problem
        costs = np.ones(len(queue)) if problem.sizes is None else problem.sizes[queue]
        return np.asarray(queue[fitting(costs, problem.budget)])

    def _follow_tangents(
        self, state: CachedState, ledger: Tangents, weights: Floats, cap: float
    ) -> None:
        """Move λ by every domain's loss, whether or not its clients were drawn."""
        excess = ledger.excess(self._census, weights, state.domain_weights)
        variance = float(state.domain_weights @ excess**2)
        state.domain_squares = DOMAIN_MEMORY * state.domain_squares + variance
        excess /= np.sqrt(state.domain_squares + TINY)
        built_up = capped_softmax(ledger.domain_logits + DOMAIN_STEP * excess, cap)
        ledger.domain_logits = near_top(np.log(built_up), DOMAIN_DEPTH)
        state.domain_weights = capped_softmax(ledger.domain_logits + DOMAIN_DAMPING * excess, cap)

    @property
    def _census(self) -> DomainCensus:
        assert self.problem.census is not None
        return self.problem.census


class CachedOnSums(Cached):
    """The same rule under masks. All sites together are its one client, with a cell a domain."""

    needs = Needs()

    def update(self, state: CachedState, round_number: int, request: Request, answer: Any) -> float:
        sums = answer.sums
        means = sums[:, :-1] / sums[:, -1:]
        together = DomainFigures(means[:, :-1].ravel(), means[:, -1], sums[:, -1])
        return super().update(state, round_number, request, {0: together})
