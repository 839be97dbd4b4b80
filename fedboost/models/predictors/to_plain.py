"""From a default model, as scikit-learn has just fitted it, to plain arrays."""

from collections.abc import Sequence
from typing import Any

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

# For each node: its column or -1, its limit, its two children, and its values.
_Nodes = tuple[Any, Any, Any, Any]


def plain(fitted: Any) -> PlainRegressor:
    labels = tuple(map(plain_label, getattr(fitted, "classes_", ())))
    if isinstance(fitted, Pipeline):
        model = _learned(fitted[-1], preparation_of(fitted[0]), bool(labels))
    else:
        constant = fitted.class_prior_ if labels else fitted.constant_
        model = PlainModel(np.ravel(constant).astype(float), log_odds=False)
    return PlainClassifier(model, labels) if labels else PlainRegressor(model)


def preparation_of(step: Any) -> Preparation:
    """The built-in preprocessing, which `site.recipes` puts in front of an estimator."""
    owners: list[int] = []
    categories: list[float] = []
    if isinstance(step, ColumnTransformer):
        (_, step, numbers), (_, encoder, categorical) = step.transformers_
        for column, listed in zip(categorical, encoder.categories_, strict=True):
            owners += [column] * len(listed)
            categories += listed.tolist()
    else:
        numbers = range(step.n_features_in_)
    numbers, none = np.array(numbers, np.int32), np.empty(0)
    fills, flagged, means, scales = none, numbers, none, none
    if len(numbers):
        fills, flagged = step[0].statistics_, numbers[step[0].indicator_.features_]
        means, scales = step[1].mean_, step[1].scale_
    return Preparation(
        numbers, fills, flagged, means, scales, np.array(owners, np.int32), np.array(categories)
    )


def _learned(model: Any, preparation: Preparation, classifies: bool) -> PlainModel:
    if hasattr(model, "coef_"):
        slopes = np.ascontiguousarray(np.atleast_2d(model.coef_).T)
        return PlainModel(np.atleast_1d(model.intercept_), classifies, preparation, slopes)
    if hasattr(model, "estimators_"):
        forest = _forest([_sampled(each.tree_) for each in model.estimators_], 1, averaged=True)
        return PlainModel(np.zeros(forest.values.shape[1]), False, preparation, forest=forest)
    trees = [_boosted(each.nodes) for turn in model._predictors for each in turn]
    forest = _forest(trees, model.n_trees_per_iteration_, averaged=False)
    return PlainModel(model._baseline_prediction.ravel(), classifies, preparation, forest=forest)


def _sampled(tree: Any) -> _Nodes:
    children = np.column_stack([tree.children_left, tree.children_right])
    return tree.feature.clip(-1), _single_below(tree.threshold), children, tree.value[:, 0]


def _boosted(nodes: Any) -> _Nodes:
    columns = np.where(nodes["is_leaf"], -1, nodes["feature_idx"])
    children = np.column_stack([nodes["left"], nodes["right"]]).astype(int)
    return columns, nodes["num_threshold"], children, nodes["value"][:, None]


def _single_below(limits: Floats) -> Floats:
    """They part single-precision values just as before, and compress to half the size."""
    single = limits.astype(np.float32)
    return np.where(single > limits, np.nextafter(single, -np.inf), single).astype(float)


def _forest(trees: Sequence[_Nodes], turns: int, averaged: bool) -> Forest:
    columns, limits, children, values = map(np.concatenate, zip(*trees, strict=True))
    sizes = [len(tree[0]) for tree in trees]
    levels = [np.cumsum([0, *sizes[:-1]])]
    children += levels[0].repeat(sizes)[:, None]
    while len(levels[-1]):
        levels.append(children[levels[-1][columns[levels[-1]] >= 0]].ravel())
    order = np.concatenate(levels)
    splits, leaves = order[columns[order] >= 0], order[columns[order] < 0]
    kept = columns[order].astype(np.int32), limits[splits], values[leaves]
    return Forest(len(trees), int(turns), averaged, *kept)
