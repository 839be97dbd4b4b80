"""Getting the whole pool to clients that keep it, each predictor once, within the budget."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from fedboost import protocol
from fedboost.core.arrays import Flags
from fedboost.errors import FedBoostError
from fedboost.plan import digest
from fedboost.predictors.pool import Pool
from fedboost.protocol import Fields, Parcel, Receipt, encode
from fedboost.queries.setup import Deliver


@dataclass
class Holdings:
    """What the server believes each client has. It is checkpointed."""

    briefed: Flags  # (clients,): the plan, and the catalogue of the pool
    held: Flags  # (clients, predictors)


class Delivery:
    def __init__(
        self, names: Sequence[str], plan: bytes, pool: Pool, count: int | None, limit: int | None
    ) -> None:
        """A message may hold `count` predictors, or `limit` bytes."""
        self._places = {name: place for place, name in enumerate(names)}
        self._plan, self._pool, self._count, self._limit = plan, pool, count or len(pool), limit
        self._keys = protocol.key_bytes(packed.key for packed in pool.packed)
        self._catalogue = digest(plan, self._keys)
        self._sizes = np.array(pool.sizes) + 8 + protocol.FRAMING_A_PREDICTOR
        self._in_transit: dict[str, list[int]] = {}
        self.holdings = Holdings(
            np.zeros(len(names), bool), np.zeros((len(names), len(pool)), bool)
        )

    def check_budget(self) -> None:
        largest, room = self._sizes.max(), self._room(Parcel(catalogue=self._catalogue))
        if self._limit and largest > room:
            raise too_large(self._pool, self._limit, int(largest + self._limit - room))

    def assume_held(self, holders: Collection[str], keys: Collection[int]) -> None:
        """Trust that these clients still have these predictors. One that does not will say so."""
        clients = [place for name, place in self._places.items() if name in holders]
        held = [place for place, packed in enumerate(self._pool.packed) if packed.key in keys]
        self.holdings.held[np.ix_(clients, held)] = True

    def holders(self) -> list[str]:
        return [name for name, at in self._places.items() if self.holdings.held[at].all()]

    def enclose(self, name: str, kind: str, query: Fields) -> tuple[str, Fields]:
        """The next parcel for a client. The query rides with the last one, if it fits."""
        place, parcel = self._places[name], Parcel(catalogue=self._catalogue)
        if not self.holdings.briefed[place]:
            parcel.plan, parcel.catalogue_keys = self._plan, self._keys
        room, lacking = self._room(parcel), np.flatnonzero(~self.holdings.held[place]).tolist()
        chosen = self._in_transit[name] = []
        for predictor in lacking:
            if len(chosen) < self._count and self._sizes[predictor] <= room:
                chosen.append(predictor)
                room -= self._sizes[predictor]
        if chosen:
            parcel.keys = protocol.key_bytes(self._pool.packed[at].key for at in chosen)
            parcel.predictors = [self._pool.packed[at].payload for at in chosen]
        fits = protocol.size_of(query) <= room or not (chosen or parcel.plan)
        if len(chosen) == len(lacking) and fits:
            return kind, encode(parcel) | query
        return Deliver.kind, encode(parcel)

    def note(self, name: str, receipt: Receipt) -> None:
        place, holdings = self._places[name], self.holdings
        holdings.briefed[place] = not receipt.lost
        if receipt.lost:
            holdings.held[place] = False
        elif receipt.lacks:
            bits = np.unpackbits(np.frombuffer(receipt.lacks, np.uint8), count=len(self._pool))
            holdings.held[place] = bits == 0
        else:
            holdings.held[place, self._in_transit[name]] = True

    def _room(self, parcel: Parcel) -> float:
        return (self._limit or np.inf) - protocol.framed_size(encode(parcel)) - protocol.FIELD_NAMES


def too_large(pool: Pool, budget: int, needed: int) -> FedBoostError:
    size, name = max(zip(pool.sizes, pool.names, strict=True), key=lambda pair: pair[0])
    return FedBoostError(
        f"predictor {name!r} takes {size:,} bytes, too many for a budget of {budget:,}; "
        f"it needs a budget of at least {needed // 1000 + 1}kB"
    )
