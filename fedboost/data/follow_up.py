"""Reading how long each row was followed, and whether that ended in the event."""

import re

import numpy as np
import pandas as pd

from fedboost.base.errors import FedBoostError, listing
from fedboost.core.arrays import Flags, Floats
from fedboost.core.life_table import LONGEST_TIME
from fedboost.data.event import ANSWERS
from fedboost.data.identifiers import name_words
from fedboost.data.tables.columns import ColumnReader
from fedboost.data.target import read_target, target_parts
from fedboost.data.values import as_category, value_key

_CENSORED = {*(denial for denial, _ in ANSWERS), "censored", "alive", "living"} - {"-1", "-"}
_EVENTS = {*(yes for _, yes in ANSWERS), "event", "dead", "death", "deceased", "died"}
_MARKS_CENSORING = re.compile(r"\b(censor\w*|cens|cnsr|alive|living|surviv(ed|or))\b")


def read_follow_up(reader: ColumnReader, target: str, event: str) -> tuple[Floats, Flags]:
    """Return rows of (time, event), and which rows have both."""
    cells = reader.cells
    name, sign, _ = target_parts(cells, target)
    if sign:
        raise FedBoostError(f"with --event, --target is a column of times, not {target!r}")
    if target_parts(cells, event, "--event")[0] == name:
        raise FedBoostError(f"column {name!r} cannot be both --target and --event")
    times = np.asarray(reader.read(name, "number"))
    wrong = (times < 0) | (times > LONGEST_TIME)
    if wrong.any():
        problem = f"a time to an event must be from 0 to {LONGEST_TIME:.0e}"
        raise cells.fault(int(wrong.argmax()), name, problem)
    events, is_known = _events(reader, event)
    return np.column_stack([times, events]), is_known & ~np.isnan(times)


def _events(reader: ColumnReader, event: str) -> tuple[Flags, Flags]:
    """Return whether each row had the event, and which rows say. Nothing is guessed."""
    name, sign, _ = target_parts(reader.cells, event, "--event")
    _, values, is_known = read_target(reader, event, None)
    if sign:
        return values, is_known
    codes, distinct = pd.factorize(values)
    words = [as_category(each) for each in distinct.tolist()]
    keys = [value_key(word).casefold() for word in words]
    path = reader.cells.path
    if not _CENSORED.union(_EVENTS).issuperset(keys):
        raise FedBoostError(
            f"{path}: column {name!r} holds {listing(sorted(words))}, which do not show what the "
            f"event is; name it, as in --event '{name}=={max(words)}'"
        )
    if _MARKS_CENSORING.search(name_words(name)):
        raise FedBoostError(
            f"{path}: by its name, column {name!r} may mark the rows without the event; say "
            f"which value is the event, as in --event '{name}=={min(words, default=0)}'"
        )
    return np.array([*(key in _EVENTS for key in keys), False])[codes], is_known
