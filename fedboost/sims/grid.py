"""Flower grids of simulated clients. An engine is only a grid: none knows the algorithm."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

from flwr.app import Message

from fedboost.data.names import sorted_names
from fedboost.models.pool import Pool
from fedboost.protocol.flower_internals import Abilities, DirectMessages, NamedGrid
from fedboost.protocol.flower_internals.post import Body, Letter, Requests, Responses
from fedboost.protocol.messages import read_plan
from fedboost.sims.population import SimulatedClients
from fedboost.sims.worker import Group, Worker

MOST_IN_FIXED_GROUPS = 2_000  # clients; a larger population is grouped by cohort


class SimulatedGrid(NamedGrid):
    """A grid that sorts messages into the groups that are scored together.

    A small population is met again and again, so it is cut into fixed groups of about √N
    neighbours. In a large one a client seldom returns, and its neighbours may never be drawn, so
    the round's own cohort is cut into equal groups. Neural models are too costly to score for
    neighbours who may never be asked, so there each client is a fixed group by itself.
    """

    abilities = Abilities(simulated=True, takes_letters=True)
    most_in_a_group = 50  # of a cohort

    def __init__(self, simulated: SimulatedClients) -> None:
        super().__init__(sorted_names(simulated.clients))
        self._fixed = len(self.names) <= MOST_IN_FIXED_GROUPS
        self._width = math.isqrt(len(self.names))
        self._members: dict[tuple[int, int], Sequence[str]] = {}  # by the first and the width
        self._messages = DirectMessages()

    @abstractmethod
    def _handle(self, groups: list[Group]) -> list[Body]:
        """Return the replies to all the groups' letters, in their order."""

    def share(self, plan: bytes, pool: Pool) -> None:
        """Give the clients the plan and the whole pool, so that they can work out any score."""
        self._fixed |= read_plan(plan).remembers
        if any(packed.is_costly for packed in pool.packed):
            self._width = 1

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        """Return every reply. `timeout` is ignored, or results would depend on the machine."""
        requests: Sequence[Message]
        if isinstance(messages, Requests) and not messages.is_opened:
            requests, letters = messages, messages.letters
        else:
            requests = list(messages)
            letters = [self._letter(message) for message in requests]
        batches = self._batches(letters)
        groups = [
            self._group(number, [letters[position] for position in batch])
            for number, batch in batches.items()
        ]
        positions = chain.from_iterable(batches.values())
        bodies = dict(zip(positions, self._handle(groups), strict=True))
        in_order = [bodies[position] for position in range(len(letters))]
        return Responses(requests, in_order, self._messages.reply)

    def _most_groups(self) -> int:
        """Return how many workers an exchange with every client could keep busy."""
        group_size = self._width if self._fixed else self.most_in_a_group
        return math.ceil(len(self.names) / group_size)

    def _letter(self, message: Message) -> Letter:
        metadata = message.metadata
        return Letter(metadata.message_type, metadata.dst_node_id, self._messages.fields(message))

    def _batches(self, letters: Sequence[Letter]) -> dict[int, list[int]]:
        """Return the letters' positions, by the number of their group."""
        parts = math.ceil(len(letters) / self.most_in_a_group)
        batches = defaultdict(list)
        for position, letter in enumerate(letters):
            if self._fixed:
                batches[(letter.node - self.FIRST_NODE) // self._width].append(position)
            else:
                batches[position * parts // len(letters)].append(position)
        return batches

    def _group(self, number: int, letters: list[Letter]) -> Group:
        if not self._fixed:
            names = [self.names[letter.node - self.FIRST_NODE] for letter in letters]
            return Group(None, names, names, letters)
        first = number * self._width
        if (members := self._members.get((first, self._width))) is None:
            members = self._members[first, self._width] = self.names[first : first + self._width]
        names = [members[letter.node - self.FIRST_NODE - first] for letter in letters]
        return Group(number, members, names, letters)


class LocalGrid(SimulatedGrid):
    """Engine `local`: every client in this process."""

    most_in_a_group = 200  # it has no workers to divide them among

    def __init__(self, simulated: SimulatedClients, memory: float) -> None:
        super().__init__(simulated)
        self.worker = Worker(simulated, memory)

    def share(self, plan: bytes, pool: Pool) -> None:
        super().share(plan, pool)
        self.worker.share(plan, pool)

    def _handle(self, groups: list[Group]) -> list[Body]:
        return self.worker.handle(groups)
