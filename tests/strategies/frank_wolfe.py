"""The Frank-Wolfe method, with a query of its own. No file of the package knows either.

Each round it tries a step towards every predictor, and keeps the step with the least loss.
"""

from dataclasses import dataclass

import numpy as np

from fedboost.core.arrays import Floats
from fedboost.core.losses import Examples
from fedboost.protocol.query import DomainFigures, MixtureQuery
from fedboost.strategies.methods.method import Method, Needs, Request, Solution


@dataclass
class Blend(MixtureQuery):
    """The loss after moving a share of the weight to each predictor."""

    kind = "train.fedboost_blend"  # Flower's message type
    needs = "pool"  # the federation delivers every predictor first
    share: Floats  # sent beside `weights`, which every MixtureQuery has

    def answer(self, site):  # runs at the client
        examples, scores = Examples.linear(*site.scored())  # a density's are logarithms
        mixed = self.weights @ scores
        moved = examples.losses((1 - self.share) * mixed + self.share * scores)
        return DomainFigures.summed(moved.T, examples.losses(mixed), examples)


@dataclass
class Position:  # the method's state, which is checkpointed
    weights: Floats
    steps: int = 0


class FrankWolfe(Method):
    needs = Needs(all_clients=True)
    query = Blend

    def start(self, weights):
        return Position(weights)

    def ask(self, state, round_number):
        return Request([Blend(state.weights, np.array([2 / (state.steps + 3)]))])

    def update(self, state, round_number, request, answer):
        *moved, loss, rows = answer.sums[0]  # FedBoost has one domain, so one row of sums
        share, best = request.queries[0].share, np.eye(len(moved))[np.argmin(moved)]
        state.weights, state.steps = (1 - share) * state.weights + share * best, state.steps + 1
        return loss / rows

    def solution(self, state):
        return Solution(state.weights, domain_weights=np.ones(1))
