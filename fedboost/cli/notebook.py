"""The commands `run` and `compare` as functions, which also take a DataFrame."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from fedboost.base.errors import FedBoostError, listing
from fedboost.data.tables.frames import flat
from fedboost.runs.result import Run
from fedboost.server.experiment import resolve
from fedboost.sims.simulation import run_experiment
from fedboost.studies.compare.settings import FIXED, comparable

_TABLES = "data", "test"


def run(data: Any = None, *, experiment: str | PathLike[str] | None = None, **keys: Any) -> Run:
    """Do what `fedboost run` does. A run folder is written only if `out` is given.

    Parameters
    ----------
    data : DataFrame or path
        One table, or a folder with a file per client. `test` may be a DataFrame too.
    experiment : path, optional
        An experiment file, whose keys the others win over.
    **keys
        The command's flags, with underscores: `target`, `client`, `joint`, `test_fraction`...
    """
    with _as_files({"data": data, **keys}) as (flags, frames):
        settings = resolve(Path(experiment) if experiment else None, flags)
        return run_experiment(settings, unrecorded=frames, saved="out" in settings.model_fields_set)


def compare(
    data: Any = None,
    *,
    experiment: str | PathLike[str] | None = None,
    seeds: int = 3,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    **keys: Any,
) -> pd.DataFrame:
    """Do what `fedboost compare` does, and return a row for each method and seed.

    It takes `data` and keys as `run` does. A folder is written only if `out` is given.
    """
    from fedboost.studies.compare import write_up
    from fedboost.studies.compare.contenders import run_comparison
    from fedboost.studies.output import quiet_log, refuse_if_taken

    if fixed := sorted(FIXED & keys.keys()):
        raise FedBoostError(f"a comparison does not take {listing(fixed)}")
    if not (isinstance(seeds, int) and seeds >= 1):
        raise FedBoostError(f"seeds must be a whole number from 1, not {seeds!r}")
    if out:
        refuse_if_taken(Path(out), (write_up.RESULTS, write_up.CURVES), overwrite)
    with _as_files({"data": data, **keys}) as (flags, frames), quiet_log():
        settings = comparable(Path(experiment) if experiment else None, flags, Path(out or ""))
        comparison = run_comparison(settings, seeds, lambda seed, doing: None)
    if out:
        write_up.write_comparison(comparison, settings.model_copy(update=dict.fromkeys(frames)))
    return comparison.results.reset_index(drop=True)


@contextmanager
def _as_files(keys: Mapping[str, Any]) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """Yield the keys with a file in place of each DataFrame, and the keys that had one.

    A frame is then read and split just as a file is.
    """
    flags = {key: value for key, value in keys.items() if value is not None}
    frames = [key for key in _TABLES if isinstance(flags.get(key), pd.DataFrame)]
    for key in (flags.keys() & _TABLES) - {*frames}:
        if not isinstance(flags[key], str | PathLike):
            raise FedBoostError(
                f"{key} must be a pandas DataFrame or a path, not {type(flags[key]).__name__}"
            )
    with tempfile.TemporaryDirectory() as folder:
        try:
            for key in frames:
                table = flat(flags[key], key)
                flags[key] = Path(folder, f"{key}.parquet")
                table.to_parquet(flags[key], index=False)
            yield flags, frames
        except FedBoostError as error:
            message = str(error)
            for key in frames:
                message = message.replace(str(flags[key]), f"the DataFrame `{key}`")
            raise FedBoostError(message) from None
