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

from fedboost.base.codec import Octets, Places, require, within
from fedboost.core.arrays import Floats, Ints
from fedboost.models.joint.bins import CELLS
from fedboost.models.joint.layout import CLOSED, Layout, News, flags, paired
from fedboost.models.joint.limits import FOLDS
from fedboost.models.joint.target import Target

BLOCK_ROWS = 4096  # rows are summed in blocks, which bounds the working memory
_FOLDS = np.arange(FOLDS)[:, None]


@dataclass(frozen=True)
class Rounding:
    """How this round's gradients become integers."""

    error: float  # the root of twice the mean loss so far: for squared error, the typical error
    signs: NDArray[np.int8]  # (folds, outputs): they mix a row's gradients into one

    def check(self, layout: Layout) -> None:
        require(self.signs.shape == (FOLDS, layout.outputs), "its signs")
        require(within(self.signs, -1, 2) and 1e-12 < self.error < 1e12, "its rounding")


@dataclass(frozen=True)
class Round:
    """One round's news as tables to look rows up in. Slots are numbered through all five folds."""

    number: int
    news: News
    slot_of: Ints  # (depth, folds, 256): each leaf's slot, or -1
    starts: Places  # each slot's place among the histograms
    size: int  # of all histograms

    @classmethod
    def of(cls, layout: Layout, news: News, number: int) -> "Round":
        slot_of = np.full((layout.depth, FOLDS, 256), -1)
        places = (number - layout.levels) % layout.depth
        slot_of[places, _FOLDS, news["opened"]] = np.arange(FOLDS * layout.slots).reshape(FOLDS, -1)
        ends = np.cumsum(news["opened"] != CLOSED, dtype=np.int32) * layout.codes
        return cls(number, news, slot_of, ends - layout.codes, int(ends[-1]))


@dataclass
class Block:
    """Some of a site's rows, and where they stand in the five forests."""

    cells: Octets  # (columns, rows)
    truths: Floats  # (rows, any width)
    folds: Ints  # (rows,)
    tickets: NDArray[np.uint64]  # (rows,): a hash of each
    margins: Floats  # (folds, rows, outputs)
    codes: Octets  # (depth, folds, rows, viewed): in each growing tree's view
    leaves: Octets  # (depth, folds, rows): in each growing tree
    finishing: Octets  # (folds, rows): the leaves in the trees that await their values
    counts: Floats | None = None  # (rows,): their weights

    @classmethod
    def of(
        cls,
        cells: Octets,
        truths: Floats,
        folds: Ints,
        start: Floats,
        layout: Layout,
        counts: Floats | None = None,
    ) -> "Block":
        """Put rows at the root of every tree.

        `start` holds their margins before any tree, shape (rows, outputs) or that for each fold.
        """
        tickets = np.zeros(len(folds), np.uint64)
        for values in (*cells, *truths.view(np.uint64).T, folds.astype(np.uint64)):
            tickets = _scrambled(tickets + values)
        leaves = np.zeros((layout.depth, FOLDS, len(folds)), np.uint8)
        return cls(
            cells=cells.copy(),
            truths=truths,
            folds=folds,
            tickets=tickets,
            margins=np.broadcast_to(start, (FOLDS, len(folds), layout.outputs)).copy(),
            codes=np.zeros((*leaves.shape, layout.viewed), np.uint8),
            leaves=leaves,
            finishing=leaves[0].copy(),
            counts=counts,
        )

    def __post_init__(self) -> None:
        self._open: tuple[Ints, Ints] | None = None  # kept from `sums` for the next `follow`

    def check(self, layout: Layout) -> None:
        """Check what `_scatter` relies on."""
        leaves = within(self.leaves, 0, layout.leaves) and within(self.finishing, 0, layout.leaves)
        require(leaves and within(self.codes, 0, layout.codes), "a site's cache")

    def follow(self, layout: Layout, before: Round, news: News, codes: Octets) -> None:
        """Add the finished trees, apply the splits, and start trees with these `codes_of_cells`."""
        self.margins += news["values"].reshape(-1, layout.outputs).take(self.ends(layout), axis=0)

        at, slots = self._in_open_leaves(before)
        self._open = None
        seen = at * layout.viewed
        seen += news["split_on"].astype(np.int64).take(slots)
        lookups = slots * CELLS
        lookups += self.codes.take(seen)
        moving = np.flatnonzero(flags(news["right"]).take(lookups))
        right_leaves = np.tile(np.arange(1, layout.leaves, dtype=np.uint8), FOLDS)
        self.leaves.ravel()[at.take(moving)] = right_leaves.take(slots.take(moving))

        place = (before.number + 1) % layout.depth
        self.finishing = self.leaves[place].copy()
        self.leaves[place] = 0
        starts = np.arange(0, codes.size, CELLS).reshape(FOLDS, -1, 1)
        self.codes[place] = codes.take(self.cells[news["columns"]] + starts).transpose(0, 2, 1)

    def sums(self, layout: Layout, target: Target, now: Round, rounding: Rounding) -> list[Ints]:
        """Return these rows' part of what `Layout.reply_length` lists, but for the persons."""
        family = target.family
        expected = family.expected(self.margins)
        held_out = expected[self.folds, np.arange(len(self.folds))]
        loss = target.counted_losses(held_out, self.truths, self.counts).sum(keepdims=True)

        training = (self.folds != _FOLDS)[..., None]
        most = target.most_steps
        gradient_unit, curvature_unit = target.histogram_units(rounding.error)
        gradients = (family.gradients(expected, self.truths) * gradient_unit).clip(-most, most)
        curvatures = (family.curvatures(expected, self.truths) * curvature_unit).clip(0, most)
        if self.counts is not None:
            gradients = gradients * self.counts[:, None]
            curvatures = curvatures * self.counts[:, None]
        # Rounding at random, by the row's own hash, is right on average however coarse the steps.
        dither = (_scrambled(self.tickets + np.uint64(now.number)) >> np.uint64(40)) / 2**24

        def counted(gradients: Floats, curvatures: Floats) -> Ints:
            high = np.floor(gradients + dither[:, None])
            low = curvatures + dither[:, None]
            return np.asarray(paired(high.astype(np.int64), low.astype(np.int64)) * training)

        words = counted(gradients, curvatures)
        by_leaf = words.reshape(-1, layout.outputs)
        leaves = _scatter(self.ends(layout).ravel(), 1, by_leaf, FOLDS * layout.leaves)
        if layout.outputs > 1:
            mixed = (gradients * rounding.signs[:, None]).sum(axis=-1, keepdims=True)
            words = counted(mixed, curvatures.sum(axis=-1, keepdims=True))

        at, slots = self._in_open_leaves(now)
        places = now.starts.take(slots).repeat(layout.viewed)
        places += self.codes.reshape(-1, layout.viewed).take(at, axis=0).ravel()
        words = np.tile(words.ravel(), layout.depth).take(at)
        return [loss, leaves, _scatter(places, layout.viewed, words, now.size)]

    def ends(self, layout: Layout) -> Ints:
        """Return each row's leaf in the finishing trees, numbered through all five."""
        return np.asarray(self.finishing + _FOLDS * layout.leaves)

    def _in_open_leaves(self, now: Round) -> tuple[Ints, Ints]:
        """Return which elements of `leaves` are open in the present round, and their slots."""
        if self._open is None:
            starts = np.arange(0, now.slot_of.size, 256).reshape(-1, FOLDS, 1)
            slots = now.slot_of.take(self.leaves + starts).ravel()
            at = np.flatnonzero(slots >= 0)
            self._open = at, slots.take(at)
        return self._open


def _scatter(places: Ints | Places, each: int, words: Ints, size: int) -> Ints:
    """Add each row of `words` at `each` of the `places`, in an array of `size` rows.

    A sparse product does that in one pass, and exactly. It does not check the places.
    """
    starts = np.arange(0, len(places) + 1, each, dtype=places.dtype)
    ones = _ones(len(places).bit_length())[: len(places)]
    return np.asarray(csc_array((ones, places, starts), shape=(size, len(words))) @ words)


@cache
def _ones(bits: int) -> Ints:
    """Return an array of ones to take slices of. SciPy would copy one of less than half of it."""
    return np.ones(2**bits - 1, np.int64)


def _scrambled(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Hash each number."""
    numbers = (numbers ^ (numbers >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return (numbers ^ (numbers >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
