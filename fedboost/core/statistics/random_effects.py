"""Pooling one figure over sites that truly differ, from two sums over the sites.

The first sum gives DerSimonian and Laird's variance between sites. The second, with that variance
in its weights, gives the mean and Hartung and Knapp's interval for it.
"""

import math
from dataclasses import dataclass

import numpy as np

from fedboost.core.arrays import Floats
from fedboost.core.statistics.estimate import Estimate, Span, around, bounded

TERMS = 5  # in a sum


@dataclass(frozen=True)
class Pooled:
    """A figure at a typical site."""

    sites: int  # that have the figure
    mean: float
    interval: tuple[float, float]  # 95%, of the mean
    at_a_new_site: tuple[float, float] | None  # 95% prediction interval, from three sites on
    spread: float  # the deviation between sites, on the figure's unbounded scale


def terms_of(estimate: Estimate | None, variance: float = 0.0) -> Floats:
    """Return a site's part of a sum, where `variance` is that between sites."""
    if estimate is None or estimate.unbounded is None:
        return np.zeros(TERMS)
    value, error = estimate.unbounded
    weight = 1 / max(error**2 + variance, 1e-12)
    # The squares of the weights are needed only to find that variance.
    return np.array([1, weight, weight * value, weight * value**2, 0 if variance else weight**2])


def variance_between(first: Floats) -> float:
    """Return the variance between sites, from the sum of `terms_of` with no such variance."""
    sites, weight, _, _, squares = first
    if sites < 2 or not weight - squares / weight > 0:
        return 0.0
    return float(max(_scatter(first) - (sites - 1), 0) / (weight - squares / weight))


def pooled(second: Floats, variance: float, span: Span) -> Pooled | None:
    """Return the figure from the sum of `terms_of` with that variance, if two sites have it."""
    sites, weight, total, *_ = second.tolist()
    if sites < 2:
        return None
    mean = total / weight
    error = math.sqrt(_scatter(second) / (sites - 1) / weight)
    reach = math.sqrt(variance + max(error**2, 1 / weight))
    return Pooled(
        sites=round(sites),
        mean=bounded(mean, span),
        interval=around(mean, error, sites - 1, span),
        at_a_new_site=around(mean, reach, sites - 2, span) if sites > 2 else None,
        spread=math.sqrt(variance),
    )


def _scatter(sums: Floats) -> float:
    """Return Cochran's Q."""
    _, weight, total, squares, _ = sums
    return float(max(squares - total**2 / weight, 0))
