"""Method `adaptive`: sampled rounds with nothing to tune. Clients keep nothing between rounds."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from fedboost.core.arrays import TINY, Floats, Ints
from fedboost.core.ledger import Ledger
from fedboost.core.problem import Answers, Draw, Problem, Reply, totals
from fedboost.core.sampling import (
    Lottery,
    chances_within_bytes,
    draw_within_bytes,
    explore,
    generator,
)
from fedboost.core.simplex import capped_softmax, scale_capped, softmax

STEP = 1.5
STEP_WITH_LEDGER = 0.8
DEPTH = 16  # how far a log-weight may sink below the largest, so that it can come back
DOMAIN_DEPTH = 8
CLIENTS_SHUFFLED_A_ROUND = 500


@dataclass
class AdaptiveState:
    logits: Floats  # z, with α = softmax(z)
    squares: Floats  # v: the sum of squared directions
    total: Floats  # the sum of t³ α_t
    domain_weights: Floats  # λ
    domain_squares: float  # V
    baseline: float  # b: a moving average of the λ-weighted loss; NaN at first
    ledger: Ledger | None


class Adaptive:
    def __init__(self, problem: Problem, ledger: bool = False) -> None:
        self.problem = problem
        self._ledger = ledger
        self._cohorts: tuple[int, Floats, Lottery] | None = None

    def start(self, weights: Floats) -> AdaptiveState:
        domains = self.problem.domains
        return AdaptiveState(
            logits=_near_top(np.log(weights + TINY), DEPTH),
            squares=np.zeros(len(weights)),
            total=np.zeros(len(weights)),
            domain_weights=np.full(domains, 1 / domains),
            domain_squares=0.0,
            baseline=np.nan,
            ledger=Ledger.blank(self.problem) if self._ledger else None,
        )

    def output(self, state: AdaptiveState) -> Floats:
        """The average of the α_t weighted by t³, which forgets the early rounds."""
        return state.total / state.total.sum() if state.total.any() else softmax(state.logits)

    def draw(self, state: AdaptiveState, round_number: int) -> Draw:
        """Draw the cohort, and then each member's own predictors."""
        problem, weights = self.problem, softmax(state.logits)
        rng = generator(problem.seed, "round", round_number)
        clients, client_chances = self._cohort(state.domain_weights, round_number, rng)
        if problem.sizes is None:
            chances = scale_capped(explore(weights), min(problem.budget, len(weights)))
        else:
            chances = chances_within_bytes(explore(weights), problem.sizes, problem.budget)
        if state.ledger is not None:
            picks = state.ledger.turns(problem, clients, chances, rng)
        elif problem.sizes is None:
            picks = list(Lottery(chances, rng).draw(rng, len(clients)))
        else:
            picks = [draw_within_bytes(chances, problem.sizes, rng) for _ in clients]
        # One predictor out of several carries no information, so it is not sent.
        useful = np.flatnonzero([len(pick) >= min(2, len(weights)) for pick in picks])
        picks = [picks[member] for member in useful.tolist()]
        return Draw(
            clients[useful], client_chances[useful], picks, weights, chances, state.domain_weights
        )

    def update(
        self, state: AdaptiveState, round_number: int, draw: Draw, replies: dict[int, Reply]
    ) -> float:
        """Step on the replies, and return an estimate of the loss of the drawn ensembles."""
        state.total += float(round_number) ** 3 * draw.weights
        if not replies:
            return np.nan
        answers = Answers(self.problem.census, draw, replies)
        if state.ledger is None:
            step, direction = STEP, _direction(draw, answers)
        else:
            step, direction = STEP_WITH_LEDGER, state.ledger.enter(draw, answers)
        state.squares += direction**2
        if state.squares.any():
            change = step * direction / np.sqrt(state.squares + state.squares.mean())
            state.logits = _near_top(state.logits - change, DEPTH)
        loss = answers.mean_loss(draw.domain_weights)
        if self.problem.cap is not None:
            _favour_worst_domains(state, answers, loss, self.problem.cap)
        return loss

    def _cohort(
        self, domain_weights: Floats, round_number: int, rng: Generator
    ) -> tuple[Ints, Floats]:
        """Draw clients by their weight in the objective, or uniformly if sizes are unknown."""
        problem, census = self.problem, self.problem.census
        if census is None:
            clients = np.sort(rng.choice(problem.clients, problem.cohort, replace=False))
            return clients, np.full(problem.cohort, problem.cohort / problem.clients)
        # FedBoost's chances never change, so among many clients one shuffle serves many rounds.
        rounds_a_shuffle = 1 + problem.clients // CLIENTS_SHUFFLED_A_ROUND
        shuffle = round_number // rounds_a_shuffle if problem.cap is None else round_number
        if self._cohorts is None or self._cohorts[0] != shuffle:
            stakes = census.shares * domain_weights[census.domains]
            stakes = totals(census.clients, stakes, problem.clients)
            chances = scale_capped(explore(stakes), problem.cohort)
            lottery = Lottery(chances, generator(problem.seed, "cohorts", shuffle))
            self._cohorts = shuffle, chances, lottery
        _, chances, lottery = self._cohorts
        clients = lottery.draw(rng, 1)[0]
        return clients, chances[clients]


def _direction(draw: Draw, answers: Answers) -> Floats:
    """d_k = Σ_j λ share_j e_jk / (π_j √γ_k). Dividing by the round's size would bias it."""
    stakes = draw.domain_weights[answers.domains] * answers.shares / answers.client_chances
    summed = totals(answers.predictors, stakes[answers.rows] * answers.values, len(draw.weights))
    return summed / np.sqrt(draw.chances)


def _favour_worst_domains(state: AdaptiveState, answers: Answers, loss: float, cap: float) -> None:
    state.baseline = loss if np.isnan(state.baseline) else 0.9 * state.baseline + 0.1 * loss
    excess = answers.shares / answers.client_chances * (answers.losses - state.baseline)
    step = totals(answers.domains, excess, len(state.domain_weights))
    state.domain_squares += float(np.max(step**2))
    logits = np.log(state.domain_weights) + step / np.sqrt(state.domain_squares + TINY)
    logits = _near_top(np.log(capped_softmax(logits, cap)), DOMAIN_DEPTH)
    state.domain_weights = capped_softmax(logits, cap)


def _near_top(logits: Floats, depth: float) -> Floats:
    return np.asarray(np.maximum(logits - logits.max(), -depth))
