"""Numbers as they are written, in a page and on the terminal."""

from collections.abc import Iterable

import numpy as np

from fedboost.runs.diagnosis import Interval
from fedboost.runs.report.console import Cell


def number(value: float | None) -> str:
    """Write a number to four significant digits, or nothing if there is none."""
    return "" if value is None or np.isnan(value) else f"{value:#.4g}".rstrip(".")


def mean_and_deviation(values: Iterable[float]) -> str:
    """Write the mean, and with several values their standard deviation."""
    array = np.array(list(values), float)
    if len(array) < 2:
        return number(array[0]) if len(array) else ""
    mean = number(array.mean())
    decimals = len(mean.partition(".")[2])
    deviation = array.std(ddof=1)
    return f"{mean} ± {deviation:.2g}" if "e" in mean else f"{mean} ± {deviation:.{decimals}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    return "" if np.isnan(share) else f"{share:.1%}"


def amount(size: float) -> str:
    """Write a number of rows, or their weight."""
    return f"{size:,.0f}" if size >= 10 or size == round(size) else f"{size:.2g}"


def span(low: float | None, high: float | None, decimals: int | None = None) -> str:
    if low is None or high is None:
        return ""
    return f"{_short(low, decimals)} to {_short(high, decimals)}"


def with_interval(figure: Interval | None, decimals: int | None = None) -> str:
    """Write a figure with its interval, if it has one: to three digits, or so many decimals."""
    if figure is None:
        return ""
    ends = span(figure.low, figure.high, decimals)
    return _short(figure.value, decimals) + (f" ({ends})" if ends else "")


def interval_cell(figure: Interval | None, decimals: int | None = None) -> Cell:
    """Return the same as a table's cell, with the interval on a line of its own."""
    if figure is None:
        return Cell("")
    return Cell(_short(figure.value, decimals), below=span(figure.low, figure.high, decimals))


def _short(value: float, decimals: int | None) -> str:
    if decimals is not None:
        return f"{value:z.{decimals}f}"
    if 1_000 <= abs(value) < 1e7:
        return f"{value:,.0f}"
    return f"{value:#.3g}".rstrip(".")
