"""The best weights when all scores are in one place: the yardstick for the federated methods.

It shares no code with them. Predictors are added a few at a time, by their gradient, to a small
problem that SLSQP solves, until a bound from convexity proves that no other would help.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize, nnls

from fedboost.core.arrays import Floats, Ints

ADDED_A_PASS = 20
MOST_PASSES = 60
MOST_FOR_NEWTON = 2_000  # predictors


@dataclass(frozen=True)
class Pooled:
    """Every client's examples together.

    Attributes
    ----------
    scores : array of shape (predictors, examples)
    counts, domains : arrays of shape (examples,)
        How often each example occurs, and its domain, numbered from 0.
    targets : array of shape (examples,), or None
        Given for squared loss, None for log loss.
    cap : float or None
        None for the mean loss; for the worst domain, the most weight that one may have.
    """

    scores: Floats
    counts: Floats
    domains: Ints
    targets: Floats | None = None
    cap: float | None = None

    def domain_losses(self, weights: Floats) -> Floats:
        return self.means(self.pointwise(weights @ self.scores)[0])

    def objective(self, weights: Floats) -> float:
        """Return the mean loss, or with a cap the worst weighting of the domains' losses."""
        losses = self.domain_losses(weights)
        if self.cap is None:
            return float(np.average(losses, weights=np.bincount(self.domains, self.counts)))
        left = 1.0
        total = 0.0
        for loss in sorted(losses, reverse=True):
            total = total + min(self.cap, left) * loss
            left = max(left - self.cap, 0)
        return total

    def pointwise(self, mixed: Floats) -> tuple[Floats, Floats]:
        """Return each example's loss, and its derivative in the mixture's score."""
        if self.targets is None:
            mixed = np.maximum(mixed, 1e-100)
            return -np.log(mixed), -1 / mixed
        return (mixed - self.targets) ** 2, 2 * (mixed - self.targets)

    def means(self, values: Floats) -> Floats:
        """Return the mean over each domain of a value for each example."""
        totals = np.bincount(self.domains, self.counts * values)
        return np.asarray(totals / np.bincount(self.domains, self.counts))


@dataclass(frozen=True)
class Optimum:
    weights: Floats
    loss: float
    lower_bound: float  # proven: no weights do better


def optimum(pooled: Pooled, tolerance: float = 1e-6) -> Optimum:
    """Return the best weights, with a proven bound on their loss.

    It stops within `tolerance` of the optimum, as a share of uniform weights' distance from it.
    """
    count = len(pooled.scores)
    uniform = np.full(count, 1 / count)
    sizes = np.bincount(pooled.domains, pooled.counts).astype(float)
    weights = uniform
    start = pooled.objective(uniform)
    emphasis = sizes / sizes.sum() if pooled.cap is None else np.full(len(sizes), 1 / len(sizes))
    best = Optimum(uniform, start, -np.inf)
    active = np.zeros(count, bool)
    if pooled.targets is None and pooled.cap is None:
        weights = _newton(pooled, _expectation_maximisation(pooled, uniform))
    for _ in range(MOST_PASSES):
        losses, derivatives = pooled.pointwise(weights @ pooled.scores)
        gradient = pooled.scores @ (
            derivatives * pooled.counts * (emphasis / sizes)[pooled.domains]
        )
        bound = emphasis @ pooled.means(losses) + gradient.min() - weights @ gradient
        lower = max(best.lower_bound, float(bound))
        loss = pooled.objective(weights)
        best = Optimum(weights if loss < best.loss else best.weights, min(loss, best.loss), lower)
        if best.loss - lower <= tolerance * (start - best.loss) + 1e-13 * abs(start):
            break
        active &= weights > 1e-9
        active[np.argsort(np.where(active, np.inf, gradient))[:ADDED_A_PASS]] = True
        weights, found = _restricted(pooled, active, weights, abs(start - lower))
        if found is not None:
            emphasis = found
    return best


def _expectation_maximisation(pooled: Pooled, weights: Floats, steps: int = 30) -> Floats:
    """Return a good start, which is the answer itself when the predictors do not overlap."""
    shares = pooled.counts / pooled.counts.sum()
    for _ in range(steps):
        weights = weights * (pooled.scores @ (shares / np.maximum(weights @ pooled.scores, 1e-100)))
        weights /= weights.sum()
    return weights


def _newton(pooled: Pooled, weights: Floats, steps: int = 15) -> Floats:
    """Return the weights after some of Newton's steps on a mean log loss.

    It is for an optimum that uses hundreds of predictors, too many to add by passes. Adding the
    weights' sum to the loss frees them of all but their sign, so that each step is a non-negative
    least-squares problem.
    """
    if len(weights) > MOST_FOR_NEWTON:
        return weights
    shares = pooled.counts / pooled.counts.sum()
    for _ in range(steps):
        ratios = pooled.scores / np.maximum(weights @ pooled.scores, 1e-100)
        pull = ratios @ shares
        if pull.max() < 1 + 1e-10:
            break
        ratios *= np.sqrt(shares)
        curvature = ratios @ ratios.T
        ridge = 1e-9 * (curvature.diagonal() + 1)
        root = cholesky(curvature + np.diag(ridge))
        aim = nnls(root, solve_triangular(root, 2 * pull - 1 + ridge * weights, trans="T"))[0]
        trials = [weights + step * (aim - weights) for step in (1, 0.5, 0.1, 0)]
        weights = min((trial / trial.sum() for trial in trials), key=pooled.objective)
    return weights


def _restricted(
    pooled: Pooled, active: Any, weights: Floats, unit: float
) -> tuple[Floats, Floats | None]:
    """Return the best mixture of the active predictors and the current one, and λ if found."""
    basis = np.vstack([weights @ pooled.scores, pooled.scores[active]])
    sizes = np.bincount(pooled.domains, pooled.counts)
    width = len(basis)
    level = pooled.objective(weights)
    options = {"ftol": 1e-13, "maxiter": 200}

    def losses(point: Floats) -> Floats:
        return (pooled.means(pooled.pointwise(point[:width] @ basis)[0]) - level) / unit

    def mean(point: Floats) -> tuple[float, Floats]:
        values, derivatives = pooled.pointwise(point @ basis)
        shares = pooled.counts / sizes.sum()
        return (shares @ values - level) / unit, basis @ (shares * derivatives) / unit

    def slack_gradients(point: Floats) -> Floats:
        derivatives = pooled.pointwise(point[:width] @ basis)[1]
        gradients = np.array([pooled.means(row * derivatives) for row in basis]).T / unit
        return np.hstack([-gradients, np.ones((len(sizes), 1)), np.eye(len(sizes))])

    # The worst domain, as min t + cap Σ s with s ≥ loss - t and s ≥ 0. The extra variables follow.
    extra = 0 if pooled.cap is None else 1 + len(sizes)
    total = np.append(np.ones(width), np.zeros(extra))
    constraints = [{"type": "eq", "fun": lambda point: total @ point - 1, "jac": lambda _: total}]
    bounds: list[tuple[Any, Any]] = [(0, 1)] * width
    start = np.eye(width)[0]
    objective = mean
    if pooled.cap is not None:
        costs = np.concatenate([np.zeros(width), [1], np.full(len(sizes), pooled.cap)])
        bounds += [(None, None)] + [(0, None)] * len(sizes)
        start = np.concatenate([start, [losses(start).max()], np.zeros(len(sizes))])

        def objective(point: Floats) -> tuple[float, Floats]:
            return float(costs @ point), costs

        def slack(point: Floats) -> Floats:
            return np.asarray(point[width] + point[width + 1 :] - losses(point))

        constraints.append({"type": "ineq", "fun": slack, "jac": slack_gradients})
    found = minimize(
        objective,
        start,
        method="SLSQP",
        jac=True,
        bounds=bounds,
        constraints=constraints,
        options=options,
    )
    shares = found.x[:width].clip(0)
    mixed = shares[0] * weights
    mixed[active] += shares[1:]
    emphasis = None
    if pooled.cap is not None:
        emphasis = found.multipliers[1:].clip(0, pooled.cap)
        if not abs(emphasis.sum() - 1) < 1e-6:
            emphasis = None
    return mixed / mixed.sum(), emphasis
