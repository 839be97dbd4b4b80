"""Descriptions of figures, and drawing them. Text from users' data is never read as markup."""

import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedboost.base.files import write_atomically
from fedboost.base.ownership import Mark, refuse_foreign

Scale = Literal["linear", "log", "bytes"]
Estimate = tuple[float, float | None, float | None]  # and the ends of its interval, if it has one

FORMATS = ("svg", "pdf", "png")
WIDTH = 5.0  # inches: small enough that the text can be read at a phone's width
HEIGHT = 3.3
LONGEST_LABEL = 44
MOST_BARS = 25
# Okabe and Ito's colours, which the colour-blind can tell apart, and then four more.
_OKABE_ITO = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
COLOURS = (*_OKABE_ITO, "#7a4fb5", "#8c564b", "#999933", "#888888")
_MARKERS = "osD^vP*X"
_FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Noto Sans", "Arial Unicode MS", "Microsoft YaHei")
_STYLE: dict[str, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # text stays text, in whatever script the viewer has a font for
    "svg.hashsalt": "fedboost",
    "pdf.fonttype": 42,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
}
_UNSIGNED = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_SIGNED: dict[str, Any] = {  # by which a later command knows the file as its own
    "svg": _UNSIGNED | {"Creator": "Made by fedboost"},
    "pdf": {"CreationDate": None, "Creator": "Made by fedboost"},
    "png": {"Software": "Made by fedboost"},
}


@dataclass(frozen=True)
class Curve:
    """A line, or a lone point. `band` is its lowest and highest value at each x."""

    label: str
    x: Any
    y: Any
    band: tuple[Any, Any] | None = None
    style: Literal["solid", "dashed", "dotted"] = "solid"
    ends: bool = True  # whether its last point is marked
    dots: bool = False  # whether every point is
    colour: int | None = None  # the place of a colour, to share one. By default, its own place

    @classmethod
    def over(
        cls, label: str, runs: Sequence[pd.DataFrame], x: str, y: str, along: str | None = None
    ) -> "Curve":
        """Return the mean of several runs, with their range as its band.

        The runs are matched by the column `along`, or else by x. A run that ends early stays
        where it ended.
        """
        steps = [run[along or x].to_numpy(float) for run in runs]
        grid = np.unique(np.concatenate(steps))
        grid = grid[grid >= max(each[0] for each in steps)]

        def on_grid(column: str) -> Any:
            pairs = zip(steps, runs, strict=True)
            return np.array([np.interp(grid, at, run[column]) for at, run in pairs])

        across = grid if along in (None, x) else on_grid(x).mean(axis=0)
        up = on_grid(y)
        band = (up.min(axis=0), up.max(axis=0)) if len(runs) > 1 else None
        return cls(label, across, up.mean(axis=0), band)


@dataclass(frozen=True)
class Lines:
    """A plot of curves, and of `levels`: named horizontal lines. `name` is its files' stem."""

    name: str
    title: str
    x_label: str
    y_label: str
    curves: Sequence[Curve]
    levels: Mapping[str, float] = field(default_factory=dict)
    x_scale: Scale = "linear"
    y_scale: Scale = "linear"
    top: float | None = None  # higher values are cut off
    bottom: float | None = None  # and lower ones

    def figure(self) -> Figure:
        labels = [_shortened(curve.label) for curve in self.curves if curve.label]
        for name, level in self.levels.items():
            hidden = self.top is not None and level > self.top
            labels.append(f"{name}: {level:.4g}, off the chart" if hidden else name)
        entry_width = 0.62 + 0.068 * max(map(len, labels))  # of the legend, in inches
        columns = int(max(1, min(4, WIDTH // entry_width)))
        legend_height = 0.2 * math.ceil(len(labels) / columns)
        figure = Figure((WIDTH, HEIGHT + legend_height), layout="constrained")
        axes = figure.subplots()
        lines = [_draw(axes, curve, place) for place, curve in enumerate(self.curves)]
        handles = [line for line, curve in zip(lines, self.curves, strict=True) if curve.label]
        for place, level in enumerate(self.levels.values()):
            dashes: Any = ("--", ":", "-.")[place % 3]
            handles.append(axes.axhline(level, color="#555555", linewidth=1, linestyle=dashes))
        axes.set(xlabel=self.x_label, ylabel=self.y_label)
        axes.set_title(self.title, loc="left", fontsize=10, fontweight="bold")
        _scale(axes, "x", self.x_scale)
        _scale(axes, "y", self.y_scale)
        least = axes.dataLim.ymin
        if self.top is not None and least < self.top < axes.get_ylim()[1]:
            axes.set_ylim(least - 0.05 * (self.top - least), self.top)
        if self.bottom is not None and least < self.bottom:
            axes.set_ylim(self.bottom, axes.dataLim.ymax - 0.25 * self.bottom)
        _add_legend(figure, handles, labels, columns)
        return figure


@dataclass(frozen=True)
class Bars:
    """A group of bars for each of the table's first rows, with a bar for each column."""

    name: str
    title: str
    x_label: str
    table: pd.DataFrame

    def figure(self) -> Figure:
        table = self.table.head(MOST_BARS)
        kinds = len(table.columns)
        legend_height = 0.2 * math.ceil(kinds / 2) if kinds > 1 else 0
        height = 1.2 + len(table) * (0.14 + 0.06 * kinds) + legend_height
        figure = Figure((WIDTH, height), layout="constrained")
        axes = figure.subplots()
        places = np.arange(len(table))
        handles = []
        for kind, (values, colour) in enumerate(zip(table.to_numpy().T, COLOURS, strict=False)):
            middles = places + 0.8 * (kind + 0.5) / kinds - 0.4
            handles.append(axes.barh(middles, values, 0.8 / kinds, color=colour))
        axes.set_yticks(places, [_shortened(str(name), 28) for name in table.index], fontsize=9)
        axes.set(xlabel=self.x_label, ylim=(len(table) - 0.5, -0.5))
        axes.grid(False, axis="y")
        title = self.title
        if len(table) < len(self.table):
            title += f" (the first {len(table)} of {len(self.table):,})"
        figure.suptitle(title, fontsize=10, fontweight="bold")
        if kinds > 1:
            _add_legend(figure, handles, [_shortened(str(name), 28) for name in table.columns])
        return figure


@dataclass(frozen=True)
class Intervals:
    """A forest plot: a row for each name, with a point and its interval for each series."""

    name: str
    title: str
    x_label: str
    series: Mapping[str, Mapping[str, Estimate]]
    reference: float | None = 0.0  # where a line is drawn

    def figure(self) -> Figure:
        names = list(dict.fromkeys(name for each in self.series.values() for name in each))
        figure = Figure((WIDTH, 1.35 + 0.24 * len(names)), layout="constrained")
        axes = figure.subplots()
        handles = []
        if self.reference is not None:
            axes.axvline(self.reference, color="#555555", linewidth=1)
        share_rows = len(names) < sum(map(len, self.series.values()))
        for place, estimates in enumerate(self.series.values()):
            shift = 0.6 * ((place + 0.5) / len(self.series) - 0.5) * share_rows
            rows = np.array([names.index(name) + shift for name in estimates])
            means, lows, highs = np.array([*estimates.values()], float).T
            axes.hlines(rows, lows, highs, COLOURS[place], linewidth=1.6)
            handles += axes.plot(means, rows, _MARKERS[place], color=COLOURS[place], markersize=4.5)
        axes.set_yticks(range(len(names)), [_shortened(name, 24) for name in names], fontsize=9)
        axes.set(xlabel=self.x_label, ylim=(len(names) - 0.5, -0.5))
        axes.locator_params(axis="x", nbins=5)
        axes.grid(False, axis="y")
        figure.suptitle(self.title, fontsize=10, fontweight="bold")
        _add_legend(figure, handles, list(self.series))
        return figure


@dataclass(frozen=True)
class Panel:
    """Named curves over numbers, or over categories. A lone curve needs no name."""

    title: str
    x: Sequence[float] | Sequence[str]
    curves: Mapping[str, Sequence[float]]

    def draw(self, axes: Axes, names: Sequence[str]) -> dict[str, Any]:
        """Draw each curve in the colour of its place among the `names`, and return the lines."""
        are_categories = isinstance(self.x[0], str)
        x: Any = range(len(self.x)) if are_categories else self.x
        lines = {}
        for name, y in self.curves.items():
            colour = COLOURS[names.index(name) % len(COLOURS)]
            style = "o" if are_categories else "o-"
            (lines[name],) = axes.plot(x, y, style, color=colour, markersize=4, linewidth=1.5)
        if are_categories:
            labels = [_shortened(str(each), 12) for each in self.x]
            is_crowded = len(labels) * max(map(len, labels)) > 24
            turned: Any = {"rotation": 45, "ha": "right"} if is_crowded else {}
            axes.set_xticks(x, labels, **turned)
            axes.set_xlim(-0.5, len(labels) - 0.5)
        else:
            axes.locator_params(axis="x", nbins=4)
        axes.tick_params(labelsize=8)
        axes.set_xlabel(_shortened(self.title, 28), fontsize=9)
        return lines


@dataclass(frozen=True)
class Panels:
    """Small plots, two abreast, with one vertical scale."""

    name: str
    title: str
    y_label: str
    panels: Sequence[Panel]

    def figure(self) -> Figure:
        names = list(dict.fromkeys(name for panel in self.panels for name in panel.curves))
        across = min(len(self.panels), 2)
        down = math.ceil(len(self.panels) / across)
        figure = Figure((WIDTH, 0.7 + 1.8 * down), layout="constrained")
        lines: dict[str, Any] = {}
        first = None
        for place, panel in enumerate(self.panels, 1):
            axes = figure.add_subplot(down, across, place, sharey=first)
            first = first or axes
            lines |= panel.draw(axes, names)
        figure.suptitle(self.title, fontsize=10, fontweight="bold")
        figure.supylabel(self.y_label, fontsize=10)
        if any(names):
            _add_legend(figure, list(lines.values()), [_shortened(name, 14) for name in lines], 4)
        return figure


Plot = Lines | Bars | Intervals | Panels


def figure_of(plot: Plot) -> Figure:
    """Return a plot as a figure that a notebook shows without pyplot."""
    with _style():
        figure: Any = plot.figure()
    figure._repr_svg_ = partial(as_svg, plot)
    return cast(Figure, figure)


def as_svg(plot: Plot) -> str:
    """Return a plot as an `<svg>` element to put in a page."""
    document = _rendered(plot, "svg", _UNSIGNED).decode()
    return document[document.index("<svg") :]


def files_of(plots: Sequence[Plot], folder: Path) -> list[Path]:
    """Return the files that `save` writes."""
    return [folder / f"{plot.name}.{suffix}" for plot in plots for suffix in FORMATS]


def save(plots: Sequence[Plot], folder: Path) -> None:
    """Save each plot in every format, unless that would replace a user's file."""
    refuse_foreign(files_of(plots, folder), Mark.FIGURE)
    folder.mkdir(parents=True, exist_ok=True)
    for plot in plots:
        for path in files_of([plot], folder):
            kind = path.suffix.removeprefix(".")
            write_atomically(path, _rendered(plot, kind, _SIGNED[kind]))


def _rendered(plot: Plot, kind: str, metadata: Any) -> bytes:
    with _style():
        content = io.BytesIO()
        plot.figure().savefig(content, format=kind, dpi=130, metadata=metadata)
    return content.getvalue()


@contextmanager
def _style() -> Iterator[None]:
    installed = set(font_manager.fontManager.get_font_names())
    fonts = [*(font for font in _FONTS if font in installed), "sans-serif"]
    style: Any = _STYLE | {"font.family": fonts, "text.usetex": False}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a glyph that no font has, or a bare axis
        yield


def _add_legend(figure: Figure, handles: list[Any], labels: list[str], columns: int = 2) -> None:
    figure.legend(
        handles, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9
    )


def _draw(axes: Axes, curve: Curve, place: int) -> Any:
    """Draw a curve in the colour and marker of its place, and return its line."""
    place = place if curve.colour is None else curve.colour
    marker = _MARKERS[place % len(_MARKERS)]
    colour = COLOURS[place % len(COLOURS)]
    if curve.band is not None:
        axes.fill_between(curve.x, *curve.band, color=colour, alpha=0.15, linewidth=0)
    (line,) = axes.plot(curve.x, curve.y, color=colour, linestyle=curve.style, linewidth=1.2)
    line.set_zorder(3 - place / 100)  # the first curve is the one to see
    if curve.style == "solid":
        line.set(linewidth=1.8, marker=marker, markevery=[-1] if curve.ends else [], markersize=5)
    if curve.dots:
        line.set(markevery=None, markersize=4)
    if len(curve.x) == 1:
        line.set(markevery=None, linestyle="none", marker=marker, markersize=6)
    return line


def _scale(axes: Axes, which: str, scale: Scale) -> None:
    """Set an axis's scale, with plain labels. Matplotlib's own for a log axis need markup."""
    if scale == "linear":
        return
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    if high < 10 * low:
        axis.set_major_locator(ticker.MaxNLocator(4))
    elif high < 100 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
    axis.set_major_formatter(ticker.EngFormatter("B") if scale == "bytes" else "{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def _shortened(label: str, most: int = LONGEST_LABEL) -> str:
    """Return a label on one line, cut in the middle, since names often differ only at the end."""
    label = "".join(letter if letter.isprintable() else " " for letter in label)
    return label if len(label) <= most else f"{label[: most // 2]}…{label[1 - most // 2 :]}"
