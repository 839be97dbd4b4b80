"""Method `adaptive`: sampled rounds with nothing to tune. `rules.py` picks among its rules."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from fedboost.base.errors import FedBoostError
from fedboost.base.log import log
from fedboost.core.arrays import TINY, Flags, Floats, Ints
from fedboost.core.problem import DomainCensus, Problem
from fedboost.core.sampling import (
    Draw,
    Lottery,
    chances_within_bytes,
    draw_within_bytes,
    explore,
    generator,
    totals,
)
from fedboost.core.simplex import capped_softmax, scale_capped, softmax
from fedboost.protocol.queries.rounds import Judge, JudgeKept
from fedboost.protocol.query import DomainFigures
from fedboost.strategies.methods.method import Method, Needs, Request, Solution

STEP = 1.5
STEP_WITH_LEDGER = 0.8
DEPTH = 16  # how far a log-weight may sink below the largest, so that it can come back
DOMAIN_DEPTH = 8
CLIENTS_SHUFFLED_A_ROUND = 500
FEWEST_ADVISED = 8  # predictors in a message
MOST_LEDGER_ENTRIES = 2_000_000
JITTER = 0.3  # varies which predictors travel together


class Answers:
    """A round's replies as flat arrays, in name order whatever order they came in.

    Per cell: `cells`, `domains`, `shares`, `losses` and `client_chances`.
    Per value: `values`, the `predictors` that they are about, and the `rows` of their cell.
    """

    def __init__(
        self, census: DomainCensus | None, draw: Draw, replies: dict[int, DomainFigures]
    ) -> None:
        """Flatten `replies`, which is keyed by place in the cohort and is not empty."""
        self.members = np.array(sorted(replies))
        ordered = [replies[member] for member in self.members.tolist()]
        spans = np.array([len(reply.num_examples) for reply in ordered])
        members = np.repeat(self.members, spans)
        self.losses = np.concatenate([reply.loss for reply in ordered])
        self.client_chances = draw.client_chances[members]
        self.cells = draw.clients[members]
        if census is None:  # sizes stand in for shares: a constant factor changes no step
            self.domains = np.zeros(len(members), np.int64)
            self.shares = np.concatenate([reply.num_examples for reply in ordered])
        else:
            within = np.arange(len(members)) - np.repeat(np.cumsum(spans) - spans, spans)
            self.cells = census.starts[self.cells] + within
            self.domains = census.domains[self.cells]
            self.shares = census.shares[self.cells]
        picks = [draw.picks[member] for member in members.tolist()]
        self.predictors = np.concatenate(picks)
        self.rows = np.repeat(np.arange(len(picks)), [len(pick) for pick in picks])
        self.values = np.concatenate([reply.values for reply in ordered], axis=None)
        if draw.pick_chances is not None:  # as if each had been drawn with γ
            own = np.concatenate([draw.pick_chances[member] for member in members.tolist()])
            self.values *= draw.chances[self.predictors] / own

    def summed(self, domain_weights: Floats, predictors: int) -> Floats:
        """Return Σ_j λ share_j e_jk / π_j for each k.

        It is not divided by the round's size, which would bias it.
        """
        stakes = domain_weights[self.domains] * self.shares / self.client_chances
        return totals(self.predictors, stakes[self.rows] * self.values, predictors)

    def mean_loss(self, domain_weights: Floats) -> float:
        """Return an estimate of the objective from those who replied."""
        weights = domain_weights[self.domains] * self.shares / self.client_chances
        return float(weights @ self.losses / (weights.sum() + TINY))


@dataclass
class ReplyLedger:
    """The clients' latest replies. Predictors take turns, and these stand in for absent ones."""

    credit: Floats  # (clients, predictors): how overdue each predictor is at each client
    last: Floats  # (cells, predictors): the latest e, scaled by the cell's share of its domain
    known: Floats  # (domains, predictors): the sum of `last` over each domain

    @classmethod
    def blank(cls, problem: Problem) -> "ReplyLedger":
        assert problem.census is not None
        width = problem.predictors
        return cls(
            credit=generator(problem.seed, "ledger").random((problem.clients, width)),
            last=np.zeros((len(problem.census.sizes), width)),
            known=np.zeros((problem.domains, width)),
        )

    def turns(self, problem: Problem, clients: Ints, chances: Floats, rng: Generator) -> list[Ints]:
        """Return for each client the predictors with γ = 1, and then the most overdue that fit."""
        waiting = -(self.credit[clients] + chances)
        waiting -= JITTER * rng.random(waiting.shape)
        waiting[:, chances >= 1] = -np.inf
        if problem.sizes is None:
            count = min(max(round(chances.sum()), 2), len(chances))
            return list(np.sort(np.argpartition(waiting, count - 1)[:, :count]))
        queues = np.argsort(waiting, kind="stable")
        fits = np.cumsum(problem.sizes[queues], axis=1) <= problem.budget
        return [np.sort(queue[fit]) for queue, fit in zip(queues, fits, strict=True)]

    def enter(self, draw: Draw, answers: Answers) -> Floats:
        """Record a round's replies, and return the direction d."""
        rows = answers.rows
        predictors = answers.predictors
        cells = answers.cells[rows]
        domains = answers.domains[rows]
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


@dataclass
class SampledState:
    logits: Floats  # z, with α = softmax(z)
    squares: Floats  # v: the sum of squared directions
    total: Floats  # the sum of t³ α_t
    domain_weights: Floats  # λ
    domain_squares: float  # V
    baseline: float  # b: a moving average of the λ-weighted loss; NaN at first


@dataclass
class AdaptiveState(SampledState):
    ledger: ReplyLedger | None


SomeState = TypeVar("SomeState", bound=SampledState)


class Sampled(Method[SomeState]):
    """What is the same with a cache and without: the cohorts, and the average that is put out."""

    _cohorts: tuple[int, Floats, Lottery] | None = None

    @property
    def has_ledger(self) -> bool:
        return self.settings.ledger and ledger_fits(self.problem)

    def beginning(self, weights: Floats) -> SampledState:
        return SampledState(
            logits=near_top(np.log(weights + TINY), DEPTH),
            squares=np.zeros(len(weights)),
            total=np.zeros(len(weights)),
            domain_weights=np.full(self.problem.domains, 1 / self.problem.domains),
            domain_squares=0.0,
            baseline=np.nan,
        )

    def solution(self, state: SomeState) -> Solution:
        """Return the average of the α_t weighted by t³, which forgets the early rounds."""
        weights = state.total / state.total.sum() if state.total.any() else softmax(state.logits)
        return Solution(weights, state.domain_weights, ledger=self.has_ledger)

    def update(
        self,
        state: SomeState,
        round_number: int,
        request: Request,
        answer: dict[int, DomainFigures],
    ) -> float:
        """Step on the replies, and return an estimate of the loss of the drawn ensembles."""
        draw = request.draw
        assert draw is not None
        state.total += float(round_number) ** 3 * draw.weights
        if not answer:
            return np.nan
        answers = Answers(self.problem.census, draw, answer)
        loss = answers.mean_loss(draw.domain_weights)
        self.step(state, draw, answers, loss)
        return loss

    @abstractmethod
    def step(self, state: SomeState, draw: Draw, answers: Answers, loss: float) -> None: ...

    def cohort(self, state: SomeState, round_number: int, rng: Generator) -> tuple[Ints, Floats]:
        """Draw clients by their weight in the objective, or uniformly if sizes are unknown."""
        problem = self.problem
        census = self.problem.census
        if census is None:
            clients = np.sort(rng.choice(problem.clients, problem.cohort, replace=False))
            return clients, np.full(problem.cohort, problem.cohort / problem.clients)
        # FedBoost's chances never change, so among many clients one shuffle serves many rounds.
        rounds_a_shuffle = 1 + problem.clients // CLIENTS_SHUFFLED_A_ROUND
        shuffle = round_number // rounds_a_shuffle if problem.cap is None else round_number
        if self._cohorts is None or self._cohorts[0] != shuffle:
            chances = self.client_chances(state.domain_weights)
            lottery = Lottery(chances, generator(problem.seed, "cohorts", shuffle))
            self._cohorts = shuffle, chances, lottery
        _, chances, lottery = self._cohorts
        clients = lottery.draw(rng, 1)[0]
        return clients, chances[clients]

    def client_chances(self, domain_weights: Floats) -> Floats:
        """Return π: each client's chance to be in a cohort, by its weight in the objective."""
        problem = self.problem
        census = self.problem.census
        assert census is not None
        stakes = census.shares * domain_weights[census.domains]
        stakes = totals(census.clients, stakes, problem.clients)
        return scale_capped(explore(stakes), problem.cohort)


class Adaptive(Sampled[AdaptiveState]):
    """The plain rule: each client judges its own draw, and steps shrink as directions add up."""

    needs = Needs(single_replies=True)  # each client has a draw of its own

    def start(self, weights: Floats) -> AdaptiveState:
        if self.problem.budget < min(2, len(weights)):
            raise FedBoostError(
                "budget: one predictor a round carries no information; give 2 or more"
            )
        if self.problem.budget < min(FEWEST_ADVISED, len(weights)) and not self.problem.scored:
            log.warning(
                "If clients keep nothing, a budget below %d predictors learns slowly.",
                FEWEST_ADVISED,
            )
        ledger = ReplyLedger.blank(self.problem) if self.has_ledger else None
        return AdaptiveState(**vars(self.beginning(weights)), ledger=ledger)

    def ask(self, state: AdaptiveState, round_number: int) -> Request:
        draw = self.draw(state, round_number)
        if draw.pick_chances is not None:
            parts = zip(draw.picks, draw.pick_chances, strict=True)
            return Request([JudgeKept.of(draw.weights[own], each) for own, each in parts], draw)
        return Request([Judge(draw.weights[own], draw.chances[own]) for own in draw.picks], draw)

    def draw(self, state: AdaptiveState, round_number: int) -> Draw:
        """Draw the cohort, and then each member's own predictors."""
        problem = self.problem
        weights = softmax(state.logits)
        rng = generator(problem.seed, "round", round_number)
        clients, client_chances = self.cohort(state, round_number, rng)
        if self.sampling_function:
            chances = self.own_chances(weights)
        elif problem.sizes is None:
            chances = scale_capped(self.priorities(weights), min(problem.budget, len(weights)))
        else:
            chances = chances_within_bytes(self.priorities(weights), problem.sizes, problem.budget)
        if problem.scored is not None:
            priorities = chances if self.sampling_function else self.priorities(weights)
            drawn = [self._topped_up(problem.scored(client), priorities, rng) for client in clients]
            picks = [pick for pick, _ in drawn]
            return Draw(
                clients,
                client_chances,
                picks,
                weights,
                chances,
                state.domain_weights,
                kept=True,
                pick_chances=[pick_chances for _, pick_chances in drawn],
            )
        if state.ledger is not None:
            picks = state.ledger.turns(problem, clients, chances, rng)
        elif problem.sizes is None and not self.sampling_function:
            picks = list(Lottery(chances, rng).draw(rng, len(clients)))
        else:  # the number drawn may vary
            sizes = np.ones(len(weights)) if problem.sizes is None else problem.sizes
            picks = [draw_within_bytes(chances, sizes, rng) for _ in clients]
        # One predictor out of several carries no information, so it is not sent.
        useful = np.flatnonzero([len(pick) >= min(2, len(weights)) for pick in picks])
        picks = [picks[member] for member in useful.tolist()]
        return Draw(
            clients[useful], client_chances[useful], picks, weights, chances, state.domain_weights
        )

    def _topped_up(self, scored: Flags, priorities: Floats, rng: Generator) -> tuple[Ints, Floats]:
        """Return what a client has scored with a draw from the rest, and the chance of each."""
        problem = self.problem
        lacking = np.flatnonzero(~scored)
        judged = scored.copy()
        chances = np.ones(len(scored))
        if problem.sizes is not None:
            sizes = problem.sizes[lacking]
            chances[lacking] = chances_within_bytes(priorities[lacking], sizes, problem.budget)
            lacking = lacking[draw_within_bytes(chances[lacking], sizes, rng)]
        elif len(lacking) > problem.budget:
            chances[lacking] = scale_capped(priorities[lacking], problem.budget)
            lacking = lacking[Lottery(chances[lacking], rng).draw(rng, 1)[0]]
        judged[lacking] = True
        return np.flatnonzero(judged), chances[judged]

    def step(self, state: AdaptiveState, draw: Draw, answers: Answers, loss: float) -> None:
        if state.ledger is None:
            summed = answers.summed(draw.domain_weights, len(draw.weights))
            direction = summed / np.sqrt(draw.chances)
        else:
            direction = state.ledger.enter(draw, answers)
        state.squares += direction**2
        if state.squares.any():
            change = self.move(state, direction) / np.sqrt(state.squares + state.squares.mean())
            state.logits = near_top(state.logits - change, DEPTH)
        if self.problem.cap is not None:
            favour_worst_domains(state, answers, loss, self.problem.cap)

    def priorities(self, weights: Floats) -> Floats:
        """Return what γ is in proportion to."""
        return explore(weights)

    def move(self, state: AdaptiveState, direction: Floats) -> Floats:
        """Return the change in z, before it is scaled by the directions so far."""
        return (STEP if state.ledger is None else STEP_WITH_LEDGER) * direction


def ledger_fits(problem: Problem) -> bool:
    """Return whether a ledger can be kept.

    It needs every client's size, and room for a number per cell and predictor.
    """
    census = problem.census
    return census is not None and len(census.sizes) * problem.predictors <= MOST_LEDGER_ENTRIES


def favour_worst_domains(state: SampledState, answers: Answers, loss: float, cap: float) -> None:
    """Move λ towards the domains whose losses in this round are above the baseline."""
    state.baseline = loss if np.isnan(state.baseline) else 0.9 * state.baseline + 0.1 * loss
    excess = answers.shares / answers.client_chances * (answers.losses - state.baseline)
    step = totals(answers.domains, excess, len(state.domain_weights))
    state.domain_squares += float(np.max(step**2))
    logits = np.log(state.domain_weights) + step / np.sqrt(state.domain_squares + TINY)
    logits = near_top(np.log(capped_softmax(logits, cap)), DOMAIN_DEPTH)
    state.domain_weights = capped_softmax(logits, cap)


def near_top(logits: Floats, depth: float) -> Floats:
    """Return the logits with the largest at 0, and none more than `depth` below it."""
    return np.asarray(np.maximum(logits - logits.max(), -depth))
