"""The one way in which a dataclass is taken apart and put together again. Nothing is pickled.

Its annotations say what each field holds. Checkpoints store it as a flat dict of arrays, joint
models and their questions as bytes, and `protocol.messages` as the fields of a Flower message.
"""

import json
import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeVar, get_args, get_type_hints

import numpy as np
from numpy.typing import NDArray

from fedboost.base.errors import FedBoostError, gist

Record = TypeVar("Record")
Octets = NDArray[np.uint8]
Singles = NDArray[np.float32]
Places = NDArray[np.int32]

MOST_BYTES = 2**30  # once unpacked
_SCALARS = bool, int, float, str


class Field(NamedTuple):
    """What a dataclass declares of one of its fields."""

    name: str
    type: Any  # without its `| None`
    may_be_none: bool
    has_default: bool


@cache
def fields_of(kind: Any) -> tuple[Field, ...]:
    """Return what a dataclass declares of each field."""
    hints = get_type_hints(kind)
    found = []
    for field in fields(kind):
        hint = hints[field.name]
        may_be_none = isinstance(hint, UnionType) or NoneType in get_args(hint)
        has_default = (field.default, field.default_factory) != (MISSING, MISSING)
        declared = get_args(hint)[0] if may_be_none else hint
        found.append(Field(field.name, declared, may_be_none, has_default))
    return tuple(found)


def require(holds: object, what: str) -> None:
    """Raise unless the condition holds, saying `what` is wrong with the data."""
    if not holds:
        raise FedBoostError(f"the data of a model is damaged: {what}")


def within(array: NDArray[Any], low: float, high: float) -> bool:
    """Return whether low ≤ each element < high, which no NaN is."""
    return not array.size or bool(low <= array.min() and array.max() < high)


def to_arrays(record: Any, prefix: str = "") -> dict[str, NDArray[Any]]:
    """Return a record's fields by name. Nested records get dotted names, and None is left out."""
    return {key: np.asarray(getattr(owner, name)) for key, owner, name in _leaves(record, prefix)}


def fill(record: Any, arrays: dict[str, NDArray[Any]], prefix: str = "") -> None:
    """Overwrite each of a record's fields that `arrays` has, and remove it from there."""
    for key, owner, name in _leaves(record, prefix):
        if key in arrays:
            array = arrays.pop(key)
            setattr(owner, name, array if array.ndim else array.item())


def _leaves(record: Any, prefix: str) -> Iterator[tuple[str, Any, str]]:
    """Yield each array or scalar's key, the record that holds it, and its name there."""
    for field in fields(record):
        value = getattr(record, field.name)
        if is_dataclass(value):
            yield from _leaves(value, f"{prefix}{field.name}.")
        elif value is not None:
            yield prefix + field.name, record, field.name


def from_arrays(kind: type[Record], arrays: Mapping[str, NDArray[Any]], prefix: str = "") -> Record:
    """Reverse `to_arrays`. Each array must have the type that its field declares."""
    values: dict[str, Any] = {}
    for name, declared, may_be_none, _ in fields_of(kind):  # type: ignore[arg-type]
        key = prefix + name
        if may_be_none and not any(other == key or other.startswith(f"{key}.") for other in arrays):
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
    if arguments := get_args(declared):  # NDArray[x] stands for ndarray[shape, dtype[x]]
        declared = (get_args(arguments[-1]) or arguments)[0]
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
