"""The aggregators of secure runs. They give sums over all sites, and never have one site's part."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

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
from fedboost.protocol.query import Masked, NoisyQuery, Query, Reply, SumQuery
from fedboost.strategies.federation.aggregator import Aggregator, Answers, Asked
from fedboost.strategies.federation.attendance import Attendance
from fedboost.strategies.federation.messenger import Messenger


class MaskedAggregator(Aggregator):
    """Adds up masked replies. The masks cancel only in the sum over all sites."""

    needs_everyone = True

    def __init__(self, settings: Learning, session: str | None = None) -> None:
        super().__init__(settings, session or secrets.token_hex(16))
        self.seal = encode(Parcel(session=self.session))
        self._parts: dict[str, Masked] = {}  # of a round's sum, until it is whole

    def read(self, query: Query[Any], fields: Fields, client: str) -> Any:
        if isinstance(query, SumQuery):
            return decode(Masked, fields)
        return super().read(query, fields, client)

    @property
    def seal_bytes(self) -> int:
        widest = self.seal | encode(Parcel(offset=0))
        return framed_size(widest) - FRAMING + FRAMING_A_PREDICTOR * len(self.sites)

    def connect(self, messenger: Messenger, names: Sequence[str]) -> None:
        """Collect the sites' keys, which every later message carries.

        This fixes the roster, since two sums over different rosters would show their difference.
        """
        check_roster(len(names), self.settings.colluding)
        self.sites = list(names)
        cards = [reply.card for reply in self._ask_all(messenger, "set-up", ShowCard()).values()]
        self.seal = encode(Parcel(session=self.session, roster=self.sites, cards=cards))

    def permit(self, query: Query[Any], simulated: bool) -> None:
        is_measurement = simulated and not query.counted
        if not (isinstance(query, SumQuery) or query.public or is_measurement):
            raise FedBoostError(f"{type(query).__name__} is no sum, so a secure run refuses it")

    def cohort(self, wanted: Iterable[str]) -> Iterable[str]:
        return self.sites

    def lose(self, names: Sequence[str], errors: Mapping[str, str]) -> None:
        if failed := [name for name in names if name in errors]:
            raise FedBoostError(
                f"a secure run needs every site. Site {failed[0]!r}: {errors[failed[0]]}"
            )
        if names:
            raise FedBoostError(
                f"a secure run needs every site, and these are absent: {listing(names)}. "
                "Once they are back, --resume carries it on; in a deployment, start the job again"
            )

    def total(self, messenger: Messenger, asked: Asked, answers: Answers) -> NDArray[Any]:
        return self._unmasked(messenger, next(iter(asked.values())), answers)

    def collect(self, attendance: Attendance, asked: Asked, answers: Answers) -> None:
        self._parts |= answers

    def collected(
        self, messenger: Messenger, attendance: Attendance, query: SumQuery[Any]
    ) -> NDArray[Any]:
        total = self._unmasked(messenger, query, self._parts)
        self._parts = {}
        return total

    def _unmasked(
        self, messenger: Messenger, query: SumQuery[Any], answers: Answers
    ) -> NDArray[Any]:
        self.lose([name for name in self.sites if name not in answers], {})
        first, *others = self._whole_parts(messenger, query, answers)
        return query.arranged(first.plus((1, part) for part in others).figures())

    def _whole_parts(
        self, messenger: Messenger, query: SumQuery[Any], answers: Mapping[str, Masked]
    ) -> list[Coded]:
        """Return each site's whole part. Under a budget in bytes, a long one comes in pieces."""
        stage = messenger.latest.label.rpartition(" ")[0]
        traffic = messenger.latest.traffic
        counts = dict.fromkeys(self.sites, b"")
        reals = dict.fromkeys(self.sites, b"")
        received = 0
        while True:
            for name, answer in answers.items():
                counts[name] += answer.sums or b""
                reals[name] += answer.reals
            if not any(answer.left for answer in answers.values()):
                break
            lengths = {len(counts[name]) + len(reals[name]) for name in self.sites}
            if len(lengths) > 1 or lengths == {received}:
                raise FedBoostError("the sites' replies to one question differ in length")
            received = lengths.pop()
            messenger.accounts.traffic[stage] = traffic  # a round has an account of its own
            answers = self._ask_from(received, messenger, stage, query)
        if any(len(counts[name]) % 8 or len(reals[name]) % REAL_BYTES for name in self.sites):
            raise FedBoostError("a site's masked numbers are cut short")
        return [Coded(counts[name], reals[name]) for name in self.sites]

    def _ask_from(
        self, offset: int, messenger: Messenger, stage: str, query: SumQuery[Any]
    ) -> dict[str, Masked]:
        """Ask all sites for the piece of their answer that begins at this byte."""
        seal = self.seal
        self.seal = seal | encode(Parcel(offset=offset))
        try:
            return self._ask_all(messenger, stage, query)
        finally:
            self.seal = seal

    def _ask_all(self, messenger: Messenger, stage: str, query: Query[Reply]) -> dict[str, Reply]:
        replies = messenger.ask(stage, dict.fromkeys(self.sites, query))
        self.lose(replies.lacking(self.sites), replies.errors)
        return replies.answers


class NoisedAggregator(MaskedAggregator):
    """Adds up masked replies that hold each site's share of noise, and counts what they cost.

    The sites add the noise, and keep ledgers of their own: see `client/cap.py`.
    """

    def open_accounts(self, population: int, rounds: int) -> dict[str, Any]:
        return {"spending": self.spending}

    def _unmasked(
        self, messenger: Messenger, query: SumQuery[Any], answers: Answers
    ) -> NDArray[Any]:
        total = super()._unmasked(messenger, query, answers)
        if isinstance(query, NoisyQuery):
            self.spending.cost += cost(query.noise, len(self.sites) - self.settings.colluding)
            self.spending.sums += 1
        return total
