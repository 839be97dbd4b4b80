"""The rule of `adaptive` when whole clients are hidden: steps on noisy sums of clipped gradients.

A round's clients share one draw of predictors, as in the paper, so the noise falls on C numbers and
not on the whole pool's. No fixed clip suits every loss, so it follows a quantile of the clients'
gradients (Andrew, Thakkar, McMahan and Ramaswamy, 2021).
"""

from dataclasses import dataclass

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import TINY, Floats, Ints
from fedboost.core.sampling import Draw, Lottery, chances_within_bytes, draw_within_bytes, generator
from fedboost.core.simplex import capped_softmax, scale_capped, softmax
from fedboost.protocol.queries.hidden import BY_DOMAIN, ON_AVERAGE, JudgeClipped
from fedboost.protocol.query import Total
from fedboost.strategies.methods.adaptive import DEPTH, DOMAIN_DEPTH, near_top
from fedboost.strategies.methods.method import Method, Needs, Request, Solution
from fedboost.strategies.methods.steady import flattened

STEP = 1.5
MOMENTUM = 0.9
# The least and the most of a cohort to clip. Its bias costs more than the noise does.
CLIPPED_SHARES = 0.01, 0.05
CLEAR_COHORT = 10  # deviations of the noise; a smaller cohort takes shorter steps
DOMAIN_STEP = 0.5
DOMAIN_DAMPING = 2.0  # λ also answers to the recent losses, or it and α would circle each other
_BESIDE_THE_DRAW = 64  # bytes of a question, with 8 more for each domain


@dataclass
class HiddenState:
    logits: Floats  # z, with α = softmax(z)
    squares: Floats  # the sum of squared directions
    momentum: Floats
    total: Floats  # the sum of t³ α_t
    bounds: Floats  # see `JudgeClipped`
    domain_weights: Floats  # λ
    domain_logits: Floats  # what log λ has built up
    domain_clients: Floats  # the noisy count of each domain's clients, over all rounds
    recent_excess: Floats  # a moving average of how far each domain's loss is above the others'
    domain_squares: float = 0.0
    steps: int = 0


class Hidden(Method[HiddenState]):
    needs = Needs()

    def start(self, weights: Floats) -> HiddenState:
        if self.problem.budget < min(2, len(weights)):
            raise FedBoostError(
                "budget: one predictor a round carries no information; give 2 or more"
            )
        domains = max(len(self.settings.domains), 1)
        return HiddenState(
            logits=near_top(np.log(weights + TINY), DEPTH),
            squares=np.zeros(len(weights)),
            momentum=np.zeros(len(weights)),
            total=np.zeros(len(weights)),
            bounds=np.array([1.0] if self.problem.cap is None else [1.0, 0.0, 1.0]),
            domain_weights=np.full(domains, 1 / domains),
            domain_logits=np.zeros(domains),
            domain_clients=np.zeros(domains),
            recent_excess=np.zeros(domains),
        )

    def ask(self, state: HiddenState, round_number: int) -> Request:
        weights = softmax(state.logits)
        picks, chances = self._draw(flattened(weights), round_number)
        stakes = None
        if self.problem.cap is not None:
            stakes = state.domain_weights / self._clients_by_domain(state)
            stakes /= stakes.max()
        query = JudgeClipped(weights[picks], chances[picks], state.bounds.copy(), stakes)
        return Request([query], Draw.shared(picks, weights, chances, state.domain_weights))

    def update(
        self, state: HiddenState, round_number: int, request: Request, answer: Total
    ) -> float:
        draw = request.draw
        assert draw is not None
        picks = draw.picks[0]
        gradient, rest = np.split(answer.sums[0], [len(picks)])
        state.steps += 1
        state.total += float(state.steps) ** 3 * draw.weights
        direction = np.zeros(len(draw.weights))
        direction[picks] = gradient
        state.squares += direction**2
        state.momentum = MOMENTUM * state.momentum + (1 - MOMENTUM) * direction
        change = STEP * state.momentum / np.sqrt(state.squares + state.squares.mean() + TINY)
        state.logits = near_top(state.logits - self._trust * change, DEPTH)

        if self.problem.cap is None:
            state.bounds[0] = self._steered(state, state.bounds[0], rest[0] / ON_AVERAGE.vote)
        else:
            self._favour_worst_domains(state, rest, self.problem.cap)
        return np.nan

    def solution(self, state: HiddenState) -> Solution:
        weights = state.total / state.total.sum() if state.total.any() else softmax(state.logits)
        return Solution(weights, state.domain_weights)

    @property
    def _trust(self) -> float:
        """The share of a step to take. Where noise drowns the cohort, the weights should stay."""
        return min(self.problem.cohort / (CLEAR_COHORT * self.problem.noise), 1.0)

    def _draw(self, priorities: Floats, round_number: int) -> tuple[Ints, Floats]:
        """Return the round's predictors, and each one's chance. They are no secret."""
        problem = self.problem
        rng = generator(problem.seed, "round", round_number)
        if problem.sizes is None:
            chances = scale_capped(priorities, min(problem.budget, len(priorities)))
            return Lottery(chances, rng).draw(rng, 1)[0], chances
        room = problem.budget - _BESIDE_THE_DRAW - 8 * len(self.settings.domains)
        if room < min(problem.sizes.sum(), 1.5 * problem.sizes.max()):
            raise FedBoostError("budget: a message must hold two predictors; give a larger one")
        chances = chances_within_bytes(priorities, problem.sizes, room)
        picks = draw_within_bytes(chances, problem.sizes, rng)
        return (picks if len(picks) else np.array([chances.argmax()])), chances

    def _steered(self, state: HiddenState, bound: float, clipped: float) -> float:
        """Return a bound nearer to the one that clips as few clients as can be counted.

        Its first moves are long, since a loss may be in any unit.
        """
        countable = 1.5 * self.problem.noise / ON_AVERAGE.vote  # clients, through the noise
        wanted = np.clip(countable / self.problem.cohort, *CLIPPED_SHARES)
        surplus = (clipped / self.problem.cohort - wanted) / (2 * wanted)
        pace = max(0.2, 3 * 0.9**state.steps) * self._trust
        return float(np.clip(bound * np.exp(pace * np.clip(surplus, -1, 1)), 1e-100, 1e100))

    def _clients_by_domain(self, state: HiddenState) -> Floats:
        """Return the mean count in a cohort, which is never taken to be less than its own noise."""
        steps = max(state.steps, 1)
        deviation = self.problem.noise / BY_DOMAIN.shares / np.sqrt(steps)
        return np.asarray(np.maximum(state.domain_clients / steps, deviation))

    def _favour_worst_domains(self, state: HiddenState, sums: Floats, cap: float) -> None:
        votes, shares, losses = np.split(sums, [2, 2 + len(state.domain_weights)])
        state.domain_clients += shares / BY_DOMAIN.shares
        clients = self._clients_by_domain(state)
        above_centre = (losses / BY_DOMAIN.losses / clients).clip(-1, 1)  # in reaches

        longest, centre, reach = state.bounds
        gradients_clipped, losses_clipped = votes / BY_DOMAIN.vote
        state.bounds[0] = self._steered(state, longest, gradients_clipped)
        state.bounds[1] = centre + 0.3 * reach * np.average(above_centre, weights=clients)
        state.bounds[2] = self._steered(state, reach, losses_clipped)

        excess = above_centre - state.domain_weights @ above_centre
        state.domain_squares += float(np.max(excess**2))
        state.recent_excess = 0.8 * state.recent_excess + 0.2 * excess
        scale = self._trust / np.sqrt(state.domain_squares + TINY)
        built_up = capped_softmax(state.domain_logits + DOMAIN_STEP * scale * excess, cap)
        state.domain_logits = near_top(np.log(built_up), DOMAIN_DEPTH)
        damping = DOMAIN_DAMPING * DOMAIN_STEP * scale * np.sqrt(state.steps) * state.recent_excess
        state.domain_weights = capped_softmax(state.domain_logits + damping, cap)
