"""A site's side: its rows, and a cache of where they stand in the forests."""

import hashlib
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from itertools import pairwise
from operator import iadd
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from fedboost.base import codec
from fedboost.base.codec import Octets, Singles, require, within
from fedboost.base.cores import in_threads
from fedboost.base.errors import FedBoostError, listing
from fedboost.core.arrays import Flags, Floats, Ints
from fedboost.core.families import Supervised
from fedboost.models.joint import linear
from fedboost.models.joint.bins import Bins
from fedboost.models.joint.histograms import BLOCK_ROWS, Block, Round, Rounding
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


@dataclass(frozen=True)
class Progress:
    """How far the trees have come under a setup. All sites that have had the same news agree."""

    round: Round
    checksum: int  # of the setup and the news so far
    trail: Octets  # a hash of the same, which unlike the checksum nobody can forge

    @classmethod
    def starting(cls, setup: Design) -> "Progress":
        return cls(Round.before_any(setup.layout), setup.checksum, _hashed(setup))

    def after(self, news: Octets, bins: Bins) -> "Progress":
        """Take one round's news, shape (1, bytes)."""
        return Progress(
            self.round.following(self.round.layout.read(news)[0], bins),
            zlib.crc32(news.tobytes(), self.checksum),
            _hashed(Question(log=news), self.trail.tobytes()),
        )


class Asked:
    """A question, and what follows from it alone. Sites in one process share that work."""

    def __init__(self, data: bytes) -> None:
        self.question = codec.from_bytes(Question, data, MARK)
        self._next: dict[tuple[bytes, bytes], Progress] = {}
        self._digests: dict[bytes, bytes] = {}

    def after(self, progress: Progress, news: Octets, bins: Bins) -> Progress:
        if self.question.log is not None and len(self.question.log) > 1:  # too many to keep
            return progress.after(news, bins)
        key = progress.trail.tobytes(), news.tobytes()
        if key not in self._next:
            self._next[key] = progress.after(news, bins)
        return self._next[key]

    def digest(self, setup: Design, progress: Progress) -> bytes:
        """Check the question, and return a hash of what it wants after this `progress`."""
        trail = progress.trail.tobytes()
        if trail not in self._digests:
            question = self.question
            if question.rounding is not None:
                require(progress.round.number >= 0, "it lacks news")
                question.rounding.check(setup.layout)
            if question.sweep is not None:
                question.sweep.check(setup.bins)
                question.sweep.rounding.check(setup.layout)
            if question.weights is not None:
                check_weights(question.weights, setup.bins, setup.target)
            wanted = replace(question, setup=None, log=None, checksum=0)
            self._digests[trail] = _hashed(wanted, trail).tobytes()
        return self._digests[trail]


_read = lru_cache(maxsize=1)(Asked)


@dataclass
class Follower:
    """Rows under one setup. It follows the news, and gives the sums that are asked for."""

    rows: FoldedRows
    setup: Design
    start: Floats  # (rows, outputs), or that for each fold: the margins that the models add to
    progress: Progress

    @cached_property
    def _truths(self) -> Floats:
        return self.setup.target.truths(self.rows.y)

    @cached_property
    def _cells(self) -> Octets:
        return self.setup.bins.cells(self.rows.X)

    @cached_property
    def _counts(self) -> Floats | None:
        return self.rows.scaled(self.setup.unit)

    @cached_property
    def _parts(self) -> list[slice]:
        rows = len(self.rows.y)
        edges = np.linspace(0, rows, rows // BLOCK_ROWS + 2).astype(int).tolist()
        return [slice(*ends) for ends in pairwise(edges)]

    @cached_property
    def _terms(self) -> list[csr_array]:
        """The linear model's inputs, block by block."""
        cells = self._cells
        bins = self.setup.bins
        return in_threads(lambda at: bins.terms(self.rows.X[at], cells[:, at]), self._parts)

    @cached_property
    def blocks(self) -> list[Block]:
        return [
            Block.of(
                self._cells[:, at],
                self._truths[at],
                self.rows.folds[at],
                self.start[..., at, :],
                self.setup.layout,
                None if self._counts is None else self._counts[at],
            )
            for at in self._parts
        ]

    def follow(self, news: Octets, asked: Asked) -> None:
        """Move the rows through the trees as one round's news says."""
        before = self.progress.round
        self.progress = asked.after(self.progress, news, self.setup.bins)
        record = self.setup.layout.read(news)[0]
        in_threads(lambda block: block.follow(before, record), self.blocks)

    def tree_sums(self, rounding: Rounding) -> Ints:
        asked = self.setup.target, self.progress.round, rounding
        total: Ints = reduce(iadd, in_threads(lambda block: block.sums(*asked), self.blocks))
        if self.rows.persons is not None:
            self.setup.layout.by_leaf(total)[..., -1] = self._persons_in_leaves(self.rows.persons)
        return total

    def _persons_in_leaves(self, persons: Ints) -> Ints:
        """Count the persons that each finishing tree trains on in each leaf: (folds, leaves)."""
        leaves = self.setup.layout.leaves
        size = FOLDS * leaves
        folds = np.arange(FOLDS)[:, None]
        ends = np.hstack([block.finishing for block in self.blocks]) + folds * leaves
        meetings = np.sort((persons * size + ends)[self.rows.folds != folds])
        distinct = meetings[np.diff(meetings, prepend=-1) != 0]
        return np.bincount(distinct % size, minlength=size).reshape(FOLDS, leaves)

    def sweep_sums(self, sweep: ColumnSweep) -> Ints:
        persons = self.rows.y if self.rows.persons is None else np.unique(self.rows.persons)
        return sweep.answer(self.blocks, self.setup.bins, self.setup.target, len(persons))

    def linear_sums(self, weights: Singles) -> Ints:
        truths = self._truths
        counts = self._counts

        def of_block(block: tuple[csr_array, slice]) -> Ints:
            terms, at = block
            rows = terms, self.start[..., at, :], truths[at], self.rows.folds[at]
            own_counts = None if counts is None else counts[at]
            return linear.sums(*rows, self.setup.target, weights, own_counts)

        return reduce(iadd, in_threads(of_block, zip(self._terms, self._parts, strict=True)))


class Participant:
    """One site in a joint fit. Its reply depends on its rows and the question alone."""

    def __init__(self, rows: FoldedRows) -> None:
        self.rows = rows
        self._follower: Follower | None = None
        self.asked = b""  # the last question: the same whether or not the site had to catch up

    def answer(self, data: bytes) -> Ints | None:
        """Return the reply, or None if the site is behind and needs `Fitting.catch_up`."""
        asked = _read(data)
        question = asked.question
        rows = self.rows
        if survey := question.survey:
            rows.check_targets(survey.family)
            survey.check(len(rows.categorical))
            self.asked = _hashed(question).tobytes()
            weights = rows.scaled(survey.unit)
            return survey.answer(rows.X, rows.y, rows.categorical, weights, rows.persons)
        follower = self._caught_up(asked)
        if follower is None:
            return None
        self.asked = asked.digest(follower.setup, follower.progress)
        parts = [np.empty(0, np.int64)]
        if question.rounding is not None:
            parts.append(follower.tree_sums(question.rounding))
        if question.sweep is not None:
            parts.append(follower.sweep_sums(question.sweep))
        if question.weights is not None:
            parts.append(follower.linear_sums(question.weights))
        return np.concatenate(parts)

    def _caught_up(self, asked: Asked) -> Follower | None:
        """Return the follower after the question's news, or None if it lacks earlier ones."""
        question = asked.question
        follower = self._follower
        if follower is not None and follower.progress.checksum == question.checksum:
            return follower
        if question.setup is not None:
            follower = self._fresh(question.setup)
        log = np.empty(0, np.uint8) if question.log is None else question.log
        reached = follower and zlib.crc32(log.tobytes(), follower.progress.checksum)
        if follower is None or reached != question.checksum:
            require(question.setup is None, "its checksum")
            return None
        if log.size:
            rounds = follower.progress.round.number + len(log)
            require(rounds <= MOST_TREES + MOST_DEPTH, "too many rounds")
            follower.setup.layout.check_log(log, len(follower.setup.bins))
            self._follower = None  # if it fails on the way, its rows stand nowhere
            for place in range(len(log)):
                follower.follow(log[place : place + 1], asked)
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
        return Follower(self.rows, setup, start, Progress.starting(setup))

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
        if "progress.checksum" in arrays:
            follower = member._follower = codec.from_arrays(Follower, arrays)
            places = range(len(member.rows.y) // BLOCK_ROWS + 1)
            follower.blocks = [codec.from_arrays(Block, arrays, f"{at}.") for at in places]
        return member


def _hashed(record: Any, earlier: bytes = b"") -> Octets:
    """Return the SHA-256 of an earlier hash and a record."""
    found = hashlib.sha256(earlier)
    for name, array in codec.to_arrays(record).items():
        found.update(f"{name} {array.shape}".encode() + array.tobytes())
    return np.frombuffer(found.digest(), np.uint8)
