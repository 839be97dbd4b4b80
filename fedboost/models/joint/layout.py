"""What the server and the sites both know of growing trees: their shape, the news, and the sums.

A tree has a fixed number of *slots* on each level, each with room for one split. It starts as leaf
0. When slot s splits a leaf, the left rows keep that leaf's number and the right rows become leaf
s + 1. Each round, level d belongs to the trees that were started d rounds before.

A tree has a *view*: a few columns, each with only some of its cells kept apart. The view's cells
are numbered in one run, column after column, and those numbers are its *codes*.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedboost.base.codec import Octets, require, within
from fedboost.core.arrays import Flags, Floats, Ints
from fedboost.models.joint.bins import CELLS, Bins
from fedboost.models.joint.limits import FOLDS, MOST_DEPTH

News = NDArray[Any]  # of type `Layout.news`

CLOSED = 255  # in place of a leaf's number: the slot is not in use
MOST_VIEWED = 16


@dataclass(frozen=True)
class Layout:
    """The shape of every tree in a fit."""

    depth: int
    width: int  # the most slots on a level
    viewed: int  # columns in a view
    codes: int  # the most codes in a view
    outputs: int

    @cached_property
    def levels(self) -> Ints:
        """The level of each slot."""
        every = np.arange(self.depth)
        return np.repeat(every, np.minimum(2**every, self.width))

    @property
    def slots(self) -> int:
        return len(self.levels)

    @property
    def leaves(self) -> int:
        return self.slots + 1

    @cached_property
    def news(self) -> np.dtype[Any]:
        """All that a site must learn in a round to follow the five forests."""
        slots = FOLDS, self.slots
        view = FOLDS, self.viewed
        mask = CELLS // 8
        return np.dtype(
            [
                ("values", "<f4", (FOLDS, self.leaves, self.outputs)),  # of the finished trees
                ("split_on", "u1", slots),  # for the last round's slots: a place in the view,
                ("right", "u1", (*slots, mask)),  # and a bit for each code that goes right
                ("columns", "<u2", view),  # the views of the new trees,
                ("kept", "u1", (*view, mask)),  # with a bit for each cell that is kept apart
                ("opened", "u1", slots),  # the leaf in each slot, whose histogram is wanted
            ]
        )

    def read(self, log: Octets) -> News:
        """See rows of bytes as one record of news a round."""
        return log.view(self.news)[:, 0]

    def reply_length(self, opened: int) -> int:
        """Return the length of a reply, if so many leaves are open.

        It holds the held-out loss; the finishing trees' leaves, each with a word an output and a
        count of persons; and the open leaves' histograms, with a word a code. A word holds a
        gradient and a curvature.
        """
        return 1 + FOLDS * self.leaves * (self.outputs + 1) + opened * self.codes

    def by_leaf(self, reply: Ints) -> Ints:
        """See a reply's part on the finishing trees, shape (folds, leaves, outputs + 1)."""
        return reply[1 : self.reply_length(0)].reshape(FOLDS, self.leaves, -1)

    def check(self) -> None:
        require(0 < self.depth <= MOST_DEPTH and 0 < self.width < CLOSED, "its trees' shape")
        require(self.leaves < CLOSED and 0 < self.viewed <= MOST_VIEWED, "its trees' shape")
        require(0 < self.codes <= CELLS, "its histograms' shape")

    def check_log(self, log: Octets, columns: int) -> None:
        require(log.shape[1:] == (self.news.itemsize,), "the size of its news")
        news = self.read(log)
        require(within(news["values"], -1e12, 1e12), "its leaves' values")
        require(within(news["split_on"], 0, self.viewed), "its splits")
        require(within(news["columns"], 0, columns), "its views")
        codes = np.bitwise_count(news["kept"]).sum(axis=(-1, -2)) + self.viewed
        require(within(codes, 0, self.codes + 1), "its views")
        require(within(news["opened"][news["opened"] != CLOSED], 0, self.leaves), "its leaves")


def flags(mask: Octets) -> Flags:
    """Unpack the last axis into its bits."""
    return np.unpackbits(mask, axis=-1).view(bool)


def codes_of_cells(news: News, bins: Bins) -> Octets:
    """Return each cell's code in the views that the news start: (..., folds, viewed, cells).

    A column's first code is for cell 0, and for the categories that are not kept apart. A bin that
    is not kept apart joins the one below.
    """
    kept = flags(news["kept"])
    ranks = np.cumsum(kept, axis=-1, dtype=np.uint8)
    widths = ranks[..., -1:] + np.uint8(1)
    firsts = np.cumsum(widths, axis=-2, dtype=np.uint8) - widths
    return np.asarray(firsts + ranks * (kept | ~bins.categorical[news["columns"]][..., None]))


def paired(high: Ints, low: Ints) -> Ints:
    """Pack two numbers in a word, so that adding words adds both.

    The low one must not be negative, and each sum must fit 32 bits.
    """
    return (high << 32) + low


def unpaired(words: Ints) -> Floats:
    """Return the sums in the words, on a new first axis: the high ones and then the low ones."""
    return np.array([words >> 32, words & 0xFFFFFFFF], float)
