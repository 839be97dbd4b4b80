"""Method `exact`: L-BFGS on the sum of every client's gradient, with a certificate.

Weights are α = u²/‖u‖², so that u is free. For AFLBoost the objective is the smoothed maximum
max_μ μ·L − τ KL(μ‖λ), and λ moves to μ after each stage.
"""

from dataclasses import dataclass

import numpy as np

from fedboost.core.arrays import TINY, Floats
from fedboost.core.simplex import capped_softmax, worst_loss
from fedboost.protocol.queries.rounds import Gradient
from fedboost.protocol.query import Total
from fedboost.strategies.methods.method import Method, Needs, Request, Solution

STAGE_LENGTH = 100  # bounds the cost of a replay, and the size of a checkpoint
STAGE_LENGTH_WORST_DOMAIN = 30
STALL_STEPS = 5
LEAST_WEIGHT = 1e-60  # at zero, a row that one predictor alone allows has no finite gradient
REVIVAL = 1e-4  # uniform weight mixed in between stages: a weight of zero could never come back


class Exact(Method["Solver"]):
    needs = Needs(all_clients=True, positive_weights=True)

    def start(self, weights: Floats) -> "Solver":
        return Solver.starting_at(weights, int(np.count_nonzero(self._sizes())))

    def ask(self, state: "Solver", round_number: int) -> Request:
        return Request([Gradient(state.ask())])

    def update(self, state: "Solver", round_number: int, request: Request, answer: Total) -> float:
        live = self._sizes() > 0  # a domain's clients may all have left
        means = answer.sums[live] / self._sizes()[live, None]
        cap = self.problem.cap
        if cap is not None:
            cap = max(cap, 1 / len(means))
        return state.tell(means[:, -2].copy(), means[:, :-2].copy(), cap)

    def solution(self, state: "Solver") -> Solution:
        if not self.problem.loss.convex_and_smooth:
            return Solution(state.best, state.stage_domain_weights)
        proven = state.certified(self.settings.tolerance, self.problem.in_units)
        return Solution(state.best, state.stage_domain_weights, (state.upper, state.lower), proven)

    def _sizes(self) -> Floats:
        assert self.problem.census is not None
        return self.problem.census.domain_sizes


@dataclass
class Solver:
    """L-BFGS that asks for one gradient at a time."""

    origin: Floats  # u at the start of this stage
    point: Floats  # the u that awaits its gradient
    values: Floats  # (steps,): the objective at this stage's points
    slopes: Floats  # (steps, predictors): its gradients in u, by the name that checkpoints store
    domain_weights: Floats  # λ
    smoothing: float  # τ
    stage_weights: Floats  # α and μ at this stage's lowest value
    stage_domain_weights: Floats
    best: Floats  # the weights with the least loss so far
    upper: float  # their loss
    lower: float  # no weights have a loss below this

    @classmethod
    def starting_at(cls, weights: Floats, domains: int) -> "Solver":
        origin = _origin(weights)
        even = np.full(domains, 1 / domains)
        return cls(
            origin=origin,
            point=origin,
            values=np.empty(0),
            slopes=np.empty((0, len(weights))),
            domain_weights=even,
            smoothing=TINY,
            stage_weights=weights,
            stage_domain_weights=even,
            best=weights,
            upper=np.inf,
            lower=-np.inf,
        )

    def ask(self) -> Floats:
        """Return the weights whose loss and gradient are wanted next."""
        return np.maximum(self.point**2 / (self.point @ self.point), LEAST_WEIGHT)

    def tell(self, losses: Floats, gradients: Floats, cap: float | None) -> float:
        """Take every domain's full loss and gradient at `ask()`; return the objective there."""
        weights = self.ask()
        if cap is None:
            emphasis = self.domain_weights
            value = float(losses[0])
            loss = float(losses[0])
        else:
            emphasis, value = self._smoothed_maximum(losses, cap)
            loss = float(worst_loss(losses, cap))
        combined = emphasis @ gradients
        centred = combined - weights @ combined
        self.lower = max(self.lower, float(emphasis @ losses + centred.min()))  # by convexity
        if loss < self.upper:
            self.upper = loss
            self.best = weights
        if value < self.values.min(initial=np.inf):
            self.stage_weights = weights
            self.stage_domain_weights = emphasis
        self.values = np.append(self.values, value)
        self.slopes = np.vstack([self.slopes, 2 * self.point * centred / (self.point @ self.point)])

        over = len(self.values) >= STAGE_LENGTH if cap is None else self._stage_is_spent(loss)
        following = None if over else self._next_point()
        if following is None:
            self._new_stage()
        else:
            self.point = following
        return loss

    def certified(self, tolerance: float, relative: bool) -> bool:
        """Return whether `best` is proven within the tolerance (or that share) of the optimum."""
        if not np.isfinite(self.upper):
            return False
        if relative:  # a squared loss is never below zero, which a perfect fit needs to be seen
            return self.upper - max(self.lower, 0) <= tolerance * self.upper
        return self.upper - self.lower <= tolerance

    def _smoothed_maximum(self, losses: Floats, cap: float) -> tuple[Floats, float]:
        """Return the μ that attains the smoothed maximum, and its value."""
        if not len(self.values):  # τ follows the spread of the losses, not their level
            spread = float(np.ptp(losses))
            level = float(np.abs(losses).max())
            self.smoothing = max(self.smoothing, 0.03 * spread, 3e-5 * level)
        logits = np.log(self.domain_weights) + losses / self.smoothing
        emphasis = capped_softmax(logits, cap)  # μ
        divergence = emphasis @ np.log((emphasis + TINY) / self.domain_weights)
        return emphasis, float(emphasis @ losses - self.smoothing * divergence)

    def _stage_is_spent(self, worst: float) -> bool:
        """Return whether the last few steps gained little beside what the smoothing hides.

        Moving λ sooner, from a poor solution, makes it swing; moving it later wastes rounds.
        """
        values = self.values
        if len(values) >= STAGE_LENGTH_WORST_DOMAIN:
            return True
        if len(values) <= STALL_STEPS or values[-1] > values.min():
            return False
        return bool(values[:-STALL_STEPS].min() - values[-1] < 0.01 * (worst - values[-1]))

    def _new_stage(self) -> None:
        self.origin = self.point = _origin(self.stage_weights)
        self.values = self.values[:0]
        self.slopes = self.slopes[:0]
        emphasis = np.maximum(self.stage_domain_weights, 1e-8 * self.stage_domain_weights.max())
        self.domain_weights = emphasis / emphasis.sum()

    def _next_point(self) -> Floats | None:
        """Replay this stage into SciPy until it wants a new point; None if it has stopped.

        SciPy's own state cannot be saved, but these records can, and replaying them is exact.
        """
        from scipy.optimize import minimize  # a client imports this file for every message

        scale = float(np.linalg.norm(self.slopes[0])) or 1.0  # SciPy's step limits are absolute
        records = zip(self.values / scale, self.slopes / scale, strict=True)

        def recorded(point: Floats) -> tuple[float, Floats]:
            for record in records:
                return record
            raise _Unseen(point.copy())

        options = {"ftol": 0, "gtol": 0, "maxcor": 30}
        try:
            minimize(recorded, self.origin, jac=True, method="L-BFGS-B", options=options)
        except _Unseen as unseen:
            return np.asarray(unseen.args[0])
        return None


class _Unseen(Exception):
    """SciPy asked for a point that has no record yet."""


def _origin(weights: Floats) -> Floats:
    return np.sqrt((1 - REVIVAL) * weights + REVIVAL / len(weights))
