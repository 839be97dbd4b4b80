"""Finding columns that give the target away."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedboost.data.part import Part
from fedboost.data.schema import Schema
from fedboost.data.values import column_key, value_hashes

TELLING_SHARE = 0.85
_FEWEST_ROWS = 30


def telling_columns(schema: Schema, parts: Sequence[Part]) -> Iterator[tuple[str, float]]:
    """Each column in use that explains nearly all of the target, and the share that it explains."""
    if schema.task not in ("classification", "regression") or sum(map(len, parts)) < _FEWEST_ROWS:
        return
    # Rows with equal values must meet in no telling order, such as a file sorted by its target.
    order = np.argsort(np.concatenate([part.hashes for part in parts]))
    frame = pd.concat([_keyed(part.X, schema.named) for part in parts]).iloc[order]
    y = np.concatenate([np.asarray(part.y, object) for part in parts])[order]
    y = y.astype(float) if schema.task == "regression" else value_hashes(y)
    for name, kind in schema.features:
        column = frame[column_key(name)]
        values = value_hashes(column) if kind == "category" else column.rank().to_numpy(float)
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


def _keyed(X: Any, named: bool) -> pd.DataFrame:
    frame = pd.DataFrame(X)
    keys = [column_key(name) if named else f"x{place}" for place, name in enumerate(frame)]
    return frame.set_axis(keys, axis=1)
