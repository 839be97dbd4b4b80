"""A federation that gives only sums over all sites. It never has one site's part to give."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from flwr.serverapp import Grid
from numpy.typing import NDArray

from fedboost.base.config import Learning
from fedboost.base.errors import FedBoostError, listing
from fedboost.protocol.messages import (
    FRAMING,
    FRAMING_A_PREDICTOR,
    Fields,
    Parcel,
    decode,
    encode,
    framed_size,
)
from fedboost.protocol.privacy.masks import check_roster
from fedboost.protocol.privacy.noise import cost
from fedboost.protocol.privacy.numbers import REAL_BYTES, Coded
from fedboost.protocol.queries.census import ShowCard
from fedboost.protocol.query import Masked, NoisyQuery, Query, Reply, SumQuery, Total
from fedboost.strategies.federation.attendance import Replies
from fedboost.strategies.federation.federation import TRIES, Federation, Returns


def federation_for(
    grid: Grid, settings: Learning, timeout: float, dropout: float = 0, session: str | None = None
) -> Federation:
    """A resumed secure run keeps its `session`."""
    if not settings.secure:
        return Federation(grid, settings, timeout, dropout)
    return SecureFederation(grid, settings, timeout, dropout, session or secrets.token_hex(16))


@dataclass
class Spending:
    """The server's own account of what each site has been charged. It is checkpointed."""

    cost: float = 0.0  # ρ
    sums: int = 0


class SecureFederation(Federation):
    def __init__(
        self, grid: Grid, settings: Learning, timeout: float, dropout: float, session: str
    ) -> None:
        super().__init__(grid, settings, timeout, dropout)
        self.session, self.spending, self.sites = session, Spending(), list[str]()
        self._seal = encode(Parcel(session=session))
        self._parts: dict[str, Any] = {}  # of the round's sum, until it is whole

    def agree_on_keys(self, names: list[str]) -> None:
        """This fixes the roster, since two sums over different rosters show their difference."""
        check_roster(len(names), self._settings.colluding)
        self.sites = names
        cards = [reply.card for reply in self.everyone("set-up", ShowCard()).values()]
        self._seal = encode(Parcel(session=self.session, roster=names, cards=cards))

    @property
    def seal_bytes(self) -> int:
        widest = self._seal | encode(Parcel(offset=0))
        return framed_size(widest) - FRAMING + FRAMING_A_PREDICTOR * len(self.sites)

    def everyone(self, stage: str, query: Query[Reply]) -> dict[str, Reply]:
        replies = self.each(stage, dict.fromkeys(self.sites, query))
        self._await_all(replies)
        return replies.answers

    def each(
        self, stage: str, queries: Mapping[str, Query[Reply]], tries: int = TRIES
    ) -> Replies[Reply]:
        """Replies to a sum come back masked."""
        for query in queries.values():
            shown = self.abilities.simulated and not query.counted
            if not (query.public or shown or isinstance(query, SumQuery)):
                raise FedBoostError(f"{type(query).__name__} is no sum, so a secure run refuses it")
        return super().each(stage, queries, tries)

    def sum(self, stage: str, query: SumQuery[Any], cohort: Iterable[str] = ()) -> Total:
        """It is over all sites, whatever the cohort."""
        return Total(self.total(query, Replies(self.everyone(stage, query))), len(self.sites))

    def total(self, query: SumQuery[Any], replies: Replies[Any]) -> NDArray[Any]:
        self._await_all(replies)
        first, *rest = self._whole_parts(query, replies.answers)
        total = query.arranged(first.plus((1, part) for part in rest).figures())
        if isinstance(query, NoisyQuery):
            self.spending.cost += cost(query.noise, len(self.sites) - self._settings.colluding)
            self.spending.sums += 1
        return total

    def lose(self, names: Sequence[str], replies: Replies[Any], then: str) -> None:
        if failed := [name for name in names if name in replies.errors]:
            raise FedBoostError(
                f"a secure run needs every site. Site {failed[0]!r}: {replies.errors[failed[0]]}"
            )
        raise FedBoostError(
            f"a secure run needs every site, and these are absent: {listing(names)}. "
            "Once they are back, --resume carries it on; in a deployment, start the job again"
        )

    def _whole_parts(self, query: SumQuery[Any], replies: dict[str, Masked]) -> list[Coded]:
        """Under a budget in bytes a long reply comes in pieces, so ask for the rest of each."""
        stage, traffic, seal = self._label.rpartition(" ")[0], self._traffic, self._seal
        counts, reals = dict.fromkeys(self.sites, b""), dict.fromkeys(self.sites, b"")
        offset = 0
        while True:
            for name, reply in replies.items():
                counts[name] += reply.sums or b""
                reals[name] += reply.reals
            if not any(reply.left for reply in replies.values()):
                break
            lengths = {len(counts[name]) + len(reals[name]) for name in self.sites}
            if len(lengths) > 1 or offset == (offset := lengths.pop()):
                raise FedBoostError("the sites' replies to one question differ in length")
            self._seal = seal | encode(Parcel(offset=offset))
            self.accounts.traffic[stage] = traffic  # a round has an account of its own
            try:
                replies = self.everyone(stage, query)
            finally:
                self._seal = seal
        if any(len(counts[name]) % 8 or len(reals[name]) % REAL_BYTES for name in self.sites):
            raise FedBoostError("a site's masked numbers are cut short")
        return [Coded(counts[name], reals[name]) for name in self.sites]

    def _await_all(self, replies: Replies[Any]) -> None:
        if absent := [name for name in self.sites if name not in replies.answers]:
            self.lose(absent, replies, "")

    def _await_everyone(self, replies: Replies[Any], returns: Returns) -> None:
        self._parts |= replies.answers
        super()._await_everyone(replies, returns)
        if returns.answer:
            query: Any = next(iter(self._asked.values()))
            returns.answer = Total(self.total(query, Replies(self._parts)), len(self.sites))
            self._parts = {}

    def _added(self, sums: NDArray[Any], replies: Replies[Any], query: Any = None) -> NDArray[Any]:
        return sums  # a partial sum means nothing

    def _checked(self, name: str, query: Query[Any], fields: Fields) -> Any:
        if not isinstance(query, SumQuery):
            return super()._checked(name, query, fields)
        return decode(Masked, fields)


def secured(federation: Federation) -> SecureFederation:
    assert isinstance(federation, SecureFederation)
    return federation
