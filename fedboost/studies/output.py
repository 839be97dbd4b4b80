"""What a study puts out: a folder of tables, a page and figures, and little else."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from fedboost.base.errors import FedBoostError
from fedboost.base.files import as_cell, write_atomically
from fedboost.base.ownership import not_ours, refuse_foreign
from fedboost.base.run_files import REPORT, SETUP
from fedboost.runs.report import plots
from fedboost.runs.report.layout import Section, render

FIGURES = "figures"


def refuse_if_taken(folder: Path, tables: Iterable[str], overwrite: bool) -> None:
    """Called before the work starts, so that none is lost."""
    if not (
        nearest := next(p for p in (folder, *folder.absolute().parents) if p.exists())
    ).is_dir():
        raise FedBoostError(f"{nearest} is a file; --out needs a folder")
    if (folder / SETUP).exists():
        raise FedBoostError(f"{folder} is a run's folder; choose another")
    for path in (folder / name for name in (*tables, REPORT)):
        if path.suffix != ".toml":
            refuse_foreign([path])
        elif path.exists() and not path.with_suffix(".csv").exists():  # not an experiment's copy
            raise not_ours(path)
    taken = [name for name in (*tables, REPORT, FIGURES) if (folder / name).exists()]
    if taken and not overwrite:
        raise FedBoostError(f"{folder} has {taken[0]} already; choose another or give --overwrite")


def write_table(path: Path, table: pd.DataFrame) -> None:
    safe = table.astype(object).map(lambda cell: as_cell(cell) if isinstance(cell, str) else cell)
    write_atomically(path, safe.to_csv(index=False))


def write_study(
    folder: Path,
    tables: Mapping[str, pd.DataFrame],
    heading: tuple[str, str],
    sections: Sequence[Section],
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        write_table(folder / name, table)
    write_atomically(folder / REPORT, render(*heading, sections))
    plots.save([plot for section in sections for plot in section.plots], folder / FIGURES)


@contextmanager
def quiet_log(name: str = "fedboost") -> Iterator[None]:
    """A study has too many runs for each to announce itself. It gives the notes once."""
    log = logging.getLogger(name)
    before = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(before)
