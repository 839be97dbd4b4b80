"""The clients of tables. Each Mapping can be pickled."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedboost.base.config import Columns
from fedboost.base.errors import FedBoostError, listing
from fedboost.data.client_data import TEST_SET, ClientData, LazyClients, as_test, rows_to_test
from fedboost.data.holdout import choose_test_rows
from fedboost.data.persons import marked, person_columns, persons_of
from fedboost.data.provenance import Provenance
from fedboost.data.rows import Rows, is_private, outcome_columns
from fedboost.data.values import column_key


class TableClients(LazyClients):
    """The clients of one table, sorted so that each one's training and test rows are two slices."""

    def __init__(self, rows: Rows, settings: Columns) -> None:
        owners, names = pd.factorize(rows.client, sort=True)
        parts = 2 * owners + choose_test_rows(rows, owners, settings)
        order = np.argsort(parts, kind="stable")
        self._rows = replace(rows, client=None, time=None, dropped=None).take(order)
        self._edges = np.searchsorted(parts[order], np.arange(2 * len(names) + 1))
        self._places = {name: 2 * place for place, name in enumerate(names)}
        super().__init__(self._places)
        self._tested = settings.test_fraction > 0
        self.test_rows = int((parts % 2).sum())

    def __getitem__(self, name: str) -> ClientData:
        place = self._places[name]
        start, middle, end = self._edges[place : place + 3]
        test = self._rows.take(slice(middle, end)) if self._tested else None
        return _client(name, self._rows.take(slice(start, middle)), test)


class TestedClients(LazyClients):
    """Clients whose test rows come from files of their own. A client may be in only one of them."""

    def __init__(self, train: Mapping[str, ClientData], test: Mapping[str, ClientData]) -> None:
        self._train = train
        self._test = test
        super().__init__(dict.fromkeys(sorted({*train, *test})))

    def __getitem__(self, name: str) -> ClientData:
        if name in self._train:
            train = self._train[name]
        elif name == TEST_SET:  # it must have a client's columns
            train = replace(_emptied(next(iter(self._train.values()))), name=name)
        else:
            train = _emptied(self._test[name])
        test = self._test[name] if name in self._test else _emptied(train)
        X = _like(train.X, test.X, name) if isinstance(train.X, pd.DataFrame) else test.X
        return replace(train, test=rows_to_test(replace(test, X=X)))


def identified(rows: Rows, settings: Columns) -> Rows:
    """The rows with their persons: those of `--person`, or else any that can be found."""
    if settings.person:
        if settings.test_group and len(rows):  # a person's rows join the first of their groups
            groups = pd.Series(rows.group).groupby(rows.person).transform("min")
            rows = replace(rows, group=groups.to_numpy(object))
        return replace(rows, X=marked(rows.X, (settings.person,)))
    if is_private(settings) or rows.person is not None or not isinstance(rows.X, pd.DataFrame):
        return rows
    table = rows.X
    if rows.dropped is not None:
        known = {*map(column_key, [*table.columns, *outcome_columns(settings)])}
        beside = {
            name: _typed(column)
            for name, column in rows.dropped.items()
            if column_key(name) not in known
        }
        table = pd.DataFrame(dict(table.items()) | beside)
        table.attrs = rows.X.attrs
    sites = None if rows.client is None else pd.factorize(rows.client)[0]
    if not (names := person_columns(table, rows.y, sites)):
        return rows
    return replace(rows, X=marked(rows.X, names), person=persons_of(table, rows.y, names))


def _typed(texts: "pd.Series[str]") -> "pd.Series[Any]":
    texts = texts.where(texts != "")
    numbers = pd.to_numeric(texts, errors="coerce")
    return numbers if numbers.count() == texts.count() else texts


def one_client(name: str, rows: Rows, settings: Columns) -> ClientData:
    if settings.test_fraction == 0:
        return _client(name, rows)
    testing = choose_test_rows(rows, np.zeros(len(rows), np.intp), settings)
    return _client(name, rows.take(~testing), rows.take(testing))


def _client(name: str, rows: Rows, test: Rows | None = None) -> ClientData:
    tested = None if test is None else as_test(*_fields(test), test.weight, test.person, test.group)
    return ClientData(name, *_fields(rows), tested, rows.weight, rows.person, rows.group)


def _fields(rows: Rows) -> tuple[Any, Any, Any]:
    return rows.X.tolist() if isinstance(rows.X, np.ndarray) else rows.X, rows.y, rows.domain


def _emptied(client: ClientData) -> ClientData:
    return _client(client.name, Rows(client.X, client.y, client.domain).take(slice(0)))


def _like(train: pd.DataFrame, test: pd.DataFrame, client: str) -> pd.DataFrame:
    """The test rows, under the training rows' column names."""
    if Provenance.of(test).sparse:
        return test
    names = {column_key(name): name for name in test}
    if lacking := [name for name in train if column_key(name) not in names]:
        raise FedBoostError(f"--test: client {client!r} lacks the columns {listing(lacking)}")
    aligned = test[[names[column_key(name)] for name in train]].set_axis(train.columns, axis=1)
    aligned.attrs = test.attrs
    return aligned
