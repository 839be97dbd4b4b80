"""A site's corrections to the joint models, fitted on its rows alone by the same two methods."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fedboost.core.arrays import Flags, Floats
from fedboost.joint import settings
from fedboost.joint.bins import TERM_UNIT
from fedboost.joint.growth import Growth, Pace
from fedboost.joint.layout import Layout
from fedboost.joint.linear import Descent
from fedboost.joint.member import Follower, Rows
from fedboost.joint.model import Model
from fedboost.joint.questions import Setup

PENALTY = 1024.0
STEPS = 40
DEPTH = 3
PACE = dict(rate=0.1, most_trees=80, patience=6)


@dataclass(frozen=True)
class Candidate:
    """A model that a site may mix into its own."""

    model: Model
    out_of_fold: Floats  # its predictions for the site's rows, each made without that row


def candidates(
    joint: Mapping[str, Model], rows: Rows, seed: int, took_part: bool = True
) -> dict[str, Candidate]:
    """The joint models and their corrections. A site that took no part may choose any folds."""
    found = {}
    for name, model in joint.items():
        rows.check_labels(model.target.labels)
        start = model.margins(rows.X, rows.folds if took_part else None)
        found[name] = Candidate(model, model.target.predictions(start))
        if len(np.unique(rows.folds)) < 2:
            continue
        target = replace(model.target, rows=len(rows.y))
        layout = replace(settings.layout_for(target, model.bins), depth=DEPTH)
        follower = Follower.starting(rows, Setup(target, model.bins, layout), start)
        corrections = {"ridge": _ridge(follower)}
        if model.trees is not None:
            corrections["trees"] = _trees(follower, seed)
        for kind, correction in corrections.items():
            margins = start + correction.margins(rows.X, rows.folds)
            found[f"{name}+{kind}"] = Candidate(
                _sum(model, correction), target.predictions(margins)
            )
    return found


def _ridge(follower: Follower) -> Model:
    target, bins, rows = follower.setup.target, follower.setup.bins, follower.rows
    means = follower._terms.mean(axis=0) / TERM_UNIT
    descent = Descent.starting(means, target.outputs, PENALTY, STEPS)
    while not descent.done:
        descent.update(follower.linear_sums(descent.weights), target)
    return Model(replace(target, base=0 * target.base), bins, weights=descent.best)


def _trees(follower: Follower, seed: int) -> Model:
    target, bins = follower.setup.target, follower.setup.bins
    growth = Growth.starting(
        seed, follower.setup.layout, replace(settings.pace_for(target), **PACE), bins
    )
    while not growth.done:
        follower.follow(growth.log[-1:])
        growth.update(follower.tree_sums(growth.rounding), bins, target)
    return Model(replace(target, base=0 * target.base), bins, growth.trees(bins))


def _sum(model: Model, correction: Model) -> Model:
    def both(one, other):
        return other if one is None else one if other is None else one + other

    trees, weights = both(model.trees, correction.trees), both(model.weights, correction.weights)
    return replace(model, trees=trees, weights=weights)
