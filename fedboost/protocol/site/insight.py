"""Sums over a site's test rows that show where the shared model errs, and which columns it uses."""

import math
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd

from fedboost.core.arrays import Floats, Ints
from fedboost.core.losses import Loss
from fedboost.core.sampling import generator
from fedboost.core.tasks import TASKS
from fedboost.data.inputs import Batch, Inputs
from fedboost.data.schema import Schema
from fedboost.models.outputs import observed, pieces
from fedboost.protocol.site.report import MOST_COLUMNS, PREDICTION_BINS

MOST_SHUFFLES = 10  # of each row, for each column
PARTS = 10**6  # shuffles of a row are counted in millionths
_CELLS_AT_ONCE = 2**21


def spread(test: Batch, answers: Floats) -> Floats:
    """Three rows of sums, end to end.

    By label: its rows, those that were given it, and those that were rightly. For regression, by
    bin of the prediction: rows, errors and squared errors; and then the same for a constant.
    """
    schema, y, counts = test.inputs.schema, np.asarray(test.y), test.counts
    if count := len(schema.labels):
        listed = (y[y >= 0], counts[y >= 0]), (answers, counts), (answers, counts * (answers == y))
        return np.ravel([np.bincount(at.astype(int), each, count) for at, each in listed])
    edges = np.linspace(schema.low, schema.high, PREDICTION_BINS + 1)
    places = np.append(np.searchsorted(edges[1:-1], answers), np.full(len(y), PREDICTION_BINS))
    errors, counts = np.append(y - answers, y - edges[PREDICTION_BINS // 2]), np.tile(counts, 2)
    return np.ravel([np.bincount(places, counts * errors**power) for power in range(3)])


def shuffles_for(schema: Schema, test_rows: int, most: int) -> int:
    """How often to shuffle each test row, in `PARTS`, so that about `most` are scored in all."""
    if not (
        TASKS[schema.task].supervised and test_rows and 0 < len(schema.columns) <= MOST_COLUMNS
    ):
        return 0
    return math.ceil(PARTS * min(most / len(schema.columns) / test_rows, MOST_SHUFFLES))


def shuffled(
    test: Batch,
    losses: Floats,
    order: Ints,
    mixed: Callable[[Inputs], Floats],
    used: Collection[str],
    shuffles: int,
    loss: Loss,
) -> Floats:
    """For each column: how much the summed loss rises if rows swap their values of it.

    `order` sorts the rows by their values, so that a file's order changes nothing.
    """
    schema, random = test.inputs.schema, generator(0, "shuffles")
    count = math.ceil(len(test) * min(shuffles / PARTS, MOST_SHUFFLES))
    rows, donors = (
        np.concatenate([random.permutation(order) for _ in range(0, count, len(test))])[:count]
        for _ in range(2)
    )
    places = [at for at, column in enumerate(schema.columns) if column.name in used]
    rises, step = (
        np.zeros(len(schema.columns)),
        max(_CELLS_AT_ONCE // count // len(places or [0]), 1),
    )
    for start in range(0, len(places), step):
        chosen = places[start : start + step]
        inputs, y = _swapped(test.inputs, rows, donors, chosen), np.asarray(test.y)[rows]
        y = np.tile(y, len(chosen))
        scores = np.concatenate([observed(mixed(inputs.take(at)), y[at]) for at in pieces(inputs)])
        after = loss.value(scores, y).reshape(len(chosen), count)
        rises[chosen] = (after - losses[rows]) @ test.counts[rows]
    return np.asarray(rises * test.counts.sum() / test.counts[rows].sum())


def _swapped(inputs: Inputs, rows: Ints, donors: Ints, chosen: list[int]) -> Inputs:
    """A copy of the rows for each chosen column, with that column from the donors."""
    sources = [
        np.concatenate([donors if at == each else rows for each in chosen])
        for at in range(len(inputs.schema.columns))
    ]
    if not isinstance(X := inputs.X, pd.DataFrame):
        return Inputs(inputs.schema, np.take_along_axis(X, np.transpose(sources), axis=0))
    columns = zip(X.items(), sources, strict=True)
    return Inputs(
        inputs.schema, pd.DataFrame({n: each.array.take(at) for (n, each), at in columns})
    )
