"""What the server knows of the problem, and what one round asks and learns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedboost.core.arrays import TINY, Floats, Ints


@dataclass(frozen=True)
class Census:
    """Who holds how many rows of which domain, as a list of cells in client order.

    A cell is one client's part of one domain. FedBoost has a single domain, so a cell a client.
    """

    clients: Ints
    domains: Ints
    sizes: Floats

    @cached_property
    def domain_sizes(self) -> Floats:
        return np.bincount(self.domains, self.sizes).astype(float)

    @cached_property
    def shares(self) -> Floats:
        """Each cell's share of its domain."""
        return self.sizes / self.domain_sizes[self.domains]

    @cached_property
    def starts(self) -> Ints:
        """Client j has the cells from `starts[j]` up to `starts[j + 1]`."""
        return np.searchsorted(self.clients, np.arange(self.clients[-1] + 2))


@dataclass(frozen=True)
class Problem:
    """The fixed facts of a run.

    Attributes
    ----------
    predictors : int
        Size of the pool, q.
    clients : int
        Size of the population, N.
    cohort : int
        Clients a round, n.
    budget : float
        C: predictors in a message, or bytes if `sizes` gives those of each predictor.
    census : Census or None
        None for a population too large to ask.
    cap : float or None
        None for FedBoost. For AFLBoost, the most weight that a domain may have.
    """

    predictors: int
    clients: int
    cohort: int
    budget: float
    seed: int
    census: Census | None = None
    cap: float | None = None
    sizes: Floats | None = None

    @property
    def domains(self) -> int:
        return 1 if self.census is None else len(self.census.domain_sizes)


@dataclass(frozen=True)
class Draw:
    """What a round sends.

    Attributes
    ----------
    clients : array of shape (cohort,)
        In ascending order, which is the order of their names.
    client_chances : array of shape (cohort,)
        π: how likely each was to be drawn.
    picks : sequence of arrays
        The predictors drawn for each client.
    weights, chances : arrays of shape (predictors,)
        α and γ, for the whole pool.
    domain_weights : array of shape (domains,)
        λ.
    """

    clients: Ints
    client_chances: Floats
    picks: Sequence[Ints]
    weights: Floats
    chances: Floats
    domain_weights: Floats


@dataclass(frozen=True)
class Reply:
    """One client's answer: values of shape (its domains, picks), and each domain's loss, size."""

    values: Floats
    losses: Floats
    sizes: Floats


class Answers:
    """A round's replies as flat arrays, in name order whatever order they came in.

    Per cell: `cells`, `domains`, `shares`, `losses` and `client_chances`.
    Per value: `values`, the `predictors` that they are about, and the `rows` of their cell.
    """

    def __init__(self, census: Census | None, draw: Draw, replies: dict[int, Reply]) -> None:
        """`replies` is keyed by place in the cohort, and is not empty."""
        self.members = np.array(sorted(replies))
        ordered = [replies[member] for member in self.members.tolist()]
        spans = np.array([len(reply.sizes) for reply in ordered])
        members = np.repeat(self.members, spans)
        self.losses = np.concatenate([reply.losses for reply in ordered])
        self.client_chances = draw.client_chances[members]
        self.cells = draw.clients[members]
        if census is None:  # sizes stand in for shares: a constant factor changes no step
            self.domains = np.zeros(len(members), np.int64)
            self.shares = np.concatenate([reply.sizes for reply in ordered])
        else:
            within = np.arange(len(members)) - np.repeat(np.cumsum(spans) - spans, spans)
            self.cells = census.starts[self.cells] + within
            self.domains, self.shares = census.domains[self.cells], census.shares[self.cells]
        picks = [draw.picks[member] for member in members.tolist()]
        self.predictors = np.concatenate(picks)
        self.rows = np.repeat(np.arange(len(picks)), [len(pick) for pick in picks])
        self.values = np.concatenate([reply.values for reply in ordered], axis=None)

    def mean_loss(self, domain_weights: Floats) -> float:
        """An estimate of the objective from those who replied."""
        weights = domain_weights[self.domains] * self.shares / self.client_chances
        return float(weights @ self.losses / (weights.sum() + TINY))


def totals(places: Ints, values: Floats, length: int) -> Floats:
    """Sum the values that share a place."""
    return np.asarray(np.bincount(places, values, length), float)
