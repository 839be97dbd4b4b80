"""A site's corrections to the joint models, fitted on its rows alone by the same two methods."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import vstack

from fedboost.core.arrays import TINY, Floats
from fedboost.joint import settings
from fedboost.joint.bins import TERM_UNIT
from fedboost.joint.growth import Growth
from fedboost.joint.linear import Descent
from fedboost.joint.member import Follower, Rows
from fedboost.joint.model import Model
from fedboost.joint.questions import Setup

PENALTY = 1024.0  # the first and highest
STEPS = 40
DEPTH = 3
OWN_SHARE = 0.1  # of the prior, for the site's own models
CORRECTED_SHARE = 0.8  # of a joint model's part of it, for its corrections


@dataclass(frozen=True)
class Candidate:
    """A model that a site may mix into its own."""

    model: Model
    out_of_fold: Floats  # its predictions for the site's rows, each made without that row


def candidates(
    joint: Mapping[str, Model], rows: Rows, seed: int, took_part: bool = True
) -> dict[str, Candidate]:
    """The joint models and their corrections, with names such as `trees` and `trees+ridge`.

    A site that took part must give the folds that it had then. Any other may choose them freely.
    """
    found = {}
    for name, model in joint.items():
        rows.check_labels(model.target.labels)
        start = model.margins(rows.X, rows.folds if took_part else None)
        found[name] = Candidate(model, model.target.predictions(start))
        if len(np.unique(rows.folds)) < 2:
            continue
        target = replace(model.target, rows=len(rows.y), base=np.zeros(model.target.outputs))
        layout = replace(settings.layout_for(target, model.bins), depth=DEPTH)
        follower = Follower.starting(rows, Setup(target, model.bins, layout), start)
        corrections = {"ridge": _ridge(follower)}
        if model.trees is not None:
            corrections["trees"] = _trees(follower, seed)
        for kind, correction in corrections.items():
            held_out = target.predictions(start + correction.margins(rows.X, rows.folds))
            found[f"{name}+{kind}"] = Candidate(model + correction, held_out)
    return found


def prior(names: Collection[str], shared: Mapping[str, float], own_models: int) -> Floats:
    """Prior weights for the named candidates, and then for that many models of the site's own.

    `shared` has the joint models' weights in the shared model. None is left without a chance.
    """
    total, bases = sum(shared.values()) + TINY, [name.partition("+")[0] for name in names]
    weights = []
    for name, base in zip(names, bases, strict=True):
        part = 1 - CORRECTED_SHARE if name == base else CORRECTED_SHARE / (bases.count(base) - 1)
        weights.append(part * (0.9 * shared[base] / total + 0.1 / len(shared)))
    own = np.full(own_models, OWN_SHARE / max(own_models, 1))
    return np.append(np.array(weights) / sum(weights) * (1 - own.sum()), own)


def _ridge(follower: Follower) -> Model:
    target, terms = follower.setup.target, vstack(follower.terms, "csr") / TERM_UNIT
    means = terms.mean(axis=0)
    variances = (terms.power(2).mean(axis=0) - means**2).clip(0)
    descent = Descent.starting(means, variances, target.outputs, PENALTY, STEPS)
    while not descent.done:
        descent.update(follower.linear_sums(descent.weights), target)
    return Model(target, follower.setup.bins, weights=descent.best)


def _trees(follower: Follower, seed: int) -> Model:
    target, bins = follower.setup.target, follower.setup.bins
    pace = replace(settings.pace_for(target), rate=0.1, patience=6, most_trees=80)
    growth = Growth.starting(seed, follower.setup.layout, pace, bins)
    while not growth.done:
        follower.follow(growth.log[-1:])
        growth.update(follower.tree_sums(growth.rounding), bins, target)
    return Model(target, bins, growth.trees(bins))
