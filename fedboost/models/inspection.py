"""Walking through the objects that a fitted model is made of."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

Owners = tuple[Any, ...]  # the objects that hold a part, outermost first
_PLAIN = (str, int, float, type, ModuleType, type(None))


def objects_in(model: Any) -> Iterator[tuple[Any, Owners]]:
    """Yield every object in a model, itself too, with its owners. Plain data is left out."""
    waiting: list[tuple[Any, Owners]] = [(model, ())]
    seen: dict[int, Any] = {}
    while waiting:
        thing, owners = waiting.pop()
        if isinstance(thing, _PLAIN) or id(thing) in seen:
            continue
        seen[id(thing)] = thing
        if isinstance(thing, np.ndarray):
            thing = list(thing.flat) if thing.dtype == object else []
        if isinstance(thing, dict | list | tuple):
            items = thing.values() if isinstance(thing, dict) else thing
            waiting += [(item, owners) for item in items]
        else:
            yield thing, owners
            waiting.append((getattr(thing, "__dict__", None), (*owners, thing)))


def library_of(part: Any) -> str:
    """Return the top-level package of an object's class, such as "sklearn"."""
    return type(part).__module__.partition(".")[0]
