"""Weights that sum to a total, each at most a cap."""

import numpy as np

from fedboost.core.arrays import Floats


def softmax(logits: Floats) -> Floats:
    weights: Floats = np.exp(logits - logits.max())
    weights /= weights.sum()
    return weights


def scale_capped(
    values: Floats, total: float, cap: float = 1.0, costs: Floats | None = None
) -> Floats:
    """Return min(cap, c · values), with c such that the result, weighted by `costs`, is `total`.

    With a total of 1 this is the KL projection onto the capped simplex. `values` are positive.
    """
    costs = np.ones(len(values)) if costs is None else costs
    free = np.ones(len(values), bool)
    scaled = np.full(len(values), float(cap))
    while free.any():
        factor = (total - cap * costs[~free].sum()) / (costs[free] @ values[free])
        reached = free & (values * factor >= cap * (1 - 1e-12))
        if not reached.any():
            scaled[free] = values[free] * factor
            break
        free &= ~reached
    return scaled


def capped_softmax(logits: Floats, cap: float) -> Floats:
    """Return the softmax, with no weight above `cap`.

    No weight is 0, even where those at the cap leave none: steps that multiply would keep it so.
    """
    values = np.exp(np.maximum(logits - logits.max(), -600))
    weights = scale_capped(values, 1.0, cap)
    return np.where(weights > 0, weights, values / values.sum())


def project(point: Floats, cap: float = 1.0) -> Floats:
    """Return the Euclidean projection onto the simplex, with no entry above `cap`."""
    projected = np.full(len(point), float(cap))
    free = np.ones(len(point), bool)
    while free.any():
        rest = point[free] - point[free].max()
        mass = 1 - cap * np.count_nonzero(~free)
        level = ((np.cumsum(np.sort(rest)[::-1]) - mass) / np.arange(1, len(rest) + 1)).max()
        projected[free] = np.maximum(rest - level, 0)
        over = projected > cap
        if not over.any():
            break
        projected[over] = cap
        free &= ~over
    return projected


def worst_loss(losses: Floats, cap: float = 1.0) -> Floats:
    """Return the most that λ · losses can be with no λ above `cap`. Domains are the last axis."""
    weights = np.clip(1 - cap * np.arange(losses.shape[-1]), 0, cap)
    return np.asarray(np.sort(losses)[..., ::-1] @ (weights / weights.sum()))
