"""Private weights: descent on u, where α = u², from noisy sums of the rows' clipped gradients."""

import math
from dataclasses import dataclass

import numpy as np

from fedboost.base.config import Learning
from fedboost.core.arrays import Floats
from fedboost.core.problem import Problem
from fedboost.protocol.privacy.budget import Budget
from fedboost.protocol.queries.private import CLIP, COUNTED, GRADIENT_LENGTH, SumGradients
from fedboost.protocol.query import Total
from fedboost.strategies.methods.method import Method, Needs, Request, Solution

STEPS = 30
RATE = 1.0
MOMENTUM = 0.7


@dataclass
class NoisyDescent:
    point: Floats
    speed: Floats
    total: Floats  # of the weights so far, the later ones weighing more
    counted: float = 0.0  # the sum of the rounds' counts of rows
    steps: int = 0


class PrivateWeights(Method[NoisyDescent]):
    needs = Needs(all_clients=True, positive_weights=True)

    def __init__(self, problem: Problem, settings: Learning) -> None:
        super().__init__(problem, settings)
        self._budget = Budget.of(settings.mode, problem.clients, weighs=True)

    def start(self, weights: Floats) -> NoisyDescent:
        return NoisyDescent(np.sqrt(weights), 0 * weights, 1e-9 * weights)

    def ask(self, state: NoisyDescent, round_number: int) -> Request:
        return Request([SumGradients(self._budget.noise("weights", 1 / STEPS), state.point)])

    def update(
        self, state: NoisyDescent, round_number: int, request: Request, answer: Total
    ) -> float:
        gradient = answer.sums[0, :-1] * CLIP / GRADIENT_LENGTH
        state.steps += 1
        state.counted += answer.sums[0, -1] / COUNTED
        # The mean count of rows is noisy, so it is never taken to be less than its own deviation.
        deviation = self._budget.deviation("weights", 1 / STEPS) / COUNTED / math.sqrt(state.steps)
        rows = max(state.counted / state.steps, deviation)
        state.speed = MOMENTUM * state.speed - RATE * gradient / rows
        moved = state.point + state.speed
        state.point = moved / np.linalg.norm(moved)
        state.total = state.total + state.steps**3 * state.point**2
        return np.nan

    def solution(self, state: NoisyDescent) -> Solution:
        finished = state.steps >= STEPS or len(state.point) == 1
        return Solution(state.total / state.total.sum(), np.ones(1), finished=finished)
