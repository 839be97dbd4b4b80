"""What a Ray actor runs, and the light form in which messages travel to it and back.

Each actor has the run's plan and pool already, so a call leaves them out and the actor puts them
back. The ClientApp sees the very message that the strategy sent.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from flwr.app import Error, Metadata

from fedboost.base.garbage import rare_collections
from fedboost.base.log import log
from fedboost.client.shelf import FolderShelf
from fedboost.models.header import Part
from fedboost.models.large.parts import find, own_folder
from fedboost.models.pool import Pool
from fedboost.protocol.flower_internals import DirectMessages
from fedboost.protocol.messages import Fields, read_keys
from fedboost.sims.grid import Group, Worker
from fedboost.sims.population import SimulatedClients
from fedboost.sims.tuning import one_thread

Letter = tuple[Metadata, Fields | Error]  # a message, without Flower's slow wrappers
Bundle = tuple[Group, list[Letter]]

MESSAGES = DirectMessages()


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

    def handle(self, bundles: Sequence[Bundle]) -> list[Letter]:
        """Return the replies to the bundles' messages."""
        with rare_collections():
            groups = [
                replace(group, messages=[MESSAGES.of(*self._restored(each)) for each in letters])
                for group, letters in bundles
            ]
            replies = self._worker.handle(groups)
        return [
            (reply.metadata, reply.error if reply.has_error() else MESSAGES.fields(reply))
            for reply in replies
        ]

    def _restored(self, letter: Letter) -> Letter:
        """Put back what `bundled` replaced with None."""
        _, fields = letter
        if isinstance(fields, Error):
            return letter
        if "plan" in fields and fields["plan"] is None:
            fields["plan"] = self._plan
        if "predictors" in fields and fields["predictors"] is None:
            fields["predictors"] = [self._payloads[key] for key in read_keys(fields["keys"])]
        return letter


def bundled(group: Group, plan: bytes | None) -> Bundle:
    """Return a group and its messages, with None for what the actor has already.

    `plan` is the one that was shared with the pool, or None if that has yet to happen.
    """
    letters: list[Letter] = []
    for message in group.messages:
        fields = MESSAGES.fields(message).copy()
        if plan is not None:
            if fields.get("plan") == plan:
                fields["plan"] = None
            if "predictors" in fields:
                fields["predictors"] = None
        letters.append((message.metadata, fields))
    return replace(group, messages=()), letters
