"""Whether a target looks like counts, from how many rows have each small whole number."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedboost.core.arrays import Ints

SMALL = 21  # each number below this is counted by itself
CELLS = SMALL + 2  # and then come larger whole numbers, and sites with any other target
FEW = 10  # with values past `SMALL`, half of the rows must be under this
# A target with only small values might be labels, so it must have a count's shape: from 0 to at
# least this, with one peak and a thin tail.
LEAST_REACH = 5
UPPER_SHARE = 0.2  # of the rows, at most, in the upper half of its range
TOP_SHARE = 0.01  # and at its greatest value
CHANCE = 3  # deviations by which a value's rows may go against that shape


def whole_numbers(y: NDArray[Any]) -> list[int]:
    """Return a site's part of the sum that `looks_like_counts` takes."""
    if y.ndim == 1 and y.dtype.kind in "iuf" and (y >= 0).all() and not (y % 1).any():
        return list(map(int, np.bincount(np.minimum(y, SMALL).astype(np.int64), minlength=CELLS)))
    return [0] * (CELLS - 1) + [1]


def looks_like_counts(total: Ints, may_be_labels: bool) -> bool:
    rows, others = total[:-1], total[-1]
    if others or not rows.any():
        return False
    if not may_be_labels:
        return bool(2 * rows[:FEW].sum() >= rows.sum())
    top = int(np.flatnonzero(rows).max())
    shares = rows / rows.sum()
    peak = int(rows.argmax())
    steps = np.diff(rows) / np.sqrt(rows[1:] + rows[:-1] + 1)
    has_one_peak = (steps[:peak] > -CHANCE).all() and (steps[peak:] < CHANCE).all()
    has_thin_tail = shares[top // 2 + 1 :].sum() <= UPPER_SHARE and shares[top] <= TOP_SHARE
    return bool(rows[0] and top >= LEAST_REACH and has_one_peak and has_thin_tail)
