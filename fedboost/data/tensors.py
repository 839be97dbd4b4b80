"""Rows that are no table's: images, token ids, or several such arrays by name.

A table's rows are flattened into columns. These keep their shapes and types for the models that
want them.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedboost.base.errors import FedBoostError, listing
from fedboost.core.arrays import Ints
from fedboost.data.schema import Tensor

Tensors = Any  # an array of shape (rows, ...), or a dict of such arrays
VALUES_A_BATCH = 2**21
MOST_ROWS_A_BATCH = 256


def as_tensors(X: Any) -> Tensors | None:
    """Return X as arrays of its own types, unless it can only be a table or lines of text."""
    if isinstance(X, Mapping):
        arrays = {str(name): _array(values) for name, values in sorted(X.items())}
        is_sound = all(each.ndim and each.dtype.kind in "biuf" for each in arrays.values())
        if not is_sound or len({len(each) for each in arrays.values()}) != 1:
            raise FedBoostError("a mapping as X must hold arrays of numbers, with equal rows")
        return arrays
    if X is None or isinstance(X, pd.DataFrame | str) or hasattr(X, "toarray"):
        return None
    if isinstance(X, Sequence) and not (len(X) and _may_hold_numbers(X[0])):
        return None
    array = _array(X)
    are_ids = array.ndim == 2 and array.dtype.kind in "iu"
    return array if are_ids or (array.ndim > 2 and array.dtype.kind in "biuf") else None


def flattened(tensors: Tensors) -> NDArray[Any]:
    """Return a table with a column for each value."""
    tables = [
        array.reshape(len(array), int(np.prod(array.shape[1:])))
        for array in _named(tensors).values()
    ]
    return tables[0] if len(tables) == 1 else np.hstack(tables)


def taken(tensors: Tensors, rows: Any) -> Tensors:
    if isinstance(tensors, Mapping):
        return {name: array[rows] for name, array in tensors.items()}
    return tensors[rows]


def row_count(tensors: Tensors) -> int:
    return len(next(iter(_named(tensors).values())))


def layout_of(tensors: Tensors) -> tuple[Tensor, ...]:
    """Return the name, the type and the shape of one row, for each array."""
    return tuple(
        Tensor(name=name, dtype=array.dtype.name, shape=array.shape[1:])
        for name, array in _named(tensors).items()
    )


def blank(layout: Sequence[Tensor]) -> Tensors:
    """Return one row of ones, to try a model on."""
    arrays = {each.name: np.ones((1, *each.shape), each.dtype) for each in layout}
    return arrays.get("", arrays)


def shaped_like(X: Any, layout: Sequence[Tensor]) -> Tensors:
    """Return new rows as tensors, or raise if they are unlike those of the layout.

    Flat rows that have the right number of values are given the shape.
    """
    tensors = as_tensors(X)
    tensors = _array(X) if tensors is None else tensors
    shape = layout[0].shape
    if not shape:
        return tensors
    if not isinstance(tensors, Mapping) and tensors.shape[1:] == (np.prod(shape),):
        tensors = tensors.reshape(len(tensors), *shape)
    axes = {name: array.ndim - 1 for name, array in _named(tensors).items()}
    if axes != {each.name: len(each.shape) for each in layout}:
        shapes = (f"{each.name or 'an array'} of shape {('rows', *each.shape)}" for each in layout)
        raise FedBoostError(f"X must be like the training rows: {listing(shapes)}")
    return tensors


def one_a_row(tensors: Tensors) -> NDArray[np.object_]:
    """Return each row as an object, so that clients' rows of different lengths can be joined."""
    rows = np.empty(row_count(tensors), object)
    for at in range(len(rows)):
        rows[at] = taken(tensors, at)
    return rows


def batches(rows: NDArray[np.object_]) -> Iterator[tuple[Ints, Tensors]]:
    """Reverse `one_a_row`: yield rows of one shape and type at a time, with their places."""
    alike = defaultdict(list)
    for place, row in enumerate(rows):
        alike[tuple((each.shape, each.dtype) for each in _named(row).values())].append(place)
    for places in alike.values():
        first = _named(rows[places[0]])
        values = max(sum(each.size for each in first.values()), 1)
        step = min(max(VALUES_A_BATCH // values, 1), MOST_ROWS_A_BATCH)
        for start in range(0, len(places), step):
            chosen = np.array(places[start : start + step])
            arrays = {name: np.stack([_named(row)[name] for row in rows[chosen]]) for name in first}
            yield chosen, arrays.get("", arrays)


def _named(tensors: Tensors) -> Mapping[str, Any]:
    return tensors if isinstance(tensors, Mapping) else {"": tensors}


def _may_hold_numbers(row: Any) -> bool:
    if isinstance(row, list | tuple):
        return not any(isinstance(value, str) for value in row)
    return bool(getattr(row, "ndim", 0))


def _array(values: Any) -> NDArray[Any]:
    if hasattr(values, "detach"):  # a tensor of PyTorch, which may be on a GPU
        values = values.detach().cpu()
    try:
        return np.asarray(values)
    except ValueError:
        raise FedBoostError("the rows of X differ in length; pad a client's rows to one") from None
