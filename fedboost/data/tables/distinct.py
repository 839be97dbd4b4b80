"""A column as its distinct texts, and what to say of one that does not fit."""

import re
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedboost.base.errors import listing
from fedboost.data.tables.cells import UNSAVED, Cells
from fedboost.data.tables.faults import CellError
from fedboost.data.values import lookalikes

_PADDING = " \t\r\n\0\xa0\u2009\u202f\u3000\u200b\ufeff"
MOST_COMPARED = 1_000  # among more values than this, some look alike by chance
MOST_STRAYS = 20  # that an error lists of one column
_BOUND = re.compile(r"(?:[<>]=?|[≤≥]) ?(-?[\d.,]+)|([\d.,]+) ?\+")


@dataclass(frozen=True)
class DistinctTexts:
    """A column as its distinct texts, so that each is read once."""

    cells: Cells
    name: str
    texts: list[str]
    codes: NDArray[np.int64]  # each row's place in `texts`, or -1 if it is missing
    lenient: bool = False

    @classmethod
    def of(cls, cells: Cells, name: str, markers: set[str]) -> "DistinctTexts":
        column = cells.columns[name]
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        encoded = column.cast(pa.large_string()).fill_null("").dictionary_encode()
        places: dict[str, int] = {}
        codes = [
            -1 if text in markers else places.setdefault(text, len(places))
            for text in map(_clean, encoded.dictionary.to_pylist())
        ]
        rows = np.array(codes, np.int64)[encoded.indices.to_numpy()]
        place = pc.index(encoded.dictionary, UNSAVED).as_py()
        if place >= 0:
            problem = "a formula with no saved value. Open the workbook in Excel, and save it"
            raise cells.fault(pc.index(encoded.indices, place).as_py(), name, problem)
        return cls(cells, name, list(places), rows)

    def spread(self, values: NDArray[Any], missing: Any) -> NDArray[Any]:
        """Return a value for each row, given one for each text."""
        return np.append(values, np.array([missing], values.dtype))[self.codes]

    def as_text(self) -> Any:
        return pd.array(self.texts, dtype="str").take(self.codes, allow_fill=True)

    def mostly(self, fits: NDArray[np.bool_]) -> bool:
        """Say whether the texts that do not fit are slips, and not categories like the rest."""
        if self.lenient:
            return bool(fits.all())
        counts = np.bincount(self.codes[self.codes >= 0], minlength=len(self.texts))
        fitting = counts[fits].sum()
        stray = counts[~fits].sum()
        one_slip = stray == 1 and fitting > 1
        few_words = (~fits).sum() <= 2 and fits.sum() > 20
        return bool(fitting >= 9 * stray or one_slip or few_words)

    def keeping(self, fits: NDArray[np.bool_]) -> "DistinctTexts":
        """Return the column with the texts that do not fit as missing values, and note that."""
        rows = np.isin(self.codes, np.flatnonzero(~fits))
        examples = listing((repr(text[:40]) for text in compress(self.texts, ~fits)), 3)
        self.cells.note(f"column {self.name!r}: {rows.sum():,} stray cells are missing: {examples}")
        places = np.append(np.where(fits, np.cumsum(fits) - 1, -1), -1)
        return replace(self, texts=[*compress(self.texts, fits)], codes=places[self.codes])

    def misfit(self, fits: NDArray[np.bool_], what: str, required: bool) -> CellError:
        """Return an error that lists the texts that do not fit."""
        strays = np.flatnonzero(~fits).tolist()
        first, *others = strays
        problem = f"is not {what}{'' if required else ', unlike most of its column'}"
        if others:
            located = [*map(self._located, others[:MOST_STRAYS]), *others[MOST_STRAYS:]]
            problem += f"; nor are {listing(located, MOST_STRAYS)}"
        advice = "Correct it, or --map it"
        bounds = filter(None, (_BOUND.fullmatch(self.texts[at]) for at in strays[:MOST_STRAYS]))
        if entries := [f"{self.name}:{each[0]}={each[1] or each[2]}" for each in bounds]:
            maps = " ".join(f"--map {entry!r}" for entry in entries)
            advice = f"To keep the rows of a bound, give it a number, as in {maps}"
        if self.codes[0] == first:
            advice += f". If this {self.cells.unit} holds units, remove it"
        if not required:
            advice += f". If the column holds categories, use --categorical {self.name!r}"
        return self.fault(first, f"{problem}. {advice}", stray=True)

    def fault(self, place: int, problem: str, stray: bool = False) -> CellError:
        row = int(np.argmax(self.codes == place))
        return self.cells.fault(row, self.name, f"{self.texts[place][:60]!r} {problem}", stray)

    def _located(self, place: int) -> str:
        line = self.cells.lines[np.argmax(self.codes == place)]
        return f"{self.texts[place][:40]!r} ({self.cells.unit} {line})"


def _clean(text: str) -> str:
    text = text.strip(_PADDING)
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n"))


def remark_on_lookalikes(
    name: str, texts: Collection[str], is_known: Callable[[str], bool] = bool
) -> str | None:
    """Return a remark if two texts look like spellings of one category.

    Its advice leads to a spelling that `is_known`, as to a model.
    """
    groups = lookalikes(texts) if len(texts) <= MOST_COMPARED else []
    if not groups:
        return None
    first, second = sorted(groups[0], key=is_known, reverse=True)[:2]
    more = f", and {len(groups) - 1:,} more like these" if groups[1:] else ""
    entry = f"{name}:{second}={first}"
    return (
        f"column {name!r} holds both {first[:40]!r} and {second[:40]!r}{more}, which count as "
        f"different; --map {entry!r} joins them"
    )
