"""What the server knows of the problem."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedboost.core.arrays import Flags, Floats, Ints
from fedboost.core.losses import LOG_LOSS, Loss


@dataclass(frozen=True)
class DomainCensus:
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
        """Where each client's cells begin: j has those from `starts[j]` up to `starts[j + 1]`."""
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
    census : DomainCensus or None
        None for a population too large to ask.
    cap : float or None
        None for FedBoost. For AFLBoost, the most weight that a domain may have.
    scored : callable or None
        If clients keep their scores: from a client's place, the predictors that it has scored.
    in_units : bool
        Whether the loss has no natural size, so that tolerances are fractions of it.
    supervised : bool
        Whether each row has a target that its columns predict.
    noise : float
        Where whole clients are hidden: the deviation of each number in a round's sum.
    """

    predictors: int
    clients: int
    cohort: int
    budget: float
    seed: int
    census: DomainCensus | None = None
    cap: float | None = None
    sizes: Floats | None = None
    loss: Loss = LOG_LOSS
    scored: Callable[[int], Flags] | None = None
    in_units: bool = False
    supervised: bool = False
    noise: float = 0.0

    @property
    def domains(self) -> int:
        return 1 if self.census is None else len(self.census.domain_sizes)
