"""Who answered, who is still awaited, and when to give up on a client or on them all."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Generic

import numpy as np
from numpy.typing import NDArray

from fedboost.core.arrays import Flags, Ints
from fedboost.protocol.query import Reply
from fedboost.strategies.federation.accounts import all_failed

# A client has left for good after this many strikes in a row, or two that span the wait.
STRIKES = 21
STRIKES_AN_ERROR = 7


@dataclass
class Replies(Generic[Reply]):
    """What came of asking, by client. One that is in none of these was silent."""

    answers: dict[str, Reply] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    kept: set[str] = field(default_factory=set)  # they took a parcel, and have yet to be asked
    lost: set[str] = field(default_factory=set)  # they must be sent the pool again

    def lacking(self, names: Iterable[str]) -> list[str]:
        """Return those of these clients that gave no answer."""
        return [name for name in names if name not in self.answers]


@dataclass
class Attendance:
    """The progress of a sum over all clients, which may take several rounds. It is checkpointed."""

    present: Flags  # (clients,): not gone for good
    awaited: Flags  # (clients,): yet to answer the current query
    strikes: Ints  # (clients,)
    sums: NDArray[Any]  # over those who have answered it

    @classmethod
    def of(cls, count: int) -> "Attendance":
        return cls(np.ones(count, bool), np.ones(count, bool), np.zeros(count, int), np.empty(0))

    def begin_sum(self) -> None:
        """Await all clients that are present again."""
        self.awaited = self.present.copy()
        self.sums = np.empty(0)


class Patience:
    """The clocks behind giving up. They start again in a resumed run."""

    def __init__(self, wait: float) -> None:
        self._wait = wait
        self._silent_since: dict[str, float] = {}
        self._errors: dict[str, str] = {}
        self._empty_since = 0.0
        self.empty_rounds = 0  # in a row

    def has_left(
        self, name: str, place: int, strikes: Ints, replies: Replies[Any], asked_at: float
    ) -> bool:
        """Count a round in which a client gave no answer, and say whether it is gone."""
        heard = name in replies.kept or name in replies.lost
        if heard or not strikes[place]:
            self._silent_since.pop(name, None)
        if name in replies.kept:
            if strikes[place] < STRIKES_AN_ERROR:  # an earlier loss of its store still counts
                strikes[place] = 0
        elif heard or name in replies.errors:
            strikes[place] += STRIKES_AN_ERROR
        else:
            strikes[place] += 1
        waited = 0.0 if heard else time.monotonic() - self._silent_since.setdefault(name, asked_at)
        return bool(strikes[place] >= STRIKES or (strikes[place] >= 2 and waited > self._wait))

    def bear_silence(
        self, label: str, replies: Replies[Any], clients: int, asked_at: float
    ) -> None:
        """End a run of draws in which every client fails, but not one with a few poor rounds."""
        if not self.empty_rounds:
            self._errors = {}
            self._empty_since = asked_at
        self._errors |= replies.errors
        self.empty_rounds += 1
        rounds = self.empty_rounds
        seconds = time.monotonic() - self._empty_since
        failing = len(self._errors) >= min(clients, 30) and (rounds >= 3 or seconds > 5)
        if failing or rounds >= 200 or (rounds >= 5 and seconds > 120):
            raise all_failed(self._errors, f"by {label}")
