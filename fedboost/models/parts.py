"""Looking inside a model."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

Owners = tuple[Any, ...]  # the objects that hold a part, outermost first
_PLAIN = (str, int, float, type, ModuleType, type(None))


def parts(model: Any) -> Iterator[tuple[Any, Owners]]:
    """Every object in a model, itself too, with its owners. Plain data is left out."""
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
            waiting += [(x, owners) for x in (thing.values() if isinstance(thing, dict) else thing)]
        else:
            yield thing, owners
            waiting.append((getattr(thing, "__dict__", None), (*owners, thing)))


def library_of(part: Any) -> str:
    return type(part).__module__.partition(".")[0]
