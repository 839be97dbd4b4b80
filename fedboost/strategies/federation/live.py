"""One exchange with nodes on a real network. Flower's own sleeps three seconds between polls."""

import time
from datetime import datetime

from flwr.app import Message
from flwr.serverapp import Grid

from fedboost.base.polling import Polling
from fedboost.protocol.flower_internals.wire import mailbox_of

SLOWEST_POLL_SECONDS = 0.4
ROLL_SECONDS = 2.0  # how often to see whether those awaited are still there


class LiveExchange:
    def __init__(self, grid: Grid, timeout: float) -> None:
        self._grid = grid
        self._timeout = timeout
        self._mailbox = mailbox_of(grid)
        self._polling = Polling(SLOWEST_POLL_SECONDS)

    def __call__(self, messages: list[Message]) -> list[Message]:
        """Send messages, and return the replies that come within the timeout after their upload."""
        awaited = self._mailbox.push(messages) if self._mailbox else self._push(messages)
        replies = []
        next_roll = ROLL_SECONDS
        pull = self._mailbox.pull if self._mailbox else self._grid.pull_messages
        self._polling.start()
        if self._mailbox:
            self._mailbox.tidy()
        while awaited and self._polling.waited < self._timeout:
            time.sleep(self._polling.pause)
            hopeless = []
            if self._polling.waited > next_roll:  # before the pull: a node may answer, then leave
                hopeless = self._hopeless(awaited)
                next_roll += ROLL_SECONDS
            arrived = list(pull(list(awaited)))
            replies += arrived
            for identifier in (*hopeless, *(each.metadata.reply_to_message_id for each in arrived)):
                awaited.pop(identifier, None)
        self._polling.stop()
        if self._mailbox:
            heard = {reply.metadata.src_node_id for reply in replies}
            self._mailbox.close({each.metadata.dst_node_id for each in messages} - heard)
        return replies

    def _push(self, messages: list[Message]) -> dict[str, Message]:
        pushed = zip(self._grid.push_messages(messages), messages, strict=False)
        return {identifier: message for identifier, message in pushed if identifier}

    def _hopeless(self, awaited: dict[str, Message]) -> list[str]:
        """Return the messages whose node has left or joined anew, since each is delivered once.

        An upload can crowd out a node's heartbeats, so a reply that is on its way is still awaited.
        """
        joined = {node.node_id: node.last_activated_at for node in self._grid.get_nodes()}
        return [
            identifier
            for identifier, message in awaited.items()
            if _was_away(joined.get(message.metadata.dst_node_id), message)
            and not (self._mailbox and self._mailbox.is_arriving(identifier))
        ]


def _was_away(joined: str | None, message: Message) -> bool:
    """Return whether a node missed a message. `joined` is when it came online; None if offline."""
    if joined is None:
        return True
    return bool(joined) and datetime.fromisoformat(joined).timestamp() > message.metadata.created_at
