"""`report.html`: the page of one run, or of several."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

import pandas as pd

from fedboost.base.files import write_atomically
from fedboost.base.run_files import REPORT
from fedboost.runs.report.decision import decision
from fedboost.runs.report.layout import render
from fedboost.runs.report.numbers import counted
from fedboost.runs.report.overlay import overlay
from fedboost.runs.report.plots import Plot
from fedboost.runs.report.record import StoredRun
from fedboost.runs.report.sections import bar_charts, sections, subtitle
from fedboost.runs.report.terminal import scores
from fedboost.runs.summary import Summary


def write_report(folder: Path, summary: Summary) -> None:
    """Write the page of a run whose history, weights and settings are in its folder."""
    write_atomically(folder / REPORT, page_of([StoredRun.beside(folder, summary)])[0])


def glance(summary: Summary) -> str:
    """A few lines and a small table, for a notebook."""
    sentences = subtitle(summary), *(summary.warnings or ()), *decision(summary)
    lines = [f"<p>{escape(line)}</p>" for line in sentences]
    for table in scores(summary):
        frame = pd.DataFrame(table.rows, columns=list(table.head))
        lines += [frame.to_html(index=False, border=0), f"<p>{escape(table.caption)}</p>"]
    return "\n".join(lines)


def plots_of(run: StoredRun) -> list[Plot]:
    return [*(plot for each in sections(run) if each for plot in each.plots), *bar_charts(run)]


def page_of(runs: Sequence[StoredRun]) -> tuple[str, list[Plot]]:
    """The page, and the figures that can be saved beside it."""
    first, charts = runs[0], []
    if len(runs) == 1:
        how = " with joint models" if first.summary.joint else f", method {first.summary.method}"
        way, counts = f"{first.strategy}{how}", subtitle(first.summary)
        outcome = first.summary.outcome
        heading = (f"Predicting {outcome}", f"{way}. {counts}") if outcome else (way, counts)
        parts, charts = sections(first), bar_charts(first)
    else:
        heading = f"{counted(len(runs), 'run')} compared", f"{first.summary.task.capitalize()}."
        parts = overlay(runs)
    plots = [plot for section in parts if section for plot in section.plots]
    return render(*heading, parts), [*plots, *charts]
