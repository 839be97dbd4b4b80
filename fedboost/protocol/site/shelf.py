"""Where a site has the parts of large models."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from fedboost.models.header import Part
from fedboost.models.large.parts import files_in, first_holding


class Shelf(ABC):
    """The parts that one site has, or is being sent."""

    # Whether the site reads the server's own files, so that sending is only counted.
    shares_files: ClassVar[bool] = False

    @abstractmethod
    def bytes_held(self, part: Part) -> int:
        """Return how much of a part the site has, from its start. All means that it is sound."""

    @abstractmethod
    def keep(self, part: Part, start: int, piece: bytes) -> None:
        """Keep a piece of a part, and check the whole once it has come."""


class SimulatedShelf(Shelf):
    """The shelf of simulated clients, who count as having only the parts in some folders."""

    shares_files = True

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self._folders = folders
        self._held: dict[Part, int] = {}

    def bytes_held(self, part: Part) -> int:
        if part not in self._held:
            self._held[part] = part.size if first_holding(part, files_in(self._folders)) else 0
        return self._held[part]

    def keep(self, part: Part, start: int, piece: bytes) -> None:
        """Do nothing, since the part is on this machine already."""
