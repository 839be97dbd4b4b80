"""The questions that agree on the intervals of a survival run. Neither holds an event's time."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedboost.base.refusals import Reason, Refusal
from fedboost.core.arrays import Floats
from fedboost.core.life_table import Exits
from fedboost.protocol.query import ArraySum
from fedboost.protocol.site.view import Site

MOST_PIECES = 4096


@dataclass
class CountExits(ArraySum):
    """In each piece of time: the persons with an event, or all whose follow-up ended there."""

    kind = "query.fedboost_exits"
    ends: Floats
    of_events: int

    def length(self) -> int:
        return len(self.ends)

    def values(self, site: Site) -> Floats:
        from fedboost.data.client_rows import ClientRows
        from fedboost.data.persons import with_persons

        rows = ClientRows.training(with_persons(site.data()))
        return self.by_piece(np.asarray(rows.y), rows.persons)

    def by_piece(self, y: Floats, persons: NDArray[np.uint64] | None = None) -> Floats:
        exits = _exits(y, self.ends)
        counts = exits.is_event | (not self.of_events)
        places = exits.intervals[counts]
        if persons is not None:
            places = np.unique([places.astype(np.uint64), persons[counts]], axis=1)[0].astype(int)
        return np.bincount(places, minlength=self.length()).astype(float)


@dataclass
class TabulateExits(ArraySum):
    """The rows, and then `Exits.sums` in the agreed intervals."""

    kind = "query.fedboost_life_table"
    ends: Floats

    def length(self) -> int:
        return 1 + 3 * len(self.ends)

    def values(self, site: Site) -> Floats:
        from fedboost.data.client_rows import ClientRows

        rows = ClientRows.training(site.data())
        sums = _exits(np.asarray(rows.y), self.ends).sums(rows.counts, len(self.ends))
        return np.append(len(rows), sums)


def _exits(y: Floats, ends: Floats) -> Exits:
    ascend = (np.diff(ends, prepend=0) > 0).all()
    if not (y.shape[1:] == (2,) and 0 < len(ends) <= MOST_PIECES and ascend):
        raise Refusal(Reason.QUESTION, "it is about times to an event")
    return Exits.of(y, ends)
