"""Finding which rows are one person's, where nobody has said.

A person's rows are alike. If some were fitted on and others tested, a model would be praised for
knowing the person again, so they stay together in every split.
"""

import re
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Ints
from fedboost.data.client_data import ClientData, as_test
from fedboost.data.identifiers import (
    MANY,
    MOST_ROWS_EACH,
    PLACE,
    QUANTITY,
    declared_categories,
    identifies,
    name_words,
)
from fedboost.data.provenance import Provenance
from fedboost.data.values import column_key, person_hashes, row_hashes

FEWEST_A_SITE = 3  # values of a column, on average; with fewer it names the site
LEAST_REPEATS = 0.05  # of the rows, before anything but a name counts as evidence
# Levels of agreement within groups, on a scale from chance (0) to always (1).
CONSTANT = 0.9
STEADY = 0.3
COMMON = 0.9  # a column in which two rows agree this often by chance shows nothing
MOST_PAIRED = 8  # columns that are tried in pairs
BEYOND_CHANCE = 10  # times the repeats that independent columns would give
_FOR_LIFE = re.compile(r"\b(sex|gender|female|male|dob|birth\w*)\b")


def person_columns(X: Any, y: Any = None, sites: Any = None) -> tuple[str, ...]:
    """The column that names persons, or else the columns in which a person's rows are the same.

    `sites` numbers each row's site, if the table has several. The result is empty if each row
    seems to be a person of its own.
    """
    if not isinstance(X, pd.DataFrame) or len(X) < 2 * FEWEST_A_SITE:
        return ()
    table = _Evidence(X, y, np.zeros(len(X), np.int64) if sites is None else sites)
    if naming := [name for name in table.names if table.names_persons(name)]:
        return (max(naming, key=table.standing),)
    return table.shared_columns() if y is not None and len(X) >= 2 * MANY else ()


def persons_of(X: pd.DataFrame, y: Any, names: tuple[str, ...]) -> NDArray[np.uint64]:
    if len(names) == 1:
        return person_hashes(X[names[0]], X, y)
    return row_hashes(X[list(names)], None, np.arange(len(X)))


def pseudonyms(persons: NDArray[np.uint64], rows: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """For each row, the least of its person's `rows`, which are their hashes.

    A server chooses the seed of a split. If a person's side followed from their number, it could
    find out which numbers a site has.
    """
    return pd.Series(rows).groupby(persons).transform("min").to_numpy(np.uint64)


def marked(X: Any, names: tuple[str, ...]) -> Any:
    """The table, with a record of the columns that told its persons apart."""
    if not isinstance(X, pd.DataFrame):
        return X
    X = X.copy(deep=False)
    X.attrs = {**X.attrs, "fedboost": replace(Provenance.of(X), person=names)}
    return X


def with_persons(client: ClientData, column: str | None = None) -> ClientData:
    """A client from Python, with the persons of this column or of one that is found.

    A file's persons were looked for when it was read.
    """
    if client.person is not None or (Provenance.of(client.X).settings and not column):
        return client
    names = (_named(client, column),) if column else _found(client.X, client.y)
    if client.test is not None:
        client = replace(client, test=_tested_persons(client.test, names))
    if not names:
        return client
    return replace(client, X=marked(client.X, names), person=persons_of(client.X, None, names))


def _tested_persons(test: tuple[Any, ...], names: tuple[str, ...]) -> tuple[Any, ...]:
    """Test rows may repeat persons even though the training rows do not."""
    X, y, domain, weight, person, group = test + (None,) * (6 - len(test))
    if person is not None or not isinstance(X, pd.DataFrame):
        return test
    names = names or _found(X, y)
    if not (names and set(names) <= set(X.columns)):
        return test
    return as_test(X, y, domain, weight, persons_of(X, None, names), group)


def _named(client: ClientData, column: str) -> str:
    names = client.X.columns if isinstance(client.X, pd.DataFrame) else ()
    for name in names:
        if column_key(name) == column_key(column):
            return str(name)
    raise FedBoostError(f"client {client.name!r} has no column {column!r} for person")


def _found(X: Any, y: Any) -> tuple[str, ...]:
    """Targets that do not fit the rows are an error elsewhere."""
    if not isinstance(X, pd.DataFrame):
        return ()
    if np.shape(y) == (len(X), 2):  # times, and events
        return person_columns(X, np.asarray(y))
    return person_columns(X, np.ravel(y) if y is not None and np.size(y) == len(X) else None)


class _Evidence:
    """Each column as a number for each of its values, and how rows agree within groups."""

    def __init__(self, X: pd.DataFrame, y: Any, sites: Ints) -> None:
        X = X.loc[:, ~X.columns.duplicated()].infer_objects()
        self._columns = {name: column for name, column in X.items() if isinstance(name, str)}
        self._sites = sites
        self._categories = declared_categories(X)
        self.names = sorted(self._columns)
        self.codes = {name: _codes(self._columns[name]) for name in self.names}
        self._target = None if y is None else _codes(y if np.ndim(y) == 1 else y[:, 0])

    def names_persons(self, name: str) -> bool:
        if self._columns[name].dtype.kind in "bM" or self.codes[name].max() + 1 == len(self._sites):
            return False
        values = self._columns[name].dropna()
        if not len(values):
            return False
        named = self._columns[name].notna().to_numpy()
        groups = np.where(named, _joined(self._sites, self.codes[name]), -1)
        count = len(np.unique(groups[named]))
        sites = len(np.unique(self._sites[named]))
        if count == len(values) or count < FEWEST_A_SITE * sites:
            return False
        is_category = column_key(name) in self._categories
        what = identifies(name, values, is_category)
        words = name_words(name)
        if what == "person":
            return True
        is_quantity = values.dtype.kind in "iuf" and (
            QUANTITY.search(words) or (np.round(values) != values).any()
        )
        if is_category or PLACE.search(words) or (is_quantity and not what):
            return False
        if not _could_be_persons(len(values), count) or values.nunique() < MANY:
            return False
        return self._holds_attributes(name, groups, is_identifier=what is not None)

    def standing(self, name: str) -> tuple[bool, bool, int]:
        """Of several such columns, one that is named for persons wins, and then one of text."""
        values = self._columns[name].dropna()
        return identifies(name, values) == "person", values.dtype.kind == "O", values.nunique()

    def shared_columns(self) -> tuple[str, ...]:
        """Rows that agree in their target and in most columns, far more often than by chance."""
        varied = sorted(self._chances, key=self._chances.__getitem__)[:MOST_PAIRED]
        repeats = {}  # by each set of columns that could serve
        for pair in combinations(varied, 2):
            groups = self._grouped(pair)
            if not self._has_one_target(groups, STEADY):
                continue
            agreements = self._agreements(groups)
            names = tuple(name for name, share in agreements.items() if share >= STEADY)
            if names in repeats or 2 * len(names) <= len(agreements) or len(names) < 2:
                continue
            groups = self._grouped(names)
            if self._has_one_target(groups, CONSTANT) and self._is_beyond_chance(groups, names):
                repeats[names] = _pairs(groups)
        # A column that changes between visits is sometimes the same too, but joins fewer rows.
        return max(repeats, key=repeats.__getitem__, default=())

    @cached_property
    def _chances(self) -> dict[str, float]:
        """For each column that could show anything, how often two rows of a site agree in it."""
        chances = {name: self._chance(codes) for name, codes in self.codes.items()}
        return {name: chance for name, chance in chances.items() if 0 < chance < COMMON}

    def _chance(self, codes: Ints) -> float:
        return _pairs(_joined(self._sites, codes)) / max(_pairs(self._sites), 1)

    def _grouped(self, names: tuple[str, ...]) -> Ints:
        groups = self._sites
        for name in names:
            groups = _joined(groups, self.codes[name])
        return groups

    def _agreements(self, groups: Ints) -> dict[str, float]:
        return {
            name: _agreement(groups, self.codes[name], chance)
            for name, chance in self._chances.items()
        }

    def _holds_attributes(self, name: str, groups: Ints, is_identifier: bool) -> bool:
        """Whether other columns stay constant, as a person's sex and height do.

        Those of a place stay constant within a postcode too, and so do not count.
        """
        others = {key: share for key, share in self._agreements(groups).items() if key != name}
        if any(_FOR_LIFE.search(name_words(key)) and others[key] < CONSTANT for key in others):
            return False
        constant = sum(
            share >= CONSTANT and not PLACE.search(name_words(key)) for key, share in others.items()
        )
        if is_identifier:
            return constant > 0 or self._has_one_target(groups, CONSTANT)
        distinct = self._columns[name].nunique()
        # Other columns follow from a measure too, as an age's band does. But many hold each age.
        is_rare = self._columns[name].count() <= MOST_ROWS_EACH * distinct
        return is_rare and constant >= max(2, len(others) / 3)

    def _has_one_target(self, groups: Ints, least: float) -> bool:
        if self._target is None or not self._target_chance < 1:
            return False
        held = groups[groups >= 0]
        if not _could_be_persons(len(held), int(np.count_nonzero(np.bincount(held)))):
            return False
        return _agreement(groups, self._target, self._target_chance) >= least

    @cached_property
    def _target_chance(self) -> float:
        return 1.0 if self._target is None else self._chance(self._target)

    def _is_beyond_chance(self, groups: Ints, names: tuple[str, ...]) -> bool:
        by_chance = _pairs(self._sites) * np.prod([self._chances[name] for name in names])
        repeated = np.count_nonzero(np.bincount(groups) > 1)
        return bool(repeated >= MANY and _pairs(groups) >= BEYOND_CHANCE * by_chance)


def _could_be_persons(rows: int, groups: int) -> bool:
    return groups >= MANY and groups <= (1 - LEAST_REPEATS) * rows <= MOST_ROWS_EACH * groups


def _codes(values: Any) -> Ints:
    return np.asarray(pd.factorize(values, use_na_sentinel=False)[0], np.int64)


def _joined(one: Ints, other: Ints) -> Ints:
    return _codes(one * (int(other.max()) + 1) + other)


def _pairs(groups: Ints) -> float:
    """How many pairs of rows share a group."""
    sizes = np.bincount(groups).astype(float)
    return float(sizes @ (sizes - 1) / 2)


def _agreement(groups: Ints, codes: Ints, chance: float) -> float:
    """How much more often than by chance two rows of a group agree. Group -1 is no group."""
    held = groups >= 0
    share = _pairs(_joined(groups[held], codes[held])) / _pairs(groups[held])
    return (share - chance) / (1 - chance)
