"""What the server and the clients settle before round 1."""

import hashlib
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version

import numpy as np

from fedboost.base.mode import Terms
from fedboost.core.arrays import Floats, Ints
from fedboost.core.loss_register import loss_named
from fedboost.core.losses import Loss
from fedboost.data.schema import Record, Schema

FEWEST_ROWS_TO_FIT = 5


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
    left_out: tuple[str, ...] = ()  # in a validation: the sites that add nothing to a joint fit

    @property
    def objective(self) -> Loss:
        return loss_named(self.loss) if self.loss else self.data.family.loss

    def contributes(self, name: str, rows: int, fitting_rows: int) -> bool:
        """Return whether a client with this many rows fits models for the pool."""
        enough = (rows // 2 if self.cross_fit else fitting_rows) >= FEWEST_ROWS_TO_FIT
        return enough and ticket(self.seed, name) <= self.contributing


class Member(Record):
    """A client, as it described itself."""

    digest: str
    rows: int
    test_rows: int
    sizes: dict[str, float]  # of the rows that weigh the pool, by domain


UNDESCRIBED = Member(digest="", rows=0, test_rows=0, sizes={})  # a site of a secure run
ALL_SITES = "all sites"


class Setup(Record):
    """All that the server knows of a run. With the pool, it is enough to resume."""

    data: Schema
    plan: Plan
    population: int
    members: dict[str, Member]  # every client, or a sample of many; none if they are hidden
    remarks: list[str]
    warnings: tuple[str, ...] = ()  # those of the remarks that say what will hurt
    guessed: tuple[str, ...] = ()  # the predictors whose numbered labels were matched by a guess
    by_person: bool = False  # False: it began before a person's rows were kept together
    together: Member | None = None  # of a secure run: all that is known, of all sites as one
    groups: tuple[str, ...] = ()  # of a secure run: the domains that get test figures
    has_lone_domain: bool = False  # if so, its test rows are summed only over all domains
    weighted: bool = False  # whether rows have weights, which the members' sizes then add up

    @property
    def described(self) -> dict[str, Member]:
        """The members whose sizes are known. In a secure run that is all sites, taken as one."""
        return {ALL_SITES: self.together} if self.together else self.members

    @property
    def trainers(self) -> list[str]:
        """The clients with rows to train on. In a secure run any site may have some."""
        return [name for name, member in self.members.items() if self.together or member.rows]

    @property
    def weighers(self) -> list[str]:
        """The clients with rows to weigh the pool on. In a secure run any site may have some."""
        return [name for name, member in self.members.items() if self.together or member.sizes]

    @property
    def complete(self) -> bool:
        """Whether the members are all clients, and not a sample."""
        return len(self.members) == self.population

    @property
    def domains(self) -> list[str]:
        """The domains that AFLBoost weighs. FedBoost has none."""
        if not self.members:  # they are hidden, so their domains were declared
            return list(self.plan.domains)
        members = self.described.values() if self.plan.by_domain else ()
        return sorted({domain for member in members for domain in member.sizes})

    @property
    def may_have_test_rows(self) -> bool:
        """Under epsilon the server is not told."""
        is_unknown = bool(self.plan.terms) or not self.members
        return is_unknown or any(each.test_rows for each in self.described.values())

    def mean_weight(self, sites: Sequence[str]) -> float | None:
        """Return the mean weight of these sites' training rows, or None if rows have no weights.

        All those rows must weigh the pool, as they do in a joint or a secure run.
        """
        if not self.weighted:
            return None
        members = [self.together] if self.together else [self.members[name] for name in sites]
        weight = sum(sum(member.sizes.values()) for member in members)
        return weight / sum(member.rows for member in members)

    def cells(self) -> dict[str, tuple[Ints, Floats]]:
        """Return, by client that weighs the pool, its domains' places and its rows in each."""
        places = {name: place for place, name in enumerate(self.domains)}
        cells = {}
        for name, member in self.described.items():
            if not member.sizes:
                continue
            if places:
                held = {places[domain]: size for domain, size in member.sizes.items()}
            else:
                held = {0: sum(member.sizes.values())}
            cells[name] = np.array(list(held)), np.array(list(held.values()), float)
        return cells


def ticket(seed: int, name: str) -> float:
    """Return a client's seeded place in (0, 1]. The lowest contribute models."""
    return (int(digest(f"{seed} {name}".encode()), 16) + 1) / 2**64


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def summand_of(rows: str) -> int:
    """Cut the digest of a site's rows, so that those of all sites add up within 63 bits."""
    return int(rows, 16) >> 9


@cache
def versions() -> str:
    """Return the versions that the server and its clients must have in common."""
    minor = ".".join(version("scikit-learn").split(".")[:2])
    return f"fedboost {version('fedboost')} with scikit-learn {minor}"
