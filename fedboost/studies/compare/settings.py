"""Which of an experiment's settings a comparison takes."""

from pathlib import Path
from typing import Any

from fedboost.base.config import Experiment, Running, Simulating
from fedboost.base.errors import FedBoostError

# The comparison sets these itself, or has no use for them.
FIXED = {
    "strategy",
    "method",
    "sampling",
    "step_size",
    "divergence",
    "joint",
    "sites",
    "wait",
    "cache",
    "secure",
    "epsilon",
    "delta",
    "colluding",
    "weight",
    "exposure",
    "event",
    "class_weight",
    "loss",
    "start_from",
    "out",
    "overwrite",
    "resume",
    *Simulating.model_fields,
    *Running.model_fields,
} - {"rounds"}


def comparable(file: Path | None, flags: dict[str, Any], out: Path) -> Experiment:
    """Return the experiment with the `FIXED` settings at their defaults, or raise if unfit."""
    from fedboost.server.experiment import resolve

    settings = resolve(file, flags | {"joint": False})
    if settings.mode.only_sums:
        raise FedBoostError("a comparison pools the rows, so it takes neither secure nor epsilon")
    if settings.weight or settings.class_weight or settings.exposure:
        raise FedBoostError("a comparison takes no weights or exposures, as some baselines cannot")
    if settings.event:
        raise FedBoostError("a comparison takes no times to an event, as its baselines cannot")
    if settings.loss:
        raise FedBoostError("a comparison takes no loss, since its baselines have their own")
    defaults = {name: getattr(Experiment(), name) for name in FIXED}
    return settings.model_copy(update=defaults | {"out": out, "importance": 0})
