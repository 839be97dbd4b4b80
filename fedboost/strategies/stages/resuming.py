"""Taking up a run from its folder, if it is still the same run."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from fedboost.base.config import first_change
from fedboost.base.errors import FedBoostError, listing
from fedboost.base.migrations import as_first_packed
from fedboost.base.run_files import POOL
from fedboost.data.declared import read_declared
from fedboost.models.pool import Pool, pack
from fedboost.models.pool_folder import read_saved
from fedboost.protocol.messages import key_bytes
from fedboost.runs.folder import RunFolder
from fedboost.runs.plan import digest
from fedboost.strategies.federation.accounts import Accounts
from fedboost.strategies.federation.roll_call import Roll
from fedboost.strategies.stages.state import RunState

# These change no weight, so a resumed run may have others.
_OF_RUNNING = {"rounds", "timeout", "wait", "evaluation-clients", "importance", "validate"}
_OF_PRUNING = {"keep", "prune-tolerance"}
_OF_ENGINES = {"engine", "workers", "ray-address", "store-memory", "backbones"}
_FILES = {"data", "test", "pool", "start-from", "schema"}  # which are compared by their contents
_FREE = _OF_RUNNING | _OF_PRUNING | _OF_ENGINES | _FILES


class RowsChanged(FedBoostError):
    """The training rows are not those that the run began with."""


def pool_digest(pool: Pool) -> str:
    return digest(key_bytes(packed.key for packed in pool.packed), repr(pool.names).encode())


def _is_same_pool(given: Pool, stored_digest: str, folder: RunFolder) -> bool:
    if pool_digest(given) == stored_digest:
        return True
    saved = read_saved(folder.path / POOL)
    return pool_digest(Pool(as_first_packed(dict(given.items()), saved, pack))) == stored_digest


class Resumption:
    """A stored run that is to be carried on."""

    def __init__(self, folder: RunFolder, settings: dict[str, Any], given: Pool) -> None:
        """Raise unless the settings, the pool and the schema are those that it began with."""
        former = folder.beginning()
        if change := first_change(former.settings, settings, _FREE):
            raise FedBoostError(f"cannot resume: {change}")
        if not _is_same_pool(given, former.given, folder):
            raise FedBoostError("cannot resume: the pool is not the one that the run began with")
        declared = read_declared(Path(settings["schema"])).text() if "schema" in settings else None
        if declared != former.setup.plan.declared:
            raise FedBoostError("cannot resume: the schema is not the one that the run began with")
        self._folder = folder
        self._setup = former.setup
        self.session = former.setup.plan.session
        self.clients = list(former.setup.members) if former.setup.complete else []

    @property
    def may_be_split_anew(self) -> bool:
        """Whether it is unfinished, and began before a person's rows were kept together."""
        return not (self._setup.by_person or self._setup.plan.terms or self._folder.finished)

    def state(self, accounts: Accounts) -> RunState:
        """Return its state as of its last checkpoint."""
        run = RunState(self._setup, Pool(read_saved(self._folder.path / POOL)), accounts)
        run.restore(self._folder)
        return run

    def refuse_absences(self, roll: Roll, departed: Collection[str]) -> None:
        """Raise if a client is missing that had not left the run before."""
        absent = {name for name in self._setup.members if name not in roll.names}
        if gone := absent.difference(departed):
            raise FedBoostError(f"cannot resume: these clients are gone: {listing(sorted(gone))}")
