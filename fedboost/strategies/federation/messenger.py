"""The messenger: it sends queries to clients by name, and sorts what comes back.

It encloses what a client lacks, asks again, leaves out replies that are no good, and counts the
bytes. It is the only code that talks to a grid.
"""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from flwr.app import Error, Message
from flwr.serverapp import Grid

from fedboost.base.config import Learning
from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Ints
from fedboost.core.sampling import Draw
from fedboost.data.describe import MOST_ASKED
from fedboost.models.pool import Pool
from fedboost.protocol.flower_internals import (
    SILENCE,
    DirectMessages,
    Messages,
    NamedGrid,
    abilities_of,
)
from fedboost.protocol.flower_internals.post import Body, Letter, Requests, Responses
from fedboost.protocol.messages import (
    FIELD_NAMES,
    FRAMING,
    Fields,
    Malformed,
    Parcel,
    Receipt,
    decode,
    encode,
    framed_size,
    size_of,
    squeezed,
)
from fedboost.protocol.queries.setup import Greeting, Name
from fedboost.protocol.query import Query, Reply
from fedboost.protocol.site.view import key_name
from fedboost.runs.plan import Plan
from fedboost.runs.summary import Bytes, FaultKind
from fedboost.strategies.federation.accounts import PARTS, Accounts
from fedboost.strategies.federation.attendance import Replies
from fedboost.strategies.federation.delivery import Delivery
from fedboost.strategies.federation.directory import Directory
from fedboost.strategies.federation.supply import Supply

TRIES = 8


class Envelope(Protocol):
    """The aggregator's say in each message and each reply."""

    seal: Fields  # what every message carries beside its query

    @property
    def seal_bytes(self) -> int: ...

    def permit(self, query: Query[Any], simulated: bool) -> None: ...

    def read(self, query: Query[Any], fields: Fields, client: str) -> Any: ...


@dataclass
class Exchange:
    """One batch of messages, from their sending until their replies have been read."""

    label: str
    queries: Mapping[str, Query[Any]]  # by client
    traffic: Bytes  # where its bytes are counted
    started: float = field(default_factory=time.monotonic)
    nodes: Mapping[str, int] = field(default_factory=dict)  # by client
    sent: Requests | None = None


class Messenger:
    def __init__(self, grid: Grid, settings: Learning, timeout: float, envelope: Envelope) -> None:
        self._grid = grid
        self._settings = settings
        self._timeout = timeout
        self._envelope = envelope
        self.abilities = abilities_of(grid)
        self.limit = settings.byte_budget
        self.accounts = Accounts()
        self.directory = Directory(self.online, self._greet, self.blame)
        self.latest = Exchange("", {}, Bytes())
        # A simulated population too large to ask needs no directory: its nodes follow its names.
        named = grid.names if isinstance(grid, NamedGrid) else ()
        self.crowd = named if len(named) > MOST_ASKED else ()
        self._messages = (DirectMessages if self.abilities.simulated else Messages)(timeout)
        self.supply: Supply | None = None  # once there is a pool
        self._predictor_names: dict[str, str] = {}  # by key, to make sense of clients' errors

    def online(self) -> Iterator[tuple[int, str]]:
        """Yield each node, and the name that the grid has for it, if any."""
        return ((node.node_id, node.name) for node in self._grid.get_nodes())

    def use_plan(self, plan: Plan) -> None:
        """Send this plan with every later query that needs one."""
        self.plan = squeezed(plan)

    def use_pool(self, pool: Pool, members: Sequence[str]) -> None:
        """Make every later query about this pool, and keep track of what these clients hold."""
        self.deliver_to(members, pool)
        room = (self.limit or np.inf) - FRAMING - FIELD_NAMES - self._envelope.seal_bytes
        self.supply = Supply(
            pool, room, partial(self.ask, PARTS, tries=3), lambda: self.accounts.traffic[PARTS]
        )
        self._keys = np.array([packed.key for packed in pool.packed], "<u8")
        self._payloads = np.array([packed.payload for packed in pool.packed], object)
        self._predictor_names = {key_name(packed.key): name for name, packed in pool.items()}
        if self.abilities.simulated:
            self._grid.share(self.plan, pool)  # type: ignore[attr-defined]

    def deliver_to(self, members: Sequence[str], pool: Pool) -> None:
        """Keep track of what these clients hold of the pool, which so far is nothing."""
        count = None if self.limit else int(self._settings.budget)
        taken = self._envelope.seal_bytes
        self.delivery = Delivery(members, self.plan, pool, count, self.limit, taken)

    def size_with(self, query: Query[Any], picks: Ints) -> int:
        """Return the bytes of a message that brings these predictors with its query."""
        return size_of(self._whole_draw(picks) | encode(query))

    def ask(
        self, stage: str, queries: Mapping[str, Query[Reply]], tries: int = TRIES
    ) -> Replies[Reply]:
        """Ask, outside the rounds, until each client has answered, failed or stayed silent."""
        for query in queries.values():
            self._envelope.permit(query, self.abilities.simulated)
        heard: Replies[Reply] = Replies()
        setbacks: Counter[str] = Counter()
        deadline = time.monotonic() + self._settings.wait
        while queries:
            self.accounts.exchanges[stage] += 1
            label = f"{stage} {self.accounts.exchanges[stage]}"
            messages = self.address(label, queries, self.accounts.traffic[stage])
            replies = self.receive(self.send(messages))
            heard.answers |= replies.answers
            heard.errors |= replies.errors
            setbacks.update(queries.keys() - replies.kept)
            most = tries if time.monotonic() < deadline else min(tries, 2)
            queries = {
                name: query
                for name, query in queries.items()
                if name not in heard.answers and name not in heard.errors and setbacks[name] < most
            }
        return Replies(dict(sorted(heard.answers.items())), heard.errors)

    def address(
        self,
        label: str,
        queries: Mapping[str, Query[Any]],
        traffic: Bytes,
        draw: Draw | None = None,
    ) -> Requests:
        """Begin an exchange, and return its messages. `receive` ends it."""
        if self.supply:
            self.supply.provide(_predictors_asked_about(queries, draw))
        exchange = self.latest = Exchange(label, queries, traffic)
        absent = self._offline(queries)
        if self.crowd:
            exchange.nodes = {
                name: NamedGrid.FIRST_NODE + self.crowd.index(name) for name in queries
            }
        else:
            exchange.nodes = self.directory.nodes
        seal = self._envelope.seal
        letters = []
        for name, kind, fields in self._enclosed(queries, draw):
            if seal:
                fields = fields | seal
            if self.limit is not None and queries[name].counted:
                fields = _within(self.limit, fields)
            if name not in absent:
                traffic.down += size_of(fields)
                letters.append(Letter(kind, exchange.nodes[name], fields))

        def wrap(letter: Letter) -> Message:
            return self._messages.request(letter.kind, letter.node, label, letter.fields)

        exchange.sent = requests = Requests(letters, wrap)
        return requests

    def send(self, messages: Iterable[Message]) -> Sequence[Message]:
        """Send messages, and return the replies that come in time."""
        if not (self.abilities.takes_letters and isinstance(messages, Requests)):
            messages = list(messages)
        if not messages:
            return []
        if self.abilities.live:
            return self._live(list(messages))
        replies = self._grid.send_and_receive(messages, timeout=self._timeout)
        return replies if isinstance(replies, Responses) else list(replies)

    def receive(self, messages: Iterable[Message]) -> Replies[Any]:
        """Read the replies of the latest exchange. The answers are in the order asked."""
        exchange = self.latest
        by_node = self._by_node(messages)
        replies: Replies[Any] = Replies()
        for name, query in exchange.queries.items():
            reply = by_node.get(exchange.nodes.get(name, 0))
            self.directory.silent.discard(name)
            if reply is None or isinstance(reply, Error):
                self._note_failure(name, reply, replies)
                continue
            try:
                self._read(name, query, reply, replies)
            except Malformed as error:
                replies.errors[name] = str(error)
                self.blame(name, error.kind, str(error))
        if self.supply:
            for name in (*replies.errors, *replies.lost):
                self.supply.doubt(name)
        return replies

    def blame(self, name: str, kind: FaultKind, detail: str = "") -> None:
        """Record a client's fault in the latest exchange."""
        self.accounts.blame(name, kind, self.latest.label, detail)

    def _offline(self, queries: Mapping[str, Query[Any]]) -> set[str]:
        """Return those of the clients that are offline. Only one that was silent may be."""
        silent = self.directory.silent
        if not silent or silent.isdisjoint(queries):
            return set()
        wait = min(self._settings.wait, self._timeout) if self.abilities.live else 0
        return self.directory.offline(queries, wait)

    def _enclosed(
        self, queries: Mapping[str, Query[Any]], draw: Draw | None
    ) -> Iterator[tuple[str, str, Fields]]:
        """Yield each client's message type and fields: its query, with the plan and predictors."""
        encoded_query = None
        for member, (name, query) in enumerate(queries.items()):
            if query is not encoded_query:  # often all clients get the same
                encoded_query = query
                fields = encode(query)
            if draw is not None:
                yield name, query.kind, self._drawn(name, draw, member) | fields
            elif query.needs == "pool":
                kind, enclosed = self.delivery.enclose(name, query.kind, fields)
                yield name, kind, enclosed
            elif query.needs == "plan":
                yield name, query.kind, encode(Parcel(self.plan)) | fields
            else:
                yield name, query.kind, fields

    def _drawn(self, name: str, draw: Draw, member: int) -> Fields:
        """Return the predictors that were drawn for a client, but for any that it has kept."""
        picks = draw.picks[member]
        if draw.kept:
            return self.delivery.enclose_draw(name, picks)
        return self._whole_draw(picks)

    def _whole_draw(self, picks: Ints) -> Fields:
        """Return a `Parcel` with these predictors, as `encode` would but sooner."""
        fields: Fields = {"plan": self.plan, "keys": self._keys[picks].tobytes()}
        if len(picks):
            fields["predictors"] = self._payloads[picks].tolist()
        return fields

    @cached_property
    def _live(self) -> Callable[[list[Message]], list[Message]]:
        from fedboost.strategies.federation.live import LiveExchange

        return LiveExchange(self._grid, self._timeout)

    def _by_node(self, messages: Iterable[Message]) -> Mapping[int, Message | Body]:
        """Return each node's first reply to the latest exchange. Any other reply is late."""
        requests = self.latest.sent
        assert requests is not None
        nodes = [letter.node for letter in requests.letters]
        if isinstance(messages, Responses) and messages.are_untouched_replies_to(requests):
            return dict(zip(nodes, messages.bodies, strict=True))
        sent = dict(zip(nodes, requests, strict=True))
        by_node: dict[int, Message | Body] = {}
        for message in messages:
            metadata = message.metadata
            node = metadata.src_node_id
            if node not in sent and metadata.reply_to_message_id:
                # The SuperLink answers for a dead node.
                asked = {request.metadata.message_id: to for to, request in sent.items()}
                node = asked.get(metadata.reply_to_message_id, node)
            # Flower's own error replies have no group.
            if node in sent and (metadata.group_id == self.latest.label or message.has_error()):
                by_node.setdefault(node, message.error if message.has_error() else message)
            elif name := self.directory.name_of(node):
                self.blame(name, "late")
        return by_node

    def _read(
        self, name: str, query: Query[Any], reply: Message | Fields, replies: Replies[Any]
    ) -> None:
        fields = reply if isinstance(reply, dict) else self._fields(reply)
        self.latest.traffic.up += size_of(fields)
        receipt = decode(Receipt, fields) if query.needs == "pool" else None
        if receipt is None or receipt == Receipt():
            replies.answers[name] = self._envelope.read(query, fields, name)
        elif receipt.kept:
            replies.kept.add(name)
        else:
            replies.lost.add(name)
        if receipt is not None:
            self.delivery.note(name, receipt)

    def _fields(self, message: Message) -> Fields:
        try:
            return self._messages.fields(message)
        except KeyError:
            raise Malformed("it holds no record of fedboost's") from None

    def _note_failure(self, name: str, error: Error | None, replies: Replies[Any]) -> None:
        lines = ((error and error.reason) or "").strip().splitlines()
        if error is None or error.code in SILENCE:
            if not self.abilities.simulated:
                self.directory.silent.add(name)
            self.blame(name, "missing", "".join(lines[-1:]))
            return
        text = "\n".join(lines[-4:]) or "no reason given"
        names = self._predictor_names
        replies.errors[name] = re.sub(r"[0-9a-f]{16}", lambda key: names.get(key[0], key[0]), text)
        self.blame(name, "failed", replies.errors[name])

    def _greet(self, nodes: list[int]) -> dict[int, Greeting]:
        """Ask new nodes for their names, in the middle of another exchange."""
        fields = encode(Name()) | self._envelope.seal
        requests = [self._messages.request(Name.kind, node, "naming", fields) for node in nodes]
        greetings = {}
        for reply in self.send(requests):
            node = reply.metadata.src_node_id
            if reply.has_content() and node in nodes:
                with suppress(Malformed):
                    greetings[node] = decode(Greeting, self._fields(reply))
        return greetings


def _predictors_asked_about(
    queries: Mapping[str, Query[Any]], draw: Draw | None
) -> Mapping[str, Ints | slice]:
    """Return the places in the pool of the predictors that each client will need."""
    if draw is not None:
        return dict(zip(queries, draw.picks, strict=True))
    return {name: slice(None) for name, query in queries.items() if query.needs == "pool"}


def _within(limit: int, fields: Fields) -> Fields:
    """Add the budget in bytes to a message, which must keep to it too."""
    fields = fields | encode(Parcel(limit=limit))
    size = framed_size(fields)
    if size > limit:
        raise FedBoostError(
            f"the budget of {limit:,} bytes is too small: a message that cannot "
            f"be split takes {size:,}"
        )
    return fields
