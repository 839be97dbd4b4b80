"""The families that `task=` can name. A name from the server never causes an import."""

import inspect
from typing import Any, TypeVar

from fedboost.base.errors import FedBoostError, listing
from fedboost.core.families.family import Family, TargetType

Kind = TypeVar("Kind", bound=type[Family])

FAMILIES: dict[str, type[Family]] = {}  # by task


def register_family(kind: Kind) -> Kind:
    """Make a family known by its task, and return it, so that this can decorate the class.

    A class takes the place of an earlier one of its own name, as when a notebook's cell runs again.
    """
    task = getattr(kind, "task", None)
    if not (isinstance(task, str) and task.isascii() and task.isidentifier()):
        raise FedBoostError(f"{kind.__name__} needs a `task` of one word")
    if inspect.isabstract(kind):
        raise FedBoostError(f"{kind.__name__} lacks {listing(sorted(kind.__abstractmethods__))}")
    holder = FAMILIES.get(task, kind)
    if holder.__name__ != kind.__name__:
        raise FedBoostError(f"the task {task} has a family already: {holder.__name__}")
    FAMILIES[task] = kind
    return kind


def check_task(name: str) -> str:
    """Return the name of a task, or raise if no family has it."""
    if name not in FAMILIES:
        raise FedBoostError(f"task: should be one of {listing(sorted(FAMILIES), 20)}, not {name!r}")
    return name


def family_of(task: str, labels: int = 0, **facts: Any) -> Family:
    """Return the family of a task, for data with so many labels and other fields of `Family`.

    Where there is a schema, use its `family`, which knows them all.
    """
    kind = FAMILIES[check_task(task)].variant(labels, facts.get("words", 0))
    return kind(labels, **facts)


def target_type_of(task: str | None) -> TargetType | None:
    """Return what a task's target is read as, or None if the task is yet to be guessed."""
    return None if task is None else family_of(task).target_type
