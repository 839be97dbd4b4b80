"""The families by task, for callers that do not yet take theirs from a schema."""

from collections.abc import Callable
from dataclasses import dataclass

from fedboost.core.families import family_of
from fedboost.core.losses import Loss


@dataclass(frozen=True)
class Task:
    loss: Loss
    forms: tuple[str, ...]
    supervised: bool
    example: str
    precision: str
    metric: tuple[str, Callable[[float], float]] | None


class _Tasks:
    def __getitem__(self, task: str) -> Task:
        family = family_of(task)
        metrics = ((each.key, each.from_loss) for each in family.figures if each.from_loss)
        return Task(
            family.loss,
            family.forms,
            family.supervised,
            family.example,
            family.precision,
            next(metrics, None),
        )


TASKS = _Tasks()
