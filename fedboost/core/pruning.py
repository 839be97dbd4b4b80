"""Dropping the predictors that a mixture hardly uses."""

import numpy as np

from fedboost.core.arrays import Floats, Ints
from fedboost.core.losses import Examples, log_mixture

UNMEASURABLE_LOSS = 1e-4
UNMEASURABLE_WEIGHT = 1e-3


def ranking(weights: Floats) -> Ints:
    """Return the predictors' places, the heaviest first."""
    return np.argsort(-weights, kind="stable")


def heaviest(weights: Floats, count: int) -> Floats:
    """Keep the `count` largest weights, scaled to sum to 1."""
    kept = np.zeros(len(weights))
    top = ranking(weights)[:count]
    kept[top] = weights[top] / weights[top].sum()
    return kept


def losses_by_count(examples: Examples, scores: Floats, weights: Floats) -> Floats:
    """Return each domain's loss under `heaviest(weights, k)` for k = 1..q, shape (q, domains)."""
    losses = np.empty((len(weights), len(examples.sizes)))
    mixed = np.zeros(scores.shape[1])
    mass = 0.0
    for place, predictor in enumerate(ranking(weights)):
        weight = weights[predictor]
        own = scores[predictor]
        if examples.in_logarithms:
            mixed = log_mixture(np.array([mass, weight]) / (mass + weight), np.array([mixed, own]))
        else:
            mixed += weight * own
        mass += weight
        losses[place] = examples.losses(mixed if examples.in_logarithms else mixed / mass)
    return losses


def count_to_keep(
    weights: Floats, losses: Floats, unit: float, tolerance: float | None, most: int | None
) -> int:
    """Return how many of the heaviest predictors to keep, given the objective for each count.

    `tolerance` is in units of `unit`. If none is given, nothing measurable may be lost: a weight
    that these rows do not need may still serve others, so at most 0.1% of it goes.
    """
    allowed = losses <= losses[-1] + unit * (UNMEASURABLE_LOSS if tolerance is None else tolerance)
    if tolerance is None:
        allowed &= np.cumsum(weights[ranking(weights)]) >= 1 - UNMEASURABLE_WEIGHT
    fewest = int(np.argmax(allowed)) + 1
    return fewest if most is None or fewest <= most else int(np.argmin(losses[:most])) + 1
