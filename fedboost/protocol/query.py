"""What a query is: one kind of question that the server asks, and that a client answers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedboost.base.refusals import Reason, Refusal
from fedboost.core.arrays import Floats, Ints
from fedboost.core.losses import Examples
from fedboost.protocol.messages import FIELD_NAMES, FRAMING, Malformed
from fedboost.protocol.privacy.noise import in_rows
from fedboost.protocol.privacy.numbers import Coded, Figures
from fedboost.protocol.site.view import Site

Reply = TypeVar("Reply")

LARGEST = 1e150  # so that squares are finite too

# Each query by its kind. A subclass of `Query` enters itself when it is defined.
QUERIES: dict[str, type["Query[Any]"]] = {}


class Query(ABC, Generic[Reply]):
    """One kind of question. Its fields are what is sent."""

    kind: ClassVar[str]  # Flower's message type
    reply: ClassVar[type[Any]]
    needs: ClassVar[Literal["rows", "plan", "pool"]] = "rows"  # a draw brings the plan anyway
    counted: ClassVar[bool] = True  # False for what only a simulator measures, outside any budget
    public: ClassVar[bool] = False  # whether a secure run may have each site's reply, unmasked
    in_cohorts: ClassVar[bool] = False  # whether our simulators use `answer_cohort`

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "kind" in vars(cls):
            holder = QUERIES.get(cls.kind, cls)
            if holder.__name__ != cls.__name__:
                raise TypeError(f"{cls.__name__} needs a kind that is not {holder.__name__}'s")
            QUERIES[cls.kind] = cls

    @abstractmethod
    def answer(self, site: Site) -> Reply:
        """Work out the reply, at the client."""

    @classmethod
    def answer_cohort(cls, asked: Sequence[tuple[Self, Site]]) -> list[Reply]:
        """Work out several clients' replies, each the same as it would be alone.

        If it raises, they are asked one by one.
        """
        return [query.answer(site) for query, site in asked]

    def check(self, reply: Reply, client: str, sizes: Floats | None) -> None:
        """Raise `Malformed` at the server if a reply is unsound.

        `sizes` are the client's rows by domain, if they are known.
        """


class SumQuery(Query[Reply]):
    """A question whose replies the server needs only as a sum."""

    is_by_domain: ClassVar[bool] = True  # False if a summand is one row, even under AFLBoost

    @abstractmethod
    def summand(self, reply: Reply) -> NDArray[Any]:
        """Return the numbers to add up, with a row for each of the client's domains."""

    def part(self, site: Site) -> "Part | None":
        """Return a site's part of a secure sum, or None if the site is behind."""
        raise Refusal(Reason.NOT_A_SUM)

    def arranged(self, total: Figures) -> NDArray[Any]:
        """Arrange the total of a secure sum, at the server, as the sum of the summands would be."""
        return total.counts[None]


@dataclass(frozen=True)
class Part:
    """What one site adds to a secure sum, before it is masked."""

    figures: Figures  # of the same lengths at every site
    asked: bytes | None = None  # what they answer, if that is not just what the query holds


@dataclass
class Summed:
    values: Floats


class ArraySum(SumQuery[Summed]):
    """A question whose answer is one array, of the same length at every client."""

    reply = Summed
    is_by_domain = False

    @abstractmethod
    def length(self) -> int: ...

    @abstractmethod
    def values(self, site: Site) -> Floats:
        """Work out the array, at the client."""

    def answer(self, site: Site) -> Summed:
        return Summed(self.values(site).ravel())

    def check(self, reply: Summed, client: str, sizes: Floats | None) -> None:
        if len(reply.values) != self.length() or not (np.abs(reply.values) < LARGEST).all():
            raise Malformed(f"expected {self.length():,} finite numbers")

    def summand(self, reply: Summed) -> Floats:
        return reply.values[None]

    def part(self, site: Site) -> Part:
        return Part(Figures(reals=self.values(site)))

    def arranged(self, total: Figures) -> Floats:
        return total.reals[None]


@dataclass
class Masked:
    """Any sum's reply in a secure run."""

    sums: bytes | None = None  # None: the site is behind
    reals: bytes = b""
    left: int | None = None  # bytes that the budget had no room for

    @classmethod
    def cut(cls, whole: Coded, offset: int, limit: int | None) -> "Masked":
        """Return as much as a budget holds, from `offset` bytes into the counts and then reals."""
        length = len(whole.counts) + len(whole.reals)
        first_real = len(whole.counts)
        end = length if limit is None else offset + limit - FRAMING - FIELD_NAMES
        reals = whole.reals[max(offset - first_real, 0) : max(end - first_real, 0)]
        return cls(whole.counts[offset:end], reals, max(length - end, 0) or None)


class MaskedQuery(SumQuery[Masked]):
    """A sum that only a secure run asks for."""

    reply = Masked

    def answer(self, site: Site) -> Masked:
        raise Refusal(Reason.ONLY_MASKED)

    def summand(self, reply: Masked) -> NDArray[Any]:
        raise Refusal(Reason.ONLY_MASKED)


@dataclass
class NoisyQuery(MaskedQuery):
    """A sum under differential privacy. The site's guard bounds it, adds noise and counts the cost.

    No row may change another's vector, or whether the query fails.
    """

    noise: int  # the deviation that each site adds, in steps

    @abstractmethod
    def checked_length(self, site: Site) -> int:
        """Return the length of the sum, or raise if the question is unsound. It touches no row."""

    @abstractmethod
    def vectors(self, site: Site) -> tuple[Any, Ints | None]:
        """Return a matrix of what each row adds, at most 1 long, and each row's person, from 0."""

    def arranged(self, total: Figures) -> NDArray[Any]:
        return np.asarray(in_rows(total.counts[None]))


@dataclass(frozen=True)
class Total:
    """The sum of the replies to one query."""

    sums: NDArray[Any]  # a row for each domain; empty if nobody replied
    clients: int  # how many replied


@dataclass(slots=True)
class DomainFigures:
    """For each of a client's domains: some values, a loss, and its number of rows."""

    values: Floats
    loss: Floats
    num_examples: Floats

    @classmethod
    def summed(cls, means: Floats, losses: Floats, examples: Examples) -> "DomainFigures":
        """Return sums over each domain's rows, given the means over them."""
        return cls(examples.sizes[:, None] * means, examples.sizes * losses, examples.sizes)


@dataclass
class MixtureQuery(SumQuery[DomainFigures]):
    """A question about a mixture. In its total, a domain's row is its values, loss and size."""

    reply = DomainFigures
    weights: Floats

    def width(self) -> int:
        """Return how many values a domain has."""
        return len(self.weights)

    def check(self, reply: DomainFigures, client: str, sizes: Floats | None) -> None:
        values = reply.values
        losses = reply.loss
        counts = reply.num_examples
        domains = 1 if sizes is None else len(sizes)
        width = self.width()
        if (len(values), len(losses), len(counts)) != (domains * width, domains, domains):
            raise Malformed(f"expected {width} values, a loss and a size for each of its domains")
        if not math.hypot(*values.tolist(), *losses.tolist(), *counts.tolist()) < LARGEST:
            raise Malformed("a number in it is not finite", "non-finite")
        has_wrong_size = counts[0] < 0 if sizes is None else not _same(counts, sizes)
        if has_wrong_size:
            raise Malformed("its number of rows is not what it was at the start")

    def summand(self, reply: DomainFigures) -> Floats:
        values = reply.values.reshape(len(reply.loss), -1)
        return np.column_stack((values, reply.loss, reply.num_examples))

    def part(self, site: Site) -> Part:
        own = self.summand(self.answer(site))
        rows = site.rows()
        domains = rows.plan.domains
        if not domains:
            return Part(Figures(reals=own))
        table = np.zeros((len(domains), own.shape[1]))
        table[[domains.index(name) for name in rows.weighing.domain_names]] = own
        return Part(Figures(reals=table))

    def arranged(self, total: Figures) -> Floats:
        return total.reals.reshape(-1, self.width() + 2)


def _same(counts: Floats, sizes: Floats) -> bool:
    """Return whether sizes agree, allowing for weights that were added in another order."""
    return counts.tobytes() == sizes.tobytes() or np.allclose(counts, sizes, 1e-9, 0)
