"""What the server knows of the problem."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedboost.core.arrays import Flags, Floats, Ints
from fedboost.core.losses import LOG_LOSS, Loss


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
class Cache:
    """What clients may keep between rounds."""

    room: float  # at each client
    sizes: Floats  # of each predictor: its bytes, or 1 if the room is in predictors
    held: Callable[[int], Flags]  # the predictors that a client is now known to have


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
    loss: Loss = LOG_LOSS
    cache: Cache | None = None
    in_units: bool = (
        False  # whether the loss has the target's unit, so that tolerances are fractions
    )

    @property
    def domains(self) -> int:
        return 1 if self.census is None else len(self.census.domain_sizes)
