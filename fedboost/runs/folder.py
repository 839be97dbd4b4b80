"""The run folder: its files, who may write to it, and what it says of how the run began."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import tomli_w
from filelock import FileLock, Timeout

from fedboost.base import run_files as files
from fedboost.base.errors import FedBoostError
from fedboost.base.files import SCRATCH, check_format, reading
from fedboost.base.manifest import MANIFEST, OwnedFolder
from fedboost.data.schema import Record
from fedboost.models.large.parts import is_worth_copying
from fedboost.models.pool import Pool
from fedboost.models.pool_folder import MANIFEST as POOL_LIST
from fedboost.models.pool_folder import write_folder
from fedboost.runs.plan import Setup

_LOCK = ".fedboost-lock"
# All of a run's files but its pool and its set-up, in the order in which they are removed.
_WORK = (*files.RESULTS, files.CHECKPOINT, files.EXPERIMENT)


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


class RunFolder(OwnedFolder):
    """The folder of one run, which may be absent, unfinished or finished."""

    @property
    def finished(self) -> bool:
        return (self.path / files.SUMMARY).exists()

    @property
    def resumable(self) -> bool:
        return (self.path / files.CHECKPOINT).exists()

    @contextmanager
    def claimed(self, overwrite: bool, resume: bool) -> Iterator[None]:
        """Hold the folder against other runs, or raise if a run may not be written there.

        A folder that is made here is removed again if no run begins in it.
        """
        path = self.path
        is_new = not path.exists()
        if overwrite and resume:
            raise FedBoostError("--overwrite and --resume cannot be used together")
        if not is_new and not path.is_dir():
            raise FedBoostError(f"{path} is a file; a run needs a folder")
        lock = lock_folder(path, "another run")
        try:
            with lock:
                self._refuse_if_taken(may_hold_a_run=overwrite or resume)
                for left_by_a_kill in path.glob(f"{SCRATCH}*"):
                    shutil.rmtree(left_by_a_kill)
                yield
        finally:
            bookkeeping = {_LOCK, MANIFEST, files.STORES}
            if is_new and {entry.name for entry in path.iterdir()} <= bookkeeping:
                shutil.rmtree(path)

    def begin(self, beginning: Beginning, pool: Pool) -> None:
        """Replace whatever run was here. If a user's file is in the way, that run stays whole."""
        with self._staged(pool) as pool_files:
            self.refuse_foreign([files.SETUP, *pool_files])
            self.remove(self._with_validation(_WORK))
            self.remove_within(files.POOL)
            self.write(files.SETUP, beginning.model_dump_json(exclude_defaults=True))
            self.write_settings(beginning.settings)
            self.move_in(pool_files)

    def extend_pool(self, pool: Pool) -> None:
        """Save the pool again, now that the joint models have been added to its end."""
        with self._staged(pool) as pool_files:
            self.move_in(pool_files)

    def clear(self) -> None:
        """Remove the run, and the folder too if nothing else is in it."""
        if not self.lists(files.SETUP):
            return
        self.refuse_foreign([files.SETUP])
        self.remove(self._with_validation(_WORK))
        self.remove_within(files.POOL)
        with suppress(OSError):
            (self.path / files.POOL).rmdir()
        self.remove([files.SETUP])
        (self.path / _LOCK).unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    def reopen(self, settings: dict[str, Any]) -> None:
        """Remove the results of an earlier end, which no longer hold, and renew the settings."""
        self.remove(self._with_validation(files.RESULTS))
        self.write_settings(settings)

    def write_settings(self, settings: dict[str, Any]) -> None:
        """Write `experiment.toml`, which is enough to repeat the run."""
        self.write(files.EXPERIMENT, tomli_w.dumps({"format": files.FORMAT, **settings}))

    def beginning(self) -> Beginning:
        """Return how the run began."""
        path = self.path / files.SETUP
        with reading(path, "run's set-up"):
            return Beginning.model_validate(check_format(path.read_bytes(), 2))

    def _with_validation(self, names: Sequence[str]) -> list[str]:
        return [*names, *filter(self.lists, [files.VALIDATION])]

    def _refuse_if_taken(self, may_hold_a_run: bool) -> None:
        path = self.path
        if not self.lists(files.SETUP):
            for name in (*_WORK, files.SETUP, files.POOL):
                if (path / name).exists():
                    raise FedBoostError(
                        f"{path} is no run's folder, but has {name}; choose another"
                    )
        elif self.finished and not may_hold_a_run:
            raise FedBoostError(f"{path} holds a finished run; choose another or give --overwrite")
        elif self.resumable and not may_hold_a_run:
            raise FedBoostError(f"{path} holds an unfinished run; give --resume or --overwrite")
        self.refuse_foreign([*_WORK, files.SETUP])

    @contextmanager
    def _staged(self, pool: Pool) -> Iterator[dict[str, Path]]:
        """Save a pool in a scratch folder, and yield its files by the names that they will have.

        The pool's list comes last, so that it never names a file that has yet to be moved.
        """
        with tempfile.TemporaryDirectory(dir=self.path, prefix=SCRATCH) as scratch:
            write_folder(Path(scratch), dict(pool.items()), [*filter(is_worth_copying, pool.parts)])
            saved = sorted(Path(scratch).iterdir(), key=lambda file: file.name == POOL_LIST)
            yield {f"{files.POOL}/{file.name}": file for file in saved}
