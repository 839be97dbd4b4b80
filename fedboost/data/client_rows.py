"""Some of a client's rows as its user gave them, checked and in one form."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Flags, Floats, Ints
from fedboost.data.client_data import ClientData, as_test
from fedboost.data.tensors import Tensors, as_tensors, flattened, taken
from fedboost.data.values import as_category, fingerprint, person_hashes, row_hashes, tickets

Hashes = NDArray[np.uint64]

FOLDS = 3
NO_DOMAIN = "(missing)"
WEIGHTS_RULE = "0 or a number from 1e-12 to 1e12"


@dataclass(frozen=True)
class ClientRows:
    """`X` is a DataFrame, a 2-D array, a 1-D array of lines of text, or None."""

    X: Any
    y: NDArray[Any] | None
    domains: NDArray[np.str_]
    weights: Floats | None = None  # all above 0
    persons: Hashes | None = None  # whose each row is. None: each row is a person
    groups: Hashes | None = None  # rows that stay together: the persons, or larger groups
    tensors: Tensors | None = None  # X before it was flattened, if it may be images or token ids

    @classmethod
    def training(cls, client: ClientData) -> "ClientRows":
        given = client.X, client.y, client.domain, client.weight, client.person, client.group
        return cls._checked(client.name, *given)

    @classmethod
    def test(cls, client: ClientData) -> "ClientRows":
        if client.test is None:
            return cls.training(client).take(np.arange(0))
        X, y, *beside = client.test
        domain = beside.pop(0) if beside else None
        one_domain = client.domain if np.ndim(client.domain) == 0 else None
        return cls._checked(
            client.name, X, y, one_domain if domain is None else domain, *beside[:3]
        )

    @classmethod
    def _checked(
        cls,
        name: str,
        X: Any,
        y: Any,
        domain: Any,
        weight: Any = None,
        person: Any = None,
        group: Any = None,
    ) -> "ClientRows":
        if X is None and y is None:
            raise FedBoostError(f"client {name!r} has neither X nor y")
        tensors = as_tensors(X)
        if X is not None:
            X = as_table(X, lines=y is None) if tensors is None else flattened(tensors)
        if y is not None:
            y = _targets(name, np.asarray(y))
        count = len(y if X is None else X)
        if np.ndim(domain) == 0:
            domains = np.full(count, name if domain is None else _domain_name(domain))
        else:
            codes, distinct = pd.factorize(np.asarray(domain), use_na_sentinel=False)
            domains = np.array([_domain_name(value) for value in distinct], str)[codes]
        weights = None if weight is None else _weights(name, weight)
        beside = {"y": y, "domain": domains, "weight": weights, "person": person, "group": group}
        for what, values in beside.items():
            if values is not None and len(values) != count:
                raise FedBoostError(f"client {name!r}: X has {count} rows and {what} {len(values)}")
        persons = None if person is None else person_hashes(person, X, y)
        groups = persons if group is None else person_hashes(group, X, y)
        rows = cls(X, y, domains, weights, persons, groups, tensors)
        return rows if weights is None or weights.all() else rows.take(weights > 0)

    def __len__(self) -> int:
        return len(self.domains)

    def take(self, rows: Ints | Flags) -> "ClientRows":
        X = self.X.iloc if isinstance(self.X, pd.DataFrame) else self.X
        y = None if self.y is None else self.y[rows]
        given = self.weights, self.persons, self.groups
        beside: list[Any] = [None if each is None else each[rows] for each in given]
        if self.tensors is None:
            return ClientRows(None if X is None else X[rows], y, self.domains[rows], *beside)
        tensors = taken(self.tensors, rows)
        beside.append(tensors)
        return ClientRows(flattened(tensors), y, self.domains[rows], *beside)

    @property
    def given(self) -> Any:
        """X in the shape that it was given in."""
        return self.X if self.tensors is None else self.tensors

    def as_client(self, name: str, test: "ClientRows") -> ClientData:
        tested = as_test(test.given, test.y, test.domains, test.weights, test.persons, test.groups)
        beside = self.weights, self.persons, self.groups
        return ClientData(name, self.given, self.y, self.domains, tested, *beside)

    @property
    def counts(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def is_text(self) -> bool:
        return self.X is not None and self.X.ndim == 1

    @property
    def is_timed(self) -> bool:
        """Whether its target is a time and an event."""
        return self.y is not None and self.y.ndim == 2

    @cached_property
    def hashes(self) -> Hashes:
        return row_hashes(self.X, self.y)

    @property
    def digest(self) -> str:
        """Changes if any value does, but not with the order of the rows."""
        return f"{fingerprint(self.hashes.sum()):016x}"

    @cached_property
    def units(self) -> Hashes:
        """A hash for each row, which is the same for rows that stay together."""
        return self.hashes if self.groups is None else self.groups

    @property
    def full_digest(self) -> str:
        """Changes with the weights too, and with which rows stay together."""
        if self.weights is None and self.groups is None:
            return self.digest
        hashes = self.hashes
        for beside in (self.weights, self.groups):
            if beside is not None:
                hashes = hashes * (pd.util.hash_array(beside) | np.uint64(1))
        return f"{fingerprint(hashes.sum()):016x}"

    def fitting_half(self, seed: int) -> Flags:
        """The rows set apart to fit a site's models. None are, if that would leave no others."""
        fitting = tickets(self.units, seed, "fit") < 0.5
        return fitting & ~fitting.all()

    def folds(self, seed: int) -> Ints:
        """Groups may be few, so they are dealt out in turn. A lone group is parted."""
        if self.groups is not None:
            distinct, turns = np.unique(tickets(self.groups, seed, "fold"), return_inverse=True)
            if len(distinct) > 1:
                return turns % FOLDS
        return (tickets(self.hashes, seed, "fold") * FOLDS).astype(np.int64)

    def one_each(self) -> "ClientRows":
        """Each person's first row, so that a least count of rows is one of persons."""
        if self.persons is None:
            return self
        return self.take(np.sort(np.unique(self.persons, return_index=True)[1]))

    def shuffled(self, rows: Flags) -> "ClientRows":
        """These rows in an order set by their values, so a file's order changes no fitted model."""
        chosen = np.flatnonzero(rows)
        return self.take(chosen[np.argsort(self.hashes[chosen], kind="stable")])


def as_table(X: Any, lines: bool = False) -> Any:
    """A DataFrame as it is, and anything else as a 2-D array; lines of text stay 1-D."""
    if isinstance(X, pd.DataFrame):
        return X
    if hasattr(X, "toarray"):  # a SciPy sparse matrix
        return X.toarray()
    table = X if isinstance(X, np.ndarray) else np.asarray(X, dtype=object)
    if table.ndim == 0:
        raise FedBoostError(f"X must be a table or a list of lines, not {type(X).__name__}")
    if table.dtype.kind == "O" and table.size and not _has_text(table):
        table = np.where(pd.isna(table), np.nan, table).astype(float)
    if table.ndim == 1 and lines and table.dtype.kind in "OU":
        return table.astype(object)
    return table.reshape(len(table), int(np.prod(table.shape[1:])))


def _targets(name: str, y: NDArray[Any]) -> NDArray[Any]:
    follow_up = _as_follow_up(y)
    if follow_up is not None:
        return follow_up
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.ndim != 1 or y.dtype.names:
        raise FedBoostError(
            f"client {name!r}: y must be one column, not shape {y.shape}; or for survival, a time "
            "of 0 or more and then an event of 0 or 1"
        )
    if absent := np.count_nonzero(~np.isfinite(y) if y.dtype.kind == "f" else pd.isna(y)):
        raise FedBoostError(f"client {name!r}: {absent:,} targets are missing or infinite")
    return y


def _as_follow_up(y: NDArray[Any]) -> Floats | None:
    """Return a program's `y` as rows of (time, event), or None if it is no such thing.

    It has those two columns, or is an array of records as scikit-survival makes them.
    """
    if len(y.dtype.names or ()) == 2:
        fields = sorted(y.dtype.names or (), key=lambda name: y[name].dtype == bool)
        y = np.column_stack([y[name] for name in fields])
    if y.shape[1:] != (2,):
        return None
    y = np.asarray(pd.to_numeric(y.ravel(), errors="coerce"), float).reshape(y.shape)
    times, events = y.T
    return y if ((times >= 0) & np.isfinite(times) & np.isin(events, (0, 1))).all() else None


def _weights(name: str, given: Any) -> Floats:
    weights = np.asarray(pd.to_numeric(np.ravel(given), errors="coerce"), float)
    if wrong := np.count_nonzero(~usable_weights(weights)):
        raise FedBoostError(f"client {name!r}: {wrong:,} weights are not {WEIGHTS_RULE}")
    return weights


def usable_weights(weights: Floats) -> Flags:
    return np.asarray((weights == 0) | ((weights >= 1e-12) & (weights <= 1e12)))


def _has_text(table: NDArray[Any]) -> bool:
    numeric = ("integer", "floating", "mixed-integer-float", "boolean", "empty")
    return pd.api.types.infer_dtype(table.ravel(), skipna=True) not in numeric


def _domain_name(value: Any) -> str:
    return NO_DOMAIN if pd.isna(value) else as_category(value)
