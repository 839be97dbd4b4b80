"""Partial dependence: what the shared model says of a site's test rows, with one column set."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fedboost.base.errors import FedBoostError
from fedboost.base.log import log
from fedboost.core.arrays import Floats
from fedboost.data.describe import FEWEST_HOLDERS
from fedboost.data.inputs import Batch, Inputs
from fedboost.data.schema import Column
from fedboost.data.values import as_category, tickets
from fedboost.models.ensemble import mixture
from fedboost.models.pool import Pool
from fedboost.protocol.site.insight import PARTS
from fedboost.protocol.site.view import Site

MOST_NAMED = 12  # categories of one column


def summed_outputs(
    site: Site, weights: Floats, tried: Mapping[str, Sequence[Any]], share: int
) -> Floats | None:
    """Return a `SumEffects` reply, or None if the site has no rows for it or a model refuses."""
    own = site.rows()
    chosen = np.flatnonzero(tickets(own.testing.hashes, 0, "effects") * PARTS < share)
    if not len(chosen):
        return None
    chosen = chosen[np.argsort(own.testing.hashes[chosen])]  # so a file's order changes nothing
    counts = own.test.counts[chosen]
    model = mixture(Pool(dict(enumerate(site.predictors()))), weights, own.plan.data)
    sums = [counts.sum(keepdims=True)]
    try:
        for name, values in tried.items():
            rows = own.test.inputs.take(np.tile(chosen, len(values)))
            outputs = model.mixed(_with_column(rows, name, np.repeat(values, len(chosen))))
            sums.append((counts @ outputs.reshape(len(values), len(chosen), -1)).ravel())
    except FedBoostError as error:  # a user's model may refuse a row that could never occur
        log.warning("Site %r cannot score rows with a column changed: %s", own.name, error)
        return None
    return np.concatenate(sums)


def _with_column(inputs: Inputs, name: str, values: Any) -> Inputs:
    schema = inputs.schema
    names = [column.name for column in schema.columns]
    if name not in names:
        raise FedBoostError(f"the data has no column {name!r}")
    place = names.index(name)
    X = inputs.X
    if not isinstance(X, pd.DataFrame):
        X = X.astype(object if X.dtype.kind in "OU" or values.dtype.kind == "U" else float)
        X[:, place] = values
        return Inputs(schema, X)
    X = X.copy()
    X.isetitem(
        place, pd.to_datetime(values, unit="D") if schema.columns[place].kind == "date" else values
    )
    return Inputs(schema, X)


def common_categories(batch: Batch, column: Column) -> dict[str, int]:
    """Return the rows of the commonest categories that enough persons have."""
    persons = np.arange(len(batch)) if batch.persons is None else batch.persons
    held = pd.Series(persons).groupby(np.asarray(batch.inputs.column(column.name), object))
    sizes = held.size()[held.nunique() >= FEWEST_HOLDERS].nlargest(MOST_NAMED)
    return {as_category(name): int(rows) for name, rows in sizes.items()}


def round_quantiles(batch: Batch, column: Column) -> list[float]:
    """Return values that span most of a column, each rounded to about a tenth of that span."""
    values = batch.inputs.encoded(((column.name, column.kind),))[:, 0]
    values = values[~np.isnan(values)]
    if len(values) < 2 * FEWEST_HOLDERS:
        return []
    quantiles = np.quantile(values, np.linspace(0.05, 0.95, 10), method="nearest")
    span = np.ptp(quantiles) or np.abs(quantiles).max() or 1.0
    return [round(each, 1 - int(np.floor(np.log10(span)))) for each in quantiles.tolist()]
