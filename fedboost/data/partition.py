"""Making clients of a table that has none."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedboost.base.config import Data
from fedboost.base.errors import FedBoostError
from fedboost.data.rows import Rows, is_private
from fedboost.data.values import (
    exact_row_hashes,
    fingerprint,
    row_hashes,
    tickets,
    value_hashes,
    value_key,
)

_MOST_NUMERIC_LABELS = 20  # a target with more distinct numbers is cut into tenths


def partition(rows: Rows, settings: Data) -> NDArray[np.object_]:
    """Each row's client, whatever the order of the rows.

    IID gives every client the same chance of every row. Dirichlet draws the clients' shares of each
    label; without labels, it makes their sizes uneven. A person's rows go to one client.
    """
    count = settings.clients
    if count > len(rows):
        raise FedBoostError(f"--clients {count:,} is more than the {len(rows):,} rows")
    by_person = rows.person is not None
    if is_private(settings) and rows.group is not None:
        hashes = value_hashes(rows.group)
    elif rows.person is not None:
        hashes = rows.person
    else:
        hashes = (exact_row_hashes if settings.schema else row_hashes)(rows.X, rows.y)
    draws = tickets(hashes, settings.seed, "partition")
    owners = (draws * count).astype(np.intp)
    if settings.partition == "dirichlet":
        strata = pd.Series(_strata(rows))
        if by_person:
            strata = strata.groupby(hashes).transform("min")
        for label, places in strata.groupby(strata).indices.items():
            generator = np.random.default_rng(fingerprint(settings.seed, value_key(label)))
            shares = generator.dirichlet(np.full(count, settings.concentration))
            owners[places] = np.searchsorted(np.cumsum(shares)[:-1], draws[places], side="right")
    return np.array([client_name(place, count) for place in range(count)], dtype=object)[owners]


def client_name(place: int, count: int) -> str:
    """Padded, so that names sort as their numbers do."""
    return f"client-{place:0{len(str(count - 1))}}"


def _strata(rows: Rows) -> NDArray[Any]:
    if rows.y is None:
        return np.zeros(len(rows))
    if rows.y.ndim == 2:  # times, and events
        return np.asarray(rows.y[:, 1])
    if rows.y.dtype.kind == "f" and len(np.unique(rows.y)) > _MOST_NUMERIC_LABELS:
        return np.asarray(np.searchsorted(np.quantile(rows.y, np.arange(1, 10) / 10), rows.y))
    return np.asarray(rows.y)
