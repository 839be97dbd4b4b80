"""Method `em`: federated expectation-maximisation, the usual way to weigh a mixture."""

from dataclasses import dataclass

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats
from fedboost.core.losses import LOG_LOSS
from fedboost.protocol.queries.rounds import Gradient
from fedboost.protocol.query import Total
from fedboost.strategies.methods.method import Method, Needs, Request, Solution


@dataclass
class EMState:
    weights: Floats
    loss: float = np.inf  # before the last step, which cannot have raised it
    lower: float = -np.inf


class ExpectationMaximisation(Method[EMState]):
    needs = Needs(all_clients=True, positive_weights=True)

    def start(self, weights: Floats) -> EMState:
        if self.problem.loss is not LOG_LOSS or self.problem.cap is not None:
            raise FedBoostError("EM is for log loss, under FedBoost")
        return EMState(weights)

    def ask(self, state: EMState, round_number: int) -> Request:
        return Request([Gradient(state.weights)])

    def update(self, state: EMState, round_number: int, request: Request, answer: Total) -> float:
        *gradient, state.loss, _ = answer.sums[0] / answer.sums[0, -1]
        responsibilities = -np.array(gradient)
        state.lower = state.loss + 1 - responsibilities.max()  # by convexity
        state.weights = state.weights * responsibilities / (state.weights @ responsibilities)
        return float(state.loss)

    def solution(self, state: EMState) -> Solution:
        finished = state.loss - state.lower <= self.settings.tolerance
        return Solution(state.weights, np.ones(1), (state.loss, state.lower), finished)
