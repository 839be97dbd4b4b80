"""A site's side: its rows, and a cache of where they stand in the forests."""

import hashlib
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import iadd
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from fedboost.base import codec
from fedboost.base.codec import Octets, Singles, require, within
from fedboost.base.errors import FedBoostError, listing
from fedboost.core.arrays import Flags, Floats, Ints
from fedboost.core.families import Supervised
from fedboost.models.joint import linear
from fedboost.models.joint.histograms import BLOCK_ROWS, Block, Round, Rounding
from fedboost.models.joint.layout import CLOSED, codes_of_cells
from fedboost.models.joint.limits import FOLDS, MOST_DEPTH, MOST_TREES
from fedboost.models.joint.model import check_weights
from fedboost.models.joint.questions import MARK, Design, Question
from fedboost.models.joint.sweep import ColumnSweep


@dataclass(frozen=True)
class FoldedRows:
    """A site's training rows as numbers, each in one of the five folds."""

    X: Floats  # (rows, columns). NaN is missing; a category is its 32-bit hash, or -1 if missing
    y: Floats  # the places of labels, or numbers: (rows,), or (rows, the target's columns)
    folds: Ints  # (rows,): from 0 to 4
    categorical: Flags  # (columns,)
    counts: Floats | None = None  # (rows,): their weights
    persons: Ints | None = None  # (rows,): whose each is, if some person has several

    @classmethod
    def of(
        cls,
        X: ArrayLike,
        y: ArrayLike,
        folds: ArrayLike,
        categorical: ArrayLike,
        counts: Floats | None = None,
        persons: Ints | None = None,
    ) -> "FoldedRows":
        rows = cls(
            X=np.asarray(X, float),
            y=np.asarray(y, float),
            folds=np.asarray(folds, np.int64),
            categorical=np.asarray(categorical, bool),
            counts=counts,
            persons=persons,
        )
        if rows.X.ndim != 2 or rows.X.shape != rows.y.shape[:1] + rows.categorical.shape:
            raise FedBoostError("X must have a row for each target and a column for each kind")
        if rows.folds.shape != rows.y.shape[:1] or not within(rows.folds, 0, FOLDS):
            raise FedBoostError(f"each row needs a fold from 0 to {FOLDS - 1}")
        if not np.isfinite(rows.y).all():
            raise FedBoostError("some targets are missing or infinite")
        return rows

    def scaled(self, unit: float | None) -> Floats | None:
        """Return the weights in a `unit` at which all sites' add up to their number of rows."""
        if unit is None:
            return None
        require(0 < unit < np.inf, "its mean weight")
        return (np.ones(len(self.y)) if self.counts is None else self.counts) / unit

    def check_targets(self, family: Supervised) -> None:
        """Raise unless the targets suit the family."""
        columns = len(family.target_columns)
        if self.y.shape[1:] != (() if columns == 1 else (columns,)):
            raise FedBoostError(
                f"the target must have the columns {listing(family.target_columns)}"
            )
        if family.labels and not within(self.y, 0, family.labels):
            raise FedBoostError("some rows have a label that the joint models do not know")
        family.check_targets(self.y)


@dataclass
class Follower:
    """Rows under one setup. It follows the news, and gives the sums that are asked for."""

    rows: FoldedRows
    setup: Design
    start: Floats  # (rows, outputs), or that for each fold: the margins that the models add to
    checksum: int  # of the setup and the news so far
    latest: Octets  # (1, bytes): the last news
    trail: Octets  # a hash of the same, which unlike the checksum nobody can forge
    rounds: int = 0

    @classmethod
    def starting(cls, rows: FoldedRows, setup: Design, start: Floats) -> "Follower":
        nothing = np.zeros((1, setup.layout.news.itemsize), np.uint8)
        setup.layout.read(nothing)["opened"] = CLOSED
        return cls(rows, setup, start, setup.checksum, nothing, _hashed(setup))

    @cached_property
    def truths(self) -> Floats:
        return self.setup.target.truths(self.rows.y)

    @cached_property
    def _cells(self) -> Octets:
        return self.setup.bins.cells(self.rows.X)

    def _counts(self, at: Ints) -> Floats | None:
        counts = self.rows.scaled(self.setup.unit)
        return None if counts is None else counts[at]

    @cached_property
    def _parts(self) -> list[Ints]:
        return np.array_split(np.arange(len(self.rows.y)), len(self.rows.y) // BLOCK_ROWS + 1)

    @cached_property
    def terms(self) -> list[csr_array]:
        """The linear model's inputs, block by block."""
        return [self.setup.bins.terms(self.rows.X[at], self._cells[:, at]) for at in self._parts]

    @cached_property
    def blocks(self) -> list[Block]:
        return [
            Block.of(
                self._cells[:, at],
                self.truths[at],
                self.rows.folds[at],
                self.start[..., at, :],
                self.setup.layout,
                self._counts(at),
            )
            for at in self._parts
        ]

    @cached_property
    def _round(self) -> Round:
        return Round.of(self.setup.layout, self.setup.layout.read(self.latest)[0], self.rounds - 1)

    def follow(self, log: Octets) -> None:
        """Move the rows through the trees as these rounds of news say."""
        layout = self.setup.layout
        for place, news in enumerate(layout.read(log)):
            codes = codes_of_cells(news, self.setup.bins)
            for block in self.blocks:
                block.follow(layout, self._round, news, codes)
            self._round = Round.of(layout, news, self.rounds)
            self.latest = log[place : place + 1]
            self.checksum = zlib.crc32(self.latest.tobytes(), self.checksum)
            self.trail = _hashed(Question(log=self.latest), self.trail.tobytes())
            self.rounds += 1

    def tree_sums(self, rounding: Rounding) -> Ints:
        asked = self.setup.layout, self.setup.target, self._round, rounding
        totals = self.blocks[0].sums(*asked)
        for block in self.blocks[1:]:
            for total, part in zip(totals, block.sums(*asked), strict=True):
                total += part
        loss, leaves, histograms = totals
        by_leaf = np.column_stack([leaves, self._persons_in_leaves()])
        return np.concatenate([loss, by_leaf.ravel(), histograms])

    def _persons_in_leaves(self) -> Ints:
        """Count the persons that each finishing tree trains on in each leaf: (folds * leaves,)."""
        size = FOLDS * self.setup.layout.leaves
        ends = np.hstack([block.ends(self.setup.layout) for block in self.blocks])
        training = self.rows.folds != np.arange(FOLDS)[:, None]
        if self.rows.persons is None:
            return np.bincount(ends[training], minlength=size)
        meetings = np.sort((self.rows.persons * size + ends)[training])
        return np.bincount(meetings[np.diff(meetings, prepend=-1) != 0] % size, minlength=size)

    def sweep_sums(self, sweep: ColumnSweep) -> Ints:
        persons = self.rows.y if self.rows.persons is None else np.unique(self.rows.persons)
        return sweep.answer(self.blocks, self.setup.bins, self.setup.target, len(persons))

    def linear_sums(self, weights: Singles) -> Ints:
        each = (
            linear.sums(
                terms,
                self.start[..., at, :],
                self.truths[at],
                self.rows.folds[at],
                self.setup.target,
                weights,
                self._counts(at),
            )
            for terms, at in zip(self.terms, self._parts, strict=True)
        )
        return reduce(iadd, each)


class Participant:
    """One site in a joint fit. Its reply depends on its rows and the question alone."""

    def __init__(self, rows: FoldedRows) -> None:
        self.rows = rows
        self._follower: Follower | None = None
        self.asked = b""  # the last question: the same whether or not the site had to catch up

    def answer(self, data: bytes) -> Ints | None:
        """Return the reply, or None if the site is behind and needs `Fitting.catch_up`."""
        question = codec.from_bytes(Question, data, MARK)
        rows = self.rows
        if survey := question.survey:
            rows.check_targets(survey.family)
            survey.check(len(rows.categorical))
            self.asked = _hashed(question).tobytes()
            weights = rows.scaled(survey.unit)
            return survey.answer(rows.X, rows.y, rows.categorical, weights, rows.persons)
        follower = self._caught_up(question)
        if follower is None:
            return None
        setup = follower.setup
        parts = [np.empty(0, np.int64)]
        if question.rounding is not None:
            require(follower.rounds, "it lacks news")
            question.rounding.check(setup.layout)
            parts.append(follower.tree_sums(question.rounding))
        if question.sweep is not None:
            question.sweep.check(setup.bins)
            question.sweep.rounding.check(setup.layout)
            parts.append(follower.sweep_sums(question.sweep))
        if question.weights is not None:
            check_weights(question.weights, setup.bins, setup.target)
            parts.append(follower.linear_sums(question.weights))
        wanted = Question(
            rounding=question.rounding, sweep=question.sweep, weights=question.weights
        )
        self.asked = _hashed(wanted, follower.trail.tobytes()).tobytes()
        return np.concatenate(parts)

    def _caught_up(self, question: Question) -> Follower | None:
        """Return the follower after the question's news, or None if it lacks earlier ones."""
        follower = self._follower
        if follower is not None and follower.checksum == question.checksum:
            return follower
        if question.setup is not None:
            follower = self._fresh(question.setup)
        log = np.empty(0, np.uint8) if question.log is None else question.log
        if follower is None or zlib.crc32(log.tobytes(), follower.checksum) != question.checksum:
            require(question.setup is None, "its checksum")
            return None
        if log.size:
            require(follower.rounds + len(log) <= MOST_TREES + MOST_DEPTH + 1, "too many rounds")
            follower.setup.layout.check_log(log, len(follower.setup.bins))
            follower.follow(log)
        self._follower = follower
        return follower

    def _fresh(self, setup: Design) -> Follower:
        """Check a setup, and return a follower that has had no news."""
        for part in setup.target, setup.bins, setup.layout:
            part.check()
        require(setup.layout.outputs == setup.target.outputs, "its outputs")
        require(np.array_equal(setup.bins.categorical, self.rows.categorical), "its columns")
        self.rows.check_targets(setup.target.family)
        start = np.tile(setup.target.base, (len(self.rows.y), 1))
        if trees := setup.trees:
            trees.check(len(setup.bins), setup.target.outputs)
            cells = setup.bins.cells(self.rows.X)
            start = start + np.array([trees.margins(cells, fold) for fold in range(FOLDS)])
        if setup.weights is not None:
            check_weights(setup.weights, setup.bins, setup.target)
            terms = setup.bins.terms(self.rows.X, setup.bins.cells(self.rows.X))
            start = start + linear.margins(terms, setup.weights)
        return Follower.starting(self.rows, setup, start)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the rows and the cache, uncopied, for a process that lives for one message."""
        if self._follower is None:
            return codec.to_arrays(self.rows, "rows.")
        arrays = codec.to_arrays(self._follower)
        for place, block in enumerate(self._follower.blocks):
            arrays |= codec.to_arrays(block, f"{place}.")
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "Participant":
        arrays = {name: np.array(arrays[name]) for name in arrays}
        member = cls(codec.from_arrays(FoldedRows, arrays, "rows."))
        if "checksum" in arrays:
            follower = member._follower = codec.from_arrays(Follower, arrays)
            places = range(len(member.rows.y) // BLOCK_ROWS + 1)
            follower.blocks = [codec.from_arrays(Block, arrays, f"{at}.") for at in places]
            for block in follower.blocks:
                block.check(follower.setup.layout)
        return member


def _hashed(record: Any, earlier: bytes = b"") -> Octets:
    """Return the SHA-256 of an earlier hash and a record."""
    found = hashlib.sha256(earlier)
    for name, array in codec.to_arrays(record).items():
        found.update(f"{name} {array.shape}".encode() + array.tobytes())
    return np.frombuffer(found.digest(), np.uint8)
