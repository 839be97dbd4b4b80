"""A site that tunes a saved joint model on its own rows, with no server."""

from pathlib import Path

import numpy as np

from fedboost.base.errors import FedBoostError, listing
from fedboost.core.arrays import Floats
from fedboost.data.client_data import ClientData
from fedboost.data.client_rows import ClientRows
from fedboost.data.describe import has_names
from fedboost.data.inputs import label_places
from fedboost.data.schema import Schema
from fedboost.data.values import column_key
from fedboost.models.ensemble import Ensemble
from fedboost.models.pool import Pool
from fedboost.protocol.site.recipes import Chooser
from fedboost.protocol.site.report import TestReport
from fedboost.protocol.site.rows import SiteRows
from fedboost.protocol.site.scores import GroupScores
from fedboost.protocol.site.store import Memory, MemoryStore
from fedboost.protocol.site.testing import own_ensemble, report_on_test_rows
from fedboost.protocol.site.view import Site, Source
from fedboost.runs.plan import Plan

NAME = "(this site)"  # no model of the pool was made under it


class _LoneRows(Source):
    """The rows of a site that has no server."""

    def __init__(self, client: ClientData, plan: Plan, choose: Chooser | None) -> None:
        self._client = client
        self._scores = GroupScores([SiteRows(client, plan, choose)], 0)

    def data(self) -> ClientData:
        return self._client

    def plan(self) -> Plan:
        return self.rows().plan

    def group(self) -> tuple[GroupScores, int]:
        return self._scores, 0


def shared_part(model: Ensemble, source: Path) -> tuple[Pool, Floats]:
    """Return a model's pool and weights, without what an earlier site made for itself."""
    origins = [packed.header.origin for packed in model.pool.packed]
    kept = [at for at, origin in enumerate(origins) if not (origin and origin.at_home)]
    pool = Pool({model.pool.names[at]: model.pool.packed[at] for at in kept})
    if not any(packed.header.joint for packed in pool.packed):
        raise FedBoostError(
            f"{source} holds no joint model; adapt takes that of a run with --joint"
        )
    return pool, model.weights[kept] / model.weights[kept].sum()


def adapt(
    model: Ensemble, source: Path, client: ClientData, seed: int, choose: Chooser | None
) -> tuple[Ensemble, TestReport]:
    """Return the site's own ensemble, and how it does on the site's test rows."""
    pool, weights = shared_part(model, source)
    plan = Plan(
        data=_widened(model, ClientRows.training(client)),
        digest="",
        seed=seed,
        contributing=0,
        cross_fit=True,
        remembers=True,
        by_domain=False,
        divergence=False,
        joint=True,
    )
    keys = [packed.key for packed in pool.packed]
    store = MemoryStore(Memory(dict(zip(keys, pool.packed, strict=True))))
    site = Site(_LoneRows(client, plan, choose), store, store, keys)
    report = report_on_test_rows(site, weights, len(pool), int(weights.argmax()))
    return own_ensemble(site, weights, pool.names), report


def _widened(model: Ensemble, rows: ClientRows) -> Schema:
    """Return the model's schema, with a range that covers these rows. Raise if they do not fit."""
    schema = model.schema
    y = np.asarray(rows.y)
    if schema.named and has_names(rows.X):
        held = set(map(column_key, rows.X.columns))
        if lacking := [name for name in model.required_columns if column_key(name) not in held]:
            raise FedBoostError(f"the file lacks these columns: {listing(lacking)}")
    if schema.family.target_type == "labels":
        unknown = y[label_places(y, schema.labels) < 0]
        if len(unknown):
            raise FedBoostError(
                f"the model knows the labels {listing(schema.labels)}, but the file also has "
                f"{listing(dict.fromkeys(unknown.tolist()))}; --map OLD=NEW renames one"
            )
        return schema
    if schema.life_table:
        return schema
    low = min(schema.low, float(y.min()))
    high = max(schema.high, float(y.max()))
    return schema.model_copy(update={"low": low, "high": high})
