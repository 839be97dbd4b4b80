"""The federation: it asks the clients, and gives each one's reply or their sum.

Its messenger carries the messages, and its aggregator adds up the replies.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from flwr.app import Message
from flwr.serverapp import Grid
from numpy.typing import NDArray

from fedboost.base.config import Learning
from fedboost.core.sampling import Draw, generator
from fedboost.models.pool import Pool
from fedboost.protocol.messages import encode, size_of
from fedboost.protocol.query import Query, Reply, SumQuery, Total
from fedboost.runs.plan import Plan, Setup
from fedboost.runs.summary import Bytes
from fedboost.strategies.federation.accounts import Accounts, all_failed
from fedboost.strategies.federation.aggregator import Aggregator
from fedboost.strategies.federation.attendance import Attendance, Patience, Replies
from fedboost.strategies.federation.delivery import Delivery
from fedboost.strategies.federation.messenger import TRIES, Messenger


@dataclass
class Returns:
    """What a round brought. `answer` is None while a sum over all clients is not yet whole."""

    answer: Any
    traffic: Bytes
    asked: int
    replies: int | None  # None: it is a secret
    departures: bool = False  # whether a client has left for good


class Federation:
    def __init__(
        self,
        grid: Grid,
        settings: Learning,
        aggregator: Aggregator,
        timeout: float,
        dropout: float = 0,
    ) -> None:
        """`dropout` is the share of the rounds' replies to lose, as a poor network would."""
        self.aggregator = aggregator
        self.messenger = Messenger(grid, settings, timeout, aggregator)
        self.abilities = self.messenger.abilities
        self.accounts = self.messenger.accounts
        # What the run may store of its traffic and its faults.
        self.recorded = Accounts() if aggregator.hides_clients else self.accounts
        self._cohort_size = settings.clients_per_round
        self.limit = settings.byte_budget
        self._seed = settings.seed
        self._dropout = dropout
        self._patience = Patience(settings.wait)

    @property
    def delivery(self) -> Delivery:
        """What each client holds of the pool."""
        return self.messenger.delivery

    @property
    def overhead(self) -> int:
        """The bytes that the plan and the aggregator's seal take in a message."""
        return len(self.messenger.plan) + self.aggregator.seal_bytes

    def connect(self, names: Sequence[str]) -> None:
        """Prepare for sums over these clients. In a secure run they exchange keys."""
        self.aggregator.connect(self.messenger, names)

    def use_plan(self, plan: Plan) -> None:
        """Send this plan with every later query that needs one."""
        self.messenger.use_plan(plan)

    def check_budget(self, pool: Pool) -> None:
        """Raise if one of these predictors could not be delivered."""
        Delivery([], b"", pool, None, self.limit, self.aggregator.seal_bytes).check_budget()

    def enrol(self, setup: Setup, clients: Sequence[str], pool: Pool) -> None:
        """Make every later query about this pool, and hold the rounds among these clients."""
        self.clients = clients
        self.attendance = Attendance.of(len(clients) if setup.complete else 0)
        self.messenger.use_plan(setup.plan)
        self.messenger.use_pool(pool, list(setup.members))
        self.aggregator.enrol(setup)

    def each(
        self, stage: str, queries: Mapping[str, Query[Reply]], tries: int = TRIES
    ) -> Replies[Reply]:
        """Ask each client its own query, outside the rounds. A secure run masks a sum's parts."""
        return self.messenger.ask(stage, queries, tries)

    def ask_all(self, stage: str, query: Query[Reply], cohort: Iterable[str]) -> dict[str, Reply]:
        """Return the answers of a cohort to one query. It is an error if too few come."""
        names = list(self.aggregator.cohort(cohort))
        replies = self.each(stage, dict.fromkeys(names, query))
        self.aggregator.lose(replies.lacking(names), replies.errors)
        if not replies.answers:
            raise all_failed(replies.errors, f"in the {stage}")
        return replies.answers

    def sum(self, stage: str, query: SumQuery[Any], cohort: Iterable[str]) -> Total:
        """Return the total over those of a cohort who answer; in a secure run, over all sites."""
        answers = self.ask_all(stage, query, cohort)
        return Total(self.total(query, answers), len(answers))

    def total(self, query: SumQuery[Any], answers: Mapping[str, Any]) -> NDArray[Any]:
        """Add up answers that `each` has collected."""
        return self.aggregator.total(self.messenger, dict.fromkeys(answers, query), answers)

    def lose(self, names: Sequence[str], errors: Mapping[str, str], consequence: str) -> None:
        """Record that these clients have left for good, or raise if the run needs them."""
        self.aggregator.lose(names, errors)
        for name in names:
            self.messenger.blame(name, "left", consequence)

    # A round has three steps, since Flower's loop carries the messages between a strategy's two.

    def open_round(
        self, label: str, queries: Sequence[Query[Any]], draw: Draw | None
    ) -> Sequence[Message]:
        """Address a draw's clients; or, without a draw, all who have yet to answer."""
        if draw is not None:
            cohort = self.aggregator.round_cohort(draw.clients, len(self.clients))
            if cohort is not draw.clients:  # then its clients share one draw, and one query
                self._shared = queries[0], draw.picks[0]
                draw = replace(draw, clients=cohort, picks=[draw.picks[0]] * len(cohort))
        self._draw = draw
        self._cohort = np.flatnonzero(self.attendance.awaited) if draw is None else draw.clients
        names = [self.clients[place] for place in self._cohort.tolist()]
        if len(queries) == 1:
            queries = list(queries) * len(names)
        return self.messenger.address(label, dict(zip(names, queries, strict=True)), Bytes(), draw)

    def carry(self, messages: Iterable[Message]) -> Sequence[Message]:
        """Send a round's messages, and return the replies but for any that `dropout` loses."""
        replies = self.messenger.send(messages)
        if not self._dropout:
            return replies
        exchange = self.messenger.latest
        names = np.array(list(exchange.queries), object)
        is_lost = generator(self._seed, exchange.label).random(len(names)) < self._dropout
        lost_nodes = {exchange.nodes[name] for name in names[is_lost]}
        return [reply for reply in replies if reply.metadata.src_node_id not in lost_nodes]

    def close_round(self, messages: Iterable[Message], singly: bool = False) -> Returns:
        """Read a round's replies into their total; or `singly`, by their place in the draw."""
        exchange = self.messenger.latest
        replies = self.messenger.receive(messages)
        heard = len(replies.answers) + len(replies.kept) + len(replies.lost)
        returns = Returns(None, exchange.traffic, len(exchange.queries), heard)
        for name in sorted(replies.lost):
            self.messenger.blame(name, "lost its store", "the predictors are sent again")

        if self._draw is None:
            self._await_everyone(replies, returns)
        elif self.aggregator.needs_everyone:
            self._sum_if_whole(replies, returns)
        elif self.aggregator.hides_clients:
            returns = self._hidden_returns(replies)
        elif singly:
            returns.answer = {
                place: replies.answers[name]
                for place, name in enumerate(exchange.queries)
                if name in replies.answers
            }
        else:
            total = self.aggregator.total(self.messenger, exchange.queries, replies.answers)
            returns.answer = Total(total, heard)

        if heard:
            self._patience.empty_rounds = 0
        elif self._draw is not None and exchange.queries and not self.aggregator.needs_everyone:
            clients = len(self.clients)
            self._patience.bear_silence(exchange.label, replies, clients, exchange.started)
        return returns

    def _sum_if_whole(self, replies: Replies[Any], returns: Returns) -> None:
        """Give out a sampled round's masked sum. Without every site, the round is of no use."""
        exchange = self.messenger.latest
        strikes = self.attendance.strikes
        gone = []
        for place, name in enumerate(exchange.queries):
            if name in replies.answers:
                strikes[place] = 0
            elif self._patience.has_left(name, place, strikes, replies, exchange.started):
                gone.append(name)
        self.aggregator.lose(gone, replies.errors)
        if len(replies.answers) == len(exchange.queries):
            total = self.aggregator.total(self.messenger, exchange.queries, replies.answers)
            returns.answer = Total(total, len(replies.answers))

    def _hidden_returns(self, replies: Replies[Any]) -> Returns:
        """Return the noisy sum, with the counts that the round was expected to have."""
        query, picks = self._shared
        total = self.aggregator.total(self.messenger, {"": query}, replies.answers)
        expected = min(self._cohort_size or len(self.clients), len(self.clients))
        reply = size_of(encode(query.reply(total[0])))
        traffic = Bytes(expected * self.messenger.size_with(query, picks), expected * reply)
        return Returns(Total(total, expected), traffic, expected, None)

    def _await_everyone(self, replies: Replies[Any], returns: Returns) -> None:
        """Add a round's replies to the sum over all clients, and give it out once it is whole.

        A partial sum is never given out, since it would certify a bound that is false.
        """
        attendance = self.attendance
        exchange = self.messenger.latest
        self.aggregator.collect(attendance, exchange.queries, replies.answers)
        gone = []
        for place, name in zip(self._cohort.tolist(), exchange.queries, strict=True):
            if name in replies.answers:
                attendance.awaited[place] = False
                attendance.strikes[place] = 0
            elif self._patience.has_left(
                name, place, attendance.strikes, replies, exchange.started
            ):
                attendance.present[place] = False
                gone.append(name)
        if not attendance.present.any():
            raise all_failed(replies.errors, f"by {exchange.label}")
        if gone:
            self.lose(gone, replies.errors, "the run goes on")
            returns.departures = True
        if not attendance.awaited.any():
            query: Any = next(iter(exchange.queries.values()))
            total = self.aggregator.collected(self.messenger, attendance, query)
            returns.answer = Total(total, int(attendance.present.sum()))
        if gone or returns.answer:
            attendance.begin_sum()
