"""Building messages for any grid, and carrying them promptly over Flower's own."""

import time
from collections.abc import Sequence
from functools import lru_cache

from flwr.app import Message, Metadata
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import Grid
from flwr.supercore.task_identity import TaskIdentity

from fedboost.protocol import Fields, message_of, readdressed

POLL_SECONDS = 0.1
SLOWEST_POLL_SECONDS = 0.4  # each poll costs the SuperLink, which may share its cores with sites
GRACE_SECONDS = 60  # a message outlives its timeout by this; then a slow site may skip it


def is_flowers(grid: Grid) -> bool:
    """Whether nodes come and go on their own, as under a SuperLink or Flower's simulator."""
    return type(grid).__module__.startswith("flwr.")


class Envelopes:
    """Outside a Flower runtime there is no task identity, and `Message`'s usual form fails."""

    def __init__(self, timeout: float) -> None:
        self._lifetime = timeout + GRACE_SECONDS
        self._task: int | None
        try:
            self._run, self._task = TaskIdentity.run_id, TaskIdentity.task_id
        except RuntimeError:
            self._run, self._task = 0, None
        self._template = lru_cache(maxsize=4)(self._metadata)

    def wrap(self, kind: str, node: int, stage: str, fields: Fields) -> Message:
        return message_of(readdressed(self._template(kind, stage), node), fields)

    def _metadata(self, kind: str, stage: str) -> Metadata:
        return Metadata(
            run_id=self._run,
            message_id="",
            src_node_id=SUPERLINK_NODE_ID,
            dst_node_id=0,
            reply_to_message_id="",
            group_id=stage,
            created_at=time.time(),
            ttl=self._lifetime,
            message_type=kind,
            src_task_id=self._task,
        )


def send_and_receive(grid: Grid, messages: Sequence[Message], timeout: float) -> list[Message]:
    """Flower's deployment grid sleeps three seconds between polls, so we poll it ourselves."""
    if not messages:
        return []
    if not is_flowers(grid):
        return list(grid.send_and_receive(messages, timeout=timeout))
    awaited = {identifier for identifier in grid.push_messages(messages) if identifier}
    sent, replies = time.monotonic(), []  # the upload is not the sites' time
    while awaited and (waited := time.monotonic() - sent) < timeout:
        time.sleep(min(max(POLL_SECONDS, waited / 10), SLOWEST_POLL_SECONDS))
        for reply in grid.pull_messages(list(awaited)):
            replies.append(reply)
            awaited.discard(reply.metadata.reply_to_message_id)
    return replies
