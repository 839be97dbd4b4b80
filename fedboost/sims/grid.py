"""Playing simulated clients behind a Flower grid: the real ClientApp, with scores in memory.

An engine is only a grid: none knows the algorithm. A simulated client's scores can always be
worked out again from the run's pool, so unlike a real site it never lacks a predictor.
"""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from flwr.app import Context, Message, RecordDict

from fedboost.client.handlers import serving
from fedboost.core.arrays import Floats, Ints
from fedboost.core.losses import Examples
from fedboost.data.client_data import ClientData
from fedboost.data.names import sorted_names
from fedboost.models.joint import Participant
from fedboost.models.packed import Packed
from fedboost.models.pool import Pool
from fedboost.protocol.flower_internals import Abilities, DirectMessages, NamedGrid
from fedboost.protocol.messages import Parcel, chosen, read_keys, read_plan
from fedboost.protocol.site.rows import SiteRows
from fedboost.protocol.site.scores import GroupScores, ScoreCache
from fedboost.protocol.site.view import Site
from fedboost.runs.plan import Plan
from fedboost.sims.population import SimulatedClients

MOST_IN_FIXED_GROUPS = 2_000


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
    """Sorts messages into the groups that are scored together.

    A small population is met again and again, so it is cut into fixed groups of about √N
    neighbours. In a large one a client seldom returns, and its neighbours may never be drawn, so
    the round's own cohort is cut into equal groups.
    """

    abilities = Abilities(simulated=True)
    most_in_a_group = 50  # of a cohort

    def __init__(self, simulated: SimulatedClients) -> None:
        super().__init__(sorted_names(simulated.clients))
        self._fixed = len(self.names) <= MOST_IN_FIXED_GROUPS
        self._width = math.isqrt(len(self.names))

    @abstractmethod
    def _handle(self, groups: list[Group]) -> list[Message]: ...

    def share(self, plan: bytes, pool: Pool) -> None:
        """Let the clients work out any score."""
        self._fixed |= read_plan(plan).remembers

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        """Simulated clients are never late: `timeout` would make results depend on the machine."""
        return self._handle(self._groups(list(messages)))

    def _most_groups(self) -> int:
        """How many workers an exchange with every client could keep busy."""
        return math.ceil(len(self.names) / (self._width if self._fixed else self.most_in_a_group))

    def _groups(self, messages: Sequence[Message]) -> list[Group]:
        width, parts = self._width, math.ceil(len(messages) / self.most_in_a_group)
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
        return [reply for group in groups for reply in self.worker.handle(group)]


class Worker(Site):
    """Plays one client after another, and is the site that each query sees."""

    simulated = True

    def __init__(self, simulated: SimulatedClients, memory: float) -> None:
        simulated.install()
        self._simulated, self._memory, self._messages = simulated, memory, DirectMessages()
        self._name = ""  # of the client that is being asked
        guard = cache(simulated.keyring.guard) if simulated.keyring else None
        guard_of = guard and (lambda: guard(self._name))
        self._app = serving(self._open, self._messages, guard_of=guard_of)
        self._private: dict[str, SiteRows] = {}  # under epsilon, until the pool is shared
        self._context = Context(0, 0, {}, RecordDict(), {})  # the handler keeps nothing in it
        self._participants: dict[tuple[str, bytes | None], Participant] = {}  # by name and plan
        self._pieces: dict[str, bytes] = {}

    def share(self, plan: bytes, pool: Pool) -> None:
        self._participants.clear()
        self._private.clear()
        self._plan, self._cache = read_plan(plan), ScoreCache(self._memory)
        self._catalogue = [packed.key for packed in pool.packed]
        self._pool = dict(zip(self._catalogue, pool.packed, strict=True))

    def handle(self, group: Group) -> list[Message]:
        self._group, replies = group, []
        self._scores: GroupScores | None = None
        for self._name, message in zip(group.names, group.messages, strict=True):
            replies.append(self._app(message, self._context))
        return replies

    def data(self) -> ClientData:
        return self._simulated.clients[self._name]

    def plan(self) -> Plan:
        return read_plan(self._parcel.plan) if self._parcel.plan else self._plan

    def rows(self) -> SiteRows:
        if self._parcel.plan and not (self._parcel.keys or self._parcel.catalogue):
            rows = self._private.get(self._name) or self._rows(self._name, self.plan())
            return self._private.setdefault(self._name, rows) if rows.plan.terms else rows
        scores, member = self._place()
        return scores.sites[member]

    def predictors(self) -> Sequence[Packed]:
        return [self._pool[key] for key in self._keys()]

    def scored(self) -> tuple[Examples, Floats]:
        scores, member = self._place()
        return scores.sites[member].examples, scores.scores(member, self._keys(), self._pool)

    def test_outputs(self, packed: Packed, rows: Ints) -> Floats:
        scores, member = self._place()
        return scores.test_outputs(member, packed, rows)

    def participant(self) -> Participant | None:
        return self._participants.get((self._name, self._parcel.plan))

    def keep_participant(self, participant: Participant) -> None:
        self._participants[self._name, self._parcel.plan] = participant

    def keep_piece(self, key: int, start: int, data: bytes) -> None:
        if not self._parcel.catalogue:  # it has the pool anyway
            self._pieces[self._name] = self._pieces.get(self._name, b"")[:start] + data

    def take_pieces(self, key: int) -> bytes:
        whole = self._pieces.pop(self._name, b"")
        return whole if Packed(whole).key == key else b""

    def _open(self, context: Context, parcel: Parcel) -> Site:
        self._parcel, self.limit = parcel, parcel.limit
        return self

    def _keys(self) -> list[int]:
        parcel = self._parcel
        return (
            chosen(self._catalogue, parcel.judged) if parcel.catalogue else read_keys(parcel.keys)
        )

    def _rows(self, name: str, plan: Plan) -> SiteRows:
        return SiteRows(self._simulated.clients[name], plan, self._simulated.models)

    def _place(self) -> tuple[GroupScores, int]:
        """The group's scores, and the client's place among them."""
        if self._scores is None:
            number = self._group.number
            self._scores = (
                self._cohort() if number is None else self._cache.get(number, self._sites)
            )
        if self._name not in self._scores.members:
            self._rows(self._name, self._plan)  # it failed to load; fail again, for its own reply
        return self._scores, self._scores.members[self._name]

    def _sites(self) -> list[SiteRows]:
        sites = []
        for name in self._group.members:
            with suppress(Exception):
                sites.append(self._rows(name, self._plan))
        return sites or [self._rows(self._name, self._plan)]

    def _cohort(self) -> GroupScores:
        """Score each predictor in one call, for just the clients that drew it."""
        scores = GroupScores(self._sites(), self._memory)
        drawn_by: dict[int, list[int]] = defaultdict(list)
        for name, message in zip(self._group.names, self._group.messages, strict=True):
            fields = self._messages.fields(message)
            if name in scores.members and ("judged" in fields or "catalogue" not in fields):
                judged = fields.get("judged")
                for key in chosen(self._catalogue, judged) if judged else read_keys(fields["keys"]):
                    drawn_by[key].append(scores.members[name])
        scores.reserve(len(drawn_by), len(self._pool))
        for key, members in drawn_by.items():
            scores.fill(self._pool[key], members)
        return scores
