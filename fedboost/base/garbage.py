"""Keeping Python's garbage collector from passing over every object again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

OBJECTS_A_COLLECTION = 50_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """Collect garbage rarely inside the block, unless collection is off altogether.

    It is for a round's messages, and for importing large libraries. Neither leaves cycles, but
    their objects live long enough to set off passes over every object of the process. Those cost a
    seventh of a light round's time.
    """
    before = gc.get_threshold()
    if before[0]:
        gc.set_threshold(max(before[0], OBJECTS_A_COLLECTION), *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
