"""The private joint model: a sum of one step function a column, learned from noisy sums.

Greedy trees would spend the budget on choosing splits. Here a few histograms of each column settle
the bins, and each round then sums the rows' gradients by column and bin.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from fedboost.base.codec import require, within
from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats, Ints
from fedboost.core.families import Scale, TargetSummary
from fedboost.models.joint import grids
from fedboost.models.joint.bins import CELLS, HASH_SLACK, Bins
from fedboost.models.joint.limits import FOLDS
from fedboost.models.joint.model import Model, Trees
from fedboost.models.joint.target import Target, stored_family, stored_task

MARK = b"fba1"
ROUNDS = 60
SURVEY_SHARE = 0.1  # of the model's budget
LOOKS = 2  # the survey's first questions, which find where the values lie
LOOK_SHARE = 0.015  # of the model's budget, for each of those
RATE = 0.25
MOMENTUM = 0.8
REACH = 1.5  # bins over which a step spreads to its neighbours
DAMPING = 20  # deviations of the noise, added to a bin's rows


@dataclass(frozen=True)
class Steps:
    """A question. Without `values` it is the survey, whose last column is the target."""

    target: Target
    bins: Bins
    values: Floats | None = None  # (cells, outputs), column after column

    def checked_length(self, columns: int) -> int:
        """Return the sum's length, or raise unless this is a sound question on so many columns."""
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
        """Return what each row adds to the sum. It has the same share in every column."""
        if self.values is None:
            X = np.column_stack([X, y])
        starts = _starts(self.bins)
        places = self.bins.cells(X).T + starts[:-1]
        gradients = np.ones((len(X), 1))
        if self.values is not None:
            # One column at a time, so that no row's rounding depends on how many rows there are.
            margins = self.target.base + sum(self.values[column] for column in places.T)
            family = self.target.family
            gradients = family.gradients(family.expected(margins), self.target.truths(y))
            lengths = np.linalg.norm(gradients, axis=1, keepdims=True)
            gradients /= np.maximum(lengths, family.tuning.private_clip)
        columns = len(self.bins)
        outputs = gradients.shape[1]
        entries = np.tile(gradients / math.sqrt(columns), columns).ravel()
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
    def start(
        cls,
        columns: Sequence[tuple[float, float] | list[int]],
        labels: int,
        task: str | None = None,
    ) -> "Additive":
        """Begin a fit. Each column is a range, or its categories' hashes; the last is the target.

        `labels` and `task` are as for `Fitting.start`. The target must have one column.
        """
        family = stored_family(task, labels)
        if len(family.target_columns) > 1:
            raise FedBoostError(f"there is no private joint model for {family.task}")
        kinds = np.array([isinstance(each, list) for each in columns])
        ranges = np.array([(0.0, 0.0) if isinstance(each, list) else each for each in columns])
        keys = [
            np.unique(np.array(each) >> HASH_SLACK).astype(float)
            if isinstance(each, list)
            else grids.on_every_scale(*each)
            for each in columns
        ]
        if labels:  # each has a cell of its own from the start, so no look divides them
            keys[-1] = np.arange(labels - 1) + 0.5
            ranges[-1] = 0
        blank = Target(labels, 1, np.zeros(family.margin_count), task=stored_task(task, labels))
        return cls(Steps(blank, _bins(kinds, keys)), ranges=ranges, looks=0)

    @property
    def finished(self) -> bool:
        return self.rounds > ROUNDS

    @property
    def share(self) -> float:
        """The share of the model's budget that the present question gets."""
        if self.rounds:
            return (1 - SURVEY_SHARE) / ROUNDS
        return LOOK_SHARE if self._is_looking else SURVEY_SHARE - LOOK_SHARE * (self.looks or 0)

    @property
    def most_bytes(self) -> int:
        """The most bytes that the arrays of any question can take."""
        bins = self.steps.bins
        outputs = self.steps.target.outputs
        surveyed = np.where(bins.categorical, bins.sizes, grids.FINE)
        fitted = np.where(bins.categorical, bins.sizes, grids.COARSE) + 2
        return int(8 * max(surveyed.sum(), fitted.sum() * (1 + outputs)) + 32 * len(bins))

    def update(self, total: Floats, noise: float) -> None:
        """Take the sum of all rows' vectors, with `noise` as the deviation of each number."""
        undone = math.sqrt(len(self.steps.bins))
        total = total * undone
        noise = noise * undone
        if self._is_looking:
            self._look_closer(total, noise)
            return
        if self.rounds:
            self._step(total, noise)
        else:
            self._settle(total, noise)
        self.rounds += 1

    def result(self) -> Model:
        assert self.mean is not None
        bins = self.steps.bins
        trees = as_trees(np.split(self.mean, _starts(bins)[1:-1]))
        return Model(self.steps.target, bins, trees)

    @property
    def _is_looking(self) -> bool:
        return self.looks is not None and self.looks < LOOKS

    def _surveyed(self, counts: Floats) -> tuple[list[Floats], list[Floats], int]:
        """Return each column's keys and counts, and the number of rows."""
        bins = self.steps.bins
        columns = np.split(counts, _starts(bins)[1:-1])
        totals, widths = np.array([(each.sum(), len(each)) for each in columns]).T
        rows = int(np.clip(np.average(totals, weights=1 / widths), 1, 2**26))
        return np.split(bins.keys, np.cumsum(bins.sizes)[:-1]), columns, rows

    def _look_closer(self, counts: Floats, noise: float) -> None:
        """Cut each column of numbers anew, more finely where its rows are."""
        assert self.ranges is not None and self.looks is not None
        keys, columns, rows = self._surveyed(counts)
        self.looks += 1
        cells = grids.LOOKED_AT if self._is_looking else grids.FINE
        for at, (low, high) in enumerate(self.ranges):
            if low < high:
                histogram = self._histogram(at, keys[at], columns[at], noise)
                keys[at] = histogram.closer(rows - max(columns[at][0], 0), cells)
        self.steps = Steps(self.steps.target, _bins(self.steps.bins.categorical, keys))

    def _settle(self, counts: Floats, noise: float) -> None:
        """Take the survey's last counts, which settle the model's bins and its target."""
        fine = self.steps.bins
        fine_keys, columns, rows = self._surveyed(counts)
        keys = []
        scales = []
        held = []
        for at, (edges, column) in enumerate(zip(fine_keys[:-1], columns[:-1], strict=True)):
            if fine.categorical[at]:
                scales.append((0.0, 1.0))
            else:
                histogram = self._histogram(at, edges, column, noise)
                scales.append(histogram.moments())
                cuts = histogram.even_cuts()
                edges = edges[cuts]
                column = np.add.reduceat(column, np.r_[0, 1, cuts + 2])
            keys.append(edges)
            held.append(column.clip(0))
        summary = self._target_summary(fine_keys[-1], columns[-1], noise)
        target = Target.of(self.steps.target.family, rows, summary)
        self.rows = np.concatenate(held)
        self.speeds = np.zeros((len(self.rows), target.outputs))
        self.mean = self.speeds.copy()
        bins = _bins(fine.categorical[:-1], keys, np.array(scales))
        self.steps = Steps(target, bins, self.mean.copy())

    def _target_summary(self, edges: Floats, counts: Floats, noise: float) -> TargetSummary:
        if self.steps.target.family.target_type == "labels":
            return TargetSummary(label_sizes=np.maximum(counts[1:].clip(0), noise))
        return TargetSummary(scale=Scale(*self._histogram(-1, edges, counts, noise).moments()))

    def _histogram(self, at: int, edges: Floats, counts: Floats, noise: float) -> grids.Histogram:
        """Return the histogram of a column of numbers, without its cell for missing values."""
        if self.ranges is None:  # then the edges are evenly spaced
            low, high = 2 * edges[[0, -1]] - edges[[1, -2]]
        else:
            low, high = self.ranges[at]
        return grids.Histogram(np.r_[low, edges, high], counts[1:], noise)

    def _step(self, gradients: Floats, noise: float) -> None:
        """Take a damped Newton step in each column, smoothed over nearby bins, with momentum."""
        target = self.steps.target
        bins = self.steps.bins
        values = self.steps.values
        assert values is not None and self.rows is not None
        assert self.speeds is not None and self.mean is not None
        clip = target.family.tuning.private_clip
        curvature = target.family.tuning.private_curvature
        cuts = _starts(bins)[1:-1]
        count = len(bins)
        by_column = np.split(clip * gradients.reshape(len(self.rows), -1), cuts)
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
    """Return where each column's cells begin, and lastly their number."""
    return np.cumsum(np.append(0, bins.filled + 1))


def _bins(categorical: np.ndarray, keys: list[Floats], scales: Floats | None = None) -> Bins:
    scales = np.tile([0.0, 1.0], (len(keys), 1)) if scales is None else scales
    sizes = np.array([len(each) for each in keys])
    centres, spreads = scales.T.copy()
    return Bins(categorical, sizes, np.concatenate(keys), centres, spreads, ~categorical)


def _kernel(cells: int) -> Floats:
    """Return how much each cell moves with each other. That of missing values has no neighbour."""
    kernel = np.eye(cells)
    places = np.arange(cells - 1)
    apart = np.abs(np.subtract.outer(places, places))
    kernel[1:, 1:] += 0.7 * np.exp(-apart / REACH) * (apart > 0)
    return kernel


def as_trees(tables: list[Floats]) -> Trees:
    """Return a tree a column, with a leaf a cell, to be stored and tuned as any joint model."""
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
    return Trees(
        roots=np.array(roots, np.int32),
        columns=np.array(columns, np.int32),
        right=np.array(right),
        children=np.array(children, np.int32),
        values=np.array(leaves, np.float32),
    )
