"""The store of a site whose process outlives a message. Only what the server sent is on disk."""

import json
import subprocess
import sys
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from flwr.app import Context

from fedboost.base.log import log
from fedboost.base.run_files import FORMAT, TUNING
from fedboost.client.disk import MEMORY, DiskSite, DiskStore
from fedboost.core.arrays import Floats
from fedboost.core.losses import Examples
from fedboost.data.client_data import ClientData
from fedboost.models.packed import Packed
from fedboost.protocol.messages import Parcel
from fedboost.protocol.site.scores import GroupScores
from fedboost.protocol.site.view import Site

if TYPE_CHECKING:
    from fedboost.models.joint import Participant
    from fedboost.protocol.site.rows import SiteRows
    from fedboost.runs.summary import SiteResult

RUNS = 2  # kept at once, since the server may have a second run under way


@dataclass
class _RunMemory:
    """The file is read anew for each run, so a site need not restart when its rows change."""

    data: ClientData | None = None
    plan: bytes | None = None  # the rest is under this plan
    scores: GroupScores | None = None
    participant: "Participant | None" = None
    pool: dict[int, Packed] = field(default_factory=dict)


class ResidentStore(DiskStore):
    def __init__(self, load: Callable[[Context], ClientData]) -> None:
        super().__init__(load, guarded=True)
        self._tuning: subprocess.Popen[bytes] | None = None
        self._runs: OrderedDict[int, _RunMemory] = OrderedDict()

    def open(self, context: Context, parcel: Parcel) -> Site:
        memory = self._runs[context.run_id] = self._runs.pop(context.run_id, _RunMemory())
        if len(self._runs) > RUNS:
            self._runs.popitem(last=False)
        return ResidentSite(self, context, parcel, memory)

    def start_tuning(self, node_config: Mapping[str, Any]) -> None:
        """Have `client.tuning` do the task that waits in the store, in place of any earlier one."""
        self.stop_tuning()
        command = [sys.executable, "-m", "fedboost.client.tuning"]
        with tempfile.TemporaryFile("w+") as told:
            json.dump(dict(node_config), told)
            told.seek(0)
            self._tuning = subprocess.Popen(command, stdin=told)

    def stop_tuning(self) -> None:
        if self._tuning:
            self._tuning.kill()
            self._tuning.wait()


class ResidentSite(DiskSite):
    def __init__(
        self, store: ResidentStore, context: Context, parcel: Parcel, memory: _RunMemory
    ) -> None:
        super().__init__(store, context, parcel)
        if self._plan and self._plan != memory.plan:
            vars(memory).update(vars(_RunMemory(memory.data, self._plan)))
        if parcel.catalogue is not None:  # a draw's predictors are not worth keeping
            memory.pool |= self._pool
            self._pool = memory.pool
            if self._dropped:
                memory.pool = {k: each for k, each in self._pool.items() if k not in self._dropped}
        self._memory, self._resident, self._catalogue_name = memory, store, parcel.catalogue

    def data(self) -> ClientData:
        if self._memory.data is None:
            self._memory.data = super().data()
        return self._memory.data

    def rows(self) -> "SiteRows":
        return self._scores().sites[0]

    def scored(self) -> tuple[Examples, Floats]:
        self._require(self._scores().unscored(self._keys))
        return self.rows().examples, self._scores().scores(0, self._keys, self._pool)

    def keep_own(self, shared: Floats) -> None:
        self._memory.participant = None
        super().keep_own(shared)

    def keep_verdict(self, verdict: "SiteResult") -> None:
        super().keep_verdict(verdict)
        log.info("The site's own model and its verdict are in %s.", self._folder)

    def tune_later(self, weights: Floats, kept: int) -> None:
        task = {"format": FORMAT, "run-config": dict(self._context.run_config)}
        task |= {"catalogue": self._catalogue_name, "weights": weights.tolist(), "kept": kept}
        self._resident.stop_tuning()
        self._write(TUNING, json.dumps(task).encode())
        self._resident.start_tuning({**self._config, "store": str(self._folder)})

    def participant(self) -> "Participant | None":
        """Taken out until it is kept again, so that a failure leaves none half changed."""
        participant, self._memory.participant = self._memory.participant, None
        return participant

    def keep_participant(self, participant: "Participant") -> None:
        self._memory.participant = participant

    def _scores(self) -> GroupScores:
        if self._memory.scores is None:
            self._memory.scores = GroupScores([self._load_rows()], MEMORY)
        return self._memory.scores
