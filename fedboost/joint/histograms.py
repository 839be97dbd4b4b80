"""A site's side of the trees: its rows follow the news, and are summed into histograms.

All five forests and all their growing trees are handled in the same few array operations, so a
small site pays for few calls. Trees take turns in a ring: the one started in round r has place
r mod depth, until it is finished.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from fedboost.core.arrays import Floats, Ints
from fedboost.joint.bins import CELLS, Bins
from fedboost.joint.layout import CLOSED, Layout, News, codes_of_cells, flags, paired, steps
from fedboost.joint.limits import FOLDS
from fedboost.joint.losses import Target
from fedboost.joint.records import Octets

BLOCK_ROWS = 4096  # rows are summed in blocks, which bounds the working memory


@dataclass(frozen=True)
class Rounding:
    """How this round's slopes become integers."""

    error: float  # a regression's root mean squared error so far
    mixtures: NDArray[np.int8]  # (folds, outputs, sums): the signs that mix many labels' slopes

    def check_against(self, layout: Layout) -> bool:
        fits = self.mixtures.shape == (FOLDS, layout.outputs, 2 * layout.words - 1)
        return fits and 1e-12 < self.error < 1e12 and bool(np.isin(self.mixtures, (-1, 0, 1)).all())


@dataclass
class Block:
    """Some of a site's rows, and where they stand in the five forests."""

    cells: Octets  # (columns, rows)
    truths: Floats  # (rows, outputs)
    folds: Ints  # (rows,)
    tickets: NDArray[np.uint64]  # (rows,): a hash of each
    margins: Floats  # (folds, rows, outputs)
    codes: Octets  # (depth, folds, rows, viewed): in each growing tree's view
    leaves: Octets  # (depth, folds, rows): in each growing tree
    finishing: Octets  # (folds, rows): the leaves in the trees that await their values

    @classmethod
    def of(
        cls, cells: Octets, truths: Floats, folds: Ints, start: Floats, layout: Layout
    ) -> "Block":
        """`start` holds the margins before any tree, shape (rows, outputs)."""
        tickets = np.zeros(len(folds), np.uint64)
        for values in (*cells, *truths.view(np.uint64).T, folds.astype(np.uint64)):
            tickets = _scrambled(tickets + values)
        leaves = np.zeros((layout.depth, FOLDS, len(folds)), np.uint8)
        codes = np.zeros((*leaves.shape, layout.viewed), np.uint8)
        margins = np.tile(start, (FOLDS, 1, 1))
        return cls(cells.copy(), truths, folds, tickets, margins, codes, leaves, leaves[0].copy())

    def __post_init__(self) -> None:
        self._open: tuple[Ints, Ints] | None = None

    def follow(self, layout: Layout, bins: Bins, before: News, news: News, number: int) -> None:
        """Take round `number`'s news: add the finished trees, apply the splits, start new trees."""
        self.margins += news["values"].reshape(-1, layout.outputs).take(self._ends(layout), axis=0)

        at, slots = self._open or self._in_open_leaves(layout, before, number - 1)
        codes = self.codes.take(at * layout.viewed + news["split_on"].take(slots))
        moving = np.flatnonzero(flags(news["right"]).take(slots * CELLS + codes))
        right_leaves = np.tile(np.arange(1, layout.leaves, dtype=np.uint8), FOLDS)
        self.leaves.ravel()[at.take(moving)] = right_leaves.take(slots.take(moving))
        self._open = None

        place = number % layout.depth
        self.finishing = self.leaves[place].copy()
        self.leaves[place] = 0
        table = codes_of_cells(news, bins)
        starts = np.arange(0, table.size, CELLS).reshape(FOLDS, -1, 1)
        self.codes[place] = table.take(self.cells[news["columns"]] + starts).transpose(0, 2, 1)

    def sums(
        self, layout: Layout, target: Target, news: News, number: int, rounding: Rounding
    ) -> Ints:
        """These rows' part of the reply, as `Layout.reply_length` describes it."""
        expected = target.expected(self.margins)
        held_out = expected[self.folds, np.arange(len(self.folds))]
        loss = target.counted_losses(held_out, self.truths).sum()

        training = (self.folds != np.arange(FOLDS)[:, None])[..., None]
        most, slope_unit, curvature_unit = steps(target.rows, target.labels, rounding.error)
        # Rounding at random, by the row's own hash, is right on average however coarse the steps.
        dither = (_scrambled(self.tickets + np.uint64(number)) >> np.uint64(40))[:, None] / 2**24
        slopes = ((expected - self.truths) * slope_unit).clip(-most, most)
        slopes = np.floor(slopes + dither).astype(np.int64) * training
        curvatures = target.curvatures(expected) * curvature_unit
        words = paired(slopes, (curvatures + dither).astype(np.int64) * training)
        by_leaf = np.concatenate([words, training], axis=-1).reshape(-1, layout.outputs + 1)
        leaves = _scatter(self._ends(layout).reshape(-1, 1), by_leaf, FOLDS * layout.leaves)

        if layout.outputs > 1:
            mixed = slopes @ rounding.mixtures
            total = (curvatures.sum(axis=-1, keepdims=True) + dither).astype(np.int64) * training
            words = paired(mixed[..., ::2], np.concatenate([total, mixed[..., 1::2]], axis=-1))
        at, slots = self._open = self._open or self._in_open_leaves(layout, news, number)
        is_open = news["opened"].ravel() != CLOSED
        starts = ((np.cumsum(is_open) - 1) * layout.codes).astype(np.int32)
        places = (
            self.codes.reshape(-1, layout.viewed).take(at, axis=0) + starts.take(slots)[:, None]
        )
        words = np.tile(words.reshape(-1, layout.words), (layout.depth, 1)).take(at, axis=0)
        histograms = _scatter(places, words, is_open.sum() * layout.codes)
        return np.concatenate([[loss], leaves.ravel(), histograms.ravel()])

    def _ends(self, layout: Layout) -> Ints:
        """Each row's leaf in the finishing trees, numbered through all five."""
        return self.finishing + np.arange(FOLDS)[:, None] * layout.leaves

    def _in_open_leaves(self, layout: Layout, news: News, number: int) -> tuple[Ints, Ints]:
        """Which elements of `leaves` are open in this round, and their slots among all folds'."""
        slot_of = np.full((layout.depth, FOLDS, 256), -1)
        places = (number - layout.levels) % layout.depth
        every = np.arange(FOLDS * layout.slots).reshape(FOLDS, -1)
        slot_of[places, np.arange(FOLDS)[:, None], news["opened"]] = every
        starts = np.arange(0, slot_of.size, 256).reshape(layout.depth, FOLDS, 1)
        slots = slot_of.take(self.leaves + starts).ravel()
        at = np.flatnonzero(slots >= 0)
        return at, slots.take(at)


def _scatter(places: NDArray[np.integer], words: Ints, size: int) -> Ints:
    """Add each row of `words` at each of that row's `places`, giving shape (size, words)."""
    count, each = places.shape
    starts = np.arange(0, places.size + 1, each, dtype=places.dtype)
    ones = _ones(places.size.bit_length())[: places.size]
    return np.asarray(csc_array((ones, places.ravel(), starts), shape=(size, count)) @ words)


@cache
def _ones(bits: int) -> Ints:
    return np.ones(2**bits - 1, np.int64)


def _scrambled(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    numbers = (numbers ^ (numbers >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return (numbers ^ (numbers >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
