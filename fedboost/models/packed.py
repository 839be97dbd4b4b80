"""A predictor as it travels and is stored: a line of JSON, then the model in a safe format."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fedboost.base.errors import FedBoostError
from fedboost.models.header import Header, JointOrigin, Origin
from fedboost.models.large.parts import Place, places_of, remember

if TYPE_CHECKING:
    from fedboost.models.formats.base import Body, Format

__all__ = ["Header", "JointOrigin", "Origin", "Packed"]


@dataclass(frozen=True)
class Packed:
    """A predictor that was serialised once, and is forwarded unchanged.

    Holding one imports no model library: the model is loaded when it is first asked for.
    """

    payload: bytes
    # Of a stored skops model: the libraries' versions with which it was first saved.
    saved_with: Mapping[str, str] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, header: Header, body: "Body") -> "Packed":
        return cls(header.to_line() + body)

    @cached_property
    def header(self) -> Header:
        header = Header.model_validate_json(self.payload[: self.payload.index(b"\n")])
        _format_named(header.format)  # the name may come from a site, and it ends a file's name
        return header

    @property
    def format(self) -> "Format":
        return _format_named(self.header.format)

    @property
    def body(self) -> memoryview:
        """The model's own bytes, as a view that copies nothing."""
        return memoryview(self.payload)[self.payload.index(b"\n") + 1 :]

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.payload).digest()

    @property
    def model_digest(self) -> bytes:
        """The digest that it would have without any labels that a user has named for it."""
        if not self._has_named_labels:
            return self.digest
        hashed = hashlib.sha256(self.header.model_copy(update={"labels": ()}).to_line())
        hashed.update(self.body)
        return hashed.digest()

    @cached_property
    def key(self) -> int:
        """The start of the digest, by which the server and the sites refer to the predictor."""
        return int.from_bytes(self.digest[:8])

    @property
    def needs(self) -> dict[str, str]:
        """The versions of libraries to record with it, since only those are sure to load it."""
        return dict(self.saved_with) or self.format.versions_needed(self.header, self.body)

    @cached_property
    def model(self) -> Any:
        from fedboost.models.formats.versions import mismatches

        mismatch = mismatches(self.saved_with)
        likely_cause = f"; it {mismatch}" if mismatch else ""
        try:
            model = self.format.load(self.header, self.body)
            if self._has_named_labels:
                model.name_labels(self.header.labels)
            return model
        except FedBoostError as error:
            raise FedBoostError(f"{error}{likely_cause}") from error
        except Exception as error:  # each library fails on damaged bytes in ways of its own
            problem = f"it cannot be loaded ({type(error).__name__}: {error})"
            raise FedBoostError(problem + likely_cause) from error

    @property
    def is_costly(self) -> bool:
        """Whether scoring takes so long that no row should be scored before it is asked for."""
        return bool(self.header.parts) or self.format.is_costly

    @property
    def _has_named_labels(self) -> bool:
        return bool(self.header.labels) and self.format.may_number_labels

    def __repr__(self) -> str:
        return f"Packed({self.header.format}, {len(self.payload):,} bytes)"

    def __reduce__(self) -> tuple[Any, ...]:
        """Give a worker process the bytes and where the parts lie, but never the live model."""
        return _in_a_worker, (self.payload, places_of(self.header.parts))


def _format_named(name: str) -> "Format":
    from fedboost.models.formats import format_named  # which imports pandas and scikit-learn

    return format_named(name)


def _in_a_worker(payload: bytes, places: Mapping[str, Place]) -> Packed:
    remember(places)
    return Packed(payload)
