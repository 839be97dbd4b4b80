"""Which rows are kept for testing."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedboost.base.config import Columns
from fedboost.base.errors import FedBoostError
from fedboost.data.client_data import ClientData
from fedboost.data.client_rows import ClientRows
from fedboost.data.rows import Rows
from fedboost.data.values import column_key, exact_row_hashes, row_hashes, tickets, value_hashes


def hold_out(client: ClientData, fraction: float, seed: int) -> ClientData:
    """Cut off random test rows, unless the client has some.

    A row's part follows from the seed and its person, or else its values, so adding or reordering
    rows moves no other.
    """
    if client.test is not None or fraction == 0:
        return client
    part = ClientRows.training(client)
    testing = tickets(part.units, seed, "test") < fraction
    return _parted(client, part, testing)


def hold_out_units(
    client: ClientData, fraction: float, seed: int, person: str | None
) -> ClientData:
    """As `hold_out`, but no row or person can change the part of another. ε needs that."""
    if client.test is not None or fraction == 0:
        return client
    part = ClientRows.training(client)
    columns = part.X.items() if person and isinstance(part.X, pd.DataFrame) else ()
    persons = [column for name, column in columns if column_key(name) == column_key(person)]
    hashes = value_hashes(persons[0]) if persons else exact_row_hashes(part.X, part.y)
    return _parted(client, part, tickets(hashes, seed, "test") < fraction)


def _parted(client: ClientData, part: ClientRows, testing: NDArray[np.bool_]) -> ClientData:
    one_domain = np.ndim(client.domain) == 0
    whole = part.take(~testing).as_client(client.name, part.take(testing))
    if not one_domain:
        return whole
    X, y, _, *beside = whole.test or ()
    return replace(whole, domain=client.domain, test=(X, y, client.domain, *beside))


def choose_test_rows(rows: Rows, owners: NDArray[np.intp], settings: Columns) -> NDArray[np.bool_]:
    """The test rows of many clients at once: for each, those it would choose alone."""
    fraction = settings.test_fraction
    if fraction == 0 or not len(rows):
        return np.zeros(len(rows), bool)
    if rows.time is not None:
        moments = pd.Series(rows.time)
        if settings.person and rows.person is not None:  # the persons who came last
            moments = moments.groupby(rows.person).transform("min")
        times = moments.groupby(owners)
        # Rows of one moment share a rank, and so stay together.
        return np.asarray((times.rank() - 0.5) / times.transform("size") > 1 - fraction)
    if settings.test_latest or (settings.test_group and rows.group is None):
        raise FedBoostError("--test-latest and --test-group need a table, not plain text")
    if rows.group is not None:
        hashes = value_hashes(rows.group)
    elif rows.person is not None:
        hashes = rows.person
    else:
        hashes = (exact_row_hashes if settings.schema else row_hashes)(rows.X, rows.y, owners)
    return tickets(hashes, settings.seed, "test") < fraction
