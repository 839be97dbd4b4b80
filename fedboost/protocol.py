"""What a query is, and how queries and replies become a message's fields.

Both are dataclasses, whose annotations say how each field travels. Arrays go as raw bytes, which
Flower handles ten times as fast as an `ArrayRecord`.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, dataclass, fields
from functools import cache, lru_cache
from itertools import compress
from types import UnionType
from typing import Any, ClassVar, Generic, Literal, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from fedboost.core.arrays import Floats, Ints
from fedboost.core.losses import Examples
from fedboost.data.schema import Record
from fedboost.errors import gist
from fedboost.plan import Plan
from fedboost.privacy.noise import in_rows
from fedboost.privacy.numbers import Coded, Figures
from fedboost.refusals import Reason, Refusal
from fedboost.site.view import Site

Fields = dict[str, Any]
Reply = TypeVar("Reply")
AnyRecord = TypeVar("AnyRecord", bound=Record)

FRAMING = 1024  # bytes of a byte budget that are left for Flower's envelope around a message
FRAMING_A_PREDICTOR = 8
FIELD_NAMES = 64  # bytes left for the names of the fields that carry predictors
LARGEST = 1e150  # so that squares are finite too


class Malformed(Exception):
    """Only this, in reading a reply, is the client's fault. Any other error is the server's."""

    def __init__(self, detail: str, kind: Literal["malformed", "non-finite"] = "malformed") -> None:
        super().__init__(f"its reply is malformed: {detail}" if kind == "malformed" else detail)
        self.kind = kind


class Query(ABC, Generic[Reply]):
    """One kind of question. Its fields are what is sent."""

    kind: ClassVar[str]  # Flower's message type
    reply: ClassVar[type[Any]]
    needs: ClassVar[Literal["rows", "plan", "pool"]] = "rows"  # a draw brings the plan anyway
    counted: ClassVar[bool] = True  # False for what only a simulator measures, outside any budget
    public: ClassVar[bool] = False  # whether a secure run may have each site's reply, unmasked

    @abstractmethod
    def answer(self, site: Site) -> Reply:
        """At the client: work out the reply."""

    def check(self, reply: Reply, client: str, sizes: Floats | None) -> None:
        """At the server: raise `Malformed`. `sizes` are the client's rows by domain, if known."""


class SumQuery(Query[Reply]):
    """A question whose replies the server needs only as a sum."""

    @abstractmethod
    def summand(self, reply: Reply) -> NDArray[Any]:
        """The numbers to add up, with a row for each of the client's domains."""

    def part(self, site: Site) -> "Part | None":
        """In a secure run, at the site: its part of the sum, or None if it is behind."""
        raise Refusal(Reason.NOT_A_SUM)

    def arranged(self, total: Figures) -> NDArray[Any]:
        """In a secure run, at the server: the sum of the parts, as that of the summands."""
        return total.counts[None]


@dataclass(frozen=True)
class Part:
    figures: Figures  # of the same lengths at every site
    asked: bytes | None = None  # what they answer, if that is not just what the query holds


@dataclass
class Masked:
    """Any sum's reply in a secure run."""

    sums: bytes | None = None  # None: the site is behind
    reals: bytes = b""
    left: int | None = None  # bytes that the budget had no room for

    @classmethod
    def cut(cls, whole: Coded, offset: int, limit: int | None) -> "Masked":
        """From this many bytes into the counts and then the reals, as much as a budget holds."""
        length, first_real = len(whole.counts) + len(whole.reals), len(whole.counts)
        end = length if limit is None else offset + limit - FRAMING - FIELD_NAMES
        reals = whole.reals[max(offset - first_real, 0) : max(end - first_real, 0)]
        return cls(whole.counts[offset:end], reals, max(length - end, 0) or None)


class SecretQuery(SumQuery[Masked]):
    """A sum that only a secure run asks for."""

    reply = Masked

    def answer(self, site: Site) -> Masked:
        raise Refusal(Reason.ONLY_MASKED)

    def summand(self, reply: Masked) -> NDArray[Any]:
        raise Refusal(Reason.ONLY_MASKED)


@dataclass
class NoisyQuery(SecretQuery):
    """A sum under differential privacy. The site's guard bounds it, adds noise and counts the cost.

    No row may change another's vector, or whether the query fails.
    """

    noise: int  # the deviation that each site adds, in steps

    @abstractmethod
    def checked_length(self, site: Site) -> int:
        """The length of the sum, if the question is sound. This touches no row."""

    @abstractmethod
    def vectors(self, site: Site) -> tuple[Any, Ints | None]:
        """A matrix with what each row adds, at most 1 long; and each row's person, from 0."""

    def arranged(self, total: Figures) -> NDArray[Any]:
        return np.asarray(in_rows(total.counts[None]))


@dataclass(frozen=True)
class Total:
    sums: NDArray[Any]  # a row for each domain; empty if nobody replied
    clients: int  # how many replied


@dataclass(slots=True)
class DomainFigures:
    """For each of a client's domains: some values, a loss, and its number of rows."""

    values: Floats
    loss: Floats
    num_examples: Floats

    @classmethod
    def summed(cls, means: Floats, losses: Floats, examples: Examples) -> "DomainFigures":
        """From means over each domain's rows, to sums over them."""
        return cls(examples.sizes[:, None] * means, examples.sizes * losses, examples.sizes)


@dataclass
class MixtureQuery(SumQuery[DomainFigures]):
    """A question about a mixture. In its total, a domain's row is its values, loss and size."""

    reply = DomainFigures
    weights: Floats

    def width(self) -> int:
        """How many values a domain has."""
        return len(self.weights)

    def check(self, reply: DomainFigures, client: str, sizes: Floats | None) -> None:
        values, losses, counts = reply.values, reply.loss, reply.num_examples
        domains, width = 1 if sizes is None else len(sizes), self.width()
        if (len(values), len(losses), len(counts)) != (domains * width, domains, domains):
            raise Malformed(f"expected {width} values, a loss and a size for each of its domains")
        magnitudes = np.abs(np.concatenate((values, losses, counts)))
        if not magnitudes[magnitudes.argmax()] < LARGEST:  # as `max`, but quicker; NaN fails
            raise Malformed("a number in it is not finite", "non-finite")
        if counts[0] < 0 if sizes is None else not _same(counts, sizes):
            raise Malformed("its number of rows is not what it was at the start")

    def summand(self, reply: DomainFigures) -> Floats:
        values = reply.values.reshape(len(reply.loss), -1)
        return np.column_stack((values, reply.loss, reply.num_examples))

    def part(self, site: Site) -> Part:
        own, rows = self.summand(self.answer(site)), site.rows()
        if domains := rows.plan.domains:
            table = np.zeros((len(domains), own.shape[1]))
            table[[domains.index(name) for name in rows.weighing.domain_names]] = own
        return Part(Figures(reals=table if domains else own))

    def arranged(self, total: Figures) -> Floats:
        return total.reals.reshape(-1, self.width() + 2)


def _same(counts: Floats, sizes: Floats) -> bool:
    """Weights that are added in another order round otherwise."""
    return counts.tobytes() == sizes.tobytes() or np.allclose(counts, sizes, 1e-9, 0)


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
    """A field that is None or an empty list is left out."""
    encoded = {}
    for name, key, form, wire, _ in _layout(thing.__class__):
        if (value := getattr(thing, name)) is None:
            continue
        if form is not wire:
            encoded[key] = value.tobytes() if form is np.ndarray else squeezed(value)
        elif form is not list or value:
            encoded[key] = value
    return encoded


def decode(kind: Callable[..., Reply], encoded: Fields) -> Reply:
    """Arrays come back flat and read-only."""
    values = {}
    for name, key, form, wire, optional in _layout(kind):
        if (value := encoded.get(key)) is None and optional:
            continue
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
    """Each field's name, its key, its type, the type that it travels as, and if it is optional."""
    layout, hints = [], get_type_hints(kind)
    for field in fields(kind):
        hint = hints[field.name]
        hint = get_args(hint)[0] if isinstance(hint, UnionType) else hint
        form = get_origin(hint) or hint
        wire = form if form in (str, int, list) else bytes
        optional = (field.default, field.default_factory) != (MISSING, MISSING)
        layout.append((field.name, field.name.replace("_", "-"), form, wire, optional))
    return layout


def size_of(encoded: Mapping[str, Any]) -> int:
    """The bytes of keys and values, as Flower's `count_bytes` has them, in a tenth of its time."""
    size = sum(map(len, encoded))
    for value in encoded.values():
        if (kind := type(value)) is bytes or kind is str:
            size += len(value)
        else:
            size += sum(map(len, value)) if kind is list else 8
    return size


def framed_size(encoded: Mapping[str, Any]) -> int:
    """No less than the bytes that Flower transfers for a message."""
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
    """A bit for each of a catalogue's `count` predictors, set at these places."""
    flags = np.zeros(count, bool)
    flags[places] = True
    return np.packbits(flags).tobytes()


def chosen(keys: list[int], marks: bytes | None) -> list[int]:
    """The keys whose bits are set. Without bits, all."""
    if marks is None:
        return keys
    return list(compress(keys, np.unpackbits(np.frombuffer(marks, np.uint8)).tolist()))


def read_keys(data: bytes | None) -> list[int]:
    keys: list[int] = np.frombuffer(data or b"", "<u8").tolist()
    return keys
