"""`--map`: reading one value as another. A cell goes by itself, and changes at most once."""

import re
import unicodedata
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedboost.base.config import RESPELLING, Reading
from fedboost.data.tables import dates
from fedboost.data.tables.cells import Cells, spell
from fedboost.data.tables.numbers import readings
from fedboost.data.values import column_key

_DECIMAL = re.compile(r"(-?(?:0|[1-9]\d*))(?:\.(\d*?)0*)?")
_MOST_DECIMALS = 6


def apply_map(cells: Cells, reading: Reading) -> list[str]:
    """Change the cells, and return the entries that matched none."""
    used = set()
    for name, column in cells.columns.items():
        entries = entries_for(name, cells, reading)
        if not entries:
            continue
        spellings = {}
        if column_key(name) not in map(column_key, reading.categorical):
            for old, (new, entry) in entries.items():
                becomes_word = bool(new) and not readings(new)
                for way in other_spellings(old, reading, codes_too=becomes_word):
                    spellings[way] = new, entry
        cells.columns[name], matched = _mapped(column, spellings | entries, reading)
        used |= matched
    return [entry for entry in reading.map if entry not in used]


def entries_for(name: str, cells: Cells, reading: Reading) -> dict[str, tuple[str, str]]:
    """Return for each old value of a column the new one, and the entry of `--map` that says so.

    An entry for one column wins over one for all.
    """
    for_all: dict[str, tuple[str, str]] = {}
    for_this: dict[str, tuple[str, str]] = {}
    for entry in filter(None, map(RESPELLING.fullmatch, reading.map)):
        prefix, colon, rest = entry[1].partition(":")
        scope = cells.match(prefix) if colon else None
        if scope not in (None, name):
            continue
        found = for_this if scope else for_all
        for form in ("NFC", "NFD"):
            old = unicodedata.normalize(form, rest if scope else entry[1]).strip()
            found[old] = entry[2].strip(), entry[0]
    return for_all | for_this


def other_spellings(text: str, reading: Reading, codes_too: bool = False) -> list[str]:
    """Return the other ways to write a number or a date.

    `999` is also `999.0`, and `31/12/9999` is `9999-12-31`. If the text may be a code too, `1.1`
    is not `1.10`.
    """
    if dates.looks_like_date(text):
        order = reading.dates or dates.order_of([text])
        moment = dates.parse_dates([text], order)[0]
        is_clear = not np.isnat(moment) and (order or not dates.depends_on_order(text))
        return [spell(pd.Timestamp(moment))] if is_clear else []
    number = _DECIMAL.fullmatch(text)
    if not number or (codes_too and "." in text):
        return []
    whole = number[1]
    decimals = number[2] or ""
    ways = [] if decimals else [whole]
    for count in range(max(len(decimals), 1), _MOST_DECIMALS + 1):
        marks = (reading.decimal or "") if count == 3 else ".,"  # 1.000 may be a thousand
        ways += [whole + mark + decimals.ljust(count, "0") for mark in marks]
    return ways


def _mapped(
    column: pa.Array, spellings: Mapping[str, tuple[str, str]], reading: Reading
) -> tuple[pa.Array, set[str]]:
    """Return a column with its cells replaced, and the entries that matched some cell.

    The map alone decides the result's type: under ε no cell may bear on how another is read.
    """
    is_double = pa.types.is_floating(column.type)
    if is_double:
        spellings = {old: new for old, new in spellings.items() if not old or readings(old)}
    if not spellings:
        return column, set()
    text = column.cast(pa.large_string()).fill_null("")
    places = pc.index_in(pc.utf8_trim_whitespace(text), pa.array(spellings, text.type))
    news, entries = zip(*spellings.values(), strict=True)
    numbers = [_number(new, reading) for new in news]
    if is_double and None not in numbers:  # so that no decimal mark is asked of them
        changed = pc.coalesce(pa.array(numbers, column.type).take(places), column)
    else:
        changed = pc.coalesce(pa.array(news, text.type).take(places), text)
    return changed, {entries[place] for place in pc.unique(places).drop_null().to_pylist()}


def _number(text: str, reading: Reading) -> float | None:
    found = readings(text) if text else {".": np.nan}
    return found.get(reading.decimal or ".", next(iter(found.values()), None))
