"""FedBoost and AFLBoost as reconstructed from the paper's appendix.

Hamer, Mohri and Suresh, "FedBoost: Communication-Efficient Algorithms for Federated Learning",
ICML 2020: stochastic mirror descent on α, and for AFLBoost mirror ascent on λ.
"""

from dataclasses import dataclass

import numpy as np

from fedboost.core.arrays import TINY, Floats
from fedboost.core.sampling import Draw, generator
from fedboost.core.simplex import capped_softmax, project, softmax
from fedboost.protocol.queries.rounds import DrawnGradient
from fedboost.protocol.query import Total
from fedboost.strategies.methods.method import Method, Needs, Request, Solution


@dataclass
class PaperState:
    position: Floats  # log α under the entropy map, α under the Euclidean one
    domain_weights: Floats  # λ
    total: Floats  # the sum of every α so far


def inclusion_chances(weights: Floats, budget: float, sampling: str) -> Floats:
    """Return γ_k,t: the probability that each predictor is sent."""
    if sampling == "weighted":
        return np.minimum(1, budget * weights)
    chance = 1 if sampling == "none" else min(1, budget / len(weights))
    return np.full(len(weights), chance, float)


class Paper(Method[PaperState]):
    needs = Needs()

    def start(self, weights: Floats) -> PaperState:
        position = np.log(weights + TINY) if self.settings.mirror == "entropy" else weights.copy()
        domains = self.problem.domains
        return PaperState(position, np.full(domains, 1 / domains), np.zeros(len(weights)))

    def solution(self, state: PaperState) -> Solution:
        """Return the plain average of the α_t."""
        weights = state.total / state.total.sum() if state.total.any() else self._weights(state)
        return Solution(weights, state.domain_weights)

    def ask(self, state: PaperState, round_number: int) -> Request:
        """Draw clients uniformly, and each predictor on its own. The cohort shares the draw."""
        problem = self.problem
        weights = self._weights(state)
        rng = generator(problem.seed, "round", round_number)
        clients = np.sort(rng.choice(problem.clients, problem.cohort, replace=False))
        if self.sampling_function:
            chances = self.own_chances(weights)
        else:
            chances = inclusion_chances(weights, problem.budget, str(self.settings.sampling))
        drawn = np.flatnonzero(rng.random(len(weights)) < chances)
        if not len(drawn):  # an empty draw is no step
            clients = clients[:0]
        client_chances = np.full(len(clients), problem.cohort / problem.clients)
        picks = [drawn] * len(clients)
        draw = Draw(clients, client_chances, picks, weights, chances, state.domain_weights)
        return Request([DrawnGradient(weights[drawn] / chances[drawn])], draw)

    def update(
        self, state: PaperState, round_number: int, request: Request, answer: Total
    ) -> float:
        """Step on gradients taken at w = α/γ, and return the loss that the clients saw there."""
        problem = self.problem
        settings = self.settings
        draw = request.draw
        assert draw is not None
        state.total += draw.weights
        if not answer.clients:
            return np.nan
        if problem.census is None or problem.cap is None:
            means = answer.sums / (answer.sums[0, -1] + TINY)  # m_j / m
        else:  # N/n makes each domain's loss and gradient unbiased over the choice of clients
            sizes = problem.census.domain_sizes[:, None]
            means = answer.sums / sizes * problem.clients / answer.clients
            state.domain_weights = self._ascend(draw.domain_weights, means[:, -2], problem.cap)
        mixed = draw.domain_weights @ means
        drawn = draw.picks[0]
        state.position[drawn] -= (
            settings.step_size * (mixed[:-2] + settings.l1) / draw.chances[drawn]
        )
        if settings.mirror == "euclidean":
            state.position = project(state.position)
        return float(mixed[-2] / (mixed[-1] + TINY))

    def _weights(self, state: PaperState) -> Floats:
        entropy = self.settings.mirror == "entropy"
        return softmax(state.position) if entropy else state.position.copy()

    def _ascend(self, domain_weights: Floats, losses: Floats, cap: float) -> Floats:
        step = self.settings.domain_step_size * losses  # η_λ
        if self.settings.mirror == "entropy":
            return capped_softmax(np.log(domain_weights) + step, cap)
        return project(domain_weights + step, cap)
