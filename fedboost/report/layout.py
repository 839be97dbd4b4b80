"""A page of sections, each with sentences, figures and tables: one file that loads nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from fedboost.report.plots import Plot, as_svg


@dataclass(frozen=True)
class Cell:
    text: str
    bar: float | None = None  # from 0 to 1
    tone: str = ""  # "good" or "bad"


@dataclass(frozen=True)
class Table:
    """The first column names the row. A long table shows its top, and folds the rest away."""

    head: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    caption: str = ""
    prose: bool = False  # whether the cells are words rather than numbers
    shown: int = 20


@dataclass(frozen=True)
class Section:
    title: str
    sentences: Sequence[str] = field(default_factory=tuple)
    plots: Sequence[Plot] = field(default_factory=tuple)
    tables: Sequence[Table] = field(default_factory=tuple)
    folded: bool = False


def render(title: str, subtitle: str, sections: Iterable[Section | None]) -> str:
    """The first section is set off as the verdict. All text is escaped."""
    templates = Environment(
        loader=PackageLoader("fedboost.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(
        title=title,
        subtitle=subtitle,
        sections=[section for section in sections if section],
        svg=as_svg,
        version=version("fedboost"),
    )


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
