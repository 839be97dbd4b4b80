"""Joint models in a pool: the folds of a site's rows, honest scores, and corrections."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats
from fedboost.data.client_rows import Hashes
from fedboost.data.inputs import Batch, Features
from fedboost.data.values import row_hashes, tickets
from fedboost.models.joint import FoldedRows
from fedboost.models.joint.limits import FOLDS
from fedboost.models.joint.records import require
from fedboost.models.outputs import score
from fedboost.models.packed import Header, Packed, Together

CROWDED = 0.25  # the share of a site's rows that repeat another, above which repeats are dealt out


def together(header: Header) -> Together:
    if header.joint is None:
        raise FedBoostError("it is not marked as a joint model")
    return header.joint


def completed(packed: Packed, pool: dict[int, Packed]) -> Packed:
    """A site's correction, added to the model that it corrects. Any other predictor as it is."""
    if not (joint := packed.header.joint) or joint.corrects is None:
        return packed
    require(joint.corrects in pool, "the model that it corrects is missing")
    header = packed.header.model_copy(update={"joint": joint.model_copy(update={"corrects": None})})
    return Packed.of(header, (pool[joint.corrects].model.model + packed.model.model).to_bytes())


def folded(batch: Batch, features: Features, seed: int) -> FoldedRows:
    """A site's training rows, with their folds."""
    X, y = batch.inputs.encoded(features), np.asarray(batch.y)
    labels = np.array(batch.inputs.schema.labels, object)
    categorical = [kind == "category" for _, kind in features]
    units = _units(X, labels[y] if len(labels) else y) if batch.groups is None else batch.groups
    folds = (tickets(units, seed, "joint fold") * FOLDS).astype(np.int64)
    persons = None if batch.persons is None else np.unique(batch.persons, return_inverse=True)[1]
    return FoldedRows.of(X, y, folds, categorical, batch.weights, persons)


def out_of_fold(packed: Packed, batch: Batch) -> Floats:
    """The paper's H for a site's training rows: each is scored by the part that never saw it."""
    features, scores = packed.header.features or (), np.empty(len(batch))
    folds = folded(batch, features, together(packed.header).seed).folds
    for fold in range(FOLDS):
        rows, part = np.flatnonzero(folds == fold), replace(packed.model, fold=fold)
        scores[rows] = score(part, features, batch.inputs.take(rows), np.asarray(batch.y)[rows])
    return scores


def _units(X: Floats, y: Any) -> Hashes:
    """Where no person decides it, a row's values decide its fold, at whichever site it is.

    In a table of few distinct rows, that would hide all of one kind from the forest that is scored
    on them. So a site with many repeats deals its rows out in a way of its own.
    """
    hashes = row_hashes(X, y, owners=np.arange(len(y)))
    if len(np.unique(hashes)) < (1 - CROWDED) * len(hashes):
        hashes = row_hashes(X, y) + hashes.sum()
    return hashes
