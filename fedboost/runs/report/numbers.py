"""Numbers as they are written, in a page and on the terminal."""

from collections.abc import Iterable

import numpy as np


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
