"""Getting the whole pool to clients that keep it, each predictor once, within the budget."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from fedboost import protocol
from fedboost.core.arrays import Flags
from fedboost.predictors.pool import Pool
from fedboost.protocol import Fields
from fedboost.strategies.gathering import too_large


@dataclass
class Holdings:
    """What the server believes each client has."""

    briefed: Flags  # (clients,): the plan, and the catalogue of the pool
    lacks: Flags  # (clients, predictors)


class Courier:
    def __init__(
        self, names: Sequence[str], plan: bytes, pool: Pool, count: int | None, limit: int | None
    ) -> None:
        """A message may hold `count` predictors, or `limit` bytes."""
        self._places = {name: place for place, name in enumerate(names)}
        self._pool, self._count, self._limit = pool, count or len(pool), limit or np.inf
        keys = protocol.key_bytes(packed.key for packed in pool.packed)
        self._catalogue: Fields = {"catalogue": protocol.digest(plan, keys)}
        self._brief = {"plan": plan, "catalogue-keys": keys}
        self._sizes = np.array(pool.sizes) + 8 + protocol.FRAMING_A_PREDICTOR
        self._in_transit: dict[str, list[int]] = {}
        self.holdings = Holdings(np.zeros(len(names), bool), np.ones((len(names), len(pool)), bool))
        largest = int(self._sizes.argmax())
        if self._sizes[largest] > (room := self._room(self._catalogue)):
            needed = int(self._sizes[largest] + self._limit - room)
            raise too_large(pool.names[largest], pool.sizes[largest], limit, needed)

    def assume_held(self, holders: Collection[str], keys: Collection[int]) -> None:
        """Trust that these clients still have these predictors. One that does not will say so."""
        clients = [place for name, place in self._places.items() if name in holders]
        held = [place for place, packed in enumerate(self._pool.packed) if packed.key in keys]
        self.holdings.lacks[np.ix_(clients, held)] = False

    def holders(self) -> list[str]:
        return [name for name, at in self._places.items() if not self.holdings.lacks[at].any()]

    def request(self, name: str, kind: str, question: Fields) -> tuple[str, Fields]:
        """The next parcel for a client. The question rides with the last one, if it fits."""
        place, fields = self._places[name], dict(self._catalogue)
        if not self.holdings.briefed[place]:
            fields |= self._brief
        room = self._room(fields)
        parcel: list[int] = []
        lacking = np.flatnonzero(self.holdings.lacks[place]).tolist()
        for predictor in lacking:
            if len(parcel) < self._count and self._sizes[predictor] <= room:
                parcel.append(predictor)
                room -= self._sizes[predictor]
        self._in_transit[name] = parcel
        if parcel:
            packed = [self._pool.packed[predictor] for predictor in parcel]
            fields["keys"] = protocol.key_bytes(each.key for each in packed)
            fields["predictors"] = [each.payload for each in packed]
        fits = protocol.size_of(question) <= room or fields == self._catalogue
        if len(parcel) == len(lacking) and fits:
            return kind, fields | question
        return protocol.DELIVER, fields

    def receipt(self, name: str, fields: Fields) -> str:
        """Note what a reply says of the client's holdings: `lost`, `kept`, or `answered`."""
        place, holdings = self._places[name], self.holdings
        if "lost" in fields:
            holdings.briefed[place], holdings.lacks[place] = False, True
            return "lost"
        holdings.briefed[place] = True
        if "lacks" in fields:
            lacks = np.frombuffer(protocol.field(fields, "lacks", bytes), np.uint8)
            bits = np.unpackbits(lacks, count=len(self._pool))
            holdings.lacks[place] = bits
            return "lost"
        holdings.lacks[place, self._in_transit[name]] = False
        return "kept" if "kept" in fields else "answered"

    def _room(self, fields: Fields) -> float:
        return self._limit - protocol.framed_size(fields) - protocol.FIELD_NAMES
