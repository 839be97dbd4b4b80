"""Numbers as they are written, in a page and on the terminal."""

from collections.abc import Iterable

import numpy as np


def number(value: float | None) -> str:
    """Four significant digits, or nothing."""
    return "" if value is None or np.isnan(value) else f"{value:#.4g}".rstrip(".")


def mean_and_spread(values: Iterable[float]) -> str:
    """The mean, and with several values their standard deviation."""
    array = np.array(list(values), float)
    if len(array) < 2:
        return number(array[0]) if len(array) else ""
    mean = number(array.mean())
    decimals = len(mean.partition(".")[2])
    spread = array.std(ddof=1)
    return f"{mean} ± {spread:.2g}" if "e" in mean else f"{mean} ± {spread:.{decimals}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    return "" if np.isnan(share) else f"{share:.1%}"
