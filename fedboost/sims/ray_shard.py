"""What a Ray actor runs, and the light form in which messages travel to it and back.

Each actor has the run's plan and pool already, so a call leaves them out and the actor puts them
back. The ClientApp sees the very message that the strategy sent.
"""

from collections.abc import Sequence
from dataclasses import replace

from flwr.app import Error, Message, Metadata

from fedboost import protocol
from fedboost.predictors.pool import Pool
from fedboost.protocol import Fields
from fedboost.sims.population import Cast
from fedboost.sims.store import Group
from fedboost.sims.worker import Worker, one_thread, rare_collections

Letter = tuple[Metadata, Fields | Error]  # a message, without Flower's slow wrappers
Bundle = tuple[Group, list[Letter]]


class Shard:
    """Loading is a method, not the constructor, so that its errors differ from a death."""

    def load(self, cast: Cast, memory: float) -> None:
        one_thread()
        self._worker = Worker(cast, memory)
        self._plan = b""
        self._payloads: dict[int, bytes] = {}

    def share(self, shared: tuple[bytes, Pool]) -> None:
        self._plan, pool = shared
        self._payloads = {packed.key: packed.payload for packed in pool.packed}
        self._worker.store.share(self._plan, pool)

    def handle(self, bundles: Sequence[Bundle]) -> list[Letter]:
        replies: list[Letter] = []
        with rare_collections():
            for group, letters in bundles:
                messages = [as_message(self._restored(letter)) for letter in letters]
                replies += map(as_letter, self._worker.handle(replace(group, messages=messages)))
        return replies

    def _restored(self, letter: Letter) -> Letter:
        fields = letter[1]
        if not isinstance(fields, Error):
            if fields.get("plan", b"") is None:
                fields["plan"] = self._plan
            if fields.get("predictors", ()) is None:
                keys = protocol.read_keys(fields["keys"])
                fields["predictors"] = [self._payloads[key] for key in keys]
        return letter


def bundled(group: Group, plan: bytes | None) -> Bundle:
    """`plan` is the one that was shared with the pool, or None if that has yet to happen."""
    letters: list[Letter] = []
    for message in group.messages:
        fields = protocol.fields_of(message)
        if plan is not None:
            if fields.get("plan") == plan:
                fields["plan"] = None
            if "predictors" in fields:
                fields["predictors"] = None
        letters.append((message.metadata, fields))
    return replace(group, messages=()), letters


def as_letter(message: Message) -> Letter:
    return message.metadata, message.error if message.has_error() else protocol.fields_of(message)


def as_message(letter: Letter) -> Message:
    metadata, body = letter
    if isinstance(body, Error):
        return Message(error=body, metadata=metadata)  # type: ignore[call-overload,no-any-return]
    return protocol.message_of(metadata, body)
