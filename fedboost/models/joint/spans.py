"""Ranges of a column's values, as ranges of 64-bit keys that are in the same order."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedboost.base.codec import Octets, Places
from fedboost.core.arrays import Flags, Floats, Ints

Keys = NDArray[np.uint64]

AROUND = 0.1  # the share of the rows, on each side of a span, that lie around it
OUTLYING = 0.02  # the share of the rows, at each end, that lie around no other span
CHASM = 2  # an empty stretch this many times as wide as a span ends what lies around that span
# A span between two chasms may hold one value, or a cluster of them. It is taken for one value once
# it is this many halvings narrower than the chasms, unless it holds a large share of the rows.
PROBED_BITS = 8
LARGE_SHARE = 1 / 8
FRACTION_BITS = 52
ROUND_BITS = 12  # a value is round if this many bits of its fraction in a row are 0
LEAST = float(np.finfo(float).tiny)
_SIGN = np.uint64(1 << 63)


@dataclass(frozen=True)
class Spans:
    """Disjoint ranges of keys, in order of column and then of key."""

    column: Places
    low: Keys
    bits: Octets  # each holds 2**bits keys

    def take(self, which: Ints | Flags) -> "Spans":
        return Spans(self.column[which], self.low[which], self.bits[which])


def keys_of(values: Floats, categorical: bool) -> Keys:
    """Return a key for each number or category's hash, in the same order as those."""
    if categorical:
        return values.astype(np.uint64) << np.uint64(32)
    bits = (values + 0.0).view(np.uint64)  # adding zero turns -0.0 into 0.0
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def bounds(spans: Spans) -> tuple[Floats, Floats]:
    """Return the least and the greatest number in each span."""
    keys = np.array([spans.low, spans.low + ((np.uint64(1) << spans.bits) - np.uint64(1))])
    most = np.finfo(float).max
    keys = keys.clip(*keys_of(np.array([-most, most]), False))
    lows, highs = np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64)
    return lows, highs


def smoothed(spans: Spans, shares: Floats) -> Floats:
    """Return each span's share of the rows, were the rows around it spread evenly.

    People round, so a round value may hold many rows and its neighbours few. To go on dividing its
    span would part no common values, and would show those neighbours. But rows across a chasm,
    such as placeholders, must not thin out a span's share.
    """
    lows, highs = bounds(spans)
    widths = highs / 2 - lows / 2
    gaps = lows[1:] / 2 - highs[:-1] / 2
    ends = np.cumsum(shares)
    own = np.arange(len(shares))
    first = np.minimum(np.searchsorted(ends, np.maximum(ends - shares - AROUND, OUTLYING)), own)
    last = np.maximum(np.searchsorted(ends, np.minimum(ends + AROUND, 1 - OUTLYING)), own)

    chasms = gaps / CHASM > widths[:, None]  # (spans, gaps). Gap g follows span g
    below = own[:-1] < own[:, None]
    near_first = np.maximum(first, ((own[1:] * (chasms & below)).max(axis=1, initial=0)))
    near_last = np.minimum(
        last, np.where(chasms & ~below, own[:-1], own[-1]).min(1, initial=own[-1])
    )
    is_point = (near_first == near_last) & _look_like_points(spans, shares, widths, gaps)

    def spread_over(first: Ints, last: Ints) -> Floats:
        around = np.maximum(highs[last] / 2 - lows[first] / 2, LEAST)
        return np.asarray((ends[last] - ends[first] + shares[first]) * (widths / around))

    near = np.where(is_point, 0, spread_over(near_first, near_last))
    return np.asarray(np.minimum(np.maximum(spread_over(first, last), near), shares))


def _look_like_points(spans: Spans, shares: Floats, widths: Floats, gaps: Floats) -> Flags:
    """Return whether each span has been narrowed so far that it most likely holds one value."""
    nearest = np.minimum(np.append(np.inf, gaps), np.append(gaps, np.inf))
    is_narrow = (widths < nearest / 2**PROBED_BITS) & (shares < LARGE_SHARE)
    # A value such as 0, 1 or -2 falls in the piece that is nearest to zero, pass after pass.
    magnitudes = np.where(spans.low & _SIGN, spans.low, ~spans.low)
    is_round = (magnitudes >> spans.bits.astype(np.uint64)) % np.uint64(2**ROUND_BITS) == 0
    return np.asarray(is_narrow | (is_round & (spans.bits <= FRACTION_BITS - ROUND_BITS)))
