"""The rule of `adaptive` for FedBoost on a table, when the server has no ledger.

Nothing cancels the noise of the draws, so it is averaged out over the rounds.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from fedboost.core.arrays import Floats, Ints
from fedboost.core.sampling import generator
from fedboost.strategies.methods.adaptive import JITTER, Adaptive, AdaptiveState

STEP = 3.0
MOMENTUM = 0.95
FLATTENING = 0.6
EXPLORATION = 0.05


def flattened(weights: Floats) -> Floats:
    """Return the priorities for a draw whose noise nothing cancels."""
    flatter = weights**FLATTENING
    return np.asarray((1 - EXPLORATION) * flatter / flatter.sum() + EXPLORATION / len(weights))


@dataclass
class SteadyState(AdaptiveState):
    momentum: Floats  # a moving average of the directions
    credit: Floats  # how overdue each client is; empty for a population too large to ask


class Steady(Adaptive):
    has_ledger = False

    def start(self, weights: Floats) -> SteadyState:
        known = self.problem.clients if self.problem.census else 0
        credit = generator(self.problem.seed, "turns").random(known)
        start = vars(super().start(weights))
        return SteadyState(**start, momentum=np.zeros(len(weights)), credit=credit)

    def priorities(self, weights: Floats) -> Floats:
        return flattened(weights)

    def cohort(
        self, state: AdaptiveState, round_number: int, rng: Generator
    ) -> tuple[Ints, Floats]:
        """Return the most overdue clients. They take turns, so π is each one's share of rounds."""
        assert isinstance(state, SteadyState)
        if self.problem.census is None:
            return super().cohort(state, round_number, rng)
        chances = self.client_chances(state.domain_weights)
        state.credit += chances
        overdue = state.credit + JITTER * rng.random(len(chances))
        clients = np.sort(np.argsort(-overdue)[: self.problem.cohort])
        state.credit[clients] -= 1
        return clients, chances[clients]

    def move(self, state: AdaptiveState, direction: Floats) -> Floats:
        assert isinstance(state, SteadyState)
        state.momentum = MOMENTUM * state.momentum + (1 - MOMENTUM) * direction
        return STEP * state.momentum
