"""A progress bar, with the product's log above it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Yield a progress bar, which only a terminal shows. The log is printed either way."""
    console = Console(markup=False, highlight=False, emoji=False)

    class Printer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            style = "yellow" if record.levelno > logging.INFO else None
            console.print(record.getMessage(), style=style, soft_wrap=True)

    log = logging.getLogger("fedboost")
    printer = Printer()
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    log.addHandler(printer)
    try:
        with Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal
        ) as bar:
            yield bar
    finally:
        log.removeHandler(printer)
