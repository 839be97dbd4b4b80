"""Joint models in a pool: the folds of a site's rows, honest scores, and corrections."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedboost.base.codec import require
from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats
from fedboost.data.client_rows import Hashes
from fedboost.data.inputs import Batch, Features
from fedboost.data.values import row_hashes, tickets
from fedboost.models.header import Header, JointOrigin
from fedboost.models.joint import FoldedRows
from fedboost.models.joint.limits import FOLDS
from fedboost.models.outputs import score
from fedboost.models.packed import Packed

CROWDED = 0.25  # the share of a site's rows that repeat another, above which repeats are dealt out


def joint_origin(header: Header) -> JointOrigin:
    """Return the record of how a joint model was fitted, which its header must have."""
    if header.joint is None:
        raise FedBoostError("it is not marked as a joint model")
    return header.joint


def completed(packed: Packed, pool: dict[int, Packed]) -> Packed:
    """Add a site's correction to the model that it corrects. Any other predictor stays as it is."""
    joint = packed.header.joint
    if joint is None or joint.corrects is None:
        return packed
    require(joint.corrects in pool, "the model that it corrects is missing")
    header = packed.header.model_copy(update={"joint": joint.model_copy(update={"corrects": None})})
    corrected = pool[joint.corrects].model.model + packed.model.model
    return Packed.of(header, corrected.to_bytes())


def folded(batch: Batch, features: Features, seed: int) -> FoldedRows:
    """Return a site's training rows, with their folds."""
    X = batch.inputs.encoded(features)
    y = np.asarray(batch.y)
    labels = np.array(batch.inputs.schema.labels, object)
    categorical = [kind == "category" for _, kind in features]
    units = batch.groups
    if units is None:
        units = _units(X, labels[y] if len(labels) else y)
    folds = (tickets(units, seed, "joint fold") * FOLDS).astype(np.int64)
    persons = None if batch.persons is None else np.unique(batch.persons, return_inverse=True)[1]
    return FoldedRows.of(X, y, folds, categorical, batch.weights, persons)


def out_of_fold(packed: Packed, batch: Batch) -> Floats:
    """Return the paper's H for a site's training rows, each by the part that never saw it."""
    features = packed.header.features or ()
    scores = np.empty(len(batch))
    folds = folded(batch, features, joint_origin(packed.header).seed).folds
    for fold in range(FOLDS):
        rows = np.flatnonzero(folds == fold)
        part = replace(packed.model, fold=fold)
        scores[rows] = score(part, features, batch.inputs.take(rows), np.asarray(batch.y)[rows])
    return scores


def _units(X: Floats, y: Any) -> Hashes:
    """Return the hashes that decide the rows' folds, where no person decides them.

    A row's values decide its fold, at whichever site it is. In a table of few distinct rows, that
    would hide all of one kind from the forest that is scored on them. So a site with many repeats
    deals its rows out in a way of its own.
    """
    hashes = row_hashes(X, y, owners=np.arange(len(y)))
    if len(np.unique(hashes)) < (1 - CROWDED) * len(hashes):
        hashes = row_hashes(X, y) + hashes.sum()
    return hashes
