"""Private weights: descent on u, where α = u², from noisy sums of the rows' clipped gradients."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedboost.config import Learning
from fedboost.core.arrays import Floats, Ints
from fedboost.core.problem import Problem
from fedboost.errors import FedBoostError
from fedboost.methods.method import Method, Needs, Request, Solution
from fedboost.privacy.budget import Budget
from fedboost.protocol import NoisyQuery, Total
from fedboost.site.view import Site

STEPS = 30
CLIP, RATE, MOMENTUM = 2.0, 1.0, 0.7
COUNTED = 0.2  # the length that a row spends on being counted
_REST = math.sqrt(1 - COUNTED**2)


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
        return np.column_stack([_REST * gradients, np.full(len(mixed), COUNTED)]), rows.trainers


@dataclass
class NoisyDescent:
    point: Floats
    speed: Floats
    total: Floats  # of the weights so far, the later ones weighing more
    counted: float = 0.0  # the sum of the rounds' counts of rows
    steps: int = 0


class PrivateWeights(Method[NoisyDescent]):
    needs = Needs(all_clients=True, positive_weights=True)
    query = SumGradients

    def __init__(self, problem: Problem, settings: Learning) -> None:
        super().__init__(problem, settings)
        self._budget = Budget.of(settings, problem.clients, weighs=True)

    def start(self, weights: Floats) -> NoisyDescent:
        return NoisyDescent(np.sqrt(weights), 0 * weights, 1e-9 * weights)

    def ask(self, state: NoisyDescent, round_number: int) -> Request:
        return Request([SumGradients(self._budget.noise("weights", 1 / STEPS), state.point)])

    def update(
        self, state: NoisyDescent, round_number: int, request: Request, answer: Total
    ) -> float:
        gradient, count = answer.sums[0, :-1] * CLIP / _REST, answer.sums[0, -1] / COUNTED
        state.steps, state.counted = state.steps + 1, state.counted + count
        blur = self._budget.deviation("weights", 1 / STEPS) / COUNTED / math.sqrt(state.steps)
        state.speed = MOMENTUM * state.speed - RATE * gradient / max(
            state.counted / state.steps, blur
        )
        state.point = (state.point + state.speed) / np.linalg.norm(state.point + state.speed)
        state.total = state.total + state.steps**3 * state.point**2
        return np.nan

    def solution(self, state: NoisyDescent) -> Solution:
        finished = state.steps >= STEPS or len(state.point) == 1
        return Solution(state.total / state.total.sum(), np.ones(1), finished=finished)
