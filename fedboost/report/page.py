"""`report.html`: the page of one run, or of several."""

from collections.abc import Sequence
from pathlib import Path

from fedboost.files import write_atomically
from fedboost.report.layout import render
from fedboost.report.numbers import counted
from fedboost.report.overlay import overlay
from fedboost.report.plots import Plot
from fedboost.report.record import StoredRun
from fedboost.report.sections import bar_charts, sections, subtitle
from fedboost.run_files import REPORT
from fedboost.summary import Summary


def write_report(folder: Path, summary: Summary) -> None:
    """Write the page of a run whose history, weights and settings are in its folder."""
    write_atomically(folder / REPORT, page_of([StoredRun.beside(folder, summary)])[0])


def page_of(runs: Sequence[StoredRun]) -> tuple[str, list[Plot]]:
    """The page, and the figures that can be saved beside it."""
    first, charts = runs[0], []
    if len(runs) == 1:
        how = " with joint models" if first.summary.joint else f", method {first.summary.method}"
        heading = f"{first.strategy}{how}", subtitle(first.summary)
        parts, charts = sections(first), bar_charts(first)
    else:
        heading = f"{counted(len(runs), 'run')} compared", f"{first.summary.task.capitalize()}."
        parts = overlay(runs)
    plots = [plot for section in parts if section for plot in section.plots]
    return render(*heading, parts), [*plots, *charts]
