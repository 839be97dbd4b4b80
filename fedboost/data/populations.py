"""The clients of tables. Each Mapping can be pickled."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedboost.config import Columns
from fedboost.data.client_data import TEST_SET, ClientData, LazyClients, as_test
from fedboost.data.holdout import choose_test_rows
from fedboost.data.provenance import Provenance
from fedboost.data.rows import Rows
from fedboost.data.values import column_key
from fedboost.errors import FedBoostError, listing


class TableClients(LazyClients):
    """The clients of one table, sorted so that each one's training and test rows are two slices."""

    def __init__(self, rows: Rows, settings: Columns) -> None:
        owners, names = pd.factorize(rows.client, sort=True)
        parts = 2 * owners + choose_test_rows(rows, owners, settings)
        order = np.argsort(parts, kind="stable")
        self._rows = Rows(rows.X, rows.y, rows.domain, weight=rows.weight).take(order)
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
        self._train, self._test = train, test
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
        return replace(train, test=as_test(X, test.y, test.domain, test.weight))


def one_client(name: str, rows: Rows, settings: Columns) -> ClientData:
    if settings.test_fraction == 0:
        return _client(name, rows)
    testing = choose_test_rows(rows, np.zeros(len(rows), np.intp), settings)
    return _client(name, rows.take(~testing), rows.take(testing))


def _client(name: str, rows: Rows, test: Rows | None = None) -> ClientData:
    tested = None if test is None else as_test(*_fields(test), test.weight)
    return ClientData(name, *_fields(rows), tested, rows.weight, rows.person)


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
