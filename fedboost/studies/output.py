"""Writing a study's folder of tables, page and figures, and keeping its runs' logs quiet."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from fedboost.base.errors import FedBoostError
from fedboost.base.files import as_cell
from fedboost.base.manifest import OwnedFolder
from fedboost.base.run_files import REPORT, SETUP
from fedboost.runs.report import plots
from fedboost.runs.report.layout import Section, render

FIGURES = "figures"


def refuse_if_taken(
    folder: Path, names: Iterable[str], overwrite: bool, inputs: Iterable[Path] = ()
) -> None:
    """Raise unless a study may write these files and its page. Call it before the work starts.

    `inputs` are files that the study copies into its folder unchanged, so they may lie there.
    """
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise FedBoostError(f"{nearest} is a file; --out needs a folder")
    if (folder / SETUP).exists():
        raise FedBoostError(f"{folder} is a run's folder; choose another")
    names = [*names, REPORT]
    copied = {path.resolve() for path in inputs}
    replaced = [name for name in names if (folder / name).resolve() not in copied]
    OwnedFolder(folder).refuse_foreign(replaced)
    taken = [name for name in (*names, FIGURES) if (folder / name).exists()]
    if taken and not overwrite:
        raise FedBoostError(f"{folder} has {taken[0]} already; choose another or give --overwrite")


def as_csv(table: pd.DataFrame) -> str:
    """Return a table as CSV in which a spreadsheet will find no formula."""
    safe = table.astype(object).map(lambda cell: as_cell(cell) if isinstance(cell, str) else cell)
    return safe.to_csv(index=False)


def write_study(
    folder: Path,
    tables: Mapping[str, pd.DataFrame],
    heading: tuple[str, str],
    sections: Sequence[Section],
) -> None:
    """Write a study's tables, its page and its figures."""
    folder.mkdir(parents=True, exist_ok=True)
    owned = OwnedFolder(folder)
    for name, table in tables.items():
        owned.write(name, as_csv(table))
    owned.write(REPORT, render(*heading, sections))
    plots.save([plot for section in sections for plot in section.plots], folder / FIGURES)


@contextmanager
def quiet_log(name: str = "fedboost") -> Iterator[None]:
    """Log only errors inside the block. A study has too many runs for each to announce itself."""
    log = logging.getLogger(name)
    before = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(before)
