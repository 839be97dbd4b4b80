"""Dates and times as people write them."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_TIME = (
    r"(?P<time>(?:T|,? +)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
    r"(?: ?[AP]M)?(?: ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?))?)?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR_FIRST = re.compile(rf"\d{{4}}([-/.])\d\d?\1\d\d?{_TIME}", re.IGNORECASE)
_YEAR_LAST = re.compile(
    r"(?!\d+\.\d+\.\d\d$(?<!^\d\d\.\d\d\.\d\d))"  # 1.2.10 is a version, and 01.02.10 a date
    rf"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year>\d{{4}}|\d\d){_TIME}",
    re.IGNORECASE,
)
_NAMED_MONTH = re.compile(
    rf"(?:\d\d?\.?[ -]{_MONTH}|{_MONTH} \d\d?),?[ -](?:\d{{4}}|\d\d){_TIME}", re.IGNORECASE
)
_FINER = re.compile(r"(:\d\d[.,]\d{6})\d+")


def looks_like_date(text: str) -> bool:
    return any(form.fullmatch(text) for form in (_YEAR_FIRST, _YEAR_LAST, _NAMED_MONTH))


def order_of(texts: Sequence[str]) -> str | None:
    """Return "day-first" or "month-first", if the dates that end in their year show which."""
    dates = [date for date in map(_YEAR_LAST.fullmatch, texts) if date]
    if any(int(date["first"]) > 12 for date in dates):
        return "day-first"
    if any(int(date["second"]) > 12 for date in dates):
        return "month-first"
    return "day-first" if dates and all(date["mark"] == "." for date in dates) else None


def depends_on_order(text: str) -> bool:
    date = _YEAR_LAST.fullmatch(text)
    return date is not None and int(date["first"]) != int(date["second"])


def parse_dates(texts: Sequence[str], order: str | None) -> NDArray[np.datetime64]:
    """Return each text's moment, in UTC if it has an offset; NaT for one that is no date."""
    # One time in nanoseconds would narrow the range of years in which pandas reads the others.
    in_microseconds = (_FINER.sub(r"\1", text) for text in texts)
    written = pd.Series([_year_first(text, order) for text in in_microseconds], dtype=object)
    moments = _parse(written, "ISO8601")
    rest = np.isnat(moments) & written.notna().to_numpy()
    moments[rest] = _parse(written[rest], "mixed")
    return moments


def _year_first(text: str, order: str | None) -> str | None:
    """Respell a date that ends in its year as ISO 8601 does. Return None for what is no date."""
    date = _YEAR_LAST.fullmatch(text)
    if date is None:
        return text if looks_like_date(text) else None
    if order == "month-first":
        month, day = date.group("first", "second")
    else:
        day, month = date.group("first", "second")
    year = date["year"]
    if len(year) == 2:
        year = f"{20 if int(year) < 69 else 19}{year}"  # as strptime does
    return f"{year}-{month:0>2}-{day:0>2}{date['time'] or ''}" if int(month) <= 12 else None


def _parse(texts: "pd.Series[str]", form: str) -> NDArray[np.datetime64]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        moments = pd.to_datetime(texts, format=form, utc=True, errors="coerce")
    return np.array(moments.dt.tz_localize(None), "datetime64[us]")
