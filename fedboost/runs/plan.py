"""What the server and the clients settle before round 1."""

import hashlib
from functools import cache
from importlib.metadata import version
from typing import Literal

import numpy as np
from pydantic import Field

from fedboost.core.arrays import Floats, Ints
from fedboost.core.loss_register import loss_named
from fedboost.core.losses import Loss
from fedboost.core.tasks import TASKS
from fedboost.data.schema import Record, Schema

FEWEST_ROWS_TO_FIT = 5


class Terms(Record):
    """Of differential privacy."""

    epsilon: float = Field(ge=0.001, le=100)
    delta: float = Field(ge=1e-15, le=1e-3)
    colluding: int = Field(ge=0)
    person: str | None = None


class Plan(Record):
    """All that a client needs to know of a run."""

    data: Schema
    digest: str  # of all clients' rows, so that stored scores are never taken for other rows'
    seed: int
    contributing: float  # clients whose `ticket` is at most this fit models
    cross_fit: bool
    remembers: bool  # whether clients keep the pool, and so can find weights of their own
    by_domain: bool
    divergence: bool
    joint: bool = False  # whether sites fit models together, and tune them at home
    declared: str | None = None  # the schema file's content, as JSON
    session: str | None = None  # names a secure run, and stays the same when that is resumed
    domains: tuple[str, ...] = ()  # of a secure AFLBoost run: every sum has a row for each
    terms: Terms | None = None
    class_weights: tuple[float, ...] = ()  # for each label
    loss: str | None = None  # if it is not the task's usual one

    @property
    def objective(self) -> Loss:
        return loss_named(self.loss) if self.loss else TASKS[self.data.task].loss

    def contributes(self, name: str, rows: int, fitting_rows: int) -> bool:
        enough = (rows // 2 if self.cross_fit else fitting_rows) >= FEWEST_ROWS_TO_FIT
        return enough and ticket(self.seed, name) <= self.contributing


class Member(Record):
    """A client, as it described itself."""

    digest: str
    rows: int
    test_rows: int
    sizes: dict[str, float]  # of the rows that weigh the pool, by domain


UNTOLD = Member(digest="", rows=0, test_rows=0, sizes={})  # a site of a secure run
ALL_SITES = "all sites"


class Setup(Record):
    """All that the server knows of a run. With the pool, it is enough to resume."""

    data: Schema
    plan: Plan
    population: int
    members: dict[str, Member]  # every client, or a sample of a large population
    remarks: list[str]
    warnings: tuple[str, ...] = ()  # those of the remarks that say what will hurt
    guessed: tuple[str, ...] = ()  # the predictors whose numbered labels were matched by a guess
    by_person: bool = False  # False: it began before a person's rows were kept together
    together: Member | None = None  # of a secure run: all that is known, of all sites as one
    weighted: bool = False  # whether rows have weights, which the members' sizes then add up

    @property
    def told(self) -> dict[str, Member]:
        return {ALL_SITES: self.together} if self.together else self.members

    def having(self, what: Literal["rows", "sizes"]) -> list[str]:
        """The clients with rows to train on, or to weigh on. In a secure run any may have."""
        return [name for name, each in self.members.items() if self.together or getattr(each, what)]

    @property
    def complete(self) -> bool:
        return len(self.members) == self.population

    @property
    def domains(self) -> list[str]:
        """Those that AFLBoost weighs; none for FedBoost."""
        members = self.told.values() if self.plan.by_domain else ()
        return sorted({domain for member in members for domain in member.sizes})

    def cells(self) -> dict[str, tuple[Ints, Floats]]:
        """For each client that weighs the pool: its domains' places, and its rows in each."""
        places, cells = {name: at for at, name in enumerate(self.domains)}, {}
        for name, member in self.told.items():
            held = {places[key]: size for key, size in member.sizes.items()} if places else None
            if member.sizes:
                held = held or {0: sum(member.sizes.values())}
                cells[name] = np.array([*held]), np.array([*held.values()], float)
        return cells


def ticket(seed: int, name: str) -> float:
    """A client's seeded place in (0, 1]. The lowest contribute models."""
    return (int(digest(f"{seed} {name}".encode()), 16) + 1) / 2**64


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def summand_of(rows: str) -> int:
    """A digest of a site's rows, cut so that those of all sites add up within 63 bits."""
    return int(rows, 16) >> 9


@cache
def versions() -> str:
    """What both sides must have in common."""
    minor = ".".join(version("scikit-learn").split(".")[:2])
    return f"fedboost {version('fedboost')} with scikit-learn {minor}"
