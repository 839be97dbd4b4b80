"""A look at every column, and at pairs of them, for what the trees have left unexplained.

A tree sees few columns, and splits on one at a time. So it may never meet the column that matters,
or two that matter only together. A sweep sums the held-out slopes coarsely, but for all of them.
"""

import math
from dataclasses import dataclass

import numpy as np

from fedboost.core.arrays import Floats, Ints
from fedboost.models.joint.bins import Bins
from fedboost.models.joint.histograms import Block, Rounding
from fedboost.models.joint.losses import Target
from fedboost.models.joint.records import Octets, Places, require, within

GROUPS = 17  # of a column's cells. The first is cell 0
TOTALS = 2  # the persons, and the sum of the squared slopes
MOST_WORDS = 2**15  # in a reply
SLOPE_STEPS = 2**16  # in the longest slope
LONGEST = 4  # a regression's slope counts for at most this many typical errors


def columns_within(words: float) -> int:
    """The most columns of a sweep whose reply has so many words."""
    linear = 4 * GROUPS - 1
    return int((math.sqrt(linear**2 + 8 * (min(words, MOST_WORDS) - TOTALS)) - linear) / 2)


@dataclass(frozen=True)
class ColumnSweep:
    """A question about some of the columns."""

    columns: Places
    rounding: Rounding

    @property
    def reply_length(self) -> int:
        """The totals; each column's rows and slopes by group; and a sum for each pair."""
        count = len(self.columns)
        return TOTALS + 2 * GROUPS * count + count * (count - 1) // 2

    def check(self, bins: Bins) -> None:
        require(self.columns.ndim == 1 and within(self.columns, 0, len(bins)), "its sweep")
        require(self.reply_length <= MOST_WORDS, "its sweep")

    def answer(self, blocks: list[Block], bins: Bins, target: Target, persons: int) -> Ints:
        count = len(self.columns)
        squares, groups = 0, np.zeros((2, count * GROUPS), np.int64)
        pairs = np.zeros((count, count), np.int64)
        # Within a block, sums of whole numbers are exact in floating point, in any order.
        for block in blocks:
            slopes, cells = self._slopes(block, target), block.cells[self.columns]
            places = (self._groups(cells, bins) + GROUPS * np.arange(count)[:, None]).ravel()
            groups[0] += np.bincount(places, minlength=count * GROUPS)
            groups[1] += np.bincount(places, np.tile(slopes, count), count * GROUPS).astype(int)
            sides = self._sides(cells, bins)
            pairs += ((sides * slopes) @ sides.T).astype(np.int64)
            squares += int(slopes @ slopes)
        return np.concatenate([[persons, squares], *groups, pairs[np.triu_indices(count, 1)]])

    def _slopes(self, block: Block, target: Target) -> Floats:
        """In whole steps. Each is from the forest that never saw the row, so noise stays noise."""
        held_out = block.margins[block.folds, np.arange(len(block.folds))]
        slopes = ((target.expected(held_out) - block.truths) * self.rounding.signs[0]).sum(axis=1)
        slopes /= 2 if target.labels else LONGEST * self.rounding.error
        slopes *= 1 if block.counts is None else block.counts
        return np.asarray(np.rint(slopes.clip(-1, 1) * SLOPE_STEPS))

    def _groups(self, cells: Octets, bins: Bins) -> Ints:
        """Neighbouring bins share a group."""
        filled = np.maximum(bins.filled[self.columns, None], 1)
        return np.asarray((cells.astype(np.int64) - 1) * (GROUPS - 1) // filled + 1).clip(0)

    def _sides(self, cells: Octets, bins: Bins) -> Floats:
        """-1 in the lower half of a column's cells, 1 in the upper half, and 0 in cell 0."""
        middles = (bins.filled[self.columns, None] + 1) / 2
        return np.asarray(np.sign(cells - middles) * (cells > 0))
