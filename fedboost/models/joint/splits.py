"""The best split of each open leaf, from its summed histogram. All leaves are searched at once."""

from dataclasses import dataclass

import numpy as np

from fedboost.core.arrays import TINY, Flags, Floats, Ints

CATEGORY_DISCOUNT = 0.5  # categories are ordered by the very sums that judge them, which flatters


@dataclass(frozen=True)
class Splits:
    """The best split of each open leaf."""

    gains: Floats  # (leaves,): 0 where no split is allowed
    cuts: Ints  # (leaves,): the last code to go left
    right: Flags  # (leaves, codes)
    weights: Floats  # (leaves, 2): the curvature on each side


def best_splits(
    sums: Floats, firsts: Ints, categorical: Flags, ridge: float, least: float, smoothing: float
) -> Splits:
    """Search the histograms `sums`: gradients and curvatures, shape (2, leaves, codes).

    For each leaf and code, `firsts` gives the first code of the same column, and `categorical`
    that column's kind. Each side needs a curvature of `least`. A category with less than
    `smoothing` is ordered nearer the middle. Missing numbers try both sides.
    """
    leaf = np.arange(len(firsts))
    code = np.arange(firsts.shape[1])
    starts = leaf[:, None] * len(code)
    total = (sums * (firsts == 0)).sum(axis=-1, keepdims=True)
    order = np.broadcast_to(code, firsts.shape)
    if categorical.any():
        lean = (sums[0] - total[0] / (total[1] + ridge) * sums[1]) / (sums[1] + smoothing)
        lean /= 4 * np.abs(lean).max(axis=1, keepdims=True) + TINY  # so columns stay apart
        order = np.argsort(np.where(categorical, firsts + lean, code), axis=1, kind="stable")
        sums = sums.reshape(2, -1).take(order + starts, axis=1)
    running = np.cumsum(sums, axis=-1)
    missing = sums.reshape(2, -1).take(firsts + starts, axis=1)  # or the first category
    present = running - running.reshape(2, -1).take(firsts + starts, axis=1)

    def score(part: Floats) -> Floats:
        return np.asarray(part[0] ** 2 / (part[1] + ridge))

    def gains_of(left: Floats) -> Floats:
        right = total - left
        allowed = np.minimum(left[1], right[1]) >= least
        return np.asarray((score(left) + score(right) - score(total)) * allowed)

    with_missing = gains_of(present + missing) * np.where(categorical, CATEGORY_DISCOUNT, 1)
    without = gains_of(present) * ~categorical
    cuts = np.maximum(with_missing, without).argmax(axis=1)
    at = leaf, cuts
    weight = present[1][at]
    whole = total[1, :, 0]
    # Where no value was missing, one that is will follow the heavier side.
    tied = with_missing[at] == without[at]
    missing_right = np.where(tied, 2 * weight < whole, without[at] > with_missing[at])

    right = np.zeros(firsts.shape, bool)
    np.put_along_axis(right, order, code > cuts[:, None], axis=1)
    right[leaf, firsts[at]] |= missing_right
    weight = weight + missing[1][at] * ~missing_right
    gains = np.maximum(with_missing[at], without[at]).clip(0)
    return Splits(gains, order[at], right & (gains > 0)[:, None], np.c_[weight, whole - weight])
