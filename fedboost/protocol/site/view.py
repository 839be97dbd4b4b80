"""`Site`, which is all that a query can see at a client, and the `Source` of its rows.

There is one class of site. Its kinds differ only in the parts that they are given:

    kind                   what the server sent    what it works out from its rows
    simulated              in memory               in memory
    `fedboost site`        on disk                 in memory
    stock Flower node      on disk                 on disk, since each message is a new process
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from fedboost.core.arrays import Floats, Ints
from fedboost.data.client_data import ClientData
from fedboost.models.packed import Packed
from fedboost.protocol.site.shelf import Shelf, SimulatedShelf
from fedboost.protocol.site.store import Scored, Store
from fedboost.protocol.site.store import key_name as key_name

if TYPE_CHECKING:
    from fedboost.models.joint import Participant
    from fedboost.protocol.site.rows import SiteRows
    from fedboost.protocol.site.scores import GroupScores
    from fedboost.runs.plan import Plan
    from fedboost.runs.summary import SiteResult

_NO_PARTS = SimulatedShelf()


class Source(ABC):
    """Where a site's rows come from. They are loaded only when a query needs them."""

    @abstractmethod
    def data(self) -> ClientData:
        """Return the rows as they were loaded."""

    @abstractmethod
    def plan(self) -> "Plan":
        """Return the plan that the message is under."""

    @abstractmethod
    def group(self) -> tuple["GroupScores", int]:
        """Return the group of sites that are scored together, and this site's place in it."""

    def rows(self) -> "SiteRows":
        """Return the rows, prepared as the plan says."""
        group, member = self.group()
        return group.sites[member]

    def score(self, keys: Sequence[int], pool: Mapping[int, Packed]) -> Scored:
        """Return the weighing rows, and these predictors' scores on them."""
        group, member = self.group()
        return group.sites[member].examples, group.scores(member, keys, pool)

    def test_outputs(self, packed: Packed, rows: Ints) -> Floats:
        """Return what a predictor says about some of the test rows."""
        group, member = self.group()
        return group.test_outputs(member, packed, rows)


class OwnResults(Protocol):
    """A place for what a site learns for itself alone."""

    def keep_model(self, site: "Site", shared: Floats) -> None:
        """Make the site's own ensemble from the shared weights, and save it."""

    def keep_verdict(self, verdict: "SiteResult") -> None:
        """Save the finding on whether the site gains by joining."""

    def keep_page(self, page: str) -> None:
        """Save the page on how a model that never saw the site does there."""


@dataclass(slots=True)
class Site:
    """One client, with the plan and the predictors that one message is about."""

    source: Source
    received: Store  # for what the server sent: predictors and pieces
    derived: Store  # for what follows from its rows: scores, and its part in a joint fit
    keys: Sequence[int]  # of the predictors that the message is about
    limit: int | None = None  # the most bytes that the reply may take
    simulated: bool = False  # if so, the run keeps its own model for it
    guarded: bool = False  # if so, its errors' texts and its rare words stay with it
    gives_models: bool = True  # whether models fitted on its rows may leave
    own_models: Path | None = None  # fitted models that its own config offers
    results: OwnResults | None = None
    shelf: Shelf = field(default=_NO_PARTS)  # for the parts of large models
    start_tuning: Callable[[Floats, int], None] | None = None  # see `tune_later`

    def data(self) -> ClientData:
        """Return its rows as it loaded them. This alone needs no plan."""
        return self.source.data()

    def plan(self) -> "Plan":
        """Return the run's plan, without reading any row."""
        return self.source.plan()

    def rows(self) -> "SiteRows":
        """Return its rows, prepared as the plan says."""
        return self.source.rows()

    def predictors(self) -> Sequence[Packed]:
        """Return the predictors that the message is about."""
        self.received.require(self.keys)
        pool = self.received.pool
        return [pool[key] for key in self.keys]

    def scored(self) -> Scored:
        """Return the rows that weigh the pool, and the predictors' scores on them: the paper's H.

        The scores may be logarithms: see `Examples`.
        """
        return self.derived.scored(self.keys, self._work_out)

    def test_outputs(self, packed: Packed, rows: Ints) -> Floats:
        """Return what a predictor says about one of the `pieces` of its test rows."""
        return self.source.test_outputs(packed, rows)

    def keep_own(self, shared: Floats) -> None:
        """Save its own ensemble, if it has a place for one. The joint fit is over by now."""
        self.derived.drop_participant()
        if self.results:
            self.results.keep_model(self, shared)

    def keep_verdict(self, verdict: "SiteResult") -> None:
        """Save its verdict, if it has a place for one."""
        if self.results:
            self.results.keep_verdict(verdict)

    def tune_later(self, weights: Floats, kept: int) -> None:
        """Make its own model and verdict, if it can do so with no reply waiting for them."""
        if self.start_tuning:
            self.start_tuning(weights, kept)

    def participant(self) -> "Participant | None":
        """Return its part in the joint fit under this plan. The caller must keep it again."""
        return self.derived.take_participant()

    def keep_participant(self, participant: "Participant") -> None:
        """Keep its part in the joint fit for the next message."""
        self.derived.keep_participant(participant)

    def keep_piece(self, key: int, start: int, data: bytes) -> None:
        """Keep part of a predictor or a question that is too large for one message."""
        self.received.keep_piece(key, start, data)

    def take_pieces(self, key: int) -> bytes:
        """Return the whole that came in pieces, or nothing if a piece is missing."""
        whole = self.received.take_pieces(key)
        return whole if Packed(whole).key == key else b""

    def _work_out(self, keys: Sequence[int]) -> Scored:
        if self.received.may_lack:
            group, _ = self.source.group()
            self.received.require(group.unscored(keys))
        return self.source.score(keys, self.received.pool)
