"""The best split of each open leaf, from its summed histogram. All leaves are searched at once."""

from dataclasses import dataclass

import numpy as np

from fedboost.core.arrays import Flags, Floats, Ints

CATEGORY_SMOOTHING = 10.0  # in rows: a rare category is ordered nearer the middle
CATEGORY_DISCOUNT = 0.5


@dataclass(frozen=True)
class Splits:
    gains: Floats  # (leaves,): 0 where no split is allowed
    cuts: Ints  # (leaves,): the last code to go left
    right: Flags  # (leaves, codes)
    weights: Floats  # (leaves, 2): the curvature on each side


def best_splits(
    sums: Floats, firsts: Ints, categorical: Flags, ridge: float, least: float, row: float
) -> Splits:
    """Search the histograms `sums`, shape (curvature and then slopes, leaves, codes).

    For each leaf and code, `firsts` gives the first code of the same column, and `categorical`
    that column's kind. Each side must have a curvature of `least`; `row` is a typical row's.
    """
    count, codes = firsts.shape
    leaf, code = np.arange(count), np.arange(codes)
    starts = leaf[:, None] * codes
    total = (sums * (firsts == 0)).sum(axis=-1, keepdims=True)
    order = np.broadcast_to(code, firsts.shape)
    if categorical.any():
        mean = total[1] / (total[0] + ridge)
        lean = (sums[1] - mean * sums[0]) / (sums[0] + CATEGORY_SMOOTHING * row)
        lean /= 4 * np.abs(lean).max(axis=1, keepdims=True) + 1e-300
        order = np.argsort(np.where(categorical, firsts + lean, code), axis=1, kind="stable")
        sums = sums.reshape(len(sums), -1).take(order + starts, axis=1)
    running = np.cumsum(sums, axis=-1)
    after_first = running.reshape(len(sums), -1).take(firsts + starts, axis=1)
    missing = sums.reshape(len(sums), -1).take(firsts + starts, axis=1)
    present = running - after_first

    def score(part: Floats) -> Floats:
        return np.asarray((part[1:] ** 2).sum(axis=0) / (part[0] + ridge))

    def gains_of(left: Floats) -> Floats:
        right = total - left
        allowed = np.minimum(left[0], right[0]) >= least
        return np.asarray((score(left) + score(right) - score(total)) * allowed)

    with_missing = gains_of(present + missing) * np.where(categorical, CATEGORY_DISCOUNT, 1)
    without = gains_of(present) * ~categorical
    cuts = np.maximum(with_missing, without).argmax(axis=1)
    at = leaf, cuts
    weight, whole = present[0][at], total[0, :, 0]
    # Where no value was missing, one that is will follow the heavier side.
    tied = with_missing[at] == without[at]
    missing_right = np.where(tied, 2 * weight < whole, without[at] > with_missing[at])

    right = np.zeros(firsts.shape, bool)
    np.put_along_axis(right, order, code > cuts[:, None], axis=1)
    right[leaf, firsts[at]] |= missing_right
    weight = weight + missing[0][at] * ~missing_right
    gains = np.maximum(with_missing[at], without[at]).clip(0)
    return Splits(gains, order[at], right & (gains > 0)[:, None], np.c_[weight, whole - weight])
