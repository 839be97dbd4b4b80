"""The aggregator of a run that hides whole clients. The server is trusted, and adds the noise.

All that the promise rests on is here: who is asked, the bound on a reply, the noise, and the count
of sums. A method only ever gets the noisy sum, so it may do with that what it likes.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedboost.base.config import Learning
from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Ints
from fedboost.protocol.privacy import noise
from fedboost.protocol.privacy.sampled import epsilon_spent, noise_within, poisson_sample
from fedboost.protocol.queries.hidden import ClientQuery
from fedboost.protocol.query import Query
from fedboost.strategies.federation.aggregator import Answers, Asked, PlainAggregator
from fedboost.strategies.federation.messenger import Messenger


@dataclass
class Allowance:
    """What a run may ask, which is fixed before round 1, and what it has. It is checkpointed."""

    rate: float  # each client's chance to be in a cohort
    noise: int  # the deviation, in steps
    delta: float
    rounds: int  # that have been paid for, beside the test
    rounds_begun: int = 0
    tests_begun: int = 0

    @property
    def deviation(self) -> float:
        """Of each number in a sum, where a client's reply is at most 1 long."""
        return float(noise.in_rows(self.noise))

    @property
    def sums(self) -> int:
        return self.rounds_begun + self.tests_begun

    def epsilon(self) -> float:
        return epsilon_spent(self.noise, self.rate, self.sums, self.delta)


class CentralAggregator(PlainAggregator):
    """Clips each client's reply, and gives out only the sum with noise."""

    hides_clients = True
    allowance: Allowance

    def __init__(self, settings: Learning, session: str | None = None) -> None:
        super().__init__(settings)
        self._is_paid_for = False  # whether a cohort has been drawn, whose sum is yet to be made

    def open_accounts(self, population: int, rounds: int) -> dict[str, Any]:
        """Fix the rate and the noise, so that so many rounds and one test keep within the terms."""
        terms = self.settings.mode.client_terms
        assert terms is not None
        rate = min((self.settings.clients_per_round or population) / population, 1.0)
        # With a larger δ, the promise would allow some client's rows to be published.
        delta = min(terms.delta, 1 / population)
        deviation = noise_within(terms.epsilon, delta, rate, rounds + 1)
        self.allowance = Allowance(rate, deviation, delta, rounds)
        return {"allowance": self.allowance}

    @property
    def added_noise(self) -> float:
        return self.allowance.deviation

    @property
    def is_spent(self) -> bool:
        return (
            self.allowance.rounds_begun >= self.allowance.rounds or self.allowance.tests_begun > 0
        )

    def round_cohort(self, wanted: Ints, population: int) -> Ints:
        if self.is_spent:
            raise FedBoostError(f"the run's ε is spent, on {self.allowance.rounds_begun} rounds")
        self.allowance.rounds_begun += 1
        return self._drawn(population)

    def test_cohort(self, population: int) -> Ints | None:
        """Return who is asked about test rows, or None if that has been paid for once already."""
        if self.allowance.tests_begun:
            return None
        self.allowance.tests_begun += 1
        return self._drawn(population)

    def permit(self, query: Query[Any], simulated: bool) -> None:
        if not (isinstance(query, ClientQuery) or query.public):
            raise FedBoostError(f"{type(query).__name__} has no noise, so this run refuses it")

    def cohort(self, wanted: Iterable[str]) -> Iterable[str]:
        raise FedBoostError("a run that hides clients asks only cohorts that it draws itself")

    def total(self, messenger: Messenger, asked: Asked, answers: Answers) -> NDArray[Any]:
        """Return the noisy sum. It has its noise even if nobody was asked, or nobody answered."""
        if not self._is_paid_for:
            raise FedBoostError("a cohort's sum is given out only once")
        self._is_paid_for = False
        query: ClientQuery = next(iter(asked.values()))
        vectors = np.reshape([answer.values for answer in answers.values()], (-1, query.length))
        noisy = noise.noised(noise.bounded_sum(vectors, None), self.allowance.noise)
        return np.asarray(noise.in_rows(noisy))[None]

    def _drawn(self, population: int) -> Ints:
        self._is_paid_for = True
        return poisson_sample(population, self.allowance.rate)
