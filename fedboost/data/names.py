"""The sorted names of a population too large for a list of them."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

MOST_IN_A_LIST = 100_000
LONGEST_PACKED = 64  # bytes: every packed name takes the room of the longest
NAMES_AT_A_TIME = 50_000


class Numbers(Sequence[str]):
    """The numbers from 0, padded with zeros so that they sort as text. None is stored."""

    def __init__(self, count: int) -> None:
        self._range = range(count)
        self._width = len(str(count - 1))

    def __len__(self) -> int:
        return len(self._range)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return [self[at] for at in self._range[place]]
        return str(self._range[place]).zfill(self._width)

    def __contains__(self, name: object) -> bool:
        digits = isinstance(name, str) and len(name) == self._width and name.isascii()
        return digits and str(name).isdigit() and int(str(name)) in self._range

    def index(self, name: Any, *_: Any) -> int:
        if name not in self:
            raise ValueError(name)
        return int(name)


class PackedNames(Sequence[str]):
    """Names as UTF-8 in one array, which sorts as the text does, in a fifth of a list's memory."""

    def __init__(self, names: Collection[str]) -> None:
        """Raises ValueError if a name cannot be packed."""
        self._packed = np.zeros(len(names), "S1")
        unread = iter(names)
        filled = 0
        while part := list(map(str.encode, islice(unread, NAMES_AT_A_TIME))):
            width = max(map(len, part))
            if width > LONGEST_PACKED or b"\0" in b"".join(part):
                raise ValueError("a name is too long, or holds the byte that pads them")
            if width > self._packed.itemsize:
                narrow = self._packed
                self._packed = np.zeros(len(names), f"S{width}")
                self._packed[:filled] = narrow[:filled]
                del narrow
            self._packed[filled : filled + len(part)] = part
            filled += len(part)
        self._packed = self._packed[:filled]
        self._packed.sort()

    def __len__(self) -> int:
        return len(self._packed)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return [name.decode() for name in self._packed[place].tolist()]
        return self._packed[place].decode()

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._place(name) >= 0

    def index(self, name: Any, *_: Any) -> int:
        if (place := self._place(name)) < 0:
            raise ValueError(name)
        return place

    def _place(self, name: str) -> int:
        # A longer key would have NumPy widen the whole array to compare it.
        key = np.array(name.encode(errors="replace"), self._packed.dtype)
        place = int(self._packed.searchsorted(key))
        return place if place < len(self) and self[place] == name else -1


class ListedNames(list[str]):
    """A sorted list, searched by halving."""

    def __contains__(self, name: object) -> bool:
        place = bisect_left(self, name) if isinstance(name, str) else len(self)
        return place < len(self) and self[place] == name

    def index(self, name: Any, *_: Any) -> int:
        if name not in self:
            raise ValueError(name)
        return bisect_left(self, name)


class NumberedClients(Mapping[str, Any]):
    """A user's sequence of clients, as a Mapping whose names are their numbers."""

    def __init__(self, clients: Any) -> None:
        self._clients = clients
        self.numbers = Numbers(len(clients))

    def __getitem__(self, name: str) -> Any:
        if name not in self.numbers:
            raise KeyError(name)
        return self._clients[int(name)]

    def __contains__(self, name: object) -> bool:
        return name in self.numbers

    def __iter__(self) -> Iterator[str]:
        return iter(self.numbers)

    def __len__(self) -> int:
        return len(self.numbers)


def numbered(clients: Any) -> Any:
    """A sequence of clients as a Mapping. Anything else stays as it is."""
    is_sequence = isinstance(clients, Sequence) and not isinstance(clients, str | bytes | tuple)
    return NumberedClients(clients) if is_sequence else clients


def numbers_of(clients: object) -> Numbers | None:
    """The names of clients that are numbered. A Mapping that wraps others passes them on."""
    numbers = getattr(clients, "numbers", None)
    return numbers if isinstance(numbers, Numbers) else None


def sorted_names(clients: Collection[str]) -> Sequence[str]:
    """Whatever its form, the result finds a name without a scan."""
    if numbers := numbers_of(clients):
        return numbers
    if len(clients) > MOST_IN_A_LIST:
        with suppress(ValueError):
            return PackedNames(clients)
    return ListedNames(sorted(clients))
