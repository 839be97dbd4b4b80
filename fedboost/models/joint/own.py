"""What a site fits on its rows alone: corrections to the joint models, and rivals to them."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from fedboost.base.codec import Singles
from fedboost.core.arrays import TINY, Floats
from fedboost.core.families import Supervised
from fedboost.models.joint import linear
from fedboost.models.joint.bins import TERM_UNIT, Bins
from fedboost.models.joint.local_bins import own_bins, own_target
from fedboost.models.joint.local_trees import Boosting, LocalRows, boosted
from fedboost.models.joint.model import Model
from fedboost.models.joint.participant import FoldedRows
from fedboost.models.joint.target import Target

CORRECTING_PENALTY = 1024.0  # the first and highest
LIGHT_PENALTY = 6.0
FEW_ROWS = 2000
STEPS = 80
CORRECTING = Boosting(leaves=6, rate=0.1, patience=6, most_trees=80)
ALONE = Boosting(leaves=8, rate=0.2, patience=6, most_trees=120)
CORRECTED_SHARE = 0.8  # of a joint model's part of the prior, for its corrections


def corrections(model: Model, rows: FoldedRows, start: Floats, seed: int) -> dict[str, Model]:
    """Fit `ridge` and `trees` to add to the held-out margins `start`, with a joint model's bins."""
    rows.check_targets(model.target.family)
    if len(np.unique(rows.folds)) < 2:
        return {}
    target = replace(model.target, rows=len(rows.y), base=np.zeros(model.target.outputs))
    local = _local(rows, target, model.bins)
    terms = model.bins.terms(rows.X, local.cells)
    blank = Model(target, model.bins)
    return {
        "ridge": replace(blank, weights=_ridge(local, terms, start, CORRECTING_PENALTY)),
        "trees": replace(blank, trees=boosted(local, start, CORRECTING, seed)),
    }


def models_alone(rows: FoldedRows, family: Supervised, seed: int) -> dict[str, Model]:
    """Fit `linear` and `trees` as if there were no other site.

    Where the rows are too few to choose a penalty by, there is also `straight`: a linear model
    whose effects cannot bend, under a light penalty.
    """
    rows.check_targets(family)
    if len(np.unique(rows.folds)) < 2:
        return {}
    target = own_target(rows, family)
    bins = own_bins(rows)
    local = _local(rows, target, bins)
    terms = bins.terms(rows.X, local.cells)
    start = np.tile(target.base, (len(rows.y), 1))
    weights = _ridge(local, terms, start, linear.first_penalty(len(bins)))
    models = {"linear": Model(target, bins, weights=weights)}
    if len(rows.y) <= FEW_ROWS:
        terms.data[np.isin(terms.indices, bins.rank_terms)] = 0
        weights = _ridge(local, terms, start, LIGHT_PENALTY, linear.STAGE_STEPS)
        models["straight"] = Model(target, bins, weights=weights)
    return models | {"trees": Model(target, bins, boosted(local, start, ALONE, seed))}


def prior(names: Collection[str], shared: Mapping[str, float]) -> Floats:
    """Return prior weights for joint models and their corrections: `trees`, `trees+ridge`...

    `shared` has the joint models' weights in the shared model. None is left without a chance.
    """
    total = sum(shared.values()) + TINY
    bases = [name.partition("+")[0] for name in names]
    weights = []
    for name, base in zip(names, bases, strict=True):
        part = 1 - CORRECTED_SHARE if name == base else CORRECTED_SHARE / (bases.count(base) - 1)
        weights.append(part * (0.9 * shared[base] / total + 0.1 / len(shared)))
    return np.divide(weights, sum(weights), dtype=np.float64)


def _local(rows: FoldedRows, target: Target, bins: Bins) -> LocalRows:
    counts = np.ones(len(rows.y)) if rows.counts is None else rows.counts / rows.counts.mean()
    return LocalRows(target, bins, bins.cells(rows.X), target.truths(rows.y), rows.folds, counts)


def _ridge(
    rows: LocalRows, terms: csr_array, start: Floats, penalty: float, steps: int = STEPS
) -> Singles:
    """Return the weights of a linear model that adds to the margins `start`."""
    target = rows.target
    values = terms.data / TERM_UNIT
    means = np.bincount(terms.indices, values, terms.shape[1]) / terms.shape[0]
    squares = np.bincount(terms.indices, values**2, terms.shape[1]) / terms.shape[0]
    variances = (squares - means**2).clip(0)
    descent = linear.Descent.starting(means, variances, target.outputs, penalty, steps)
    while not descent.done:
        asked = terms, start, rows.truths, rows.folds, target, descent.weights, rows.counts
        descent.update(linear.sums(*asked), target)
    return descent.best
