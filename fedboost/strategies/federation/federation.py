"""The federation: it asks clients by name, and gives each one's reply or their sum.

It sends what they lack, asks again, leaves out replies that are no good, and counts the bytes.
"""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from flwr.app import Message
from flwr.serverapp import Grid
from numpy.typing import NDArray

from fedboost.base.config import Learning
from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats, Ints
from fedboost.core.sampling import Draw, generator
from fedboost.data.describe import MOST_ASKED
from fedboost.models.pool import Pool
from fedboost.protocol.flower_internals import (
    SILENCE,
    DirectMessages,
    Messages,
    NamedGrid,
    abilities_of,
)
from fedboost.protocol.messages import (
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
from fedboost.protocol.query import Query, Reply, SumQuery, Total
from fedboost.protocol.site.view import key_name
from fedboost.runs.plan import Plan, Setup
from fedboost.runs.summary import Bytes, FaultKind
from fedboost.strategies.federation.accounts import Accounts, all_failed
from fedboost.strategies.federation.attendance import Attendance, Patience, Replies
from fedboost.strategies.federation.delivery import Delivery
from fedboost.strategies.federation.directory import Directory

TRIES = 8


@dataclass
class Returns:
    """What a round brought. `answer` is None while a sum over all clients is not yet whole."""

    answer: Any
    traffic: Bytes
    asked: int
    replies: int
    departures: bool = False  # whether a client has left for good


class Federation:
    def __init__(self, grid: Grid, settings: Learning, timeout: float, dropout: float = 0) -> None:
        self._grid, self._settings, self._timeout, self._dropout = grid, settings, timeout, dropout
        self.abilities, self.limit = abilities_of(grid), settings.byte_budget
        self.accounts, self._patience = Accounts(), Patience(settings.wait)
        self.directory = Directory(self.online, self._greet, self._blame)
        # A simulated population too large to ask needs no directory: its nodes follow its names.
        named = grid.names if isinstance(grid, NamedGrid) else ()
        self.crowd = named if len(named) > MOST_ASKED else ()
        self._messages = (DirectMessages if self.abilities.simulated else Messages)(timeout)
        self._cells: dict[str, tuple[Ints, Floats]] = {}  # each client's domains, and its rows
        self._domains = 1
        self._seal: Fields = {}  # what every message of a secure run carries
        self._predictor_names: dict[str, str] = {}  # by key, to make sense of clients' errors

    def online(self) -> Iterator[tuple[int, str]]:
        """Each node, and the name that the grid has for it, if any."""
        return ((node.node_id, node.name) for node in self._grid.get_nodes())

    def adopt(self, plan: Plan) -> None:
        """From now on, queries that need a plan go with this one."""
        self.plan = squeezed(plan)

    @property
    def seal_bytes(self) -> int:
        """What each message of a secure run takes for its sites and their keys."""
        return 0

    def check_budget(self, pool: Pool) -> None:
        """Raise if one of these predictors could not be delivered."""
        Delivery([], b"", pool, None, self.limit, self.seal_bytes).check_budget()

    def enrol(self, setup: Setup, clients: Sequence[str], pool: Pool) -> None:
        """From now on, queries are about this pool, and rounds are among these clients."""
        self.adopt(setup.plan)
        self.clients, self.attendance = clients, Attendance.of(len(clients) * setup.complete)
        count = None if self.limit else int(self._settings.budget)
        self.delivery = Delivery(
            list(setup.members), self.plan, pool, count, self.limit, self.seal_bytes
        )
        self._keys = np.array([packed.key for packed in pool.packed], "<u8")
        self._payloads = np.array([packed.payload for packed in pool.packed], object)
        self._predictor_names = {key_name(packed.key): name for name, packed in pool.items()}
        self._cells, self._domains = setup.cells(), len(setup.domains) or 1
        if self.abilities.simulated:
            self._grid.share(self.plan, pool)  # type: ignore[attr-defined]

    def each(
        self, stage: str, queries: Mapping[str, Query[Reply]], tries: int = TRIES
    ) -> Replies[Reply]:
        """Ask, outside the rounds, until each client has answered, failed or stayed silent."""
        heard: Replies[Reply] = Replies()
        setbacks: Counter[str] = Counter()
        deadline = time.monotonic() + self._settings.wait
        while queries:
            self.accounts.exchanges[stage] += 1
            label = f"{stage} {self.accounts.exchanges[stage]}"
            messages = self._post(label, queries, self.accounts.traffic[stage])
            replies = self._receive(self._send(messages))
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

    def sum(self, stage: str, query: SumQuery[Any], cohort: Iterable[str]) -> Total:
        """The total over those of the cohort who answer. It is an error if none does."""
        replies = self.each(stage, dict.fromkeys(cohort, query))
        if not replies.answers:
            raise all_failed(replies.errors, f"in the {stage}")
        return Total(self.total(query, replies), len(replies.answers))

    def total(self, query: SumQuery[Any], replies: Replies[Any]) -> NDArray[Any]:
        return self._added(np.empty(0), replies, query)

    def lose(self, names: Sequence[str], replies: Replies[Any], then: str) -> None:
        """These clients have left for good."""
        for name in names:
            self._blame(name, "left", then)

    # A round has three steps, since Flower's loop carries the messages between a strategy's two.

    def open_round(
        self, label: str, queries: Sequence[Query[Any]], draw: Draw | None
    ) -> list[Message]:
        """Address a draw's clients; or, without a draw, all who have yet to answer."""
        self._cohort = np.flatnonzero(self.attendance.awaited) if draw is None else draw.clients
        self._draw, names = draw, [self.clients[at] for at in self._cohort.tolist()]
        queries = [*queries] * len(names) if len(queries) == 1 else queries
        return self._post(label, dict(zip(names, queries, strict=True)), Bytes(), draw)

    def carry(self, messages: list[Message]) -> list[Message]:
        """Send a round's messages. `dropout` loses replies as a poor network would, by the seed."""
        replies = self._send(messages)
        if not self._dropout:
            return replies
        lost = generator(self._settings.seed, self._label).random(len(self._asked)) < self._dropout
        nodes = {self._nodes[name] for name in np.array([*self._asked], object)[lost]}
        return [reply for reply in replies if reply.metadata.src_node_id not in nodes]

    def close_round(self, messages: Iterable[Message], singly: bool = False) -> Returns:
        """The replies' total; or `singly`, the replies by their place in the draw."""
        replies = self._receive(messages)
        heard = len(replies.answers) + len(replies.kept) + len(replies.lost)
        returns = Returns(None, self._traffic, len(self._asked), heard)
        for name in sorted(replies.lost):
            self._blame(name, "lost its store", "the predictors are sent again")
        if self._draw is None:
            self._await_everyone(replies, returns)
        elif singly:
            places = enumerate(self._asked)
            returns.answer = {at: replies.answers[n] for at, n in places if n in replies.answers}
        else:
            returns.answer = Total(self._added(np.empty(0), replies), heard)
        if self._draw is not None and self._asked and not heard:
            self._patience.bear_silence(self._label, replies, len(self.clients), self._asked_at)
        elif heard:
            self._patience.empty_rounds = 0
        return returns

    def _await_everyone(self, replies: Replies[Any], returns: Returns) -> None:
        """A partial sum is never given out: it would certify a bound that is false."""
        state, gone = self.attendance, []
        state.sums = self._added(state.sums, replies)
        for place, name in zip(self._cohort.tolist(), self._asked, strict=True):
            if name in replies.answers:
                state.awaited[place], state.strikes[place] = False, 0
                continue
            if self._patience.has_left(name, place, state.strikes, replies, self._asked_at):
                state.present[place] = False
                gone.append(name)
        if not state.present.any():
            raise all_failed(replies.errors, f"by {self._label}")
        if gone:
            self.lose(gone, replies, "the run goes on")
        returns.departures = bool(gone)
        if not state.awaited.any():
            returns.answer = Total(state.sums, int(state.present.sum()))
        if gone or returns.answer:
            state.awaited, state.sums = state.present.copy(), np.empty(0)

    def _added(self, sums: NDArray[Any], replies: Replies[Any], query: Any = None) -> NDArray[Any]:
        """In the order of the clients' names, whatever order the replies came in."""
        for name, reply in replies.answers.items():
            asked: Any = query or self._asked[name]
            summand = asked.summand(reply)
            if not sums.size:
                sums = np.zeros((self._domains, summand.shape[1]), summand.dtype)
            sums[self._cells[name][0] if self._domains > 1 else slice(1)] += summand
        return sums

    def _post(
        self,
        label: str,
        queries: Mapping[str, Query[Any]],
        traffic: Bytes,
        draw: Draw | None = None,
    ) -> list[Message]:
        """Address the queries. `_receive` must be given their replies before the next `_post`."""
        self._label, self._asked, self._traffic = label, queries, traffic
        self._sent: dict[int, Message] = {}
        self._asked_at, directory, absent = time.monotonic(), self.directory, set()
        if directory.silent and not directory.silent.isdisjoint(queries):
            wait = min(self._settings.wait, self._timeout) if self.abilities.live else 0
            absent = directory.offline(queries, wait)
        if crowd := self.crowd:
            nodes = {name: NamedGrid.FIRST_NODE + crowd.index(name) for name in queries}
        else:
            nodes = directory.nodes
        self._nodes = nodes
        for name, kind, fields in self._enclosed(queries, draw):
            fields = fields | self._seal if self._seal else fields
            if self.limit is not None and queries[name].counted:
                fields = fields | encode(Parcel(limit=self.limit))
                if (size := framed_size(fields)) > self.limit:
                    raise FedBoostError(
                        f"the budget of {self.limit:,} bytes is too small: a message that cannot "
                        f"be split takes {size:,}"
                    )
            if name not in absent:
                node, traffic.down = nodes[name], traffic.down + size_of(fields)
                self._sent[node] = self._messages.request(kind, node, label, fields)
        return list(self._sent.values())

    def _enclosed(
        self, queries: Mapping[str, Query[Any]], draw: Draw | None
    ) -> Iterator[tuple[str, str, Fields]]:
        """Each client's message type and fields: its query, with the plan and predictors."""
        last = None
        for member, (name, query) in enumerate(queries.items()):
            if query is not last:
                last, fields = query, encode(query)
            if draw is not None and draw.kept:
                yield (
                    name,
                    query.kind,
                    self.delivery.enclose_draw(name, draw.picks[member]) | fields,
                )
            elif draw is not None:
                picks = draw.picks[member]
                drawn = Parcel(
                    self.plan, self._keys[picks].tobytes(), self._payloads[picks].tolist()
                )
                yield name, query.kind, encode(drawn) | fields
            elif query.needs == "pool":
                yield name, *self.delivery.enclose(name, query.kind, fields)
            else:
                plan = encode(Parcel(self.plan)) if query.needs == "plan" else {}
                yield name, query.kind, plan | fields

    def _send(self, messages: list[Message]) -> list[Message]:
        if not messages:
            return []
        if self.abilities.live:
            return self._live(messages)
        return list(self._grid.send_and_receive(messages, timeout=self._timeout))

    @cached_property
    def _live(self) -> Callable[[list[Message]], list[Message]]:
        from fedboost.strategies.federation.live import LiveExchange

        return LiveExchange(self._grid, self._timeout)

    def _receive(self, messages: Iterable[Message]) -> Replies[Any]:
        """The answers are in the order asked."""
        by_node = dict[int, Message]()
        for message in messages:
            node = (metadata := message.metadata).src_node_id
            if node not in self._sent and (answered := metadata.reply_to_message_id):
                sent = self._sent.items()  # the SuperLink answers for a dead node
                node = next((to for to, m in sent if m.metadata.message_id == answered), node)
            # Flower's own error replies have no group.
            if node in self._sent and (metadata.group_id == self._label or message.has_error()):
                by_node.setdefault(node, message)
            elif name := next((n for n, at in self.directory.nodes.items() if at == node), None):
                self._blame(name, "late")
        replies: Replies[Any] = Replies()
        for name, query in self._asked.items():
            reply = by_node.get(self._nodes.get(name, 0))
            self.directory.silent.discard(name)
            if reply is None or reply.has_error():
                self._note_failure(name, reply, replies)
                continue
            try:
                self._read(name, query, reply, replies)
            except Malformed as error:
                replies.errors[name] = str(error)
                self._blame(name, error.kind, str(error))
        return replies

    def _read(self, name: str, query: Query[Any], message: Message, replies: Replies[Any]) -> None:
        fields = self._fields(message)
        self._traffic.up += size_of(fields)
        receipt = decode(Receipt, fields) if query.needs == "pool" else None
        if receipt is None or receipt == Receipt():
            replies.answers[name] = self._checked(name, query, fields)
        else:
            (replies.kept if receipt.kept else replies.lost).add(name)
        if receipt is not None:
            self.delivery.note(name, receipt)

    def _checked(self, name: str, query: Query[Any], fields: Fields) -> Any:
        reply, cells = decode(query.reply, fields), self._cells.get(name)
        query.check(reply, name, cells and cells[1])
        return reply

    def _fields(self, message: Message) -> Fields:
        try:
            return self._messages.fields(message)
        except KeyError:
            raise Malformed("it holds no record of fedboost's") from None

    def _note_failure(self, name: str, reply: Message | None, replies: Replies[Any]) -> None:
        lines = ((reply and reply.error.reason) or "").strip().splitlines()
        if reply is None or reply.error.code in SILENCE:
            if not self.abilities.simulated:
                self.directory.silent.add(name)
            self._blame(name, "missing", "".join(lines[-1:]))
            return
        text, names = "\n".join(lines[-4:]) or "no reason given", self._predictor_names
        replies.errors[name] = re.sub(r"[0-9a-f]{16}", lambda key: names.get(key[0], key[0]), text)
        self._blame(name, "failed", replies.errors[name])

    def _greet(self, nodes: list[int]) -> dict[int, Greeting]:
        fields = encode(Name()) | self._seal
        requests = [self._messages.request(Name.kind, at, "naming", fields) for at in nodes]
        greetings = {}
        for reply in self._send(requests):
            if reply.has_content() and (node := reply.metadata.src_node_id) in nodes:
                with suppress(Malformed):
                    greetings[node] = decode(Greeting, self._fields(reply))
        return greetings

    def _blame(self, name: str, kind: FaultKind, detail: str = "") -> None:
        self.accounts.blame(name, kind, self._label, detail)
