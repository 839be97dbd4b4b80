"""Turning a default model, as scikit-learn has just fitted it, into plain arrays.

scikit-learn has no public view of its boosted trees. `tests/test_internals.py` watches the
private parts that are read here.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from fedboost.core.arrays import Floats
from fedboost.data.describe import plain_label
from fedboost.models.predictors.plain import (
    Forest,
    PlainClassifier,
    PlainModel,
    PlainRegressor,
    Preparation,
)


class _Tree(NamedTuple):
    """A tree, with a row of each array for each node."""

    columns: Any  # -1 for a leaf
    limits: Any
    children: Any  # (nodes, 2)
    values: Any


def plain(fitted: Any) -> PlainRegressor:
    """Return the plain form of a default pipeline, or of a constant model."""
    labels = tuple(map(plain_label, getattr(fitted, "classes_", ())))
    if isinstance(fitted, Pipeline):
        model = _learned(fitted[-1], preparation_of(fitted[0]), bool(labels))
    else:
        constant = fitted.class_prior_ if labels else fitted.constant_
        model = PlainModel(np.ravel(constant).astype(float), log_odds=False)
    return PlainClassifier(model, labels) if labels else PlainRegressor(model)


def preparation_of(step: Any) -> Preparation:
    """Return the plain form of the step that `site.recipes` puts in front of an estimator."""
    owners: list[int] = []
    categories: list[float] = []
    if isinstance(step, ColumnTransformer):
        (_, for_numbers, numbers), (_, encoder, categorical) = step.transformers_
        for column, listed in zip(categorical, encoder.categories_, strict=True):
            owners += [column] * len(listed)
            categories += listed.tolist()
    else:
        for_numbers = step
        numbers = range(step.n_features_in_)
    numbers = np.array(numbers, np.int32)

    if len(numbers):
        imputer = for_numbers[0]
        scaler = for_numbers[1]
        fills = imputer.statistics_
        flagged = numbers[imputer.indicator_.features_]
        means = scaler.mean_
        scales = scaler.scale_
    else:
        fills = means = scales = np.empty(0)
        flagged = numbers
    return Preparation(
        numbers, fills, flagged, means, scales, np.array(owners, np.int32), np.array(categories)
    )


def _learned(model: Any, preparation: Preparation, classifies: bool) -> PlainModel:
    """Convert a linear model, a random forest or boosted trees."""
    if hasattr(model, "coef_"):
        slopes = np.ascontiguousarray(np.atleast_2d(model.coef_).T)
        return PlainModel(np.atleast_1d(model.intercept_), classifies, preparation, slopes)
    if hasattr(model, "estimators_"):
        trees = [_random_tree(each.tree_) for each in model.estimators_]
        forest = _forest(trees, turns=1, averaged=True)
        return PlainModel(np.zeros(forest.values.shape[1]), False, preparation, forest=forest)
    trees = [_boosted_tree(each.nodes) for turn in model._predictors for each in turn]
    forest = _forest(trees, model.n_trees_per_iteration_, averaged=False)
    return PlainModel(model._baseline_prediction.ravel(), classifies, preparation, forest=forest)


def _random_tree(tree: Any) -> _Tree:
    children = np.column_stack([tree.children_left, tree.children_right])
    return _Tree(tree.feature.clip(-1), _single_below(tree.threshold), children, tree.value[:, 0])


def _boosted_tree(nodes: Any) -> _Tree:
    columns = np.where(nodes["is_leaf"], -1, nodes["feature_idx"])
    children = np.column_stack([nodes["left"], nodes["right"]]).astype(int)
    return _Tree(columns, nodes["num_threshold"], children, nodes["value"][:, None])


def _single_below(limits: Floats) -> Floats:
    """Round limits down to single precision.

    They part single-precision values just as before, and compress to half the size.
    """
    single = limits.astype(np.float32)
    return np.where(single > limits, np.nextafter(single, -np.inf), single).astype(float)


def _forest(trees: Sequence[_Tree], turns: int, averaged: bool) -> Forest:
    """Join trees, and number their nodes level by level."""
    columns, limits, children, values = map(np.concatenate, zip(*trees, strict=True))
    sizes = [len(tree.columns) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    children += roots.repeat(sizes)[:, None]
    levels = [roots]
    while len(levels[-1]):
        parents = levels[-1][columns[levels[-1]] >= 0]
        levels.append(children[parents].ravel())
    order = np.concatenate(levels)
    is_split = columns[order] >= 0
    return Forest(
        trees=len(trees),
        turns=int(turns),
        averaged=averaged,
        columns=columns[order].astype(np.int32),
        limits=limits[order[is_split]],
        values=values[order[~is_split]],
    )
