"""Giving each column its kind: numbers, dates, categories or text."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedboost.config import Reading
from fedboost.data.tables import dates
from fedboost.data.tables.cells import Cells
from fedboost.data.tables.numbers import LARGEST_EXACT, decimal_mark, readings
from fedboost.data.values import column_key, value_key
from fedboost.errors import FedBoostError

_TRUTH = {"true": 1.0, "false": 0.0}
_PADDING = " \t\r\n\0\xa0\u2009\u202f\u3000\u200b\ufeff"
_MOST_COMPARED = 1_000  # among more values than this, some look alike by chance
_DIGIT = re.compile(r"\d")
_LONG_WHOLE = re.compile(r"[+-]?\d{16,}")
_LIKE_THOUSANDS = r"^[+-]?([1-9]\d{0,2}\.\d{3}|\d+)$"


@dataclass(frozen=True)
class _Distinct:
    """A column as its distinct texts, so that each is read once."""

    name: str
    texts: list[str]
    codes: NDArray[np.int64]  # each row's place in `texts`, or -1 if it is missing
    lenient: bool = False

    def spread(self, values: NDArray[Any], missing: Any) -> NDArray[Any]:
        return np.append(values, np.array([missing], values.dtype))[self.codes]

    def as_text(self, texts: list[str]) -> Any:
        return pd.array(texts, dtype="str").take(self.codes, allow_fill=True)

    def mostly(self, fits: NDArray[np.bool_]) -> bool:
        """Whether the texts that do not fit are slips, rather than categories like the others."""
        if self.lenient:
            return bool(fits.all())
        counts = np.bincount(self.codes[self.codes >= 0], minlength=len(self.texts))
        fitting, stray = counts[fits].sum(), counts[~fits].sum()
        one_slip = stray == 1 and fitting > 1
        few_words = (~fits).sum() <= 2 and fits.sum() > 20
        return bool(fitting >= 9 * stray or one_slip or few_words)


class Typist:
    """Reads the columns of one table."""

    def __init__(self, cells: Cells, reading: Reading) -> None:
        self.cells = cells
        self.reading = reading
        markers = [marker.strip() for marker in reading.missing]
        self._markers = {"", *markers, *map(str.lower, markers), *map(str.upper, markers)}
        self._marker_numbers = [number for text in markers for number in readings(text).values()]
        self._categorical = {column_key(name) for name in reading.categorical}

    def read(self, name: str, kind: str | None = None, *, lenient: bool = False) -> Any:
        """A column as "number", "date", "category" or "text"; by default, as what it holds.

        Text differs from categories in having no missing values. A stray word among numbers or
        dates is an error, unless `lenient` lets it turn the column into categories.
        """
        if kind == "text":
            column = self._distinct(name, set())
            return column.as_text(column.texts)
        if kind is None and column_key(name) in self._categorical:
            kind = "category"
        if kind in (None, "number") and (numbers := self._plain_numbers(name)) is not None:
            return self._without_markers(numbers)
        column = replace(self._distinct(name, self._markers), lenient=lenient)
        if kind == "category":
            return column.as_text([_category(text) for text in column.texts])
        if kind != "date" and (numbers := self._numbers(column, kind == "number")) is not None:
            return self._without_markers(numbers)
        moments = self._dates(column, kind == "date")
        if moments is not None:
            return moments
        self.note_lookalikes(name, column.texts)
        return column.as_text(column.texts)

    def read_labels(self, name: str) -> Any:
        """A column as categories, in which a date has one spelling."""
        values = self.read(name, lenient=True)
        if values.dtype.kind != "M":
            return self.read(name, "category")
        return pd.Series(values).map(str, na_action="ignore").astype("str").array

    def note_lookalikes(self, name: str, texts: Collection[str]) -> None:
        """Point out values such as `Bern` and `BERN.`, which may be one value mistyped."""
        seen: dict[str, str] = {}
        for text in texts if len(texts) <= _MOST_COMPARED else ():
            first = seen.setdefault(
                unicodedata.normalize("NFKC", text).casefold().rstrip("."), text
            )
            if first != text:
                both = f"{first[:40]!r} and {text[:40]!r}"
                self.cells.note(f"column {name!r} holds both {both}, which count as different")
                return

    def holds_truths(self, name: str) -> bool:
        """Whether a column holds only true and false."""
        if not pa.types.is_large_string(self.cells.columns[name].type):
            return False
        texts = self._distinct(name, self._markers).texts
        return bool(texts) and all(text.lower() in _TRUTH for text in texts)

    @cached_property
    def _decimal(self) -> str | None:
        return self.reading.decimal or decimal_mark(self.cells.columns.values())

    def _distinct(self, name: str, markers: set[str]) -> _Distinct:
        column = self.cells.columns[name]
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        encoded = column.cast(pa.large_string()).fill_null("").dictionary_encode()
        places: dict[str, int] = {}
        codes = [
            -1 if text in markers else places.setdefault(text, len(places))
            for text in map(_clean, encoded.dictionary.to_pylist())
        ]
        return _Distinct(name, list(places), np.array(codes, np.int64)[encoded.indices.to_numpy()])

    def _plain_numbers(self, name: str) -> NDArray[np.float64] | None:
        """The usual case, in one pass: nothing but numbers that can be read only one way."""
        column = self.cells.columns[name]
        is_text = pa.types.is_large_string(column.type)
        if is_text:
            missing = pc.is_in(column, pa.array(self._markers, pa.large_string()))
            column = pc.if_else(missing, None, column)
            points, commas = (pc.any(pc.match_substring(column, mark)).as_py() for mark in ".,")
            if points and pc.all(pc.match_substring_regex(column, _LIKE_THOUSANDS)).as_py():
                if self._decimal == ",":
                    return None
            elif commas and not points and self._decimal == ",":
                column = pc.replace_substring(column, ",", ".")
        try:
            numbers = np.array(column.cast(pa.float64()).to_numpy(zero_copy_only=False))
        except pa.ArrowInvalid:
            return None
        if is_text and np.isnan(numbers).sum() > column.null_count:
            return None
        return None if (np.abs(numbers) >= LARGEST_EXACT).any() else numbers

    def _numbers(self, column: _Distinct, required: bool) -> NDArray[np.float64] | None:
        texts = column.texts
        found = [readings(text) if _DIGIT.search(text) else {} for text in texts]
        fits = np.array([bool(options) for options in found], bool)
        truths = np.array([text.lower() in _TRUTH for text in texts], bool)
        if truths.any() and {n for options in found for n in options.values()} <= {0, 1}:
            fits |= truths
        if not required and not column.mostly(fits):
            return None
        if not required and any(map(_too_long, texts)) and "." not in "".join(texts):
            return None
        if not fits.all():
            raise self._misfit(column, int(fits.argmin()), "a number", required)

        shown = {mark for options in found if len(options) == 1 for mark in options}
        own_mark = shown.pop() if len(shown) == 1 else None
        numbers = np.empty(len(texts))
        for place, (text, options) in enumerate(zip(texts, found, strict=True)):
            if len(set(options.values())) < 2:
                numbers[place] = next(iter(options.values())) if options else _TRUTH[text.lower()]
            elif mark := own_mark or self._decimal or ("." if "." in text else None):
                numbers[place] = options[mark]
            else:
                raise self._fault(
                    column,
                    place,
                    f"may be {options[',']:g} or {options['.']:g}; "
                    "name the decimal mark with --decimal , or --decimal .",
                )
        return column.spread(numbers, np.nan)

    def _without_markers(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        """A marker such as -999 also marks -999.0."""
        if self._marker_numbers:
            numbers[np.isin(numbers, self._marker_numbers)] = np.nan
        return numbers

    def _dates(self, column: _Distinct, required: bool) -> NDArray[np.datetime64] | None:
        texts = column.texts
        if not required:
            alike = np.array([dates.looks_like_date(text) for text in texts], bool)
            if not column.mostly(alike):
                return None
        order = self.reading.dates or dates.order_of(texts)
        moments = dates.parse_dates(texts, order)
        fits = ~np.isnat(moments)
        if not required and not column.mostly(fits) and not self.reading.dates:
            return None
        if not fits.all():
            what = f"a {order} date" if order else "a date"
            raise self._misfit(column, int(fits.argmin()), what, required)
        for place, text in enumerate(texts if order is None else []):
            if dates.depends_on_order(text):
                advice = "settle it with --dates day-first or --dates month-first"
                raise self._fault(column, place, f"may start with the day or the month; {advice}")
        return column.spread(moments, np.datetime64("NaT"))

    def _misfit(self, column: _Distinct, place: int, what: str, required: bool) -> FedBoostError:
        advice = "Correct it, or list it in --missing with the other marks of a missing value"
        if column.codes[0] == place:
            advice += f". If this {self.cells.unit} holds units, remove it"
        if not required:
            what += ", unlike most of its column"
            advice += f". If the column holds categories, use --categorical {column.name!r}"
        return self._fault(column, place, f"is not {what}. {advice}")

    def _fault(self, column: _Distinct, place: int, problem: str) -> FedBoostError:
        row = int(np.argmax(column.codes == place))
        return self.cells.fault(row, column.name, f"{column.texts[place][:60]!r} {problem}")


def _clean(text: str) -> str:
    text = text.strip(_PADDING)
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n"))


def _category(text: str) -> str:
    """One spelling for a number (`1.0` is `1`), but codes keep their leading zeros."""
    if text.lower() in _TRUTH:
        return text.capitalize()
    return text if text.lstrip("+-").isdigit() else value_key(text)


def _too_long(text: str) -> bool:
    """Whether a float would lose digits of this whole number, which is then an identifier."""
    return bool(_LONG_WHOLE.fullmatch(text)) and abs(float(text)) >= LARGEST_EXACT
