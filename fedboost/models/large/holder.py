"""The one backbone that a process holds in memory. To load another lets go of it first."""

import gc
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Loaded = TypeVar("Loaded")

_held: dict[Hashable, Any] = {}
_lock = threading.RLock()


@contextmanager
def holding(key: Hashable, load: Callable[[], Loaded]) -> Iterator[Loaded]:
    """Yield the backbone of this key, which is loaded unless it was the last to be used."""
    with _lock:
        if key not in _held:
            release()
            _held[key] = load()
        yield _held[key]


def release() -> None:
    """Let go of the backbone, if one is held."""
    with _lock:
        if _held:
            _held.clear()
            gc.collect()  # a network's layers refer to each other
