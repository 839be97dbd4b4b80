"""A look at every column, and at pairs of them, for what the trees have left unexplained.

A tree sees few columns, and splits on one at a time. So it may never meet the column that matters,
or two that matter only together. A sweep sums the held-out gradients coarsely, but for them all.
"""

import math
from dataclasses import dataclass

import numpy as np

from fedboost.base.codec import Octets, Places, require, within
from fedboost.core.arrays import Floats, Ints
from fedboost.models.joint.bins import Bins
from fedboost.models.joint.histograms import Block, Rounding
from fedboost.models.joint.target import Target

GROUPS = 17  # of a column's cells. The first is cell 0
TOTALS = 2  # the persons, and the sum of the squared gradients
MOST_WORDS = 2**15  # in a reply
GRADIENT_STEPS = 2**16  # in the longest gradient


def columns_within(words: float) -> int:
    """Return the most columns of a sweep whose reply has so many words."""
    linear = 4 * GROUPS - 1
    return int((math.sqrt(linear**2 + 8 * (min(words, MOST_WORDS) - TOTALS)) - linear) / 2)


@dataclass(frozen=True)
class ColumnSweep:
    """A question about some of the columns."""

    columns: Places
    rounding: Rounding

    @property
    def reply_length(self) -> int:
        """The totals; each column's rows and gradients by group; and a sum for each pair."""
        count = len(self.columns)
        return TOTALS + 2 * GROUPS * count + count * (count - 1) // 2

    def check(self, bins: Bins) -> None:
        require(self.columns.ndim == 1 and within(self.columns, 0, len(bins)), "its sweep")
        require(self.reply_length <= MOST_WORDS, "its sweep")

    def answer(self, blocks: list[Block], bins: Bins, target: Target, persons: int) -> Ints:
        count = len(self.columns)
        squares = 0
        groups = np.zeros((2, count * GROUPS), np.int64)
        pairs = np.zeros((count, count), np.int64)
        # Within a block, sums of whole numbers are exact in floating point, in any order.
        for block in blocks:
            gradients = self._gradients(block, target)
            cells = block.cells[self.columns]
            places = (self._groups(cells, bins) + GROUPS * np.arange(count)[:, None]).ravel()
            groups[0] += np.bincount(places, minlength=count * GROUPS)
            groups[1] += np.bincount(places, np.tile(gradients, count), count * GROUPS).astype(int)
            sides = self._sides(cells, bins)
            pairs += ((sides * gradients) @ sides.T).astype(np.int64)
            squares += int(gradients @ gradients)
        return np.concatenate([[persons, squares], *groups, pairs[np.triu_indices(count, 1)]])

    def _gradients(self, block: Block, target: Target) -> Floats:
        """Return a gradient for each row, in whole steps.

        Each is from the forest that never saw the row, so noise stays noise.
        """
        family = target.family
        held_out = block.margins[block.folds, np.arange(len(block.folds))]
        by_output = family.gradients(family.expected(held_out), block.truths)
        gradients = (by_output * self.rounding.signs[0]).sum(axis=1)
        gradients /= family.longest_gradient(self.rounding.error)
        if block.counts is not None:
            gradients *= block.counts
        return np.asarray(np.rint(gradients.clip(-1, 1) * GRADIENT_STEPS))

    def _groups(self, cells: Octets, bins: Bins) -> Ints:
        """Return each cell's group. Neighbouring bins share one."""
        filled = np.maximum(bins.filled[self.columns, None], 1)
        return np.asarray((cells.astype(np.int64) - 1) * (GROUPS - 1) // filled + 1).clip(0)

    def _sides(self, cells: Octets, bins: Bins) -> Floats:
        """Return -1 in the lower half of a column's cells, 1 in the upper half, and 0 in cell 0."""
        middles = (bins.filled[self.columns, None] + 1) / 2
        return np.asarray(np.sign(cells - middles) * (cells > 0))
