"""Flower grids of simulated clients, and the worker that plays them with the real ClientApp.

An engine is only a grid: none knows the algorithm. A simulated client's scores can always be
worked out again from the run's pool, so unlike a real site it never lacks a predictor.
"""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from flwr.app import Context, Message, RecordDict

from fedboost.client.handlers import serving
from fedboost.core.arrays import Floats, Ints
from fedboost.data.client_data import ClientData
from fedboost.data.names import sorted_names
from fedboost.models.packed import Packed
from fedboost.models.pool import Pool
from fedboost.protocol.flower_internals import Abilities, DirectMessages, NamedGrid
from fedboost.protocol.messages import Parcel, chosen, read_keys, read_plan
from fedboost.protocol.site.rows import SiteRows
from fedboost.protocol.site.scores import GroupScores, ScoreCache, score_together
from fedboost.protocol.site.shelf import SimulatedShelf
from fedboost.protocol.site.store import Memory, MemoryStore, Scored
from fedboost.protocol.site.view import Site, Source
from fedboost.runs.plan import Plan
from fedboost.sims.population import SimulatedClients

if TYPE_CHECKING:
    from fedboost.client.guard import Guard

MOST_IN_FIXED_GROUPS = 2_000  # clients; a larger population is grouped by cohort


@dataclass(frozen=True)
class Group:
    """Messages for clients that are scored together.

    A numbered group is a fixed set of neighbours, and its scores are kept. Without a number, it is
    part of one round's cohort, and is scored for what that round sends it.
    """

    number: int | None
    members: Sequence[str]
    names: Sequence[str]  # of each message's client
    messages: Sequence[Message]


class SimulatedGrid(NamedGrid):
    """A grid that sorts messages into the groups that are scored together.

    A small population is met again and again, so it is cut into fixed groups of about √N
    neighbours. In a large one a client seldom returns, and its neighbours may never be drawn, so
    the round's own cohort is cut into equal groups. Neural models are too costly to score for
    neighbours who may never be asked, so there each client is a fixed group by itself.
    """

    abilities = Abilities(simulated=True)
    most_in_a_group = 50  # of a cohort

    def __init__(self, simulated: SimulatedClients) -> None:
        super().__init__(sorted_names(simulated.clients))
        self._fixed = len(self.names) <= MOST_IN_FIXED_GROUPS
        self._width = math.isqrt(len(self.names))

    @abstractmethod
    def _handle(self, groups: list[Group]) -> list[Message]:
        """Return the replies to all the groups' messages."""

    def share(self, plan: bytes, pool: Pool) -> None:
        """Give the clients the plan and the whole pool, so that they can work out any score."""
        self._fixed |= read_plan(plan).remembers
        if any(packed.is_costly for packed in pool.packed):
            self._width = 1

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        """Return every reply. `timeout` is ignored, or results would depend on the machine."""
        return self._handle(self._groups(list(messages)))

    def _most_groups(self) -> int:
        """Return how many workers an exchange with every client could keep busy."""
        group_size = self._width if self._fixed else self.most_in_a_group
        return math.ceil(len(self.names) / group_size)

    def _groups(self, messages: Sequence[Message]) -> list[Group]:
        width = self._width
        parts = math.ceil(len(messages) / self.most_in_a_group)
        batches: dict[int, tuple[list[str], list[Message]]] = defaultdict(lambda: ([], []))
        for position, message in enumerate(messages):
            place = message.metadata.dst_node_id - self.FIRST_NODE
            number = place // width if self._fixed else position * parts // len(messages)
            names, batch = batches[number]
            names.append(self.names[place])
            batch.append(message)
        if not self._fixed:
            return [Group(None, names, names, batch) for names, batch in batches.values()]
        return [
            Group(number, self.names[number * width : (number + 1) * width], names, batch)
            for number, (names, batch) in batches.items()
        ]


class LocalGrid(SimulatedGrid):
    """Engine `local`: every client in this process."""

    most_in_a_group = 200  # it has no workers to divide them among

    def __init__(self, simulated: SimulatedClients, memory: float) -> None:
        super().__init__(simulated)
        self.worker = Worker(simulated, memory)

    def share(self, plan: bytes, pool: Pool) -> None:
        super().share(plan, pool)
        self.worker.share(plan, pool)

    def _handle(self, groups: list[Group]) -> list[Message]:
        return self.worker.handle(groups)


class Worker(Source):
    """Plays one client after another, and is the source of the rows of the one that is asked."""

    def __init__(self, simulated: SimulatedClients, memory: float) -> None:
        """Take up the clients. `memory` is the most bytes that rows and their scores may take."""
        simulated.install()
        self._simulated = simulated
        self._score_bytes = memory
        self._memory = Memory()
        self._private: dict[str, SiteRows] = {}  # under epsilon, until the pool is shared
        self._shelf = SimulatedShelf(simulated.backbones)
        self._is_costly = False
        self._name = ""  # of the client that is being asked

        self._messages = DirectMessages()
        self._context = Context(0, 0, {}, RecordDict(), {})  # the handler keeps nothing in it
        guard_of = None
        if simulated.keyring:
            guard = cache(simulated.keyring.guard)

            def guard_of() -> "Guard":
                return guard(self._name)

        self._app = serving(self._open, self._messages, guard_of=guard_of)

    def share(self, plan: bytes, pool: Pool) -> None:
        """Take up a plan and its pool, and forget what was worked out before."""
        self._plan = read_plan(plan)
        self._catalogue = [packed.key for packed in pool.packed]
        self._memory = Memory(dict(zip(self._catalogue, pool.packed, strict=True)))
        self._cache = ScoreCache(self._score_bytes)
        self._is_costly = any(packed.is_costly for packed in pool.packed)
        self._private.clear()

    def handle(self, groups: Sequence[Group]) -> list[Message]:
        """Return the replies to the groups' messages."""
        self._groups = groups
        self._scored_ahead: set[bool] = set()  # the test rows, or the weighing rows
        replies = []
        for group in groups:
            self._group = group
            self._scores: GroupScores | None = None
            for name, message in zip(group.names, group.messages, strict=True):
                self._name = name
                replies.append(self._app(message, self._context))
        return replies

    def score(self, keys: Sequence[int], pool: Mapping[int, Packed]) -> Scored:
        if self._is_costly:
            self._score_ahead(testing=False)
        return super().score(keys, pool)

    def test_outputs(self, packed: Packed, rows: Ints) -> Floats:
        if self._is_costly:
            self._score_ahead(testing=True)
        return super().test_outputs(packed, rows)

    def data(self) -> ClientData:
        return self._simulated.clients[self._name]

    def plan(self) -> Plan:
        return read_plan(self._parcel.plan) if self._parcel.plan else self._plan

    def group(self) -> tuple[GroupScores, int]:
        if self._scores is None:
            if self._group.number is None:
                self._scores = self._score_cohort()
            else:
                self._scores = self._kept_scores(self._group)
        if self._name not in self._scores.members:
            self._rows(self._name, self._plan)  # it failed to load; fail again, for its own reply
        return self._scores, self._scores.members[self._name]

    def rows(self) -> SiteRows:
        parcel = self._parcel
        if parcel.keys or parcel.catalogue or not parcel.plan:
            return super().rows()
        # The message brings a plan and no predictor, so there is nothing to score in a group.
        rows = self._private.get(self._name) or self._rows(self._name, self.plan())
        if rows.plan.terms:
            self._private[self._name] = rows
        return rows

    def _open(self, context: Context, parcel: Parcel) -> Site:
        self._parcel = parcel
        if parcel.catalogue:
            keys = chosen(self._catalogue, parcel.judged)
        else:
            keys = read_keys(parcel.keys)
        store = MemoryStore(self._memory, self._name, parcel.plan)
        return Site(self, store, store, keys, parcel.limit, simulated=True, shelf=self._shelf)

    def _rows(self, name: str, plan: Plan) -> SiteRows:
        return SiteRows(self._simulated.clients[name], plan, self._simulated.models)

    def _kept_scores(self, group: Group) -> GroupScores:
        return self._cache.get(group.number, lambda: self._members_rows(group))

    def _members_rows(self, group: Group) -> list[SiteRows]:
        """Return the rows of those in a group that load. If none does, raise an error of theirs."""
        sites = []
        for name in group.members:
            with suppress(Exception):
                sites.append(self._rows(name, self._plan))
        return sites or [
            self._rows(self._name if group is self._group else group.names[0], self._plan)
        ]

    def _score_ahead(self, testing: bool) -> None:
        """When the first client needs its scores, work out those of all who have been asked."""
        if testing in self._scored_ahead or self._group.number is None:
            return
        self._scored_ahead.add(testing)
        wanted: dict[int, list[GroupScores]] = defaultdict(list)
        room = self._score_bytes / 2  # the rest are scored in their turn
        for group in self._groups:
            with suppress(Exception):  # it fails again, for its own reply
                scores = self._kept_scores(group)
                room -= scores.size
                for key in self._drawn_keys(group.messages[0]) or self._catalogue:
                    wanted[key].append(scores)
            if room < 0:
                break
        score_together(wanted, self._memory.pool, testing)

    def _score_cohort(self) -> GroupScores:
        """Score each predictor in one call, for just the clients that drew it."""
        scores = GroupScores(self._members_rows(self._group), self._score_bytes)
        drawn_by: dict[int, list[int]] = defaultdict(list)
        for name, message in zip(self._group.names, self._group.messages, strict=True):
            if name in scores.members:
                for key in self._drawn_keys(message):
                    drawn_by[key].append(scores.members[name])
        pool = self._memory.pool
        scores.reserve(len(drawn_by), len(pool))
        for key in sorted(drawn_by, key=lambda key: pool[key].header.backbone):
            scores.fill(pool[key], drawn_by[key])
        return scores

    def _drawn_keys(self, message: Message) -> list[int]:
        """Return the keys of a message's draw. One about the whole catalogue has no draw."""
        fields = self._messages.fields(message)
        if "judged" in fields:
            return chosen(self._catalogue, fields["judged"])
        return [] if "catalogue" in fields else read_keys(fields["keys"])
