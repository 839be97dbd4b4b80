"""What a Ray actor runs, and the light form in which messages travel to it and back.

Each actor has the run's plan and pool already, so a call leaves them out and the actor puts them
back. A client sees the very fields that the strategy sent.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fedboost.base.garbage import rare_collections
from fedboost.base.log import log
from fedboost.client.shelf import FolderShelf
from fedboost.models.header import Part
from fedboost.models.large.parts import find, own_folder
from fedboost.models.pool import Pool
from fedboost.protocol.flower_internals.post import Body
from fedboost.protocol.messages import Fields, read_keys
from fedboost.sims.population import SimulatedClients
from fedboost.sims.tuning import one_thread
from fedboost.sims.worker import Group, Worker


class Shard:
    """The Ray actor that plays some of the groups of clients."""

    def load(self, simulated: SimulatedClients, memory: float) -> None:
        """Take up the clients. This is no constructor, so that its errors differ from a death."""
        one_thread()
        self._worker = Worker(simulated, memory)
        self._plan = b""
        self._payloads: dict[int, bytes] = {}

    def share(self, shared: tuple[bytes, Pool]) -> None:
        """Take up the run's plan and pool."""
        self._plan, pool = shared
        self._payloads = {packed.key: packed.payload for packed in pool.packed}
        self._parts = pool.parts
        self._worker.share(self._plan, pool)

    def lacking(self) -> list[Part]:
        """Return the parts that this worker's machine does not have."""
        return [part for part in self._parts if not find(part)]

    def keep_piece(self, part: Part, start: int, piece: bytes) -> None:
        """Keep a piece of a part, where later runs on this machine will find it too."""
        FolderShelf(own_folder().parent, {}).keep(part, start, piece)

    def tell_progress(self, file: Path) -> None:
        """Write the log to a file that the driver reads, if it is on this machine."""
        if file.exists():
            log.addHandler(logging.FileHandler(file, encoding="utf-8"))
            log.setLevel(logging.INFO)

    def handle(self, groups: Sequence[Group]) -> list[Body]:
        """Return the replies to the letters of groups that were `lightened`."""
        with rare_collections():
            for group in groups:
                for letter in group.letters:
                    self._restore(letter.fields)
            return self._worker.handle(groups)

    def _restore(self, fields: Fields) -> None:
        """Put back what `lightened` replaced with None."""
        if "plan" in fields and fields["plan"] is None:
            fields["plan"] = self._plan
        if "predictors" in fields and fields["predictors"] is None:
            fields["predictors"] = [self._payloads[key] for key in read_keys(fields["keys"])]


def lightened(group: Group, plan: bytes | None) -> Group:
    """Return a group whose letters have None for what the actor has already.

    `plan` is the one that was shared with the pool, or None if that has yet to happen.
    """
    if plan is None:
        return group
    letters = []
    for letter in group.letters:
        fields = letter.fields.copy()
        if fields.get("plan") == plan:
            fields["plan"] = None
        if "predictors" in fields:
            fields["predictors"] = None
        letters.append(letter._replace(fields=fields))
    return replace(group, letters=letters)
