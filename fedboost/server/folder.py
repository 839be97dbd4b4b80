"""The run folder: its files, who may write to it, and what it says of how the run began."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Literal

import tomli_w
from filelock import FileLock, Timeout

from fedboost.data.schema import Record
from fedboost.errors import FedBoostError
from fedboost.files import check_format, reading, replacing, write_atomically
from fedboost.predictors.pool import Pool
from fedboost.run_files import (
    CHECKPOINT,
    EXPERIMENT,
    FORMAT,
    HISTORY,
    MODEL,
    OUTCOME,
    POOL,
    REPORT,
    SETUP,
    SITES,
    SUMMARY,
    WEIGHTS,
)
from fedboost.strategies.setup import Setup

_LOCK = ".lock"
_RESULTS = (SUMMARY, REPORT, MODEL, OUTCOME, SITES, WEIGHTS, HISTORY)
_ALL = (*_RESULTS, CHECKPOINT, EXPERIMENT, POOL, SETUP)


class Beginning(Record):
    """The contents of `setup.json`."""

    format: Literal[1]
    settings: dict[str, Any]
    given: str  # a digest of the pool that was given
    setup: Setup


def lock_folder(path: Path, rival: str) -> AbstractContextManager[object]:
    """Make the folder and lock it, until the result's block ends or this process dies."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(path / _LOCK).acquire(timeout=0)
    except Timeout:
        raise FedBoostError(f"{path} is in use by {rival}") from None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def finished(self) -> bool:
        return (self.path / SUMMARY).exists()

    @property
    def resumable(self) -> bool:
        return (self.path / CHECKPOINT).exists()

    @contextmanager
    def claimed(self, overwrite: bool, resume: bool) -> Iterator[None]:
        """Hold the folder against other runs."""
        path, made = self.path, not self.path.exists()
        if overwrite and resume:
            raise FedBoostError("--overwrite and --resume cannot be used together")
        if not made and not path.is_dir():
            raise FedBoostError(f"{path} is a file; a run needs a folder")
        lock = lock_folder(path, "another run")
        try:
            with lock:
                self._check(overwrite, resume)
                yield
        finally:
            if made and not (path / SETUP).exists() and {*path.iterdir()} <= {path / _LOCK}:
                shutil.rmtree(path)

    def begin(self, beginning: Beginning, pool: Pool) -> None:
        """Replace whatever run was here. Only a run's own files are touched."""
        self._remove(_ALL[:-1])
        write_atomically(self.path / SETUP, beginning.model_dump_json(exclude_defaults=True))
        self.write_settings(beginning.settings)
        pool.save(self.path / POOL)

    def reopen(self, settings: dict[str, Any]) -> None:
        """Carry on: the results of an earlier end no longer hold."""
        self._remove(_RESULTS)
        self.write_settings(settings)

    def write_settings(self, settings: dict[str, Any]) -> None:
        with replacing(self.path / EXPERIMENT) as scratch, scratch.open("wb") as file:
            tomli_w.dump({"format": FORMAT, **settings}, file)

    def beginning(self) -> Beginning:
        with reading(self.path / SETUP, "run's set-up"):
            return Beginning.model_validate(check_format((self.path / SETUP).read_bytes(), FORMAT))

    def _check(self, overwrite: bool, resume: bool) -> None:
        path = self.path
        if not (path / SETUP).exists():
            if taken := [name for name in _ALL if (path / name).exists()]:
                raise FedBoostError(
                    f"{path} is no run's folder, but has {taken[0]}; choose another"
                )
        elif self.finished and not (overwrite or resume):
            raise FedBoostError(f"{path} holds a finished run; choose another or give --overwrite")
        elif self.resumable and not (overwrite or resume):
            raise FedBoostError(f"{path} holds an unfinished run; give --resume or --overwrite")

    def _remove(self, names: tuple[str, ...]) -> None:
        for path in [*(self.path / name for name in names), *self.path.glob(".partial-*")]:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
