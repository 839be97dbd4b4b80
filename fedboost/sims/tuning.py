"""Settings of the process that make simulated rounds quick, and the same on any machine."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from threadpoolctl import threadpool_limits

OBJECTS_A_COLLECTION = 10_000


def one_thread() -> Any:
    """Limit numerical libraries to a thread each: for good, or as a context manager.

    Clients' arrays are small, so more threads only fight each other, and change the last bits.
    """
    import_module("sklearn")  # a limit holds only for the libraries that are loaded by then
    return threadpool_limits(1)


@contextmanager
def rare_collections() -> Iterator[None]:
    """Let a round's messages come and go without waking the garbage collector.

    They hold no cycles. But they live long enough to set off passes over every object of the
    process, which took a seventh of a light round's time.
    """
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], OBJECTS_A_COLLECTION), *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
