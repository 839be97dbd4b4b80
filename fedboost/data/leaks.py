"""Finding columns that would not be known when the model is used."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedboost.core.arrays import Flags, Floats, Ints
from fedboost.data.client_rows import ClientRows
from fedboost.data.identifiers import name_words
from fedboost.data.inputs import Batch, conform
from fedboost.data.schema import Schema
from fedboost.data.target import possible_columns

TELLING_SHARE = 0.85
PURE = 0.98  # the share of the marked rows that must have one label,
MARKED_SHARE = 0.25  # and of that label's rows that must be marked
_FEWEST_ROWS = 30
_FEWEST_MARKED = 20
_SPAN = "time|days?|weeks?|months?|years?|duration"
_TIME = re.compile(rf"(obs |observation |[dt] ?)?({_SPAN})( (in )?({_SPAN}))?|t")
_FOLLOW_UP = re.compile(
    rf"(.* )?follow ?up( ({_SPAN}))*|tte|"
    rf"(fu|surv|survival|os|pfs|dfs|rfs|event|censoring) ?({_SPAN})( .*)?|"
    rf"({_SPAN}) (to|until) (death|event|relapse|recurrence|progression|failure|last .*)"
)
_EVENT = re.compile(
    r"\b(death|dead|died|deceased|event|status|censor\w*|relapse\w*|recurrence|mortality|survived)\b"
)


def leaks(schema: Schema, parts: Sequence[ClientRows]) -> Iterator[str]:
    """Yield a sentence on each column in use that gives away the target, or one of its labels."""
    if not schema.family.supervised or sum(map(len, parts)) < _FEWEST_ROWS:
        return
    parts = [part.one_each() for part in parts]  # or whatever tells persons apart would tell
    # Rows with equal values must meet in no telling order, such as a file sorted by its target.
    order = np.argsort(np.concatenate([part.hashes for part in parts]))
    batch = Batch.joined([conform(part, schema) for part in parts])
    y = np.asarray(batch.y)[order]
    labels = [f"the label {label!r}" for label in schema.labels]
    if y.ndim == 2:  # a time, and an event
        y = y[:, 1].astype(np.int64)
        labels = ["censoring", "the event"]
    table = batch.inputs.encoded(schema.features)[order]
    for (name, kind), values in zip(schema.features, table.T, strict=True):
        absent = values == -1 if kind == "category" else np.isnan(values)
        advice = f"Unless it is known when you predict, use --drop {name!r}."
        share = explained_share(values, y)
        if share >= TELLING_SHARE:
            yield (
                f"Column {name!r} gives the target away: alone, it explains {share:.0%} of it. "
                f"{advice}"
            )
        elif labels and (told := _label_told(values, absent, y)):
            yield (
                f"Column {name!r} gives {labels[told[0]]} away: it marks "
                f"{told[1]:.0%} of those rows, and hardly any other. {advice}"
            )


def _label_told(values: Floats, absent: Flags, y: Ints) -> tuple[int, float] | None:
    """Find a label that goes with one value, or with having any, and its share of marked rows."""
    distinct, sizes = np.unique(values[~absent], return_counts=True)
    label_rows = np.bincount(y[y >= 0])
    least = max(_FEWEST_MARKED, MARKED_SHARE * label_rows[label_rows > 0].min())
    for marked in (absent, ~absent, *(values == value for value in distinct[sizes >= least])):
        found = np.bincount(y[marked & (y >= 0)], minlength=len(label_rows))
        label = int(found.argmax())
        is_pure = found[label] >= max(_FEWEST_MARKED, PURE * found.sum())
        is_minor = 2 * label_rows[label] < label_rows.sum()
        share = found[label] / max(label_rows[label], 1)
        if is_pure and is_minor and share >= MARKED_SHARE:
            return label, float(share)
    return None


def follow_up(schema: Schema, dropped: Sequence[str]) -> Iterator[str]:
    """Yield a sentence on each column that looks like the time to an event, or of follow-up."""
    numbers = [name for name, kind in schema.features if kind == "number"]
    target = schema.target
    outcome = name_words(possible_columns(target)[-1]) if target else ""
    if schema.family.has_event:
        for name in numbers:
            words = name_words(name)
            if _FOLLOW_UP.fullmatch(words) or (_TIME.fullmatch(words) and _EVENT.search(outcome)):
                yield (
                    f"Column {name!r} looks like follow-up time, which is not known when you "
                    f"predict. If so, use --drop {name!r}, and a target that says whether the "
                    "event came within a time for which all were followed. Or model the time "
                    f"itself, with --target {name!r} --event {target!r}."
                )
    elif schema.family.target_type == "numbers":
        names = [*dropped, *(column.name for column in schema.columns)]
        events = [name for name in names if _EVENT.search(name_words(name))]
        if _FOLLOW_UP.fullmatch(outcome) or (_TIME.fullmatch(outcome) and events):
            yield (
                f"The target {target!r} looks like follow-up time. Where follow-up ended before "
                "the event, the true time is longer, and the model will predict too little. "
                "If so, name the column of events with --event."
            )


def explained_share(values: NDArray[Any], y: NDArray[Any]) -> float:
    """Return how much better than chance a target is told by its neighbour in the order of values.

    It is 0 for an unrelated column and near 1 if the target is any function of it. For a float
    target it estimates R²; other targets are labels.
    """
    y = y[np.argsort(values, kind="stable")]
    if y.dtype.kind == "f":
        differing = np.mean(np.diff(y) ** 2)
        by_chance = 2 * y.var()
    else:
        shares = np.unique(y, return_counts=True)[1] / len(y)
        differing = np.mean(y[1:] != y[:-1])
        by_chance = 1 - np.sum(shares**2)
    return float(1 - differing / by_chance) if by_chance else 0.0
