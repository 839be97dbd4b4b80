"""`fedboost run` and `fedboost demo`: notes and a progress bar, then the result."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from fedboost.report.terminal import print_summary
from fedboost.server.experiment import resolve
from fedboost.sims.simulation import run_experiment


def run_and_show(file: Path | None, flags: dict[str, Any]) -> None:
    experiment = resolve(file, flags)
    with progress_bar() as bar:
        task = bar.add_task("Setting up", total=None)

        def advance(done: int) -> None:
            stage = "Rounds" if done < experiment.rounds else "Evaluating"
            bar.update(task, description=stage, completed=done, total=experiment.rounds)

        run = run_experiment(experiment, advance)
    print_summary(run._summary, experiment.out)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on a terminal, and nothing elsewhere. The product's log is printed above it."""
    console = Console(markup=False, highlight=False, emoji=False)

    class Printer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            style = "yellow" if record.levelno > logging.INFO else None
            console.print(record.getMessage(), style=style, soft_wrap=True)

    log, printer = logging.getLogger("fedboost"), Printer()
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    log.addHandler(printer)
    try:
        with Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal
        ) as bar:
            yield bar
    finally:
        log.removeHandler(printer)
