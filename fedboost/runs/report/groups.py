"""The section that repeats the shared model's figures for each domain."""

from collections.abc import Sequence

from fedboost.runs.diagnosis import THRESHOLDS, Group
from fedboost.runs.report.console import Cell, Table
from fedboost.runs.report.layout import Section
from fedboost.runs.report.numbers import interval_cell, number
from fedboost.runs.report.plots import Plot
from fedboost.runs.report.risks import AT_A_THRESHOLD, Decisions, calibration_plot
from fedboost.runs.report.terminal import decimals, headings
from fedboost.runs.summary import Summary

MOST_DRAWN = 6


def by_group(summary: Summary) -> Section | None:
    if not summary.groups:
        return None
    groups = sorted(summary.groups, key=lambda group: -group.rows)
    sentences = ["The shared model on each domain's test rows, with 95% intervals."]
    tables = [_figures(groups, summary)]
    plots: list[Plot] = []
    curves = {group.name: group.curves for group in groups if group.curves}
    if curves and summary.diagnosis and (overall := summary.diagnosis.curves):
        threshold = min(THRESHOLDS, key=lambda each: abs(each - overall.share))
        rows = [[name, *Decisions.of(each).cells(threshold)] for name, each in curves.items()]
        caption = (
            f"At a threshold of {threshold:g}, which is near the share of all rows with the event"
        )
        tables.append(Table(("domain", *AT_A_THRESHOLD), rows, caption, shown=12))
        drawn = list(curves.items())[:MOST_DRAWN]
        series = {name: (each.promised, each.observed) for name, each in drawn}
        plots.append(calibration_plot(series, "calibration-by-domain"))
    return Section("By domain", sentences, plots, tables)


def _figures(groups: Sequence[Group], summary: Summary) -> Table:
    named = headings(summary.family)
    keys = [key for key in named if any(key in group.figures for group in groups)]
    first = groups[0]
    head = ["domain", f"{summary.family.example}s"]
    head += ["events"] * (first.events is not None) + [named[key] for key in keys]
    head += ["mean", "mean prediction"] * (first.observed is not None)
    rows: list[list[str | Cell]] = []
    for group in groups:
        counts = [f"{count:,}" for count in (group.rows, group.events) if count is not None]
        figures = [
            interval_cell(group.figures.get(key), decimals(key, summary.family)) for key in keys
        ]
        levels = [number(mean) for mean in (group.observed, group.predicted) if mean is not None]
        rows.append([group.name, *counts, *figures, *levels])
    return Table(head, rows, shown=12)
