"""The agreed view of each column: as one of 256 cells for trees, and as a linear model's terms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, hstack

from fedboost.base.codec import Octets, require, within
from fedboost.core.arrays import Flags, Floats, Ints
from fedboost.models.joint.limits import MOST_COLUMNS, MOST_WEIGHTS

CELLS = 256  # cell 0 is for missing values, and for categories that are rare or new
HASH_SLACK = 8  # a category is known by its hash without this many last bits
TERM_UNIT = 1024  # a term is a whole number of steps of 1 / this
BENDING_BINS = 8  # a number with this many bins has two terms of its rank, so its effect can bend
TERM_BOUND = 5  # in standard deviations


@dataclass(frozen=True)
class Surplus:
    """Categories that their column has no cell for. Each is a linear term, after all others."""

    columns: Ints  # (categories,), ascending
    keys: Floats  # (categories,), ascending within a column

    def check(self, categorical: Flags) -> None:
        require(self.columns.shape == self.keys.shape == (len(self.keys),), "its categories")
        require(0 < len(self.keys) <= MOST_WEIGHTS, "its categories")
        require(within(self.columns, 0, len(categorical)), "its categories")
        require(categorical[self.columns].all() and within(self.keys, 0, 2**32), "its categories")
        require((np.diff(self.columns * 2**32 + self.keys) > 0).all(), "the order of its bins")

    def places(self, column: int, values: Floats) -> Ints:
        """Return each value's place among all these categories, or -1."""
        first, last = np.searchsorted(self.columns, [column, column + 1])
        places, known = _looked_up(self.keys[first:last], values)
        return np.where(known, first + places, -1)

    def terms(self, X: Floats) -> csr_array:
        places = np.column_stack([self.places(at, X[:, at]) for at in np.unique(self.columns)])
        held = places >= 0
        starts = np.append(0, np.cumsum(held.sum(axis=1)))
        entries = np.full(starts[-1], TERM_UNIT, np.int16), places[held], starts
        return csr_array(entries, shape=(len(X), len(self.keys)))


@dataclass(frozen=True)
class Bins:
    """How each column is cut into cells, and scaled for the linear model."""

    categorical: Flags  # (columns,)
    sizes: Ints  # (columns,): how many keys each has
    keys: Floats  # column after column, ascending: the edges between bins, or the categories
    centres: Floats  # (columns,)
    spreads: Floats  # (columns,)
    gaps: Flags  # (columns,): whether enough numbers are missing to give that a term
    surplus: Surplus | None = None

    def __len__(self) -> int:
        return len(self.categorical)

    @cached_property
    def filled(self) -> Ints:
        """Each column's number of cells, apart from cell 0."""
        return self.sizes + ~self.categorical

    @property
    def usable(self) -> Flags:
        """Whether each column can be split."""
        return np.asarray(self.filled + self.gaps + self.categorical > 1)

    @cached_property
    def _entries(self) -> Flags:
        """Which of these each column gives a row: its value, a gap's flag, its rank, and rank²."""
        bends = ~self.categorical & (self.filled >= BENDING_BINS)
        return np.column_stack([np.ones(len(self), bool), self.gaps, bends, bends])

    @cached_property
    def term_starts(self) -> Ints:
        """Where each column's terms begin, and lastly the surplus. Term 0 is the intercept."""
        counts = np.where(self.categorical, self.sizes + 1, self._entries.sum(axis=1))
        return np.cumsum(np.append(1, counts))

    @property
    def term_count(self) -> int:
        return int(self.term_starts[-1]) + (len(self.surplus.keys) if self.surplus else 0)

    @property
    def rank_terms(self) -> Ints:
        """The terms that let a number's effect bend."""
        ends = self.term_starts[1:][self._entries[:, -1]]
        return np.concatenate([ends - 2, ends - 1])

    def check(self) -> None:
        each = (self.categorical, self.sizes, self.centres, self.spreads, self.gaps)
        require({array.shape for array in each} == {(len(self),)}, "its columns")
        require(len(self) <= MOST_COLUMNS and within(self.sizes, 0, CELLS), "its columns")
        require(within(self.filled, 0, CELLS) and self.keys.shape == (self.sizes.sum(),), "bins")
        require(np.isfinite(np.r_[self.keys, self.centres, self.spreads]).all(), "its bins")
        # In edges that do not ascend, where a search finds one row depends on the rows before it.
        ascending = self.keys[1:] >= self.keys[:-1]
        same_column = np.diff(np.repeat(np.arange(len(self)), self.sizes)) == 0
        require(ascending[same_column].all(), "the order of its bins")
        require((self.spreads > 0).all() and not (self.gaps & self.categorical).any(), "its terms")
        if self.surplus:
            self.surplus.check(self.categorical)

    def cells(self, X: Floats) -> Octets:
        """Return each value's cell, shape (columns, rows)."""
        cells = np.zeros(X.shape[::-1], np.uint8)
        for column, keys in enumerate(np.split(self.keys, np.cumsum(self.sizes))[:-1]):
            values = X[:, column]
            if self.categorical[column]:
                places, known = _looked_up(keys, values)
            else:
                places = np.searchsorted(keys, values)
                known = np.isfinite(values)
            cells[column] = (places + 1) * known
        return cells

    def categories(self, column: int) -> Floats:
        """Return the keys of a column's categories that have a cell or a term of their own."""
        keys = np.split(self.keys, np.cumsum(self.sizes))[column]
        surplus = self.surplus
        return np.append(keys, surplus.keys[surplus.columns == column]) if surplus else keys

    def terms(self, X: Floats, cells: Octets) -> csr_array:
        """Return the linear model's inputs, shape (rows, terms). As integers, they sum exactly."""
        with np.errstate(over="ignore"):
            standard = (X / 2 - self.centres / 2) / self.spreads * 2
        missing = cells.T == 0
        ranks = (2 * (cells.T - 0.5) / np.maximum(self.filled, 1) - 1) * ~missing
        plain = np.where(missing, 0, standard.clip(-TERM_BOUND, TERM_BOUND))
        squares = 2 * (ranks**2 - 1 / 3) * ~missing
        values = np.stack([np.where(self.categorical, 1, plain), missing, ranks, squares], axis=-1)
        firsts = self.term_starts[:-1] + cells.T * self.categorical
        places = firsts[..., None] + np.cumsum(self._entries, axis=1) - 1
        steps = np.rint(np.insert(values[:, self._entries], 0, 1, axis=1) * TERM_UNIT)
        places = np.insert(places[:, self._entries], 0, 0, axis=1)
        starts = np.arange(len(X) + 1, dtype=np.int32) * places.shape[1]
        entries = steps.astype(np.int16).ravel(), places.astype(np.int32).ravel(), starts
        terms = csr_array(entries, shape=(len(X), int(self.term_starts[-1])))
        return hstack([terms, self.surplus.terms(X)], "csr") if self.surplus else terms


def _looked_up(keys: Floats, hashes: Floats) -> tuple[Ints, Flags]:
    """Return where each category is among the keys, and whether it is there."""
    values = np.floor(hashes / 2**HASH_SLACK)
    places = np.searchsorted(keys, values)
    return places, np.append(keys, np.nan)[places] == values
