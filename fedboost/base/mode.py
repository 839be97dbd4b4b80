"""The mode of a run: whether the sites fit models together, the method, and the protection.

The settings `joint`, `secure` and `epsilon` are read here, and in `server/choice.py`, which fills
in those that the user left open. All other code asks `settings.mode`. The settled flags are stored
with a run, so a later default never changes what a stored run means.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

# Every client answers every joint round with about 300 kB, however few its rows: 300 MB in all.
MOST_JOINT_CLIENTS = 1_000
DELTA = 1e-5
COHORT = 10
HIDDEN_COHORT = 1_000  # where whole clients are hidden, since the noise does not grow with it
_IMPLIED_TASKS = {"exposure": "count", "event": "survival"}
_OF_WEIGHTS = "weight", "exposure"
_TRUE = {"true", "1", "on", "t", "y", "yes"}  # as pydantic reads a flag


class Protection(Enum):
    """What the server may learn from the clients' replies."""

    PLAIN = "plain"  # each client's own reply
    MASKED = "masked"  # exact sums over all sites: a secure run
    NOISED = "noised"  # such sums with noise in them: a differentially private run
    CENTRAL = "central"  # each reply; but it is trusted, and writes only what hides whole clients


class Terms(BaseModel):
    """The terms of differential privacy."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    epsilon: float = Field(ge=0.001, le=100)
    delta: float = Field(ge=1e-15, le=1e-3)
    colluding: int = Field(ge=0)  # how many sites may help the server
    person: str | None = None  # the column that names the unit of protection; otherwise a row


@dataclass(frozen=True)
class Mode:
    """What kind of run this is."""

    joint: bool  # whether the sites fit models together
    method: str  # which learns the weights
    protection: Protection
    terms: Terms | None = None  # of a noised run
    client_terms: Terms | None = None  # of a central one

    @classmethod
    def of(cls, settings: Any) -> Self:
        """Return the mode that these `Learning` settings stand for."""
        if settings.epsilon is None:
            protection = Protection.MASKED if settings.secure else Protection.PLAIN
            return cls(settings.joint, settings.method, protection)
        terms = Terms(**{name: getattr(settings, name) for name in Terms.model_fields})
        if settings.unit == "client":
            return cls(settings.joint, settings.method, Protection.CENTRAL, client_terms=terms)
        return cls(settings.joint, settings.method, Protection.NOISED, terms)

    @property
    def only_sums(self) -> bool:
        """Whether the server gets nothing but sums over all sites, with or without noise."""
        return self.protection in (Protection.MASKED, Protection.NOISED)

    @property
    def spends_epsilon(self) -> bool:
        """Whether the run is differentially private, be it for rows, persons or clients."""
        return bool(self.terms or self.client_terms)

    @property
    def method_title(self) -> str:
        """The method as a summary names it. A noised run has one of its own."""
        return "private" if self.spends_epsilon else self.method


def asks_everyone(values: Mapping[str, Any]) -> bool:
    """Return whether these settings need every site in every round."""
    return any(str(values.get(key)).lower() in _TRUE for key in ("joint", "secure"))


def with_implied_task(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """Add the task that an `event` or an `exposure` implies, if none is given."""
    for key, task in _IMPLIED_TASKS.items():
        if values.get(key) and not values.get("task"):
            values = {**values, "task": task}
    return values


def with_implied(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """Add what some flags imply, such as `secure` for `epsilon`, and method `exact` for sums."""
    values = with_implied_task(values)
    has_cohort = not values.keys().isdisjoint(["clients_per_round", "clients-per-round"])
    if values.get("unit") == "client":
        return values if has_cohort else {"clients_per_round": HIDDEN_COHORT, **values}
    if values.get("epsilon"):
        values = {"secure": True, **values}
    if not asks_everyone(values) or "method" in values:
        return values
    cohort = values.get("clients_per_round", values.get("clients-per-round"))
    if cohort and str(cohort) not in ("0", str(COHORT)):
        raise ValueError(
            "joint models and secure sums need every site in every round; "
            "leave out clients-per-round"
        )
    return {"method": "exact", **values}


def refuse_conflicts(settings: Any) -> None:
    """Raise a `ValueError` if other `Learning` settings contradict their mode."""
    if settings.epsilon and getattr(settings, "event", None):
        raise ValueError("the task survival has no private form; use --secure in place of epsilon")
    if settings.unit == "client":
        _refuse_beside_hidden_clients(settings)
        return
    if settings.domains:
        raise ValueError("domains is for unit client; other runs find the domains of --domain")
    if settings.epsilon is None:
        if settings.delta != DELTA or settings.colluding != 1:
            raise ValueError("delta and colluding protect nothing without epsilon")
    elif not settings.secure:
        raise ValueError("epsilon needs secure sums, since each site adds only a share of noise")
    elif settings.schema is None:
        raise ValueError(
            "epsilon needs a schema, since nothing may be read from the rows for free; "
            "`fedboost check --write-schema FILE` drafts one"
        )
    elif settings.class_weight or any(getattr(settings, key, None) for key in _OF_WEIGHTS):
        raise ValueError("under epsilon each row counts once, so it takes no weights or exposures")
    if settings.secure and settings.contributors:
        raise ValueError("contributed models are no sums, so a secure run has no contributors")
    if settings.joint and settings.cross_fit is False:
        raise ValueError("joint models use every training row, so they need cross-fit")
    if settings.loss and (settings.joint or settings.epsilon or settings.divergence):
        raise ValueError("joint, epsilon and divergence have losses of their own; drop loss")


def _refuse_beside_hidden_clients(settings: Any) -> None:
    if settings.epsilon is None:
        raise ValueError("unit client protects nothing without epsilon")
    if settings.secure or settings.colluding != 1:
        raise ValueError(
            "with unit client the server is trusted and adds the noise, so there are no masks"
        )
    if settings.joint or settings.contributors or settings.point_masses:
        raise ValueError("with unit client the pool must be public, so the clients fit nothing")
    if settings.class_weight or settings.divergence:
        raise ValueError("unit client takes neither class-weight nor divergence")
    if settings.method != "adaptive" or settings.sampling != "weighted":
        raise ValueError("unit client has a method of its own; leave out method and sampling")
    if len(set(settings.domains)) != len(settings.domains):
        raise ValueError("domains: a name is given twice")


def not_inherited(earlier: Mapping[str, Any], given: Mapping[str, Any]) -> set[str]:
    """Return the keys of an earlier run that do not suit the mode of one that starts from it."""
    keys = set()
    if any(given.get(key) and not earlier.get(key) for key in ("joint", "secure")):
        keys |= {"method", "cross-fit", "clients-per-round"}
    if not earlier.get("secure"):  # that was its default, and no word against secure sums
        keys.add("secure")
    if given.get("secure"):
        keys |= {"contributors", "cache"}
    return keys
