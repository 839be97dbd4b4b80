"""Finding columns that give the target away."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedboost.data.client_rows import ClientRows
from fedboost.data.inputs import Batch, conform
from fedboost.data.schema import Schema
from fedboost.tasks import TASKS

TELLING_SHARE = 0.85
_FEWEST_ROWS = 30


def telling_columns(schema: Schema, parts: Sequence[ClientRows]) -> Iterator[tuple[str, float]]:
    """Each column in use that explains nearly all of the target, and the share that it explains."""
    if not TASKS[schema.task].supervised or sum(map(len, parts)) < _FEWEST_ROWS:
        return
    # Rows with equal values must meet in no telling order, such as a file sorted by its target.
    order = np.argsort(np.concatenate([part.hashes for part in parts]))
    batch = Batch.joined([conform(part, schema) for part in parts])
    y, table = np.asarray(batch.y)[order], batch.inputs.encoded(schema.features)[order]
    for (name, _), values in zip(schema.features, table.T, strict=True):
        if (share := explained_share(values, y)) >= TELLING_SHARE:
            yield name, share


def explained_share(values: NDArray[Any], y: NDArray[Any]) -> float:
    """How much better than chance a row's target is told by its neighbour's in the order of values.

    It is 0 for an unrelated column and near 1 if the target is any function of it. For a float
    target it estimates R²; other targets are labels.
    """
    y = y[np.argsort(values, kind="stable")]
    if y.dtype.kind == "f":
        differing, by_chance = np.mean(np.diff(y) ** 2), 2 * y.var()
    else:
        shares = np.unique(y, return_counts=True)[1] / len(y)
        differing, by_chance = np.mean(y[1:] != y[:-1]), 1 - np.sum(shares**2)
    return float(1 - differing / by_chance) if by_chance else 0.0
