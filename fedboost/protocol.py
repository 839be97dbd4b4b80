"""What travels in a message, written once for both sides.

A message holds one `ConfigRecord`. Arrays go as raw bytes, which Flower handles ten times as fast
as an `ArrayRecord`. A deployed client imports this for every message, so it imports little.
"""

import hashlib
import math
import time
import zlib
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from importlib.metadata import version
from typing import Any, Literal, Protocol, Self, TypeVar, runtime_checkable

import numpy as np
from flwr.app import ConfigRecord, Message, Metadata, RecordDict
from pydantic import ValidationError, model_validator

from fedboost.core.arrays import Floats
from fedboost.core.problem import Reply
from fedboost.data.schema import Record, Schema
from fedboost.errors import gist
from fedboost.predictors.pool import Pool

Fields = dict[str, Any]
AnyRecord = TypeVar("AnyRecord", bound=Record)
Value = TypeVar("Value")

RECORD = "fedboost"
FRAMING = 1024  # bytes of a byte budget that are left for Flower's envelope around a message
FRAMING_A_PREDICTOR = 8
FIELD_NAMES = 64  # bytes left for the names of the fields that carry predictors
FEWEST_ROWS_TO_FIT = 5
TEST_SET = "(test)"  # the client that holds test rows which belong to no client
AUC_BINS = 1024
_BLANK_RECORD, _BLANK_RECORDS = vars(ConfigRecord()), vars(RecordDict())

# Message types, with what is asked -> what is answered. Under a byte budget, each has `limit` too.
NAME = "query.fedboost_name"  # version -> name
DESCRIBE = "query.fedboost_describe"  # task, seed, vocabulary -> description, version, offers
HOLDS = "query.fedboost_holds"  # digest, alone -> holds
CONTRIBUTE = "train.fedboost_contribute"  # plan, fit, first -> names, predictors, failures, next
# These two carry a draw: plan, keys, predictors. They are answered with a `Reply`.
JUDGE = "train.fedboost_judge"  # weights, chances
GRADIENT = "train.fedboost_gradient"  # weights
# These name a catalogue, and may carry a parcel: plan and catalogue-keys; keys and predictors.
# A client that is short of something answers with `lost` or `lacks` instead.
DELIVER = "train.fedboost_deliver"  # -> kept
EXACT = "train.fedboost_exact"  # weights -> a `Reply`
MEASURE = "evaluate.fedboost_measure"  # weights of several mixtures -> a `Reply`
SURVEY = "evaluate.fedboost_survey"  # weights -> a `Reply`: each predictor's loss, each pruning's
TEST = "evaluate.fedboost_test"  # weights, kept, best -> report


class Plan(Record):
    """All that a client needs to know of a run."""

    data: Schema
    digest: str  # of all clients' rows, so that stored scores are never taken for other rows'
    seed: int
    contributing: float  # clients whose `ticket` is at most this fit models
    cross_fit: bool
    remembers: bool  # method exact
    by_domain: bool
    divergence: bool

    def contributes(self, name: str, rows: int, fitting_rows: int) -> bool:
        enough = (rows // 2 if self.cross_fit else fitting_rows) >= FEWEST_ROWS_TO_FIT
        return enough and ticket(self.seed, name) <= self.contributing


class Tally(Record):
    """One mixture on one client's test rows."""

    losses: list[float]  # the mean of each domain
    correct: float | None = None  # rows whose label it got right
    ranks: tuple[list[int], list[int]] | None = None  # two labels: a histogram of each's scores


class TestReport(Record):
    domains: list[str]
    sizes: list[float]
    tallies: dict[str, Tally]
    gains: dict[str, tuple[float, float, float]] = {}  # over staying alone: mean, low, high
    personal: dict[int, float] | None = None  # a simulated site's own weights, by place

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        rows, domains = sum(self.sizes), len(self.domains)
        numbers = [*self.sizes, *(self.personal or {}).values()]
        sound = len(self.sizes) == domains and min(self.sizes, default=1) > 0 <= min([0, *numbers])
        for tally in self.tallies.values():
            numbers += tally.losses
            sound &= len(tally.losses) == domains and 0 <= (tally.correct or 0) <= rows
            for counts in tally.ranks or ():
                sound &= len(counts) == AUC_BINS and min(counts) >= 0 and sum(counts) <= rows
        for mean, low, high in self.gains.values():
            numbers.append(mean)
            sound &= low <= mean <= high and math.isfinite(low) == math.isfinite(high)
        sound &= self.tallies.keys() >= {"ensemble", "uniform", "best_single"} or not domains
        sound &= bool(domains or not self.tallies) and (not self.gains or "personal" in self.gains)
        if not (sound and all(abs(number) < 1e150 for number in numbers)):
            raise ValueError("its test figures do not add up")
        return self


class BadReply(Exception):
    """Only this, in reading a reply, is the client's fault. Any other error is the server's."""

    def __init__(self, detail: str, kind: Literal["malformed", "non-finite"] = "malformed") -> None:
        super().__init__(f"its reply is malformed: {detail}" if kind == "malformed" else detail)
        self.kind = kind


def field(fields: Fields, name: str, kind: type[Value]) -> Value:
    if not isinstance(value := fields.get(name), kind):
        raise BadReply(f"it lacks {name!r} as {kind.__name__}")
    return value


@runtime_checkable
class Simulator(Protocol):
    """A grid whose clients all run beside the server, and never go away."""

    def share(self, plan: bytes, pool: Pool) -> None:
        """Let the clients' store recompute any score that it has dropped."""


def ticket(seed: int, name: str) -> float:
    """A client's seeded place in (0, 1]. The lowest contribute models."""
    return (int(digest(f"{seed} {name}".encode()), 16) + 1) / 2**64


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


@cache
def versions() -> str:
    """What both sides must have in common."""
    minor = ".".join(version("scikit-learn").split(".")[:2])
    return f"fedboost {version('fedboost')} with scikit-learn {minor}"


# Flower's constructors check every argument and value, which takes longer than a client's own
# arithmetic. The next five functions fill and read its objects directly; tests hold them equal to
# what the constructors make. Flower still checks whatever it decodes from the network.


def content(fields: Fields) -> RecordDict:
    record, records = object.__new__(ConfigRecord), object.__new__(RecordDict)
    record.__dict__.update(_BLANK_RECORD, _data=fields.copy())
    records.__dict__.update(_BLANK_RECORDS, _data={RECORD: record})
    return records


def fields_of(message: Message) -> Fields:
    fields: Fields = message.content.__dict__["_data"][RECORD].__dict__["_data"]
    return fields.copy()


def message_of(metadata: Metadata, fields: Fields) -> Message:
    message = object.__new__(Message)
    metadata.__dict__["_delivered_at"] = ""
    message.__dict__.update(_metadata=metadata, _content=content(fields), _error=None)
    return message


def readdressed(template: Metadata, node: int) -> Metadata:
    metadata = object.__new__(Metadata)
    metadata.__dict__.update(template.__dict__, _dst_node_id=node, _created_at=time.time())
    return metadata


def reply_to(request: Message, fields: Fields) -> Message:
    asked, metadata, now = request.metadata.__dict__, object.__new__(Metadata), time.time()
    metadata.__dict__.update(
        asked,
        _message_id="",
        _reply_to_message_id=asked["_message_id"],
        _src_node_id=asked["_dst_node_id"],
        _dst_node_id=asked["_src_node_id"],
        _src_task_id=asked["_dst_task_id"],
        _dst_task_id=asked["_src_task_id"],
        _created_at=now,
        _ttl=asked["_created_at"] + asked["_ttl"] - now,
    )
    return message_of(metadata, fields)


def size_of(fields: Mapping[str, Any]) -> int:
    """The bytes of keys and values, as Flower's `count_bytes` has them, in a tenth of its time."""
    size = sum(map(len, fields))
    for value in fields.values():
        if isinstance(value, (bytes, str)):
            size += len(value)
        else:
            size += sum(map(len, value)) if isinstance(value, list) else 8
    return size


def framed_size(fields: Mapping[str, Any]) -> int:
    """No less than the bytes that Flower transfers for a message."""
    return size_of(fields) + FRAMING + FRAMING_A_PREDICTOR * len(fields.get("predictors", ()))


def squeezed(record: Record) -> bytes:
    return zlib.compress(record.model_dump_json(exclude_defaults=True).encode())


def unsqueezed(kind: type[AnyRecord], data: bytes) -> AnyRecord:
    try:
        return kind.model_validate_json(zlib.decompress(data))
    except (zlib.error, ValidationError) as error:
        raise BadReply(gist(error)) from None


@lru_cache(maxsize=8)
def read_plan(data: bytes) -> Plan:
    return unsqueezed(Plan, data)


def key_bytes(keys: Iterable[int]) -> bytes:
    return np.array(list(keys), "<u8").tobytes()


def read_keys(data: bytes) -> list[int]:
    keys: list[int] = np.frombuffer(data, "<u8").tolist()
    return keys


def key_name(key: int) -> str:
    """How a client, which is not told predictors' names, refers to one in an error."""
    return f"{key:016x}"


def reply_fields(values: Floats, losses: Floats, sizes: Floats) -> Fields:
    return {"values": values.tobytes(), "loss": losses.tobytes(), "num-examples": sizes.tobytes()}


def read_reply(fields: Fields, width: int, sizes: Floats | None) -> Reply:
    """Check a reply of `width` values a domain against the client's `sizes`, if they are known."""
    values, losses, counts = (
        field(fields, key, bytes) for key in ("values", "loss", "num-examples")
    )
    domains = 1 if sizes is None else len(sizes)
    if (len(values), len(losses), len(counts)) != (8 * domains * width, 8 * domains, 8 * domains):
        raise BadReply(f"expected {width} values, a loss and a size for each of its domains")
    numbers = np.frombuffer(values + losses + counts)
    if not np.abs(numbers).max() < 1e150:  # so that squares are finite too; NaN fails as well
        raise BadReply("a number in it is not finite", "non-finite")
    if numbers[-1] < 0 if sizes is None else counts != sizes.tobytes():
        raise BadReply("its number of rows is not what it was at the start")
    split = domains * width
    return Reply(numbers[:split].reshape(domains, -1), numbers[split:-domains], numbers[-domains:])
