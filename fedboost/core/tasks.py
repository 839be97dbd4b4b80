"""What differs between the kinds of problem, in one table."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from fedboost.core.losses import LOG_LOSS, SQUARED_LOSS, Loss


@dataclass(frozen=True)
class Task:
    loss: Loss
    forms: tuple[str, ...]  # the forms of clients' data that suit it
    sentence: str  # filled with the counts of a schema's labels and words
    supervised: bool = False  # whether each row has a target that its columns predict
    example: str = "row"  # what one score is about
    precision: str = "f8"  # of stored scores. Text has so many that it takes single precision
    metric: tuple[str, Callable[[float], float]] | None = None  # the loss, as people read it


TASKS = {
    "classification": Task(LOG_LOSS, ("labelled",), "classification with {labels:,} labels", True),
    "regression": Task(SQUARED_LOSS, ("labelled",), "regression", True, metric=("rmse", math.sqrt)),
    "density": Task(LOG_LOSS, ("symbols", "unlabelled"), "density estimation"),
    "text": Task(
        LOG_LOSS,
        ("text",),
        "next-word prediction over {words:,} words",
        example="word",
        precision="f4",
        metric=("perplexity", math.exp),
    ),
}
