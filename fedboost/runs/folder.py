"""The run folder: its files, who may write to it, and what it says of how the run began."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Literal

import tomli_w
from filelock import FileLock, Timeout

from fedboost.base import run_files as files
from fedboost.base.errors import FedBoostError
from fedboost.base.files import SCRATCH, check_format, reading, replacing, write_atomically
from fedboost.base.ownership import JOINT_MODEL, is_ours, not_ours, refuse_foreign, remove_if_empty
from fedboost.data.schema import Record
from fedboost.models.pool import Pool
from fedboost.models.pool_folder import MANIFEST, saved_files
from fedboost.runs.plan import Setup

_LOCK = ".fedboost-lock"
_FILES = (*files.RESULTS, files.CHECKPOINT, files.EXPERIMENT, files.SETUP)


class Beginning(Record):
    """The contents of `setup.json`."""

    format: Literal[1, 2]  # 1 had no notations of columns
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
        return (self.path / files.SUMMARY).exists()

    @property
    def resumable(self) -> bool:
        return (self.path / files.CHECKPOINT).exists()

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
                for left_by_a_kill in path.glob(f"{SCRATCH}*"):
                    shutil.rmtree(left_by_a_kill)
                yield
        finally:
            ours = {path / _LOCK, path / files.STORES}
            if made and not (path / files.SETUP).exists() and {*path.iterdir()} <= ours:
                shutil.rmtree(path)

    def begin(self, beginning: Beginning, pool: Pool) -> None:
        """Replace whatever run was here. Only a run's own files are touched."""
        with tempfile.TemporaryDirectory(dir=self.path, prefix=SCRATCH) as scratch:
            pool.save(scratch)
            # The list comes first, so that whatever a kill leaves behind is on it.
            saved = sorted(Path(scratch).iterdir(), key=lambda file: file.name != MANIFEST)
            former = saved_files(folder := self.path / files.POOL)
            for place in (folder / file.name for file in saved):
                if place.exists() and place not in former:
                    raise not_ours(place)
            self._remove(_FILES[:-1], former)
            write_atomically(
                self.path / files.SETUP, beginning.model_dump_json(exclude_defaults=True)
            )
            self.write_settings(beginning.settings)
            folder.mkdir(exist_ok=True)
            for file in saved:
                shutil.move(file, folder / file.name)

    def extend_pool(self, pool: Pool) -> None:
        """Add the joint models, which are the last of `pool`. Here the list comes last."""
        with tempfile.TemporaryDirectory(dir=self.path, prefix=SCRATCH) as scratch:
            pool.save(scratch)
            listed = saved_files(folder := self.path / files.POOL)
            new = [file for file in Path(scratch).iterdir() if folder / file.name not in listed]
            refuse_foreign((folder / file.name for file in new), JOINT_MODEL)
            for file in (*new, Path(scratch) / MANIFEST):
                shutil.move(file, folder / file.name)

    def clear(self) -> None:
        """Remove the run, and the folder too if nothing else is in it."""
        if is_ours(self.path / files.SETUP):
            self._remove(_FILES, saved_files(self.path / files.POOL))
            (self.path / _LOCK).unlink(missing_ok=True)
            remove_if_empty(self.path / files.POOL, self.path)

    def reopen(self, settings: dict[str, Any]) -> None:
        """Carry on: the results of an earlier end no longer hold."""
        self._remove(files.RESULTS)
        self.write_settings(settings)

    def write_settings(self, settings: dict[str, Any]) -> None:
        with replacing(self.path / files.EXPERIMENT) as scratch, scratch.open("wb") as file:
            tomli_w.dump({"format": files.FORMAT, **settings}, file)

    def beginning(self) -> Beginning:
        with reading(self.path / files.SETUP, "run's set-up"):
            return Beginning.model_validate(check_format((self.path / files.SETUP).read_bytes(), 2))

    def _check(self, overwrite: bool, resume: bool) -> None:
        path = self.path
        if not is_ours(path / files.SETUP):
            if taken := [name for name in (*_FILES, files.POOL) if (path / name).exists()]:
                raise FedBoostError(
                    f"{path} is no run's folder, but has {taken[0]}; choose another"
                )
        elif self.finished and not (overwrite or resume):
            raise FedBoostError(f"{path} holds a finished run; choose another or give --overwrite")
        elif self.resumable and not (overwrite or resume):
            raise FedBoostError(f"{path} holds an unfinished run; give --resume or --overwrite")
        refuse_foreign(path / name for name in _FILES)

    def _remove(self, names: tuple[str, ...], others: Iterable[Path] = ()) -> None:
        refuse_foreign(paths := [self.path / name for name in names])
        for path in (*paths, *others):
            path.unlink(missing_ok=True)
