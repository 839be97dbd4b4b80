"""Permutation importance: which columns the shared model uses, from a site's test rows."""

import math
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd

from fedboost.core.arrays import Floats, Ints
from fedboost.core.losses import Loss
from fedboost.core.sampling import generator
from fedboost.data.inputs import Batch, Inputs
from fedboost.data.schema import Schema
from fedboost.models.outputs import pieces
from fedboost.protocol.site.report import MOST_COLUMNS

MOST_SHUFFLES = 10  # of each row, for each column
PARTS = 10**6  # shuffles of a row are counted in millionths
_CELLS_AT_ONCE = 2**21


def shuffles_for(schema: Schema, test_rows: int, most: int) -> int:
    """Return how often to shuffle each test row, in `PARTS`, so that about `most` are scored."""
    if not (schema.family.supervised and test_rows and 0 < len(schema.columns) <= MOST_COLUMNS):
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
    """Return, for each column, how much the summed loss rises if rows swap their values of it.

    `order` sorts the rows by their values, so that a file's order changes nothing.
    """
    schema = test.inputs.schema
    random = generator(0, "shuffles")
    count = math.ceil(len(test) * min(shuffles / PARTS, MOST_SHUFFLES))

    def drawn() -> Ints:
        rounds = [random.permutation(order) for _ in range(0, count, len(test))]
        return np.concatenate(rounds)[:count]

    rows = drawn()
    donors = drawn()
    places = [at for at, column in enumerate(schema.columns) if column.name in used]
    columns_at_once = max(_CELLS_AT_ONCE // count // max(len(places), 1), 1)
    rises = np.zeros(len(schema.columns))
    for start in range(0, len(places), columns_at_once):
        chosen = places[start : start + columns_at_once]
        inputs = _swapped(test.inputs, rows, donors, chosen)
        y = np.concatenate([np.asarray(test.y)[rows]] * len(chosen))
        scores = [schema.family.scores(mixed(inputs.take(at)), y[at]) for at in pieces(inputs)]
        after = loss.value(np.concatenate(scores), y).reshape(len(chosen), count)
        rises[chosen] = (after - losses[rows]) @ test.counts[rows]
    return np.asarray(rises * test.counts.sum() / test.counts[rows].sum())


def _swapped(inputs: Inputs, rows: Ints, donors: Ints, chosen: list[int]) -> Inputs:
    """Return a copy of the rows for each chosen column, with that column from the donors."""
    sources = [
        np.concatenate([donors if at == each else rows for each in chosen])
        for at in range(len(inputs.schema.columns))
    ]
    X = inputs.X
    if not isinstance(X, pd.DataFrame):
        return Inputs(inputs.schema, np.take_along_axis(X, np.transpose(sources), axis=0))
    columns = {
        name: column.array.take(source)
        for (name, column), source in zip(X.items(), sources, strict=True)
    }
    return Inputs(inputs.schema, pd.DataFrame(columns))
