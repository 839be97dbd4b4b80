"""A predictor as it travels and is stored: a line of JSON, then the model in a safe format."""

import hashlib
import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from fedboost.data.schema import Kind, Record
from fedboost.errors import FedBoostError

MOST_BYTES = 1_000_000_000  # of one model, unpacked
Format = Literal["skops", "onnx", "categorical", "ngram", "custom"]


class Origin(Record):
    """Who contributed a predictor, and from which rows."""

    site: str
    recipe: str | None = None  # None: the site already had it
    rows: int = 0  # that it was fitted on
    digest: str = ""  # of all the site's training rows at the time
    cross_fitted: bool = False


class Header(Record):
    format: Format
    type: str | None = None  # custom: the registered class
    library: str | None = None  # skops: the version of scikit-learn that saved it
    features: tuple[tuple[str, Kind], ...] | None = None  # it takes these columns, as numbers
    origin: Origin | None = None


@dataclass(frozen=True)
class Packed:
    """Serialised once and forwarded unchanged. Holding one imports no model library."""

    payload: bytes

    @classmethod
    def of(cls, header: Header, body: bytes) -> "Packed":
        return cls(header.model_dump_json(exclude_defaults=True).encode() + b"\n" + body)

    @cached_property
    def key(self) -> int:
        return int.from_bytes(hashlib.sha256(self.payload).digest()[:8])

    @cached_property
    def header(self) -> Header:
        return Header.model_validate_json(self.payload[: self.payload.index(b"\n")])

    @property
    def body(self) -> bytes:
        return self.payload.partition(b"\n")[2]

    @cached_property
    def model(self) -> Any:
        from fedboost.predictors.formats import unpack

        return unpack(self)

    def __repr__(self) -> str:
        return f"Packed({self.header.format}, {len(self.payload):,} bytes)"

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, (self.payload,)  # a worker process gets the bytes, never the live model


def zipped(entries: Mapping[str, bytes]) -> bytes:
    """A deflated archive without dates, so that equal entries give equal bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in entries.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def open_archive(content: bytes, most: int = MOST_BYTES) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(content))
    if (size := sum(entry.file_size for entry in archive.infolist())) > most:
        raise FedBoostError(f"it unpacks to {size / 1e6:,.0f} MB; the limit is {most / 1e6:,.0f}")
    return archive
