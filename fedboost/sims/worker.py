"""The worker that plays simulated clients: a cohort at a time, or one by one with the ClientApp.

A simulated client's scores can always be worked out again from the run's pool, so unlike a real
site it never lacks a predictor.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from flwr.app import Context, RecordDict

from fedboost.client.handlers import encoded_within, serving
from fedboost.core.arrays import Floats, Ints
from fedboost.data.client_data import ClientData
from fedboost.models.packed import Packed
from fedboost.models.pool import Pool
from fedboost.protocol.flower_internals import DirectMessages
from fedboost.protocol.flower_internals.post import Body, Letter
from fedboost.protocol.messages import Parcel, chosen, decode, read_keys, read_plan
from fedboost.protocol.query import QUERIES, Query
from fedboost.protocol.site.rows import SiteRows
from fedboost.protocol.site.scores import GroupScores, ScoreCache, score_together
from fedboost.protocol.site.shelf import SimulatedShelf
from fedboost.protocol.site.store import Memory, MemoryStore, Scored
from fedboost.protocol.site.view import Site, Source
from fedboost.runs.plan import Plan
from fedboost.sims.population import SimulatedClients

if TYPE_CHECKING:
    from fedboost.client.guard import Guard


@dataclass(frozen=True)
class Group:
    """Letters for clients that are scored together.

    A numbered group is a fixed set of neighbours, and its scores are kept. Without a number, it is
    part of one round's cohort, and is scored for what that round sends it.
    """

    number: int | None
    members: Sequence[str]
    names: Sequence[str]  # of each letter's client
    letters: Sequence[Letter]


class Worker:
    """Holds some simulated clients' rows and scores, and answers their messages."""

    def __init__(self, simulated: SimulatedClients, memory: float) -> None:
        """Take up the clients. `memory` is the most bytes that rows and their scores may take."""
        simulated.install()
        self.simulated = simulated
        self.private: dict[str, SiteRows] = {}  # under epsilon, until the pool is shared
        self._homes: dict[str, dict[Any, Any]] = {}
        self._score_bytes = memory
        self._memory = Memory()
        self._shelf = SimulatedShelf(simulated.backbones)
        self._is_costly = False

        self._messages = DirectMessages()
        self._context = Context(0, 0, {}, RecordDict(), {})  # the handler keeps nothing in it
        self._turn: tuple[Group, str]  # of the client that the ClientApp is asking
        guard_of = None
        if simulated.keyring:
            guard = cache(simulated.keyring.guard)

            def guard_of() -> "Guard":
                return guard(self._turn[1])

        def open_site(context: Context, parcel: Parcel) -> Site:
            return self._site(*self._turn, parcel)

        self._app = serving(open_site, self._messages, guard_of=guard_of)

    def share(self, plan: bytes, pool: Pool) -> None:
        """Take up a plan and its pool, and forget what was worked out before."""
        self.plan = read_plan(plan)
        self._catalogue = [packed.key for packed in pool.packed]
        self._memory = Memory(dict(zip(self._catalogue, pool.packed, strict=True)))
        self._cache = ScoreCache(self._score_bytes)
        self._is_costly = any(packed.is_costly for packed in pool.packed)
        self.private.clear()
        self._homes.clear()

    def handle(self, groups: Sequence[Group]) -> list[Body]:
        """Return the replies to the groups' letters."""
        self._groups = groups
        self._scored_ahead: set[bool] = set()  # the test rows, or the weighing rows
        self._latest: tuple[Group, GroupScores] | None = None
        if kind := self._kind_for_cohorts(groups):
            with suppress(Exception):  # asked one by one, only the client at fault fails
                return self._as_cohort(kind, groups)
        return [
            self._through_app(group, name, letter)
            for group in groups
            for name, letter in zip(group.names, group.letters, strict=True)
        ]

    def scored(self, client: "Client", keys: Sequence[int], pool: Mapping[int, Packed]) -> Scored:
        """Return a client's weighing rows, and these predictors' scores on them."""
        if self._is_costly:
            self.score_ahead(testing=False)
        group, member = client.group()
        return group.sites[member].examples, group.scores(member, keys, pool)

    def rows(self, name: str, plan: Plan) -> SiteRows:
        rows = SiteRows(self.simulated.clients[name], plan, self.simulated.models)
        if plan.joint:  # a site's own models are small and slow to fit, so they outlast its rows
            rows.homes = self._homes.setdefault(name, {})
        return rows

    def group_scores(self, group: Group, name: str) -> GroupScores:
        """Return the scores of the group that this client is asked in."""
        if self._latest is None or self._latest[0] is not group:
            self._latest = None  # or two groups' scores would be held at once
            is_kept = group.number is not None
            scores = self._kept_scores(group, name) if is_kept else self._score_cohort(group, name)
            self._latest = group, scores
        return self._latest[1]

    def score_ahead(self, testing: bool) -> None:
        """When the first client needs costly scores, work out those of all who have been asked."""
        if not self._is_costly or testing in self._scored_ahead or self._groups[0].number is None:
            return
        self._scored_ahead.add(testing)
        wanted: dict[int, list[GroupScores]] = defaultdict(list)
        room = self._score_bytes / 2  # the rest are scored in their turn
        for group in self._groups:
            with suppress(Exception):  # it fails again, for its own reply
                scores = self._kept_scores(group, group.names[0])
                room -= scores.size
                for key in self._drawn_keys(group.letters[0]) or self._catalogue:
                    wanted[key].append(scores)
            if room < 0:
                break
        score_together(wanted, self._memory.pool, testing)

    def _kind_for_cohorts(self, groups: Sequence[Group]) -> type[Query[Any]] | None:
        """Return the query that all the letters hold, if a cohort can answer it together.

        A site that has a guard answers only through that.
        """
        kinds = {letter.kind for group in groups for letter in group.letters}
        kind = QUERIES.get(kinds.pop()) if len(kinds) == 1 else None
        return kind if kind and kind.in_cohorts and not self.simulated.keyring else None

    def _as_cohort(self, kind: type[Query[Any]], groups: Sequence[Group]) -> list[Body]:
        asked = [
            (decode(kind, letter.fields), self._site(group, name, decode(Parcel, letter.fields)))
            for group in groups
            for name, letter in zip(group.names, group.letters, strict=True)
        ]
        answers = zip(asked, kind.answer_cohort(asked), strict=True)
        return [encoded_within(site.limit, answer) for (_, site), answer in answers]

    def _through_app(self, group: Group, name: str, letter: Letter) -> Body:
        self._turn = group, name
        message = self._messages.request(letter.kind, letter.node, "", letter.fields)
        reply = self._app(message, self._context)
        return reply.error if reply.has_error() else self._messages.fields(reply)

    def _site(self, group: Group, name: str, parcel: Parcel) -> Site:
        if parcel.catalogue:
            keys = chosen(self._catalogue, parcel.judged)
        else:
            keys = read_keys(parcel.keys)
        store = MemoryStore(self._memory, name, parcel.plan)
        source = Client(self, group, name, parcel)
        return Site(source, store, store, keys, parcel.limit, simulated=True, shelf=self._shelf)

    def _kept_scores(self, group: Group, name: str) -> GroupScores:
        return self._cache.get(group.number, lambda: self._members_rows(group, name))

    def _members_rows(self, group: Group, name: str) -> list[SiteRows]:
        """Return the rows of those in a group that load. If none does, raise this one's error."""
        sites = []
        for member in group.members:
            with suppress(Exception):
                sites.append(self.rows(member, self.plan))
        return sites or [self.rows(name, self.plan)]

    def _score_cohort(self, group: Group, name: str) -> GroupScores:
        """Score each predictor in one call, for just the clients that drew it."""
        scores = GroupScores(self._members_rows(group, name), self._score_bytes)
        drawn_by: dict[int, list[int]] = defaultdict(list)
        for member, letter in zip(group.names, group.letters, strict=True):
            if member in scores.members:
                for key in self._drawn_keys(letter):
                    drawn_by[key].append(scores.members[member])
        pool = self._memory.pool
        scores.reserve(len(drawn_by), len(pool))
        for key in sorted(drawn_by, key=lambda key: pool[key].header.backbone):
            scores.fill(pool[key], drawn_by[key])
        return scores

    def _drawn_keys(self, letter: Letter) -> list[int]:
        """Return the keys of a letter's draw. One about the whole catalogue has no draw."""
        fields = letter.fields
        if "judged" in fields:
            return chosen(self._catalogue, fields["judged"])
        return [] if "catalogue" in fields else read_keys(fields["keys"])


@dataclass(slots=True)
class Client(Source):
    """The source of one simulated client's rows, for one message."""

    worker: Worker
    among: Group
    name: str
    parcel: Parcel

    def data(self) -> ClientData:
        return self.worker.simulated.clients[self.name]

    def plan(self) -> Plan:
        return read_plan(self.parcel.plan) if self.parcel.plan else self.worker.plan

    def group(self) -> tuple[GroupScores, int]:
        scores = self.worker.group_scores(self.among, self.name)
        if self.name not in scores.members:  # it failed to load; fail again, for its own reply
            self.worker.rows(self.name, self.worker.plan)
        return scores, scores.members[self.name]

    def rows(self) -> SiteRows:
        parcel = self.parcel
        if parcel.keys or parcel.catalogue or not parcel.plan:
            return Source.rows(self)
        # The message brings a plan and no predictor, so there is nothing to score in a group.
        rows = self.worker.private.get(self.name) or self.worker.rows(self.name, self.plan())
        if rows.plan.terms:
            self.worker.private[self.name] = rows
        return rows

    def score(self, keys: Sequence[int], pool: Mapping[int, Packed]) -> Scored:
        return self.worker.scored(self, keys, pool)

    def test_outputs(self, packed: Packed, rows: Ints) -> Floats:
        self.worker.score_ahead(testing=True)
        return Source.test_outputs(self, packed, rows)
