"""What a Ray actor runs, and the light form in which messages travel to it and back.

Each actor has the run's plan and pool already, so a call leaves them out and the actor puts them
back. The ClientApp sees the very message that the strategy sent.
"""

from collections.abc import Sequence
from dataclasses import replace

from flwr.app import Error, Message, Metadata

from fedboost.base.garbage import rare_collections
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
        self._worker.share(self._plan, pool)

    def handle(self, bundles: Sequence[Bundle]) -> list[Letter]:
        """Return the replies to the bundles' messages."""
        replies: list[Message] = []
        with rare_collections():
            for group, letters in bundles:
                messages = [MESSAGES.of(*self._restored(letter)) for letter in letters]
                replies += self._worker.handle(replace(group, messages=messages))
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
