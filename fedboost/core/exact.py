"""Method `exact`: every client's gradient at the same weights, summed for the solver."""

from dataclasses import dataclass

import numpy as np

from fedboost.core.arrays import Flags, Floats
from fedboost.core.problem import Census, Problem, Reply
from fedboost.core.solver import Solver


@dataclass
class ExactState:
    solver: Solver
    present: Flags  # (clients,): not gone for good
    awaited: Flags  # (clients,): yet to answer at the solver's current point
    loss_sums: Floats  # (domains,): size-weighted sums over those who have
    gradient_sums: Floats  # (domains, predictors)


class Exact:
    def __init__(self, problem: Problem) -> None:
        assert problem.census is not None
        self.problem = problem
        self.census: Census = problem.census

    def start(self, weights: Floats) -> ExactState:
        return self._afresh(weights, np.ones(self.problem.clients, bool))

    def output(self, state: ExactState) -> Floats:
        return state.solver.best

    def update(self, state: ExactState, replies: dict[int, Reply]) -> float:
        """Add replies, keyed by client. Step once nobody is awaited, and return the loss or NaN.

        A partial sum never reaches the solver: it would certify a bound that is false.
        """
        for client in sorted(replies):
            reply = replies[client]
            domains = self.census.domains[slice(*self.census.starts[client : client + 2])]
            state.loss_sums[domains] += reply.sizes * reply.losses
            state.gradient_sums[domains] += reply.sizes[:, None] * reply.values
            state.awaited[client] = False
        if state.awaited.any():
            return np.nan
        sizes = self.domain_sizes(state.present)
        live = sizes > 0
        cap = self.problem.cap and max(self.problem.cap, 1 / np.count_nonzero(live))
        losses = state.loss_sums[live] / sizes[live]
        loss = state.solver.tell(losses, state.gradient_sums[live] / sizes[live, None], cap)
        state.awaited = state.present.copy()
        state.loss_sums[:] = state.gradient_sums[:] = 0
        return loss

    def without(self, state: ExactState, gone: Flags) -> ExactState:
        """Start again from uniform weights: the bounds were for another objective."""
        count = self.problem.predictors
        return self._afresh(np.full(count, 1 / count), state.present & ~gone)

    def domain_sizes(self, present: Flags) -> Floats:
        census = self.census
        return np.asarray(np.bincount(census.domains, census.sizes * present[census.clients]))

    def _afresh(self, weights: Floats, present: Flags) -> ExactState:
        domains = self.problem.domains
        solver = Solver.starting_at(weights, int(np.count_nonzero(self.domain_sizes(present))))
        sums = np.zeros(domains), np.zeros((domains, len(weights)))
        return ExactState(solver, present, present.copy(), *sums)
