"""Taking up a run from its folder, if it is still the same run."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from fedboost.base.config import first_change
from fedboost.base.errors import FedBoostError, listing
from fedboost.base.run_files import POOL
from fedboost.data.declared import read_declared
from fedboost.models.pool import Pool, pack
from fedboost.models.pool_folder import read_saved
from fedboost.protocol.messages import key_bytes
from fedboost.runs.folder import RunFolder
from fedboost.runs.plan import digest
from fedboost.strategies.federation.federation import Federation
from fedboost.strategies.federation.roll_call import Roster
from fedboost.strategies.stages.state import RunState

# These change no weight, so a resumed run may have others. Files are compared by their contents.
_FREE = {
    *("rounds", "timeout", "wait", "evaluation-clients", "keep", "prune-tolerance"),
    *("engine", "workers", "ray-address", "store-memory", "data", "test", "pool", "start-from"),
    *("schema", "importance"),
}


class RowsChanged(FedBoostError):
    """The training rows are not those that the run began with."""


def pool_digest(pool: Pool) -> str:
    return digest(key_bytes(packed.key for packed in pool.packed), repr(pool.names).encode())


def _as_first_packed(given: Pool, folder: RunFolder) -> Pool:
    """A stored run may hold a booster as a skops file, or with other notes on the same file."""
    models = dict(given.items())
    if not any(packed.header.format == "booster" for packed in given.packed):
        return given
    for name, saved in read_saved(folder.path / POOL).items():
        if name not in models or models[name].header.format != "booster":
            continue
        if saved.header.format == "skops":
            is_same = pack(saved.model) == models[name]
        else:
            own = models[name]
            is_same = saved.header == own.header and saved.model.content == own.model.content
        models[name] = saved if is_same else models[name]
    return Pool(models)


class Resumption:
    def __init__(self, folder: RunFolder, settings: dict[str, Any], given: Pool) -> None:
        former = folder.beginning()
        if change := first_change(former.settings, settings, _FREE):
            raise FedBoostError(f"cannot resume: {change}")
        if former.given not in (pool_digest(given), pool_digest(_as_first_packed(given, folder))):
            raise FedBoostError("cannot resume: the pool is not the one that the run began with")
        declared = read_declared(Path(settings["schema"])).text() if "schema" in settings else None
        if declared != former.setup.plan.declared:
            raise FedBoostError("cannot resume: the schema is not the one that the run began with")
        self.session = former.setup.plan.session
        self._folder, self._setup = folder, former.setup
        self.clients = list(former.setup.members) if former.setup.complete else []

    @property
    def may_be_split_anew(self) -> bool:
        """Whether it is unfinished, and began before a person's rows were kept together."""
        return not (self._setup.by_person or self._setup.plan.terms or self._folder.finished)

    def state(self, federation: Federation, roster: Roster) -> RunState:
        setup, members = self._setup, self._setup.members
        if new := [each.name for each in roster.descriptions if each.name not in members]:
            raise FedBoostError(f"cannot resume: these clients were not in the run: {listing(new)}")
        if not setup.complete and len(roster.names) != setup.population:
            raise FedBoostError(f"cannot resume: the run had {setup.population:,} clients")
        if changed := [d.name for d in roster.descriptions if d.digest != members[d.name].digest]:
            raise RowsChanged(
                f"cannot resume: the rows or the schema have changed at {listing(changed)}"
            )
        run = RunState(setup, Pool(read_saved(self._folder.path / POOL)), federation.accounts)
        run.restore(self._folder)
        return run

    def refuse_absences(self, roster: Roster, departed: Collection[str]) -> None:
        if gone := {name for name in self._setup.members if name not in roster.names} - {*departed}:
            raise FedBoostError(f"cannot resume: these clients are gone: {listing(sorted(gone))}")
