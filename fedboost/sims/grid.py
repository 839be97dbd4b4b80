"""Flower grids over simulated clients. An engine is only a grid: none knows the algorithm."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence

from flwr.app import Message, RecordDict
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid
from flwr.supercore.run import Run

from fedboost import protocol
from fedboost.predictors.pool import Pool
from fedboost.sims.population import Cast
from fedboost.sims.store import Group
from fedboost.sims.worker import Worker

FIRST_NODE = 2  # the server is node 1
MOST_IN_FIXED_BLOCKS = 2_000
COHORT_BLOCK = 50


class SimulatedGrid(Grid):
    """Sorts messages into the groups that are scored together, the same on every engine.

    A small population is met again and again, so it is cut into fixed blocks of about √N
    neighbours whose scores are kept. In a large one a client seldom returns, and its neighbours
    may never be drawn, so the round's own cohort is cut into equal blocks of at most 50.
    """

    def __init__(self, cast: Cast) -> None:
        self._names = sorted(cast.clients)
        self._fixed = len(self._names) <= MOST_IN_FIXED_BLOCKS
        self._width = math.isqrt(len(self._names))
        self._replies: dict[str, Message] = {}
        self._pushed = 0
        self._run = Run.create_empty(0)

    @abstractmethod
    def _handle(self, groups: list[Group]) -> list[Message]: ...

    def share(self, plan: bytes, pool: Pool) -> None:
        self._fixed |= protocol.read_plan(plan).remembers

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        """Simulated clients are never late: `timeout` would make results depend on the machine."""
        return self._handle(self._groups(list(messages)))

    def get_node_ids(self) -> Iterable[int]:
        return range(FIRST_NODE, FIRST_NODE + len(self._names))

    def get_nodes(self) -> Iterable[NodeInfo]:
        return (NodeInfo(node_id=at, name=name) for at, name in enumerate(self._names, FIRST_NODE))

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        messages = list(messages)
        for self._pushed, message in enumerate(messages, self._pushed + 1):  # noqa: B020
            vars(message.metadata)["_message_id"] = str(self._pushed)  # as Flower's own grids do
        replies = self.send_and_receive(messages)
        self._replies |= {reply.metadata.reply_to_message_id: reply for reply in replies}
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._replies.pop(each) for each in message_ids if each in self._replies]

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def _most_groups(self) -> int:
        """How many workers an exchange with every client could keep busy."""
        return math.ceil(len(self._names) / (self._width if self._fixed else COHORT_BLOCK))

    def _groups(self, messages: Sequence[Message]) -> list[Group]:
        width, parts = self._width, math.ceil(len(messages) / COHORT_BLOCK)
        batches: dict[int, tuple[list[str], list[Message]]] = defaultdict(lambda: ([], []))
        for position, message in enumerate(messages):
            place = message.metadata.dst_node_id - FIRST_NODE
            block = place // width if self._fixed else position * parts // len(messages)
            names, batch = batches[block]
            names.append(self._names[place])
            batch.append(message)
        if not self._fixed:
            return [Group(None, names, names, batch) for names, batch in batches.values()]
        return [
            Group(block, self._names[block * width : (block + 1) * width], names, batch)
            for block, (names, batch) in batches.items()
        ]


class LocalGrid(SimulatedGrid):
    """Engine `local`: every client in this process."""

    def __init__(self, cast: Cast, memory: float) -> None:
        super().__init__(cast)
        self._worker = Worker(cast, memory)

    def share(self, plan: bytes, pool: Pool) -> None:
        super().share(plan, pool)
        self._worker.store.share(plan, pool)

    def _handle(self, groups: list[Group]) -> list[Message]:
        return [reply for group in groups for reply in self._worker.handle(group)]
