"""A site's side of the trees: its rows follow the news, and are summed into histograms.

All five forests and all their growing trees are handled in the same few calls, so a small site pays
for few. Trees take turns in a ring: the one started in round r has place r mod depth, until it is
finished.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedboost.base.codec import Octets, Places, require, within
from fedboost.core.arrays import Floats, Ints
from fedboost.models.joint import kernels
from fedboost.models.joint.bins import CELLS, Bins
from fedboost.models.joint.layout import CLOSED, Layout, News, codes_of_cells
from fedboost.models.joint.limits import FOLDS
from fedboost.models.joint.target import Target

BLOCK_ROWS = 8192  # rows are summed in blocks, which bounds the working memory and feeds threads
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
    """The growing trees after some news, as tables to look rows up in. All sites have the same."""

    layout: Layout
    number: int  # from 0
    opened: Octets  # (folds, slots): the leaf in each slot
    columns: kernels.Indices  # (depth, folds, viewed): each tree's view
    codes: Octets  # (depth, folds, viewed, cells): and each cell's code in it

    @classmethod
    def before_any(cls, layout: Layout) -> "Round":
        views = layout.depth, FOLDS, layout.viewed
        opened = np.full((FOLDS, layout.slots), CLOSED, np.uint8)
        codes = np.zeros((*views, CELLS), np.uint8)
        return cls(layout, -1, opened, np.zeros(views, np.uint32), codes)

    def following(self, news: News, bins: Bins) -> "Round":
        """Return the next round, in which new trees take the place of the oldest."""
        place = (self.number + 1) % self.layout.depth
        columns = self.columns.copy()
        columns[place] = news["columns"]
        codes = self.codes.copy()
        codes[place] = codes_of_cells(news, bins)
        return Round(self.layout, self.number + 1, news["opened"].copy(), columns, codes)

    @cached_property
    def places(self) -> Ints:
        """The place in the ring of each slot's tree."""
        return (self.number - self.layout.levels) % self.layout.depth

    @cached_property
    def histogram_count(self) -> int:
        return int(np.count_nonzero(self.opened != CLOSED))

    @cached_property
    def histogram_of(self) -> Places:
        """Each leaf's place among the histograms, or -1: (depth, folds, 256)."""
        found = np.full((self.layout.depth, FOLDS, 256), -1, np.int32)
        numbers = np.cumsum(self.opened != CLOSED).reshape(FOLDS, -1) - 1
        found[self.places, _FOLDS, self.opened] = numbers
        found[..., CLOSED] = -1
        return found


@dataclass
class Block:
    """Some of a site's rows, and where they stand in the five forests."""

    cells: Octets  # (columns, rows)
    truths: Floats  # (rows, any width)
    folds: Ints  # (rows,)
    tickets: NDArray[np.uint64]  # (rows,): a hash of each
    margins: Floats  # (folds, rows, outputs)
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
            leaves=leaves,
            finishing=leaves[0].copy(),
            counts=counts,
        )

    def follow(self, before: Round, news: News) -> None:
        """Add the finished trees, apply the splits, and start new trees."""
        kernels.add_values(self.margins, self.finishing, news["values"].copy())
        kernels.apply_splits(
            self.leaves,
            self.cells,
            before.columns,
            before.codes,
            before.places,
            before.opened,
            news["split_on"].copy(),
            news["right"].copy(),
        )
        place = (before.number + 1) % before.layout.depth
        self.finishing = self.leaves[place].copy()
        self.leaves[place] = 0

    def sums(self, target: Target, now: Round, rounding: Rounding) -> Ints:
        """Return these rows' part of what `Layout.reply_length` lists, with rows for persons."""
        layout = now.layout
        family = target.family
        rows = len(self.folds)
        reply = np.zeros(layout.reply_length(now.histogram_count), np.int64)
        expected = family.expected(self.margins)
        held_out = expected[self.folds, np.arange(rows)]
        reply[0] = target.counted_losses(held_out, self.truths, self.counts).sum()

        # Rounding at random, by the row's own hash, is right on average however coarse the steps.
        dither = (_scrambled(self.tickets + np.uint64(now.number)) >> np.uint64(40)) / 2**24
        gradient_unit, curvature_unit = target.histogram_units(rounding.error)
        words = kernels.rounded(
            _for_each(family.gradients(expected, self.truths), self.margins.shape),
            _for_each(family.curvatures(expected, self.truths), self.margins.shape),
            (float(gradient_unit), float(curvature_unit)),
            float(target.most_steps),
            rounding.signs,
            np.ones(rows) if self.counts is None else self.counts,
            dither,
            self.folds,
            self.finishing,
            layout.by_leaf(reply),
        )
        histograms = reply[layout.reply_length(0) :].reshape(-1, layout.codes)
        view = self.cells, now.columns, now.codes
        kernels.fill_histograms(histograms, words, self.leaves, *view, now.histogram_of)
        return reply


def _for_each(values: Floats, shape: tuple[int, ...]) -> Floats:
    """Return what a family gave as a kernel needs it, or raise if its shape is wrong."""
    if values.shape != shape:
        values = np.broadcast_to(values, shape)
    return np.ascontiguousarray(values, float)


def _scrambled(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Hash each number."""
    numbers = (numbers ^ (numbers >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return (numbers ^ (numbers >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
