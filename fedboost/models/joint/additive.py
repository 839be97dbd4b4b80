"""The private joint model: a sum of one step function a column, learned from noisy sums.

Greedy trees would spend the budget on choosing splits. Here a few histograms of each column settle
the bins, and each round then sums the rows' slopes by column and bin.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from fedboost.core.arrays import Floats, Ints
from fedboost.models.joint import grids
from fedboost.models.joint.bins import CELLS, HASH_SLACK, Bins
from fedboost.models.joint.limits import FOLDS
from fedboost.models.joint.losses import Target, base_margin
from fedboost.models.joint.model import Model, Trees
from fedboost.models.joint.records import require, within

MARK = b"fba1"
ROUNDS = 60
SURVEY_SHARE = 0.1  # of the model's budget
LOOKS, LOOK_SHARE = 2, 0.015  # the survey's first questions, which find where the values lie
CLIP = {True: 0.7, False: 1.5}  # the longest slope that counts in full: for labels, and otherwise
RATE, MOMENTUM = 0.25, 0.8
REACH = 1.5  # bins over which a step spreads to its neighbours
DAMPING = 20  # deviations of the noise, added to a bin's rows


@dataclass(frozen=True)
class Steps:
    """A question. Without `values` it is the survey, whose last column is the target."""

    target: Target
    bins: Bins
    values: Floats | None = None  # (cells, outputs), column after column

    def checked_length(self, columns: int) -> int:
        """Of the sum, if the question is a sound one about this many columns."""
        self.bins.check()
        self.target.check()
        require(len(self.bins) == columns + (self.values is None), "its columns")
        cells = int(_starts(self.bins)[-1])
        if self.values is None:
            return cells
        require(self.values.shape == (cells, self.target.outputs), "its values")
        require(within(self.values, -1e12, 1e12), "its values")
        return int(self.values.size)

    def vectors(self, X: Floats, y: Floats) -> csr_array:
        """What each row adds to the sum. It has the same share in every column."""
        if self.values is None:
            X = np.column_stack([X, y])
        starts = _starts(self.bins)
        places, slopes = self.bins.cells(X).T + starts[:-1], np.ones((len(X), 1))
        if self.values is not None:
            # One column at a time, so that no row's rounding depends on how many rows there are.
            margins = self.target.base + sum(self.values[column] for column in places.T)
            slopes = self.target.expected(margins) - self.target.truths(y)
            lengths = np.linalg.norm(slopes, axis=1, keepdims=True)
            slopes /= np.maximum(lengths, CLIP[bool(self.target.labels)])
        columns, outputs = len(self.bins), slopes.shape[1]
        entries = np.tile(slopes / math.sqrt(columns), columns).ravel()
        places = (places[..., None] * outputs + np.arange(outputs)).ravel()
        firsts = np.arange(len(X) + 1) * columns * outputs
        return csr_array((entries, places, firsts), shape=(len(X), starts[-1] * outputs))


@dataclass
class Additive:
    """All that the server knows. Until the survey is in, `steps` is that."""

    steps: Steps
    rows: Floats | None = None  # (cells,)
    speeds: Floats | None = None
    mean: Floats | None = None  # of the values so far, the later ones weighing more
    rounds: int = 0
    ranges: Floats | None = None  # (columns, 2). A fit of release 0.2 has none, and takes no look
    looks: int | None = None  # that have been taken

    @classmethod
    def start(cls, columns: Sequence[tuple[float, float] | list[int]], labels: int) -> "Additive":
        """Each column is a range, or its categories' hashes. The last is the target's range."""
        kinds = np.array([isinstance(each, list) for each in columns])
        ranges = np.array([(0.0, 0.0) if isinstance(each, list) else each for each in columns])
        if labels:
            ranges[-1] = 0
        keys = [
            np.unique(np.array(each) >> HASH_SLACK).astype(float)
            if isinstance(each, list)
            else grids.on_every_scale(*each)
            for each in columns
        ]
        keys[-1] = np.arange(labels - 1) + 0.5 if labels else keys[-1]
        blank = Target(labels, 1, np.zeros(labels if labels > 2 else 1))
        return cls(Steps(blank, _bins(kinds, keys)), ranges=ranges, looks=0)

    @property
    def finished(self) -> bool:
        return self.rounds > ROUNDS

    @property
    def share(self) -> float:
        """Of the model's budget, for the present question."""
        if self.rounds:
            return (1 - SURVEY_SHARE) / ROUNDS
        return LOOK_SHARE if self._is_looking else SURVEY_SHARE - LOOK_SHARE * (self.looks or 0)

    @property
    def most_bytes(self) -> int:
        """That the arrays of any question can take."""
        bins, outputs = self.steps.bins, self.steps.target.outputs
        surveyed = np.where(bins.categorical, bins.sizes, grids.FINE)
        fitted = np.where(bins.categorical, bins.sizes, grids.COARSE) + 2
        return int(8 * max(surveyed.sum(), fitted.sum() * (1 + outputs)) + 32 * len(bins))

    def update(self, total: Floats, noise: float) -> None:
        """`noise` is the deviation of each number of the total."""
        undone = math.sqrt(len(self.steps.bins))
        total, noise = total * undone, noise * undone
        if self._is_looking:
            self._look_closer(total, noise)
        else:
            (self._step if self.rounds else self._settle)(total, noise)
            self.rounds += 1

    def result(self) -> Model:
        assert self.mean is not None
        bins, starts = self.steps.bins, _starts(self.steps.bins)
        trees = as_trees(np.split(self.mean, starts[1:-1]))
        return Model(self.steps.target, bins, trees)

    @property
    def _is_looking(self) -> bool:
        return self.looks is not None and self.looks < LOOKS

    def _surveyed(self, counts: Floats) -> tuple[list[Floats], list[Floats], int]:
        """Each column's keys and counts, and the number of rows."""
        bins = self.steps.bins
        columns = np.split(counts, _starts(bins)[1:-1])
        totals, widths = np.array([(each.sum(), len(each)) for each in columns]).T
        rows = int(np.clip(np.average(totals, weights=1 / widths), 1, 2**26))
        return np.split(bins.keys, np.cumsum(bins.sizes)[:-1]), columns, rows

    def _look_closer(self, counts: Floats, noise: float) -> None:
        assert self.ranges is not None and self.looks is not None
        keys, columns, rows = self._surveyed(counts)
        self.looks += 1
        cells = grids.LOOKED_AT if self._is_looking else grids.FINE
        for at, (low, high) in enumerate(self.ranges):
            if low < high:
                histogram = grids.Histogram(np.r_[low, keys[at], high], columns[at][1:], noise)
                keys[at] = histogram.closer(rows - max(columns[at][0], 0), cells)
        self.steps = Steps(self.steps.target, _bins(self.steps.bins.categorical, keys))

    def _settle(self, counts: Floats, noise: float) -> None:
        fine, labels = self.steps.bins, self.steps.target.labels
        fine_keys, columns, rows = self._surveyed(counts)
        keys, scales, held = [], [], []
        for at, (edges, column) in enumerate(zip(fine_keys, columns, strict=True)):
            if fine.categorical[at] or (labels and at == len(fine) - 1):
                scales.append((0.0, 1.0))
            else:
                even = 2 * edges[[0, -1]] - edges[[1, -2]]
                low, high = even if self.ranges is None else self.ranges[at]
                histogram = grids.Histogram(np.r_[low, edges, high], column[1:], noise)
                scales.append(histogram.moments())
                cuts = histogram.even_cuts()
                edges, column = edges[cuts], np.add.reduceat(column, np.r_[0, 1, cuts + 2])
            keys.append(edges)
            held.append(column.clip(0))
        target = Target(0, rows, np.zeros(1), *scales[-1])
        if labels:
            target = Target(labels, rows, base_margin(np.maximum(held[-1][1:], noise)))
        self.rows = np.concatenate(held[:-1])
        self.speeds, self.mean = np.zeros((2, len(self.rows), target.outputs))
        bins = _bins(fine.categorical[:-1], keys[:-1], np.array(scales[:-1]))
        self.steps = Steps(target, bins, self.mean.copy())

    def _step(self, slopes: Floats, noise: float) -> None:
        """A damped Newton step in each column, smoothed over neighbouring bins, with momentum."""
        target, bins, values = self.steps.target, self.steps.bins, self.steps.values
        assert values is not None and self.rows is not None
        assert self.speeds is not None and self.mean is not None
        clip, cuts, count = CLIP[bool(target.labels)], _starts(bins)[1:-1], len(bins)
        curvature = {0: 1.0, 2: 0.15}.get(target.labels) or 1 / target.labels
        by_column = np.split(clip * slopes.reshape(len(self.rows), -1), cuts)
        moves = []
        for column, rows in enumerate(np.split(self.rows, cuts)):
            kernel = np.eye(len(rows)) if bins.categorical[column] else _kernel(len(rows))
            scale = (kernel @ rows + DAMPING * clip * noise)[:, None] ** -0.5
            move = scale * (kernel @ (scale * by_column[column]))
            level = rows @ move / max(rows.sum(), 1)  # every column sees it, so each takes a share
            moves.append((move - level) / math.sqrt(count) + level / count)
        self.speeds = MOMENTUM * self.speeds - RATE / curvature * np.concatenate(moves)
        values = values + self.speeds
        weight = 6 * self.rounds / (self.rounds + 1) / (2 * self.rounds + 1)  # t² over Σ t²
        self.mean = self.mean + weight * (values - self.mean)
        self.steps = Steps(target, bins, values)


def _starts(bins: Bins) -> Ints:
    return np.cumsum(np.append(0, bins.filled + 1))


def _bins(categorical: np.ndarray, keys: list[Floats], scales: Floats | None = None) -> Bins:
    scales = np.tile([0.0, 1.0], (len(keys), 1)) if scales is None else scales
    sizes, (centres, spreads) = np.array([len(each) for each in keys]), scales.T.copy()
    return Bins(categorical, sizes, np.concatenate(keys), centres, spreads, ~categorical)


def _kernel(cells: int) -> Floats:
    """How much a cell moves with each other. That of missing values has no neighbour."""
    kernel, apart = np.eye(cells), np.abs(np.subtract.outer(*[np.arange(cells - 1)] * 2))
    kernel[1:, 1:] += 0.7 * np.exp(-apart / REACH) * (apart > 0)
    return kernel


def as_trees(tables: list[Floats]) -> Trees:
    """A tree a column, with a leaf a cell, so that it is stored and tuned as any joint model."""
    splits: list[tuple[int, np.ndarray, list[int]]] = []
    leaves: list[Floats] = []
    count = FOLDS * sum(len(table) - 1 for table in tables)

    def grown(column: int, low: int, high: int) -> int:
        if high - low == 1:
            leaves.append(tables[column][low])
            return count + len(leaves) - 1
        middle = (low + high) // 2
        children = [grown(column, low, middle), grown(column, middle, high)]
        splits.append((column, np.packbits(np.arange(CELLS) >= middle), children))
        return len(splits) - 1

    roots = [[grown(at, 0, len(table)) for _ in range(FOLDS)] for at, table in enumerate(tables)]
    columns, right, children = zip(*splits, strict=True)
    places = [np.array(each, np.int32) for each in (roots, columns, children)]
    return Trees(places[0], places[1], np.array(right), places[2], np.array(leaves, np.float32))
