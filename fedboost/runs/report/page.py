"""`report.html`: the page of one run, or of several."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

import pandas as pd

from fedboost.base.files import write_atomically
from fedboost.base.run_files import REPORT
from fedboost.runs.report.decision import decision
from fedboost.runs.report.layout import Section, render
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
    """Return a few lines and a small table as HTML, for a notebook."""
    sentences = subtitle(summary), *(summary.warnings or ()), *decision(summary)
    lines = [f"<p>{escape(line)}</p>" for line in sentences]
    for table in scores(summary):
        frame = pd.DataFrame(table.rows, columns=list(table.head))
        lines += [frame.to_html(index=False, border=0), f"<p>{escape(table.caption)}</p>"]
    return "\n".join(lines)


def plots_of(run: StoredRun) -> list[Plot]:
    """Return every figure of a run: those on its page, and then its bar charts."""
    return [*_plots_in(sections(run)), *bar_charts(run)]


def page_of(runs: Sequence[StoredRun]) -> tuple[str, list[Plot]]:
    """Return the page, and the figures that can be saved beside it."""
    first = runs[0]
    if len(runs) == 1:
        parts = sections(first)
        return render(*_heading(first), parts), [*_plots_in(parts), *bar_charts(first)]
    parts = overlay(runs)
    title = f"{counted(len(runs), 'run')} compared"
    return render(title, f"{first.summary.task.capitalize()}.", parts), _plots_in(parts)


def _heading(run: StoredRun) -> tuple[str, str]:
    """Return the title and the subtitle of one run's page."""
    summary = run.summary
    if summary.joint:
        way = f"{run.strategy} with joint models"
    else:
        way = f"{run.strategy}, method {summary.method}"
    if summary.outcome:
        return f"Predicting {summary.outcome}", f"{way}. {subtitle(summary)}"
    return way, subtitle(summary)


def _plots_in(parts: Sequence[Section | None]) -> list[Plot]:
    return [plot for section in parts if section for plot in section.plots]
