"""Looking inside a model."""

from collections.abc import Iterator
from typing import Any

import numpy as np


def parts(thing: Any, owners: tuple[Any, ...] = ()) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Every object in a model, itself too, each with those that hold it, outermost first."""
    if isinstance(thing, np.ndarray):
        thing = thing.ravel().tolist() if thing.dtype == object else None
    if isinstance(thing, dict | list | tuple):
        for item in thing.values() if isinstance(thing, dict) else thing:
            yield from parts(item, owners)
    elif not isinstance(thing, str | int | float | type | None) and all(
        thing is not owner for owner in owners
    ):
        yield thing, owners
        yield from parts(getattr(thing, "__dict__", None), (*owners, thing))
