"""The aggregator is the part of a federation that turns replies into their sum.

It decides what the server can learn. The plain one is here, and `masked.py` has the two others.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedboost.base.config import Learning
from fedboost.core.arrays import Floats, Ints
from fedboost.protocol.messages import Fields, decode
from fedboost.protocol.query import Query, SumQuery
from fedboost.runs.plan import Setup
from fedboost.strategies.federation.attendance import Attendance
from fedboost.strategies.federation.messenger import Messenger

Answers = Mapping[str, Any]  # by client
Asked = Mapping[str, Any]  # each client's `SumQuery`


@dataclass
class Spending:
    """The server's own account of the privacy that each site has spent. It is checkpointed."""

    cost: float = 0.0  # ρ, of zero-concentrated differential privacy
    sums: int = 0


class Aggregator(ABC):
    """How replies are read and added up."""

    # Whether a sum is of no use until every site is in it. Then no site may leave the run.
    needs_everyone: ClassVar[bool]
    # Whether it is a secret who was asked, and who answered. Then the run may record neither.
    hides_clients: ClassVar[bool] = False

    def __init__(self, settings: Learning, session: str | None = None) -> None:
        """`session` names the secure run that is being resumed, if any."""
        self.settings = settings
        self.session = session
        self.seal: Fields = {}  # what every message carries beside its query
        self.sites: list[str] = []  # all of them, if it needs everyone
        self.spending = Spending()
        self._cells: dict[str, tuple[Ints, Floats]] = {}  # each client's domains, and its rows
        self._domains = 1

    def enrol(self, setup: Setup) -> None:
        """Learn how many rows each client has in each domain, to check and place its replies."""
        self._cells = setup.cells()
        self._domains = len(setup.domains) or 1

    def read(self, query: Query[Any], fields: Fields, client: str) -> Any:
        """Decode a client's reply, or raise `Malformed`."""
        reply = decode(query.reply, fields)
        cells = self._cells.get(client)
        query.check(reply, client, cells and cells[1])
        return reply

    def open_accounts(self, population: int, rounds: int) -> dict[str, Any]:
        """Return, by name, the records of privacy spent that a checkpoint must hold."""
        return {}

    @property
    def added_noise(self) -> float:
        """The deviation of the noise that the server itself adds to each number of a sum."""
        return 0.0

    @property
    def is_spent(self) -> bool:
        """Whether it will give out no more rounds' sums."""
        return False

    def round_cohort(self, wanted: Ints, population: int) -> Ints:
        """Return the places of the clients to ask in a round, where a method has drawn these."""
        return np.arange(population) if self.needs_everyone else wanted

    @property
    @abstractmethod
    def seal_bytes(self) -> int:
        """The most that the seal takes of a budget in bytes."""

    @abstractmethod
    def connect(self, messenger: Messenger, names: Sequence[str]) -> None:
        """Prepare to add up these clients' replies."""

    @abstractmethod
    def permit(self, query: Query[Any], simulated: bool) -> None:
        """Raise if the server may not ask this."""

    @abstractmethod
    def cohort(self, wanted: Iterable[str]) -> Iterable[str]:
        """Return the clients to ask, for a sum that is wanted over these."""

    @abstractmethod
    def lose(self, names: Sequence[str], errors: Mapping[str, str]) -> None:
        """Raise unless the run can go on without these clients."""

    @abstractmethod
    def total(self, messenger: Messenger, asked: Asked, answers: Answers) -> NDArray[Any]:
        """Return the sum of these answers, with a row for each domain."""

    # A sum over all clients may take several rounds, in each of which some of them answer.

    @abstractmethod
    def collect(self, attendance: Attendance, asked: Asked, answers: Answers) -> None:
        """Keep one round's answers until the sum is whole."""

    @abstractmethod
    def collected(
        self, messenger: Messenger, attendance: Attendance, query: SumQuery[Any]
    ) -> NDArray[Any]:
        """Return the sum of the answers that were kept, now that all clients have given one."""


class PlainAggregator(Aggregator):
    """Adds up replies that the server can read, from whichever clients gave one."""

    needs_everyone = False

    @property
    def seal_bytes(self) -> int:
        return 0

    def connect(self, messenger: Messenger, names: Sequence[str]) -> None:
        """Plain sums need no keys."""

    def permit(self, query: Query[Any], simulated: bool) -> None:
        """Any query may be asked."""

    def cohort(self, wanted: Iterable[str]) -> Iterable[str]:
        return wanted

    def lose(self, names: Sequence[str], errors: Mapping[str, str]) -> None:
        """The other clients go on."""

    def total(self, messenger: Messenger, asked: Asked, answers: Answers) -> NDArray[Any]:
        return self._added(np.empty(0), asked, answers)

    def collect(self, attendance: Attendance, asked: Asked, answers: Answers) -> None:
        attendance.sums = self._added(attendance.sums, asked, answers)

    def collected(
        self, messenger: Messenger, attendance: Attendance, query: SumQuery[Any]
    ) -> NDArray[Any]:
        return attendance.sums

    def _added(self, sums: NDArray[Any], asked: Asked, answers: Answers) -> NDArray[Any]:
        """Add answers to `sums` in the order asked, whatever order they came in."""
        for name, answer in answers.items():
            summand = asked[name].summand(answer)
            if not sums.size:
                sums = np.zeros((self._domains, summand.shape[1]), summand.dtype)
            is_by_domain = self._domains > 1 and asked[name].is_by_domain
            rows = self._cells[name][0] if is_by_domain else slice(1)
            sums[rows] += summand
        return sums
