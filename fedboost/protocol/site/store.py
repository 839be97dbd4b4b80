"""What a site keeps between messages, and the form of store that keeps it in memory.

All of it can be sent or worked out again, so the form of a store never changes a result. The form
that keeps files is `fedboost.client.folder_store`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fedboost.core.arrays import Floats
from fedboost.core.losses import Examples
from fedboost.models.packed import Packed

if TYPE_CHECKING:
    from fedboost.models.joint import Participant

Scored = tuple[Examples, Floats]  # a site's weighing rows, and some predictors' scores on them


class Store(ABC):
    """What one site keeps under one plan."""

    pool: Mapping[int, Packed]  # the predictors that are at hand, by key
    may_lack = False  # whether a predictor may be missing from `pool` until it is required

    @abstractmethod
    def require(self, keys: Sequence[int]) -> None:
        """Bring these predictors into `pool`, or raise `Lacking` to have the server send them."""

    @abstractmethod
    def scored(self, keys: Sequence[int], work_out: Callable[[Sequence[int]], Scored]) -> Scored:
        """Return these predictors' scores. `work_out` is called for any that are not stored."""

    @abstractmethod
    def take_participant(self) -> "Participant | None":
        """Return the site's part in the joint fit, as it was last kept."""

    @abstractmethod
    def keep_participant(self, participant: "Participant") -> None:
        """Keep the site's part in the joint fit for the next message."""

    @abstractmethod
    def drop_participant(self) -> None:
        """Forget the site's part in the joint fit, which holds a copy of its rows."""

    @abstractmethod
    def keep_piece(self, key: int, start: int, data: bytes) -> None:
        """Keep part of something that is too large for one message."""

    @abstractmethod
    def take_pieces(self, key: int) -> bytes:
        """Remove the pieces that were kept, and return them joined."""


@dataclass
class Memory:
    """What one process holds for all the sites that it serves."""

    pool: dict[int, Packed] = field(default_factory=dict)
    participants: dict[tuple[str, bytes | None], "Participant"] = field(default_factory=dict)
    pieces: dict[str, bytes] = field(default_factory=dict)  # by site


class MemoryStore(Store):
    """One site's part of a `Memory`. A site that keeps nothing takes up no room in it."""

    def __init__(self, memory: Memory, name: str = "", plan: bytes | None = None) -> None:
        self.pool = memory.pool
        self._memory = memory
        self._name = name
        self._plan = plan

    def require(self, keys: Sequence[int]) -> None:
        """Do nothing, since a pool in memory is whole from the start."""

    def scored(self, keys: Sequence[int], work_out: Callable[[Sequence[int]], Scored]) -> Scored:
        """Keep no second copy, since scores stay in memory beside the rows."""
        return work_out(keys)

    def take_participant(self) -> "Participant | None":
        return self._memory.participants.pop((self._name, self._plan), None)

    def keep_participant(self, participant: "Participant") -> None:
        self._memory.participants[self._name, self._plan] = participant

    def drop_participant(self) -> None:
        self.take_participant()

    def keep_piece(self, key: int, start: int, data: bytes) -> None:
        if key not in self.pool:
            pieces = self._memory.pieces
            pieces[self._name] = pieces.get(self._name, b"")[:start] + data

    def take_pieces(self, key: int) -> bytes:
        return self._memory.pieces.pop(self._name, b"")


def key_name(key: int) -> str:
    """Return the name by which a client refers to a predictor. It is told no other."""
    return f"{key:016x}"
