"""`--map`: reading one value as another."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fedboost.config import RESPELLING
from fedboost.data.tables.cells import Cells


def apply_map(cells: Cells, entries: Sequence[str]) -> None:
    """Replace whole cells, each at most once. An entry for one column wins over one for all."""
    scopes: dict[str | None, dict[str, str]] = defaultdict(dict)
    for entry in filter(None, map(RESPELLING.fullmatch, entries)):
        prefix, colon, rest = entry[1].partition(":")
        name = cells.match(prefix) if colon else None
        for form in ("NFC", "NFD"):
            old = unicodedata.normalize(form, entry[1] if name is None else rest)
            scopes[name][old.strip()] = entry[2].strip()
    for name, column in cells.columns.items():
        if spellings := scopes[None] | scopes[name]:
            text = column.cast(pa.large_string()).fill_null("")
            places = pc.index_in(pc.utf8_trim_whitespace(text), pa.array(spellings, text.type))
            if places.null_count < len(places):
                new = pa.array(spellings.values(), text.type).take(places)
                cells.columns[name] = pc.coalesce(new, text)
