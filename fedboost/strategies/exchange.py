"""Asking clients by name: sending, counting bytes, and leaving out replies that are no good."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from flwr.app import Message
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fedboost import protocol
from fedboost.core.sampling import generator
from fedboost.errors import FedBoostError
from fedboost.protocol import Fields
from fedboost.strategies.faults import Faults
from fedboost.strategies.transport import Envelopes, is_flowers, send_and_receive
from fedboost.summary import FaultKind

Requests = Mapping[str, tuple[str, Fields]]  # by client: a message type, and its fields

TRIES = 8
GREETINGS = 3
_SILENCE = (  # with these the SuperLink answers for a node; any other error is the client's own
    ErrorCode.MESSAGE_UNAVAILABLE,
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE,
    ErrorCode.NODE_UNAVAILABLE,
)


@dataclass
class Traffic:
    """Messages' keys and values, in bytes, as Flower's `count_bytes` counts them."""

    down: int = 0
    up: int = 0


@dataclass
class Outcome:
    """What came of one exchange. A client in neither dict did not answer."""

    answers: dict[str, Any] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)


class Exchange:
    def __init__(self, grid: Grid, timeout: float, wait: float, limit: int | None) -> None:
        self.grid = grid
        self.timeout = timeout
        self.wait = wait
        self.limit = limit  # the budget in bytes
        self.nodes: dict[str, int] = {}
        self.traffic = Traffic()
        self.faults = Faults()
        self.predictor_names: dict[str, str] = {}  # by key, to make sense of clients' errors
        self._envelopes = Envelopes(timeout)
        self._roving = not isinstance(grid, protocol.Simulator)
        self._stages: Counter[str] = Counter()
        self._stage = ""
        self._asked: list[str] = []
        self._sent: dict[int, Message] = {}
        self._silent: set[str] = set()  # they missed their last reply, so may be on another node
        self._greetings: Counter[int] = Counter()  # how often a new node was asked its name
        self._claims: dict[int, str] = {}  # the names that new nodes gave

    def post(self, stage: str, requests: Requests) -> list[Message]:
        """Address the requests. `receive` must be given their replies before the next `post`."""
        settled = not self._silent or self._silent.isdisjoint(requests)
        absent = set() if settled else self._find(list(requests))
        self._stage, self._asked, self._sent = stage, list(requests), {}
        for name, (kind, fields) in requests.items():
            if self.limit is not None:
                fields = fields | {"limit": self.limit}
                if (size := protocol.framed_size(fields)) > self.limit:
                    raise FedBoostError(
                        f"the budget of {self.limit:,} bytes is too small: a message that cannot "
                        f"be split takes {size:,}"
                    )
            if name not in absent:
                self.traffic.down += protocol.size_of(fields)
                node = self.nodes[name]
                self._sent[node] = self._envelopes.wrap(kind, node, stage, fields)
        return list(self._sent.values())

    def carry(self, messages: list[Message]) -> list[Message]:
        return send_and_receive(self.grid, messages, self.timeout)

    def drop_some(self, replies: Iterable[Message], share: float, seed: int) -> list[Message]:
        """Lose replies as a poor network would, by the seed and the round."""
        lost = generator(seed, self._stage).random(len(self._asked)) < share
        nodes = {self.nodes[name] for name, gone in zip(self._asked, lost, strict=True) if gone}
        return [reply for reply in replies if reply.metadata.src_node_id not in nodes]

    def receive(self, replies: Iterable[Message], read: Callable[[str, Fields], Any]) -> Outcome:
        """`read` checks and decodes one client's fields. The answers are in the order asked."""
        by_node: dict[int, Message] = {}
        for reply in replies:
            node = self._sender(reply)
            # Flower's own error replies have no group.
            if node in self._sent and (reply.metadata.group_id == self._stage or reply.has_error()):
                by_node.setdefault(node, reply)
            elif name := next((name for name, at in self.nodes.items() if at == node), None):
                self.blame(name, "late")
        outcome = Outcome()
        for name in self._asked:
            try:
                outcome.answers[name] = read(name, self._open(by_node.get(self.nodes.get(name, 0))))
            except _Silence as silence:
                self.look_out_for(name)
                self.blame(name, "missing", str(silence))
            except (_Failure, protocol.BadReply) as error:
                outcome.errors[name] = str(error)
                self.blame(name, error.kind, str(error))
        if self._silent:
            self._silent.difference_update(outcome.answers, outcome.errors)
        return outcome

    def ask(self, stage: str, requests: Requests, read: Callable[[str, Fields], Any]) -> Outcome:
        """One whole exchange, outside the rounds."""
        self._stages[stage] += 1
        messages = self.post(f"{stage} {self._stages[stage]}", requests)
        return self.receive(self.carry(messages), read)

    def insist(self, stage: str, requests: Requests, read: Callable[[str, Fields], Any]) -> Outcome:
        """Ask, and ask again those who do not answer."""
        total, deadline = Outcome(), time.monotonic() + self.wait
        for attempt in range(TRIES):
            if not requests or (attempt > 1 and time.monotonic() > deadline):
                break
            outcome = self.ask(stage, requests, read)
            total.answers |= outcome.answers
            total.errors |= outcome.errors
            heard = outcome.answers.keys() | outcome.errors.keys()
            requests = {name: request for name, request in requests.items() if name not in heard}
        return total

    def look_out_for(self, name: str) -> None:
        """Before this client is next asked, see whether it is online, and on which node."""
        if self._roving:
            self._silent.add(name)

    def blame(self, name: str, kind: FaultKind, detail: str = "") -> None:
        self.faults.add(name, kind, self._stage, detail)

    def _sender(self, reply: Message) -> int:
        """The SuperLink answers for a dead node under its own id."""
        node, answered = reply.metadata.src_node_id, reply.metadata.reply_to_message_id
        if node in self._sent or not answered:
            return node
        sent = self._sent.items()
        return next((to for to, message in sent if message.metadata.message_id == answered), node)

    def _open(self, reply: Message | None) -> Fields:
        if reply is None:
            raise _Silence("")
        if reply.has_error():
            lines = (reply.error.reason or "").strip().splitlines() or ["no reason given"]
            if reply.error.code in _SILENCE:
                raise _Silence(lines[-1])
            text = "\n".join(lines[-4:])
            names = self.predictor_names
            raise _Failure(re.sub(r"[0-9a-f]{16}", lambda key: names.get(key[0], key[0]), text))
        try:
            fields = protocol.fields_of(reply)
            self.traffic.up += protocol.size_of(fields)
        except (KeyError, TypeError):
            raise protocol.BadReply("it holds no record of fedboost's") from None
        return fields

    def _find(self, names: list[str]) -> set[str]:
        """Return who is offline. If all are, wait for one.

        A site that restarts without a key comes back as a new node. It takes over its name only
        from a node that has fallen silent, so a second site of that name displaces nobody. A node
        whose key is registered under one name can take no other.
        """
        deadline = time.monotonic() + (min(self.wait, self.timeout) if is_flowers(self.grid) else 0)
        while True:
            online = {node.node_id: node.name for node in self.grid.get_nodes()}
            self._greet(set(online).difference(self.nodes.values(), self._claims))
            for node, name in list(self._claims.items()):
                if name in self._silent and online.get(node) in ("", name):
                    self._greetings[self.nodes.get(name, 0)] = GREETINGS  # it may linger
                    self.nodes[self._claims.pop(node)] = node
            absent = {name for name in names if self.nodes.get(name) not in online}
            if len(absent) < len(names) or time.monotonic() >= deadline:
                return absent
            time.sleep(0.5)

    def _greet(self, strangers: set[int]) -> None:
        nodes = [node for node in strangers if self._greetings[node] < GREETINGS]
        self._greetings.update(nodes)
        fields = {"version": protocol.versions()}
        messages = [self._envelopes.wrap(protocol.NAME, node, "naming", fields) for node in nodes]
        for reply in self.carry(messages):
            node = reply.metadata.src_node_id
            if reply.has_content() and protocol.RECORD in reply.content and node in nodes:
                answer = protocol.fields_of(reply)
                name, version = str(answer.get("name")), answer.get("version")
                if version == fields["version"]:
                    self._claims[node] = name
                else:
                    self._greetings[node] = GREETINGS
                    self.blame(name, "failed", f"it has come back with {version}")


def stranger(node: int) -> str:
    """What a node is called until it has given its name."""
    return f"node {node}"


class _Silence(Exception):
    pass


class _Failure(Exception):
    kind: FaultKind = "failed"


def all_failed(errors: Mapping[str, str], doing: str) -> FedBoostError:
    if not errors:
        return FedBoostError(f"no client answered {doing}")
    name, error = next(iter(errors.items()))
    return FedBoostError(f"every client failed {doing}. Client {name!r}: {error}")
