"""How queries and replies become a message's fields, and what travels beside them.

Both are dataclasses, whose annotations say how each field travels. Arrays go as raw bytes, which
Flower handles ten times as fast as an `ArrayRecord`.
"""

import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import compress
from typing import Any, Literal, TypeVar, get_origin

import numpy as np
from pydantic import ValidationError

from fedboost.base.codec import fields_of
from fedboost.base.errors import gist
from fedboost.core.arrays import Ints
from fedboost.data.schema import Record
from fedboost.runs.plan import Plan

Fields = dict[str, Any]
Reply = TypeVar("Reply")
AnyRecord = TypeVar("AnyRecord", bound=Record)

FRAMING = 1024  # bytes of a byte budget that are left for Flower's envelope around a message
FRAMING_A_PREDICTOR = 8
FIELD_NAMES = 64  # bytes left for the names of the fields that carry predictors


class Malformed(Exception):
    """A reply that cannot be right. Any other error in reading one is the server's own fault."""

    def __init__(self, detail: str, kind: Literal["malformed", "non-finite"] = "malformed") -> None:
        super().__init__(f"its reply is malformed: {detail}" if kind == "malformed" else detail)
        self.kind = kind


@dataclass(slots=True)
class Parcel:
    """What the federation encloses with a query: a draw, or a part of the pool's catalogue."""

    plan: bytes | None = None
    keys: bytes | None = None  # of `predictors`
    predictors: list[bytes] | None = None
    catalogue: str | None = None  # names a plan and a pool, which a client is told once
    catalogue_keys: bytes | None = None
    judged: bytes | None = None  # in a sampled round: which of the catalogue the query is about
    keeps: bytes | None = None  # and, if its cache is limited, which of those the client keeps
    limit: int | None = None  # the budget in bytes, which binds the reply too
    session: str | None = None  # of a secure run
    roster: list[str] | None = None  # its sites, and each one's signed key
    cards: list[bytes] | None = None
    offset: int | None = None  # of a masked reply that the budget cut short: bytes that have come


@dataclass(slots=True)
class Receipt:
    """In place of a reply: the client kept a parcel, lost its catalogue, or lacks predictors."""

    kept: int | None = None
    lost: int | None = None
    lacks: bytes | None = None  # a bit for each predictor


class Lacking(Exception):
    """A client cannot answer until it is sent more."""

    def __init__(self, receipt: Receipt) -> None:
        self.receipt = receipt


def encode(thing: Any) -> Fields:
    """Return a query's or a reply's fields, but for those that are None or an empty list."""
    encoded = {}
    for name, key, form, wire, _ in _layout(thing.__class__):
        value = getattr(thing, name)
        if value is None:
            continue
        if form is not wire:
            encoded[key] = value.tobytes() if form is np.ndarray else squeezed(value)
        elif form is not list or value:
            encoded[key] = value
    return encoded


def decode(kind: Callable[..., Reply], encoded: Fields) -> Reply:
    """Reverse `encode`, or raise `Malformed`. Arrays come back flat and read-only."""
    values = {}
    for name, key, form, wire, optional in _layout(kind):
        if optional and key not in encoded:
            continue
        value = encoded.get(key)
        if not isinstance(value, wire):
            raise Malformed(f"it lacks {key} as {wire.__name__}")
        if form is wire:
            values[name] = value
        elif form is not np.ndarray:
            values[name] = unsqueezed(form, value)
        elif len(value) % 8:
            raise Malformed(f"{key} is not an array")
        else:
            values[name] = np.frombuffer(value)
    return kind(**values)


@cache
def _layout(kind: Any) -> list[tuple[str, str, Any, Any, bool]]:
    """Return each field's name, key, type, the type that it travels as, and if it is optional."""
    layout = []
    for field in fields_of(kind):
        form = get_origin(field.type) or field.type
        wire = form if form in (str, int, list) else bytes
        layout.append((field.name, field.name.replace("_", "-"), form, wire, field.has_default))
    return layout


def size_of(encoded: Mapping[str, Any]) -> int:
    """Count the bytes of keys and values as Flower's `count_bytes` does, in a tenth of its time."""
    size = sum(map(len, encoded))
    for value in encoded.values():
        kind = type(value)
        if kind is bytes or kind is str:
            size += len(value)
        else:
            size += sum(map(len, value)) if kind is list else 8
    return size


def framed_size(encoded: Mapping[str, Any]) -> int:
    """Return a bound on the bytes that Flower transfers for a message."""
    listed = len(encoded.get("predictors", ())) + len(encoded.get("roster", ()))
    return size_of(encoded) + FRAMING + FRAMING_A_PREDICTOR * listed


def squeezed(record: Record) -> bytes:
    return zlib.compress(record.model_dump_json(exclude_defaults=True).encode())


def unsqueezed(kind: type[AnyRecord], data: bytes) -> AnyRecord:
    try:
        return kind.model_validate_json(zlib.decompress(data))
    except (zlib.error, ValidationError) as error:
        raise Malformed(gist(error)) from None


@lru_cache(maxsize=8)
def read_plan(data: bytes) -> Plan:
    return unsqueezed(Plan, data)


def key_bytes(keys: Iterable[int]) -> bytes:
    return np.array(list(keys), "<u8").tobytes()


def bits(places: Ints, count: int) -> bytes:
    """Return a bit for each of a catalogue's `count` predictors, set at these places."""
    flags = np.zeros(count, bool)
    flags[places] = True
    return np.packbits(flags).tobytes()


def chosen(keys: list[int], marks: bytes | None) -> list[int]:
    """Return the keys whose bits are set, or all if there are no bits."""
    if marks is None:
        return keys
    return list(compress(keys, np.unpackbits(np.frombuffer(marks, np.uint8)).tolist()))


def read_keys(data: bytes | None) -> list[int]:
    keys: list[int] = np.frombuffer(data or b"", "<u8").tolist()
    return keys
