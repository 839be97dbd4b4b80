"""A site's own weights, and whether they serve it better than staying alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, stdtrit

from fedboost.core.arrays import TINY, Flags, Floats
from fedboost.core.losses import Examples
from fedboost.core.simplex import softmax

PRIOR_ROWS = 5
OPTIMISM = 2.0  # nats by which weights and corrections may fit their own rows better by chance
ROUNDING = 1e-12  # numbers that differ by a smaller share are equal
FEWEST_ROWS = 10  # below this, losses are too skewed for a t interval to mean anything


def personal_prior(shared: Floats, own: Flags) -> Floats:
    """Return half the shared weights, and half spread over the site's own models."""
    return (shared + own / own.sum()) / 2 if own.any() else shared


def one_row(weights: Floats | None) -> float:
    """Return the weight that stands for one row: the least, as if the others were repeated rows.

    But no mean row is more than ten, since weights may be of any size.
    """
    if weights is None or not len(weights):
        return 1.0
    return float(max(weights.min(), weights.mean() / 10))


def refit(examples: Examples, scores: Floats, prior: Floats, unit: float = 1.0) -> Floats:
    """Find the likeliest weights for a site's rows, under a Dirichlet prior of five rows.

    `unit` is the weight that stands for one row.
    """
    counts = examples.counts / unit
    targets = examples.targets
    loss = examples.loss
    rows = counts.sum()
    support = np.flatnonzero(prior > 1e-6 * prior.max())
    if not rows or len(support) == 1:
        return prior
    _, scores = examples.linear(scores[support])
    pseudo_counts = PRIOR_ROWS * prior[support]
    scale = prior[support] ** 0.25  # small weights have flat logits; this evens out the steps

    def objective(roots: Floats) -> tuple[float, Floats]:
        weights = softmax(roots / scale)
        mixed = weights @ scores
        misfit = float(counts @ loss.value(mixed, targets))
        factor = 1.0
        if examples.in_units:  # as noise of unknown size, so that the prior counts in any unit
            factor = rows / 2 / (misfit + TINY)
            misfit = rows / 2 * np.log(misfit + TINY)
        derivatives = loss.slope_along(mixed, targets, factor * counts)
        pull = weights * (scores @ derivatives) - pseudo_counts
        value = misfit - pseudo_counts @ np.log(weights + TINY)
        return value / rows, (pull - weights * pull.sum()) / (rows * scale)

    start = np.log(prior[support]) * scale
    options = {"ftol": 1e-13, "gtol": 1e-9, "maxiter": 500}
    found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    weights = np.zeros(len(prior))
    weights[support] = softmax(found.x / scale)
    return weights


def hedged(
    examples: Examples, scores: Floats, own: Floats, shared: Floats, observations: float
) -> Floats:
    """Average a site's own weights and the shared ones, by their Akaike weights.

    The odds on its own are the likelihood ratio of so many independent `observations`, less the
    optimism. So a site that is like the others keeps nearly the shared model.
    """
    mixed = examples.mixed(np.array([shared, own]), scores)
    misfits = examples.pointwise(mixed) @ examples.counts / examples.counts.sum()
    if examples.in_units:  # as noise of unknown size, as in `refit`
        misfits = np.log(misfits + TINY) / 2
    trust = expit(observations * (misfits[0] - misfits[1]) - OPTIMISM)
    return np.asarray(trust * own + (1 - trust) * shared)


def gain(
    baseline: Floats,
    losses: Floats,
    counts: Floats,
    sampled: bool = False,
    groups: NDArray[Any] | None = None,
) -> tuple[float, float, float]:
    """Return how much lower a loss is than a baseline's, and the ends of its 95% paired interval.

    If the rows are `sampled`, `counts` are their weights, which add no evidence. Rows of one of
    the `groups`, such as a person's, count as one observation: the interval is cluster-robust.
    """
    differences = (baseline - losses) * ~np.isclose(baseline, losses, 1e3 * ROUNDING, 0)
    shares = counts / counts.sum()
    mean = float(shares @ differences)
    if groups is not None:
        _, places = np.unique(groups, return_inverse=True)
        errors = np.bincount(places, shares * (differences - mean))
        observations = len(errors)
        square = errors @ errors
    elif sampled:
        observations = len(counts)
        square = shares**2 @ (differences - mean) ** 2
    else:
        observations = counts.sum()
        square = shares @ (differences - mean) ** 2 / counts.sum()
    if round(observations) < FEWEST_ROWS:
        return mean, -np.inf, np.inf
    error = np.sqrt(square * observations / (observations - 1))
    margin = float(stdtrit(observations - 1, 0.975) * error)
    return mean, mean - margin, mean + margin
