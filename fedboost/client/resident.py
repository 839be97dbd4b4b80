"""A real site whose process outlives a message, as that of `fedboost site` does.

Only what the server sent is kept on disk. Its rows, and all that follows from them, stay in memory.
"""

import json
import subprocess
import sys
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from flwr.app import Context

from fedboost.base.run_files import FORMAT, TUNING
from fedboost.client.disk import SCORE_BYTES, DiskStore, NodeRows
from fedboost.client.folder_store import FolderStore
from fedboost.core.arrays import Floats
from fedboost.data.client_data import ClientData
from fedboost.protocol.messages import Parcel
from fedboost.protocol.site.scores import GroupScores
from fedboost.protocol.site.store import Memory, MemoryStore
from fedboost.protocol.site.view import Site

if TYPE_CHECKING:
    from fedboost.protocol.site.rows import SiteRows

RUNS = 2  # kept in memory at once, since the server may have a second run under way


@dataclass
class _Run:
    """What a site holds for one run.

    The file is read anew for each run, so a site need not restart when its rows change.
    """

    data: ClientData | None = None
    plan: bytes | None = None  # the rest is under this plan
    scores: GroupScores | None = None
    memory: Memory = field(default_factory=Memory)

    def take_up(self, plan: bytes) -> None:
        """Forget whatever was worked out under another plan."""
        if plan != self.plan:
            self.plan = plan
            self.scores = None
            self.memory = Memory()

    def lend_predictors(self, store: FolderStore) -> None:
        """Spare the store from reading predictors again, and hold those that it may keep."""
        pool = self.memory.pool
        pool |= store.pool
        store.pool = pool
        if store.dropped:
            self.memory.pool = {key: pool[key] for key in pool if key not in store.dropped}


class ResidentStore(DiskStore):
    """Opens the site of each message, with its rows and scores held from the last."""

    def __init__(
        self, load: Callable[[Context], ClientData], vouched: Collection[bytes] = ()
    ) -> None:
        super().__init__(load, guarded=True, vouched=vouched)
        self._tuning: subprocess.Popen[bytes] | None = None
        self._runs: OrderedDict[int, _Run] = OrderedDict()  # the one last used comes last

    def open(self, context: Context, parcel: Parcel) -> Site:
        run = self._run(context.run_id)
        store = self.open_store(context, parcel)
        if store.plan:
            run.take_up(store.plan)
        if parcel.catalogue is not None:  # a draw's predictors are not worth keeping
            run.lend_predictors(store)
        return replace(
            self.site(_HeldRows(self, context, store, run), store, context, parcel),
            derived=MemoryStore(run.memory, plan=run.plan),
            start_tuning=partial(self._tune_later, store, context, parcel.catalogue),
        )

    def start_tuning(self, node_config: Mapping[str, Any]) -> None:
        """Have `client.tuning` do the task that waits in the store, in place of any earlier one."""
        self.stop_tuning()
        command = [sys.executable, "-m", "fedboost.client.tuning"]
        with tempfile.TemporaryFile("w+") as config_file:
            json.dump(dict(node_config), config_file)
            config_file.seek(0)
            self._tuning = subprocess.Popen(command, stdin=config_file)

    def stop_tuning(self) -> None:
        """End the process that makes the site's own model, if there is one. Its task stays."""
        if self._tuning:
            self._tuning.kill()
            self._tuning.wait()

    def _run(self, run_id: int) -> _Run:
        run = self._runs.setdefault(run_id, _Run())
        self._runs.move_to_end(run_id)
        if len(self._runs) > RUNS:
            self._runs.popitem(last=False)
        return run

    def _tune_later(
        self,
        store: FolderStore,
        context: Context,
        catalogue: str | None,
        weights: Floats,
        kept: int,
    ) -> None:
        task = {
            "format": FORMAT,
            "run-config": dict(context.run_config),
            "catalogue": catalogue,
            "weights": weights.tolist(),
            "kept": kept,
        }
        self.stop_tuning()  # first, since it removes the task's file when it ends
        store.write(store.folder / TUNING, json.dumps(task).encode())
        self.start_tuning({**context.node_config, "store": str(store.folder)})


class _HeldRows(NodeRows):
    """A node's rows, loaded once for a run and prepared once for a plan."""

    def __init__(self, opener: DiskStore, context: Context, store: FolderStore, run: _Run) -> None:
        super().__init__(opener, context, store)
        self._run = run

    def data(self) -> ClientData:
        if self._run.data is None:
            self._run.data = super().data()
        return self._run.data

    def group(self) -> tuple[GroupScores, int]:
        if self._run.scores is None:
            self._run.scores = GroupScores([self._prepare_rows()], SCORE_BYTES)
        return self._run.scores, 0

    def rows(self) -> "SiteRows":
        group, member = self.group()
        return group.sites[member]
