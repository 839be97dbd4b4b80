"""Giving each column its kind: numbers, dates, categories or text."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedboost.base.config import Notation, Reading
from fedboost.data.provenance import TEXTUAL, common_notation
from fedboost.data.tables import dates
from fedboost.data.tables.cells import Cells
from fedboost.data.tables.distinct import MOST_COMPARED, DistinctTexts, remark_on_lookalikes
from fedboost.data.tables.numbers import LARGEST_EXACT, decimal_mark, readings
from fedboost.data.tables.respelling import apply_map, other_spellings
from fedboost.data.values import TRUTH, column_key, respelled, twin_codes, value_key

_MOST_CODES = 20  # text with more different fractions than this is numbers that were saved as text
_MARKS: dict[Notation | None, str] = {"plain": ".", ".": ".", ",": ","}
_ORDERS = ("day-first", "month-first")
_LEADING_ZERO = re.compile(r"0\d")
_DIGIT = re.compile(r"\d")
_LONG_WHOLE = re.compile(r"[+-]?\d{16,}")
_LIKE_THOUSANDS = r"^[+-]?([1-9]\d{0,2}\.\d{3}|\d+)$"


class ColumnReader:
    """Reads the columns of one table, and keeps the notation that each showed.

    `trained` are a model's notations, by `column_key`. A cell of such a column is read by them.
    The other rows can then only cause a refusal. `is_known` says whether that model knows a
    category of a column.
    """

    def __init__(
        self,
        cells: Cells,
        reading: Reading,
        trained: Mapping[str, Notation] | None = None,
        is_known: Callable[[str, str], bool] = lambda column, text: False,
    ) -> None:
        self.unmatched = apply_map(cells, reading)  # entries of `map` that changed no cell
        self.cells = cells
        self.reading = reading
        self._is_known = is_known
        self.digits: set[str] = set()  # columns of digits that stay text, as their format says
        self._shown: dict[str, Notation | None] = {}  # None: numbers with no mark in them
        self._trained = trained or {}
        self._marks: dict[str, str | None] = {}  # by trained mark: what its columns show here
        markers = [marker.strip() for marker in reading.missing]
        self._markers = {"", *markers, *map(str.lower, markers), *map(str.upper, markers)}
        for marker in filter(dates.looks_like_date, markers):
            self._markers.update(other_spellings(marker, reading))
        self._marker_numbers = [number for text in markers for number in readings(text).values()]
        self._categorical = {column_key(name) for name in reading.categorical}
        textual = (key for key, notation in reading.expected.items() if notation in TEXTUAL)
        self._as_categories = self._categorical.union(textual)

    @property
    def notations(self) -> dict[str, Notation]:
        """Each column's notation, by `column_key`. Whole numbers take the others' decimal mark."""
        marks = [notation for notation in self._shown.values() if notation in _MARKS]
        usual = self.reading.decimal or (common_notation(marks) if marks else None)
        found = {key: own or usual for key, own in self._shown.items()}
        return {key: notation for key, notation in found.items() if notation}

    def read(self, name: str, kind: str | None = None, *, lenient: bool = False) -> Any:
        """Read a column as "number", "date", "category" or "text"; by default, as what it holds.

        Text differs from categories in having no missing values. A stray word among numbers or
        dates is an error, unless `lenient` lets it turn the column into categories.
        """
        key = column_key(name)
        if kind == "text":
            return DistinctTexts.of(self.cells, name, set()).as_text()
        if kind is None and key in self._as_categories:
            kind = "category"
        numbers = self._plain_numbers(name) if kind in (None, "number") else None
        if numbers is not None:
            if kind is None and not self._trained:
                self._note_merged_codes(name)
            return self._without_markers(numbers)
        markers = self._markers
        if kind == "category" and "missing" not in self.reading.model_fields_set:
            # A model that was fitted in Python may know `NA` as a category.
            markers = {each for each in markers if not (each and self._is_known(name, each))}
        column = replace(DistinctTexts.of(self.cells, name, markers), lenient=lenient)
        if kind == "category":
            return self._categories(column)
        numbers = None if kind == "date" else self._numbers(column, required=kind == "number")
        if numbers is not None:
            return self._without_markers(numbers)
        moments = self._dates(column, required=kind == "date")
        return self._categories(column) if moments is None else moments

    def read_typed(self, name: str, is_target: bool = False, lenient: bool = False) -> Any:
        """Read a column, but keep what the format types as text so, unless it is plainly not."""
        key = column_key(name)
        if name not in self.cells.typed_text or key in self._as_categories:
            return self.read(name, lenient=lenient)
        column = DistinctTexts.of(self.cells, name, self._markers)
        written = DistinctTexts.of(self.cells, name, {""}).texts
        if column.texts and "," not in "".join(written) and self._plain_numbers(name) is not None:
            are_codes = twin_codes(written) or any(map(_LEADING_ZERO.match, written))
            # Markers, or a file of nothing but text, suggest that nobody chose the type.
            has_other_types = len(self.cells.typed_text) < len(self.cells.columns)
            is_meant = written == column.texts and has_other_types
            may_be_codes = len(written) <= _MOST_CODES or all(map(str.isdigit, written))
            if are_codes or (is_meant and may_be_codes and not is_target):
                self.digits.add(key)
                return self._categories(column)
        values = self.read(name, lenient=lenient)
        if column.texts and values.dtype.kind == "f":
            self.cells.note("numbers that are saved as text are read as numbers; see --categorical")
        return values

    def read_names(self, name: str) -> Any:
        """Read a column as categories in which a number has one spelling, unless it is a code."""
        values = self.read(name, "category")
        return values if twin_codes(values.unique()) else respelled(values)

    def read_labels(self, name: str) -> Any:
        """Read a column as `read_names` does, with one spelling for each date too."""
        values = self.read(name, lenient=True)
        if values.dtype.kind != "M":
            return self.read_names(name)
        return pd.Series(values).map(str, na_action="ignore").astype("str").array

    def note_lookalikes(self, name: str, texts: Collection[str]) -> None:
        if remark := remark_on_lookalikes(name, texts, partial(self._is_known, name)):
            self.cells.note(remark)

    def holds_truths(self, name: str) -> bool:
        """Say whether a column holds only true and false."""
        if not pa.types.is_large_string(self.cells.columns[name].type):
            return False
        texts = DistinctTexts.of(self.cells, name, self._markers).texts
        return bool(texts) and all(text.lower() in TRUTH for text in texts)

    @cached_property
    def _decimal(self) -> str | None:
        return self.reading.decimal or decimal_mark(self.cells.columns.values())

    def _decimal_for(self, name: str) -> str | None:
        return self._decimal or _MARKS.get(self.reading.expected.get(column_key(name)))

    def _trained_mark(self, name: str, has_comma: bool, own: str | None = None) -> str | None:
        """Return the decimal mark that the model reads by, or None if the file casts doubt on it.

        `own` is the mark that the column itself shows, if it shows one.
        """
        trained = self._trained[column_key(name)]
        flag = self.reading.decimal
        mark = flag or _MARKS.get(trained)
        if mark is None or flag:
            return mark if own in (None, mark) else None
        if mark not in self._marks:
            self._marks[mark] = decimal_mark(
                column
                for other, column in self.cells.columns.items()
                if _MARKS.get(self._trained.get(column_key(other))) == mark
            )
        shown = own or self._marks[mark]
        if trained == "plain" and has_comma and self.cells.separator == ";":
            return "," if shown == "," else None  # as spreadsheets write in much of the world
        return mark if shown in (None, mark) else None

    def _keep_mark(self, name: str, mark: str | None, has_comma: bool) -> None:
        plain = mark == "." and not has_comma and self.reading.decimal != "."
        notation: Any = "plain" if plain else mark
        self._shown[column_key(name)] = notation

    def _categories(self, column: DistinctTexts) -> Any:
        key = column_key(column.name)
        flagged: Notation = "by value" if key in self._categorical else "text"
        self._shown[key] = "verbatim" if twin_codes(column.texts) else flagged
        self.note_lookalikes(column.name, column.texts)
        return column.as_text()

    def _note_merged_codes(self, name: str) -> None:
        column = self.cells.columns[name]
        if pa.types.is_large_string(column.type):
            texts = pc.unique(column[: 100 * MOST_COMPARED])
            if len(texts) > MOST_COMPARED:
                return
            if twins := twin_codes(texts.to_pylist()):
                self.cells.note(
                    f"column {name!r} holds both {twins[0]!r} and {twins[1]!r}, which are read as "
                    f"one number; if they are codes, give --categorical {name!r}"
                )

    def _plain_numbers(self, name: str) -> NDArray[np.float64] | None:
        """Read in one pass a column of numbers that can be read only one way; else return None."""
        column = self.cells.columns[name]
        is_text = pa.types.is_large_string(column.type)
        points = False
        commas = False
        if is_text:
            missing = pc.is_in(column, pa.array(self._markers, pa.large_string()))
            column = pc.if_else(missing, None, column)
            points = pc.any(pc.match_substring(column, ".")).as_py()
            commas = pc.any(pc.match_substring(column, ",")).as_py()
            if column_key(name) in self._trained:
                mark = "," if commas else "."
                if (points or commas) and self._trained_mark(name, commas) != mark:
                    return None
                column = column if points else pc.replace_substring(column, ",", ".")
            elif points and pc.all(pc.match_substring_regex(column, _LIKE_THOUSANDS)).as_py():
                if self._decimal_for(name) == ",":
                    return None
            elif commas and not points and self._decimal_for(name) == ",":
                column = pc.replace_substring(column, ",", ".")
        try:
            numbers = np.array(column.cast(pa.float64()).to_numpy(zero_copy_only=False))
        except pa.ArrowInvalid:
            return None
        if is_text and np.isnan(numbers).sum() > column.null_count:
            return None
        if (np.abs(numbers) >= LARGEST_EXACT).any():
            return None
        if commas:
            self._keep_mark(name, ",", has_comma=True)
        else:
            self._keep_mark(name, "." if points else None, has_comma=False)
        return numbers

    def _numbers(self, column: DistinctTexts, required: bool) -> NDArray[np.float64] | None:
        """Read a column as numbers. If it mostly holds none, return None, unless `required`."""
        texts = column.texts
        found = [readings(text) if _DIGIT.search(text) else {} for text in texts]
        fits = np.array([bool(options) for options in found], bool)
        truths = np.array([text.lower() in TRUTH for text in texts], bool)
        if truths.any() and {n for options in found for n in options.values()} <= {0, 1}:
            fits |= truths
        if not required and not column.mostly(fits):
            return None
        if not required and any(map(_too_long, texts)) and "." not in "".join(texts):
            return None
        if not fits.all() and self.reading.stray_as_missing:
            return self._numbers(column.keeping(fits), required=True)
        if not fits.all():
            raise column.misfit(fits, "a number", required)

        shown = {mark for options in found if len(options) == 1 for mark in options}
        own_mark = shown.pop() if len(shown) == 1 else None
        used = own_mark
        name = column.name
        numbers = np.empty(len(texts))
        for place, (text, options) in enumerate(zip(texts, found, strict=True)):
            if len(set(options.values())) < 2:
                numbers[place] = next(iter(options.values())) if options else float(value_key(text))
                continue
            if column_key(name) in self._trained:
                used = self._trained_mark(name, "," in text, own_mark)
            else:
                used = own_mark or self._decimal_for(name) or ("." if "." in text else None)
            if used is None:
                raise column.fault(
                    place,
                    f"may be {options[',']:g} or {options['.']:g}; "
                    "name the decimal mark with --decimal , or --decimal .",
                )
            numbers[place] = options[used]
        self._keep_mark(name, used, "," in "".join(texts))
        return column.spread(numbers, np.nan)

    def _without_markers(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        """Make the numbers missing that equal a marker, so that -999 also marks -999.0."""
        if self._marker_numbers:
            numbers[np.isin(numbers, self._marker_numbers)] = np.nan
        return numbers

    def _dates(self, column: DistinctTexts, required: bool) -> NDArray[np.datetime64] | None:
        """Read a column as dates. If it mostly holds none, return None, unless `required`."""
        texts = column.texts
        if not required:
            alike = np.array([dates.looks_like_date(text) for text in texts], bool)
            if not column.mostly(alike):
                return None
        key = column_key(column.name)
        trained = self._trained.get(key)
        expected = self.reading.expected.get(key)
        options = (self.reading.dates, trained, dates.order_of(texts), expected)
        order: Any = next((option for option in options if option in _ORDERS), None)
        moments = dates.parse_dates(texts, order)
        fits = ~np.isnat(moments)
        if not required and not column.mostly(fits) and not self.reading.dates:
            return None
        if not fits.all() and self.reading.stray_as_missing:
            return self._dates(column.keeping(fits), required=True)
        if not fits.all():
            what = f"a {order} date (see --dates)" if order else "a date (see --dates)"
            raise column.misfit(fits, what, required)
        each_alone = trained in ("plain", "mixed") and not self.reading.dates
        if order is None or each_alone:
            _refuse_unclear_dates(column, order)
        self._shown.pop(key, None)
        if order:
            self._shown[key] = order
        return column.spread(moments, np.datetime64("NaT"))


def _refuse_unclear_dates(column: DistinctTexts, order: str | None) -> None:
    """Raise at a date that can be read two ways, or that by itself shows another order."""
    for place, text in enumerate(column.texts):
        if dates.depends_on_order(text) and not (order and order == dates.order_of([text])):
            advice = "settle it with --dates day-first or --dates month-first"
            raise column.fault(place, f"may start with the day or the month; {advice}")


def _too_long(text: str) -> bool:
    """Say whether a float would lose digits of this whole number, which is then an identifier."""
    return bool(_LONG_WHOLE.fullmatch(text)) and abs(float(text)) >= LARGEST_EXACT
