"""The models that clients fit by default, as plain arrays that need no library's version."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, softmax

from fedboost.base import codec
from fedboost.base.codec import Places, require, within
from fedboost.core.arrays import Floats, Ints
from fedboost.data.schema import Label

MARK = b"fedboost plain model 1\n"
_AT_ONCE = 2**15  # pairs of a row and a tree: few enough to stay in the processor's cache


@dataclass(frozen=True)
class Preparation:
    """The step from encoded columns to a model's terms: numbers, flags of gaps, and categories."""

    numbers: Places  # the columns that hold numbers,
    fills: Floats  # and what stands in for a missing one
    flagged: Places  # the columns whose gaps have a term
    means: Floats  # of the numbers and then the flags, which are standardised
    scales: Floats
    owners: Places  # the column of each category that has a term,
    categories: Floats  # and its hash

    def __len__(self) -> int:
        return len(self.sources)

    @cached_property
    def sources(self) -> Places:
        """Each term's column."""
        return np.concatenate([self.numbers, self.flagged, self.owners])

    def hashes_in(self, column: int) -> Floats:
        """Return the hashes of a column's categories that have a term. A gap is no category."""
        hashes = self.categories[self.owners == column]
        return np.asarray(hashes[hashes >= 0])

    def check(self, columns: int) -> None:
        """Raise unless the arrays fit each other, and a table of that many columns."""
        for places in (self.numbers, self.flagged, self.owners):
            require(places.ndim == 1 and within(places, 0, columns), "its columns")
        require(self.fills.shape == self.numbers.shape, "its terms")
        require(self.categories.shape == self.owners.shape, "its terms")
        scaled = (len(self.numbers) + len(self.flagged),)
        require(self.means.shape == self.scales.shape == scaled, "its scales")

    def terms(self, X: Floats) -> Floats:
        """Return all terms, of shape (rows, terms)."""
        numbers = X[:, self.numbers]
        filled = np.where(np.isnan(numbers), self.fills, numbers)
        scaled = (np.hstack([filled, np.isnan(X[:, self.flagged])]) - self.means) / self.scales
        return np.hstack([scaled, X[:, self.owners] == self.categories])

    def term(self, at: int, values: Floats) -> Floats:
        """Return one term, from the values of its column."""
        if at >= len(self.means):
            return np.asarray(values == self.categories[at - len(self.means)], float)
        gaps = np.isnan(values)
        filled = np.where(gaps, self.fills[at], values) if at < len(self.numbers) else gaps
        return np.asarray((filled - self.means[at]) / self.scales[at])


@dataclass(frozen=True)
class Forest:
    """Trees, as flat arrays.

    Nodes are numbered level by level through all trees, so a split's children need no record.
    """

    trees: int
    turns: int  # boosting for several labels: a tree for each in turn. Otherwise 1
    averaged: bool  # a random forest, which also compares in single precision
    columns: Places  # (nodes,): -1 for a leaf
    limits: Floats  # (splits,): greater values go right
    values: Floats  # (leaves, outputs / turns)

    @cached_property
    def links(self) -> Ints:
        """A split's left child, which its right one follows; or a leaf's place in `values`."""
        splits = self.columns >= 0
        return np.where(splits, self.trees + 2 * np.cumsum(splits) - 2, np.cumsum(~splits) - 1)

    @cached_property
    def node_limits(self) -> Floats:
        limits = np.zeros(len(self.columns))
        limits[self.columns >= 0] = self.limits
        return limits

    def check(self, terms: int, outputs: int) -> None:
        """Raise unless every walk down a tree stays inside the arrays, and ends."""
        splits = np.flatnonzero(self.columns >= 0)
        require(0 < self.turns <= self.trees and self.trees % self.turns == 0, "its trees")
        require(self.columns.shape == (self.trees + 2 * len(splits),), "its nodes")
        require(within(self.columns, -1, terms) and self.limits.shape == splits.shape, "its splits")
        require((self.links[splits] > splits).all(), "its trees' links")
        require(self.values.shape == (self.trees + len(splits), outputs / self.turns), "its leaves")

    def sums(self, terms: Floats) -> Floats:
        """Return the sum of each row's leaves, or their mean, of shape (rows, outputs)."""
        terms = terms.astype(np.float32) if self.averaged else terms
        step = max(_AT_ONCE // self.trees, 1)
        found = np.vstack([self._sums(terms[at : at + step]) for at in range(0, len(terms), step)])
        return found / self.trees if self.averaged else found

    def _sums(self, terms: Floats) -> Floats:
        # Each pair of a tree and a row walks down from the root, all pairs a level at a time.
        rows = len(terms)
        flat = terms.ravel()
        nodes = np.arange(self.trees).repeat(rows)
        starts = np.tile(np.arange(rows) * terms.shape[1], self.trees)
        moving = np.arange(len(nodes))  # the pairs that have not reached a leaf,
        at = nodes  # and the nodes where they are
        while True:
            columns = self.columns.take(at)
            inner = np.flatnonzero(columns >= 0)
            if not len(inner):
                break
            if len(inner) < len(at):
                moving = moving.take(inner)
                at = at.take(inner)
                columns = columns.take(inner)
            right = flat.take(starts.take(moving) + columns) > self.node_limits.take(at)
            at = self.links.take(at) + right
            nodes[moving] = at
        leaves = self.values.take(self.links.take(nodes), axis=0)
        by_turn = leaves.reshape(self.trees // self.turns, self.turns, rows, -1).sum(axis=0)
        return np.asarray(by_turn.transpose(1, 0, 2).reshape(rows, -1))


@dataclass(frozen=True)
class PlainModel:
    """A constant, with a linear model or a forest added to it."""

    base: Floats  # (outputs,)
    log_odds: bool  # otherwise its sums are probabilities, or predictions
    preparation: Preparation | None = None
    slopes: Floats | None = None  # (terms, outputs)
    forest: Forest | None = None

    def predict(self, X: Floats) -> Floats:
        """Return probabilities of shape (rows, labels), or predictions of shape (rows, 1)."""
        total = np.tile(self.base, (len(X), 1))
        if self.preparation is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                terms = self.preparation.terms(X)
                total += 0 if self.slopes is None else terms @ self.slopes
                total += 0 if self.forest is None else self.forest.sums(terms)
        return from_log_odds(total) if self.log_odds else total

    def to_bytes(self) -> bytes:
        return codec.to_bytes(self, MARK, level=9)


def from_log_odds(margins: Floats) -> Floats:
    """Turn log-odds into probabilities. A single column is that of the second of two labels."""
    if margins.shape[1] > 1:
        return np.asarray(softmax(margins, axis=1))
    second = expit(margins)
    return np.hstack([1 - second, second])


@dataclass(frozen=True)
class PlainRegressor:
    model: PlainModel

    def predict(self, X: Floats) -> Floats:
        return self.model.predict(X)


@dataclass(frozen=True)
class PlainClassifier(PlainRegressor):
    classes_: tuple[Label, ...]

    def predict_proba(self, X: Floats) -> Floats:
        return self.predict(X)


def read_plain(body: bytes, columns: int, labels: tuple[Label, ...]) -> PlainRegressor:
    """Load a plain model, and check it against its header's columns and labels."""
    model = codec.from_bytes(PlainModel, body, MARK)
    outputs = 1 if model.log_odds and len(labels) == 2 else max(len(labels), 1)
    require(model.base.shape == (outputs,) and (labels or not model.log_odds), "its outputs")
    terms = len(model.preparation or ())
    if model.preparation is not None:
        model.preparation.check(columns)
    if model.forest is not None:
        model.forest.check(terms, outputs)
    require(model.slopes is None or model.slopes.shape == (terms, outputs), "its slopes")
    return PlainClassifier(model, labels) if labels else PlainRegressor(model)
