"""The questions by which a client comes to have the parts of large models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import ValidationError

from fedboost.core.arrays import Floats, Ints
from fedboost.models.header import Part
from fedboost.protocol.messages import Malformed, Receipt
from fedboost.protocol.query import Query
from fedboost.protocol.site.view import Site


def label_of(part: Part) -> str:
    """Return how a message names a part."""
    return f"{part.sha256}:{part.size}"


@dataclass
class PartsHeld:
    sizes: bytes  # how much the client has of each part
    shares_files: int | None = None  # see `Shelf`

    @property
    def held(self) -> Ints:
        return np.frombuffer(self.sizes, "<i8")


@dataclass
class ListParts(Query[PartsHeld]):
    """How much a client has of each of some parts."""

    kind = "query.fedboost_parts"
    reply = PartsHeld
    public = True
    parts: list[str]

    def answer(self, site: Site) -> PartsHeld:
        held = [site.shelf.bytes_held(_part(label)) for label in self.parts]
        return PartsHeld(np.array(held, "<i8").tobytes(), 1 if site.shelf.shares_files else None)

    def check(self, reply: PartsHeld, client: str, sizes: Floats | None) -> None:
        if len(reply.sizes) != 8 * len(self.parts) or reply.held.min() < 0:
            raise Malformed("it does not give a size for each part")


@dataclass
class SendPart(Query[Receipt]):
    """A piece of a part."""

    kind = "train.fedboost_part"
    reply = Receipt
    public = True
    part: str
    start: int
    piece: bytes

    def answer(self, site: Site) -> Receipt:
        site.shelf.keep(_part(self.part), self.start, self.piece)
        return Receipt(kept=1)


def parts_named(query: Query[Any]) -> list[str]:
    """Return the labels of the parts that a query asks about, or brings."""
    if isinstance(query, SendPart):
        return [query.part]
    return query.parts if isinstance(query, ListParts) else []


def _part(label: str) -> Part:
    sha256, _, size = label.partition(":")
    try:
        return Part.model_validate({"name": "part", "sha256": sha256, "size": size})
    except ValidationError:
        raise Malformed("it names no part") from None
