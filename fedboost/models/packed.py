"""A predictor as it travels and is stored: a line of JSON, then the model in a safe format."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from fedboost.base.errors import FedBoostError
from fedboost.data.schema import Kind, Label, Record
from fedboost.models.formats.scikit.versions import mismatches, versions_for
from fedboost.models.predictors.custom import PREDICTOR_CLASSES, unregistered

Format = Literal["skops", "onnx", "categorical", "ngram", "joint", "plain", "booster", "custom"]
NUMBERING = "onnx", "booster"  # the formats whose models may only number their labels


class Origin(Record):
    """Who contributed a predictor, and from which rows."""

    site: str
    recipe: str | None = None  # None: the site already had it
    rows: int = 0  # that it was fitted on
    digest: str = ""  # of all the site's training rows at the time
    cross_fitted: bool = False
    at_home: bool = False  # it is part of the site's own model, and was never in a pool


class Together(Record):
    """How a joint model was fitted."""

    labels: tuple[Label, ...] = ()
    seed: int  # of its folds
    sites: tuple[str, ...]
    digest: str  # of all the run's training rows; empty if a site had left
    corrects: int | None = None  # the key of the model that it must be added to


class Header(Record):
    format: Format
    type: str | None = None  # custom: the registered class
    library: str | None = None  # skops: the version of scikit-learn that saved it
    features: tuple[tuple[str, Kind], ...] | None = None  # it takes these columns, as numbers
    origin: Origin | None = None
    joint: Together | None = None
    labels: tuple[Label, ...] = ()  # that it was fitted on, if its own format does not name them

    def fitted_at(self) -> set[str]:
        """The sites on whose rows it is known to have been fitted."""
        return {
            *([self.origin.site] if self.origin else ()),
            *(self.joint.sites if self.joint else ()),
        }


@dataclass(frozen=True)
class Packed:
    """Serialised once and forwarded unchanged. Holding one imports no model library."""

    payload: bytes
    # Of a stored skops model: the libraries' versions with which it was first saved.
    saved_with: Mapping[str, str] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, header: Header, body: bytes) -> "Packed":
        return cls(header.model_dump_json(exclude_defaults=True).encode() + b"\n" + body)

    @property
    def needs(self) -> dict[str, str]:
        """The versions to record with a skops model: only those are sure to load it."""
        if self.saved_with or self.header.format != "skops":
            return dict(self.saved_with)
        return versions_for(self.body, self.header.library)

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.payload).digest()

    @property
    def model_digest(self) -> bytes:
        """The same, but for any labels that a user has named for it."""
        if not (self.header.labels and self.header.format in NUMBERING):
            return self.digest
        return Packed.of(self.header.model_copy(update={"labels": ()}), self.body).digest

    @cached_property
    def key(self) -> int:
        return int.from_bytes(self.digest[:8])

    @cached_property
    def header(self) -> Header:
        return Header.model_validate_json(self.payload[: self.payload.index(b"\n")])

    @property
    def body(self) -> bytes:
        return self.payload.partition(b"\n")[2]

    @cached_property
    def model(self) -> Any:
        changed = f"; it {mismatch}" if (mismatch := mismatches(self.saved_with)) else ""
        try:
            model = _read(self.header, self.body)
            if self.header.labels and self.header.format in NUMBERING:
                model.name_labels(self.header.labels)
            return model
        except FedBoostError as error:
            raise FedBoostError(f"{error}{changed}") from error
        except Exception as error:  # each library fails on damaged bytes in ways of its own
            cause = f"it cannot be loaded ({type(error).__name__}: {error})"
            raise FedBoostError(cause + changed) from error

    def __repr__(self) -> str:
        return f"Packed({self.header.format}, {len(self.payload):,} bytes)"

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, (self.payload,)  # a worker process gets the bytes, never the live model


def _read(header: Header, body: bytes) -> Any:
    if header.format == "skops":
        from fedboost.models.formats.scikit.skops_file import loads

        return loads(body)
    if header.format == "onnx":
        from fedboost.models.predictors.onnx_model import OnnxModel

        return OnnxModel(body)
    if header.format == "joint":
        from fedboost.models.predictors.joint_model import read_joint

        labels = header.joint.labels if header.joint else ()
        return read_joint(body, [kind for _, kind in header.features or ()], labels)
    if header.format == "plain":
        from fedboost.models.predictors.plain import read_plain

        return read_plain(body, len(header.features or ()), header.labels)
    if header.format == "booster":
        from fedboost.models.predictors.boosters import read_booster

        return read_booster(body, len(header.features or ()))
    if header.format == "custom":
        if header.type not in PREDICTOR_CLASSES:
            raise FedBoostError(unregistered(str(header.type)))
        return PREDICTOR_CLASSES[header.type].from_bytes(body)
    from fedboost.models.predictors.categorical import Categorical
    from fedboost.models.predictors.ngram import NGram

    return (NGram if header.format == "ngram" else Categorical).from_bytes(body)
