"""Dataclasses of arrays and scalars, as a flat dict of arrays or as bytes. Nothing is pickled."""

import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_type_hints

import numpy as np
from numpy.typing import NDArray

from fedboost.base.errors import FedBoostError, gist

Record = TypeVar("Record")
Octets = NDArray[np.uint8]
Singles = NDArray[np.float32]
Places = NDArray[np.int32]

MOST_BYTES = 2**30  # once unpacked
_SCALARS = bool, int, float, str


def require(holds: object, what: str) -> None:
    """Raise unless the condition holds, saying `what` is wrong with the data."""
    if not holds:
        raise FedBoostError(f"the data of a model is damaged: {what}")


def within(array: NDArray[Any], low: float, high: float) -> bool:
    """Return whether low ≤ each element < high, which no NaN is."""
    return not array.size or bool(low <= array.min() and array.max() < high)


def to_arrays(record: Any, prefix: str = "") -> dict[str, NDArray[Any]]:
    """Return a record's fields by name. Nested records get dotted names, and None is left out."""
    arrays: dict[str, NDArray[Any]] = {}
    for field in fields(record):
        value = getattr(record, field.name)
        if is_dataclass(value):
            arrays |= to_arrays(value, f"{prefix}{field.name}.")
        elif value is not None:
            arrays[prefix + field.name] = np.asarray(value)
    return arrays


def from_arrays(kind: type[Record], arrays: Mapping[str, NDArray[Any]], prefix: str = "") -> Record:
    """Reverse `to_arrays`. Each array must have the type that its field declares."""
    values: dict[str, Any] = {}
    for name, (declared, optional) in _declarations(kind).items():  # type: ignore[arg-type]
        key = prefix + name
        if optional and not any(other == key or other.startswith(f"{key}.") for other in arrays):
            values[name] = None
        elif isinstance(declared, type) and is_dataclass(declared):
            values[name] = from_arrays(declared, arrays, f"{key}.")
        else:
            require(key in arrays, f"it lacks {key}")
            require(_is_of_type(arrays[key], declared), f"the type of {key}")
            values[name] = arrays[key].item() if declared in _SCALARS else arrays[key]
    return kind(**values)


def _is_of_type(array: NDArray[Any], declared: Any) -> bool:
    if (array.ndim == 0) != (declared in _SCALARS):
        return False
    if declared is str:  # a name, which must be in ASCII
        return array.dtype.kind == "U" and within(np.frombuffer(array.tobytes(), "<u4"), 0, 128)
    return bool(array.dtype == declared)


def to_bytes(record: Any, mark: bytes, level: int = 3) -> bytes:
    """Return the mark and then, compressed, a line that lists the arrays, and their contents."""
    arrays = to_arrays(record)
    listed = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    contents = b"".join(array.tobytes() for array in arrays.values())
    return mark + zlib.compress(json.dumps(listed).encode() + b"\n" + contents, level)


def from_bytes(kind: type[Record], data: bytes, mark: bytes) -> Record:
    """Reverse `to_bytes`, or raise if the data is damaged."""
    require(data.startswith(mark), "it is something else, or from another version of fedboost")
    arrays = {}
    stream = zlib.decompressobj()
    try:
        listed, _, contents = stream.decompress(data[len(mark) :], MOST_BYTES).partition(b"\n")
        start = 0
        for name, dtype, shape in json.loads(listed):
            array = np.frombuffer(contents, str(dtype), math.prod(map(int, shape)), start)
            arrays[str(name)] = array.reshape(shape).copy()
            start += array.nbytes
    except (zlib.error, ValueError, TypeError, OverflowError, RecursionError, SyntaxError) as error:
        require(False, gist(error))
    require(stream.eof and not stream.unused_data and start == len(contents), "its length")
    return from_arrays(kind, arrays)


@cache
def _declarations(kind: type) -> dict[str, tuple[Any, bool]]:
    """Return each field's record, scalar or element type, and whether it may be None."""
    hints = get_type_hints(kind)
    found = {}
    for field in fields(kind):
        hint = hints[field.name]
        optional = isinstance(hint, UnionType) or NoneType in get_args(hint)
        hint = get_args(hint)[0] if optional else hint
        if arguments := get_args(hint):  # NDArray[x] stands for ndarray[shape, dtype[x]]
            hint = (get_args(arguments[-1]) or arguments)[0]
        found[field.name] = hint, optional
    return found
