"""A site's corrections to the joint models, fitted on its rows alone by the same two methods."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import vstack

from fedboost.core.arrays import TINY, Floats
from fedboost.models.joint import settings
from fedboost.models.joint.bins import TERM_UNIT
from fedboost.models.joint.growth import Growth
from fedboost.models.joint.linear import Descent
from fedboost.models.joint.model import Model
from fedboost.models.joint.participant import FoldedRows, Follower
from fedboost.models.joint.questions import Design

PENALTY = 1024.0  # the first and highest
STEPS = 40
DEPTH = 3
CORRECTED_SHARE = 0.8  # of a joint model's part of the prior, for its corrections


@dataclass(frozen=True)
class Candidate:
    """A correction that a site may weigh into its own model."""

    correction: Model  # to be added to the joint model
    out_of_fold: Floats  # the sum's predictions for the site's rows, each made without that row


def candidates(model: Model, rows: FoldedRows, seed: int) -> dict[str, Candidate]:
    """Fit the corrections `ridge` and, for a forest, `trees`. Rows must keep their folds."""
    rows.check_targets(model.target.family)
    if len(np.unique(rows.folds)) < 2:
        return {}
    start = model.margins(rows.X, rows.folds)
    target = replace(model.target, rows=len(rows.y), base=np.zeros(model.target.outputs))
    layout = replace(settings.layout_for(target, model.bins), depth=DEPTH)
    unit = None if rows.counts is None else float(rows.counts.mean())
    follower = Follower.starting(rows, Design(target, model.bins, layout, unit), start)
    corrections = {"ridge": _ridge(follower)}
    if model.trees is not None:
        corrections["trees"] = _trees(follower, seed)
    return {
        kind: Candidate(each, target.predictions(start + each.margins(rows.X, rows.folds)))
        for kind, each in corrections.items()
    }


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


def _ridge(follower: Follower) -> Model:
    target = follower.setup.target
    terms = vstack(follower.terms, "csr") / TERM_UNIT
    means = terms.mean(axis=0)
    variances = (terms.power(2).mean(axis=0) - means**2).clip(0)
    descent = Descent.starting(means, variances, target.outputs, PENALTY, STEPS)
    while not descent.done:
        descent.update(follower.linear_sums(descent.weights), target)
    return Model(target, follower.setup.bins, weights=descent.best)


def _trees(follower: Follower, seed: int) -> Model:
    target = follower.setup.target
    bins = follower.setup.bins
    pace = replace(settings.pace_for(target), rate=0.1, patience=6, most_trees=80)
    growth = Growth.starting(seed, follower.setup.layout, pace, bins)
    while not growth.done:
        follower.follow(growth.log[-1:])
        growth.update(follower.tree_sums(growth.rounding), bins, target)
    return Model(target, bins, growth.trees(bins))
