"""Getting predictors to clients that keep them, each once, within the budget."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Flags, Floats, Ints
from fedboost.core.sampling import fitting
from fedboost.models.pool import Pool
from fedboost.protocol.messages import (
    FIELD_NAMES,
    FRAMING_A_PREDICTOR,
    Fields,
    Parcel,
    Receipt,
    bits,
    encode,
    framed_size,
    key_bytes,
    size_of,
)
from fedboost.protocol.queries.setup import Deliver, Piece
from fedboost.protocol.site.view import key_name
from fedboost.runs.plan import digest

_BESIDE = 8 + FRAMING_A_PREDICTOR  # bytes that go with each predictor


@dataclass
class Holdings:
    """What the server believes each client has. It is checkpointed."""

    briefed: Flags  # (clients,): the plan, and the catalogue of the pool
    held: Flags  # (clients, predictors)
    begun: Ints  # (clients,): bytes of the joint model that is on its way in pieces
    dropped: Flags | None = None  # with a limited cache: scored, but not kept


class Delivery:
    def __init__(
        self,
        names: Sequence[str],
        plan: bytes,
        pool: Pool,
        count: int | None,
        limit: int | None,
        taken: int = 0,
    ) -> None:
        """A message may hold `count` predictors, or `limit` bytes, of which some are `taken`."""
        self._taken = taken + FIELD_NAMES
        self._places = {name: place for place, name in enumerate(names)}
        self._plan = plan
        self._pool = pool
        self._count = count or len(pool)
        self._limit = limit
        self._keys = key_bytes(packed.key for packed in pool.packed)
        self._catalogue = digest(plan, self._keys)
        self._sizes = np.array(pool.sizes) + _BESIDE
        self._in_transit: dict[str, list[int]] = {}
        self._reached: dict[str, int] = {}  # where the pieces in transit end
        self._cache: tuple[Floats, float] | None = None
        self._passing: dict[str, Ints] = {}  # in transit, to be scored and dropped
        self.holdings = Holdings(
            np.zeros(len(names), bool),
            np.zeros((len(names), len(pool)), bool),
            np.zeros(len(names), int),
        )

    def check_budget(self) -> None:
        """Raise if a predictor fits in no message.

        A joint model's size is not the user's choice, so it alone may go in pieces.
        """
        whole = Pool({name: each for name, each in self._pool.items() if not each.header.joint})
        largest = max(whole.sizes, default=0) + _BESIDE
        room = self._room(Parcel(catalogue=self._catalogue))
        if self._limit and largest > room:
            raise too_large(whole, self._limit, int(largest + self._limit - room))

    def limit_caches(self, sizes: Floats, room: float) -> None:
        """Let a client keep only so much room's worth of predictors between rounds. Scores stay."""
        self._cache = sizes, room
        self.holdings.dropped = np.zeros_like(self.holdings.held)

    def assume_held(self, holders: Collection[str], keys: Collection[int]) -> None:
        """Trust that these clients still have these predictors. One that does not will say so."""
        clients = [place for name, place in self._places.items() if name in holders]
        held = [place for place, packed in enumerate(self._pool.packed) if packed.key in keys]
        self.holdings.held[np.ix_(clients, held)] = True

    def holders(self) -> list[str]:
        return [name for name, at in self._places.items() if self.holdings.held[at].all()]

    def held_by(self, name: str) -> Flags:
        return np.asarray(self.holdings.held[self._places[name]])

    def scored_by(self, name: str) -> Flags:
        dropped = self.holdings.dropped
        held = self.held_by(name)
        return held if dropped is None else held | dropped[self._places[name]]

    def scored_among(self, names: Sequence[str]) -> Callable[[int], Flags]:
        """Return `scored_by` as a function of a client's place among these names."""
        return lambda place: self.scored_by(names[place])

    def scored_by_all(self, names: Sequence[str]) -> Flags:
        return np.asarray(np.all([self.scored_by(name) for name in names], axis=0))

    def enclose_draw(self, name: str, judged: Ints) -> Fields:
        """Return a parcel of the judged predictors that a client has not scored.

        They count as there only once it replies.
        """
        parcel = self._opened(name)
        lacking = judged[~self.scored_by(name)[judged]]
        parcel.judged = bits(judged, len(self._sizes))
        self._fill(parcel, lacking.tolist())
        if self._cache:
            sizes, room = self._cache
            held = self.held_by(name)
            fits = fitting(sizes[lacking], room - float(sizes @ held))
            self._passing[name] = lacking[~fits]
            lacking = lacking[fits]
            parcel.keeps = bits(np.append(np.flatnonzero(held), lacking), len(held))
        self._in_transit[name] = lacking.tolist()
        return encode(parcel)

    def enclose(self, name: str, kind: str, query: Fields) -> tuple[str, Fields]:
        """Return the next message for a client. The query rides with the last one, if it fits."""
        parcel = self._opened(name)
        room = self._room(parcel)
        lacking = np.flatnonzero(~self.held_by(name)).tolist()
        chosen = self._in_transit[name] = []
        self._reached.pop(name, None)
        for predictor in lacking:
            if len(chosen) < self._count and self._sizes[predictor] <= room:
                chosen.append(predictor)
                room -= self._sizes[predictor]
        if lacking and not (chosen or parcel.plan) and self._pool.packed[lacking[0]].header.joint:
            return Piece.kind, encode(parcel) | encode(self._piece(name, lacking[0], int(room)))
        self._fill(parcel, chosen)
        fits = size_of(query) <= room or not (chosen or parcel.plan)
        if len(chosen) == len(lacking) and fits:
            return kind, encode(parcel) | query
        return Deliver.kind, encode(parcel)

    def note(self, name: str, receipt: Receipt) -> None:
        """Update what a client holds, now that it has replied."""
        place = self._places[name]
        holdings = self.holdings
        holdings.briefed[place] = not receipt.lost
        holdings.begun[place] = 0
        passing = self._passing.pop(name, np.empty(0, np.int64))
        if holdings.dropped is not None:
            holdings.dropped[place, passing] = True
            holdings.dropped[place] &= not (receipt.lost or receipt.lacks)
        if receipt.lost:
            holdings.held[place] = False
        elif receipt.lacks:
            bits = np.unpackbits(np.frombuffer(receipt.lacks, np.uint8), count=len(self._pool))
            holdings.held[place] = bits == 0
        else:
            holdings.held[place, self._in_transit[name]] = True
            holdings.begun[place] = self._reached.pop(name, 0)

    def _opened(self, name: str) -> Parcel:
        parcel = Parcel(catalogue=self._catalogue)
        if not self.holdings.briefed[self._places[name]]:
            parcel.plan = self._plan
            parcel.catalogue_keys = self._keys
        return parcel

    def _fill(self, parcel: Parcel, predictors: list[int]) -> None:
        if predictors:
            parcel.keys = key_bytes(self._pool.packed[at].key for at in predictors)
            parcel.predictors = [self._pool.packed[at].payload for at in predictors]

    def _piece(self, name: str, predictor: int, room: int) -> Piece:
        packed = self._pool.packed[predictor]
        start = int(self.holdings.begun[self._places[name]])
        end = start + room
        if end < len(packed.payload):
            self._reached[name] = end
        else:
            self._in_transit[name] = [predictor]
        return Piece(key_name(packed.key), start, packed.payload[start:end])

    def _room(self, parcel: Parcel) -> float:
        return (self._limit or np.inf) - framed_size(encode(parcel)) - self._taken


def too_large(pool: Pool, budget: int, needed: int) -> FedBoostError:
    size, name = max(zip(pool.sizes, pool.names, strict=True), key=lambda pair: pair[0])
    return FedBoostError(
        f"predictor {name!r} takes {size:,} bytes, too many for a budget of {budget:,}; "
        f"it needs a budget of at least {needed // 1000 + 1}kB"
    )
