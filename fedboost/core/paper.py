"""FedBoost and AFLBoost as reconstructed from the paper's appendix.

Hamer, Mohri and Suresh, "FedBoost: Communication-Efficient Algorithms for Federated Learning",
ICML 2020: stochastic mirror descent on α, and for AFLBoost mirror ascent on λ.
"""

from dataclasses import dataclass

import numpy as np

from fedboost.core.arrays import TINY, Floats
from fedboost.core.problem import Answers, Draw, Problem, Reply, totals
from fedboost.core.sampling import generator
from fedboost.core.simplex import capped_softmax, project, softmax

FLOOR = 1e-6  # ε inside the logarithm: a draw can give an example probability 0


@dataclass
class PaperState:
    position: Floats  # log α under the entropy map, α under the Euclidean one
    domain_weights: Floats  # λ
    total: Floats  # the sum of every α so far


def inclusion_chances(weights: Floats, budget: float, sampling: str) -> Floats:
    """γ_k,t: the probability that each predictor is sent."""
    if sampling == "weighted":
        return np.minimum(1, budget * weights)
    return np.full(len(weights), 1 if sampling == "none" else min(1, budget / len(weights)), float)


@dataclass(frozen=True)
class Paper:
    problem: Problem
    sampling: str = "weighted"
    mirror: str = "entropy"
    step_size: float = 0.001  # η
    domain_step_size: float = 0.01  # η_λ
    l1: float = 0.0  # ρ

    def start(self, weights: Floats) -> PaperState:
        position = np.log(weights + TINY) if self.mirror == "entropy" else weights.copy()
        domains = self.problem.domains
        return PaperState(position, np.full(domains, 1 / domains), np.zeros(len(weights)))

    def output(self, state: PaperState) -> Floats:
        """The plain average of the α_t."""
        return state.total / state.total.sum() if state.total.any() else self._weights(state)

    def draw(self, state: PaperState, round_number: int) -> Draw:
        """Draw clients uniformly, and each predictor on its own. The cohort shares the draw."""
        problem, weights = self.problem, self._weights(state)
        rng = generator(problem.seed, "round", round_number)
        clients = np.sort(rng.choice(problem.clients, problem.cohort, replace=False))
        chances = inclusion_chances(weights, problem.budget, self.sampling)
        drawn = np.flatnonzero(rng.random(len(weights)) < chances)
        if not len(drawn):  # an empty draw is no step
            clients = clients[:0]
        client_chances = np.full(len(clients), problem.cohort / problem.clients)
        picks = [drawn] * len(clients)
        return Draw(clients, client_chances, picks, weights, chances, state.domain_weights)

    def update(
        self, state: PaperState, round_number: int, draw: Draw, replies: dict[int, Reply]
    ) -> float:
        """Step on gradients taken at w = α/γ, and return the loss that the clients saw there."""
        state.total += draw.weights
        if not replies:
            return np.nan
        problem, drawn = self.problem, draw.picks[0]
        answers = Answers(problem.census, draw, replies)
        if problem.cap is None:
            cell_weights = answers.shares / (answers.shares.sum() + TINY)  # m_j / m
        else:  # N/n makes each domain's loss and gradient unbiased over the choice of clients
            shares = answers.shares * problem.clients / len(replies)
            cell_weights = shares * draw.domain_weights[answers.domains]
            losses = totals(answers.domains, shares * answers.losses, problem.domains)
            state.domain_weights = self._ascend(draw.domain_weights, losses, problem.cap)
        gradient = cell_weights @ answers.values.reshape(-1, len(drawn))
        state.position[drawn] -= self.step_size * (gradient + self.l1) / draw.chances[drawn]
        if self.mirror == "euclidean":
            state.position = project(state.position)
        return answers.mean_loss(draw.domain_weights)

    def _weights(self, state: PaperState) -> Floats:
        return softmax(state.position) if self.mirror == "entropy" else state.position.copy()

    def _ascend(self, domain_weights: Floats, losses: Floats, cap: float) -> Floats:
        if self.mirror == "entropy":
            return capped_softmax(np.log(domain_weights) + self.domain_step_size * losses, cap)
        return project(domain_weights + self.domain_step_size * losses, cap)
