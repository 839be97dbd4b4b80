"""What keeps a contributed model from standing for single rows.

Some of the parts of scikit-learn that are read here are private. A change in them could let a
model through unnoticed, so `tests/test_internals.py` watches them.

The rules are listed in docs/reference/what-leaves-a-site.md.
"""

import math
import re
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor
from sklearn.ensemble._bagging import BaseBagging
from sklearn.ensemble._forest import BaseForest
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.tree import DecisionTreeClassifier
from sklearn.tree._tree import Tree
from sklearn.utils.validation import has_fit_parameter

from fedboost.base.errors import FedBoostError
from fedboost.models.inspection import Owners, library_of, objects_in
from fedboost.models.predictors.boosters.of_catboost import empty_thin_leaves, leaf_sizes

FEWEST_ROWS = 5  # behind a leaf, a category or a statistic
# scikit-learn's name for the rows of a leaf, and LightGBM's.
_LEAF_SIZE = ("min_samples_leaf", "min_child_samples", "min_data_in_leaf", "min_data")
# Attributes that hold rows, or something for each row.
_KEEP_ROWS = {
    "X_",
    "X_fit_",
    "X_thresholds_",
    "X_train_",
    "_fit_X",
    "_x_scores",
    "cluster_centers_indices_",
    "component_indices_",
    "embedding_",
    "encodings_",
    "oob_decision_function_",
    "oob_prediction_",
    "support_vectors_",
}
# XGBoost records a leaf's curvature, not its rows. The most that one row adds, by objective:
_CURVATURE = {
    "squarederror": 1.0,
    "absoluteerror": 1.0,
    "quantileerror": 1.0,
    "pseudohubererror": 1.0,
    "logistic": 0.25,
    "softprob": 0.5,
    "softmax": 0.5,
}
_CHATTER = {"verbose", "verbosity", "silent", "logging_level", "verbose_eval"}


def restrain(model: Any, rows: int) -> None:
    """Set an unfitted model, and those inside it, to keep enough rows in each leaf."""
    for each in _estimators(model):
        if isinstance(each, BaseBagging):
            each.estimator = each._get_estimator()
        elif isinstance(each, AdaBoostClassifier) and each.estimator is None:
            each.estimator = DecisionTreeClassifier(max_depth=1)
    for each in _estimators(model):
        each.set_params(**_restraints(each, rows), **_quiet_settings(each))


def _restraints(estimator: Any, rows: int) -> dict[str, Any]:
    """Return the settings that keep one estimator's leaves large, and its rows out of it."""
    settings = estimator.get_params(deep=False)
    changes: dict[str, Any] = {}
    for name in _LEAF_SIZE:
        size = settings.get(name)
        if size is not None:
            changes[name] = max(math.ceil(size * rows if size < 1 else size), FEWEST_ROWS)
    if "min_child_weight" in settings and settings.get("booster") != "gblinear":
        # XGBoost and LightGBM go by curvature, of which a row adds at most this.
        most = (0.5 if hasattr(estimator, "predict_proba") else 1.0) * _heaviest(estimator)
        changes["min_child_weight"] = max(estimator.min_child_weight or 0, FEWEST_ROWS * most)
    if settings.get("oob_score"):
        changes["oob_score"] = False
    if isinstance(estimator, BaseBagging) and _repeats_rows(estimator):
        changes["bootstrap"] = False
        changes["max_samples"] = estimator.max_samples or 1 - 1 / math.e  # as many as it would draw
    return changes


def _quiet_settings(estimator: Any) -> dict[str, Any]:
    """Return the settings that keep a booster from printing, and from writing where it runs."""
    is_chosen = estimator.get_params(deep=False).keys() & _CHATTER
    changes: dict[str, Any] = {}
    if library_of(estimator) == "catboost":
        changes["allow_writing_files"] = False
        changes["thread_count"] = 1
        if not is_chosen:
            changes["silent"] = True
    elif library_of(estimator) == "lightgbm" and not is_chosen:
        changes["verbose"] = -1
    return changes


def without_rare_values(X: Any) -> Any:
    """Empty the columns that too few rows fill, since their statistics would be those rows."""
    filled = np.asarray(pd.notna(X).sum(axis=0))
    rare = (filled > 0) & (filled < FEWEST_ROWS)
    if not rare.any():
        return X
    if isinstance(X, pd.DataFrame):
        return X.mask(np.broadcast_to(rare, X.shape))
    return np.where(rare, np.nan, X)


def drop_thin_trees(model: Any) -> None:
    """Drop a forest's trees that drew too few rows for even one leaf, as at a small site."""
    for forest in [part for part, _ in objects_in(model) if isinstance(part, BaseForest)]:
        trees = getattr(forest, "estimators_", ())
        kept = [tree for tree in trees if tree.tree_.n_node_samples[0] >= FEWEST_ROWS]
        if 0 < len(kept) < len(trees):
            forest.estimators_ = kept
            forest.n_estimators = len(kept)


def empty_catboost_leaves(model: Any) -> None:
    """Empty the leaves of too few rows in each CatBoost model inside a fitted model."""
    for part in [part for part, _ in objects_in(model) if _is_catboost(part)]:
        if not part.get_cat_feature_indices():  # otherwise it is refused
            empty_thin_leaves(part, FEWEST_ROWS)


def refuse_if_revealing(model: Any, rows: int | None = None, y: Any = None) -> None:
    """Raise unless a fitted model may leave the client. `rows` and `y` fitted it, if known."""
    for part, owners in objects_in(model):
        problem = _what_it_reveals(part, owners, rows, y)
        if problem is None:
            continue
        kind = type(part if hasattr(part, "get_params") or not owners else owners[-1]).__name__
        kind = {"XgBoostModel": "XGBoost model", "LightGbmModel": "LightGBM model"}.get(kind, kind)
        article = "an" if kind[0] in "AEIOUX" else "a"
        raise FedBoostError(f"{article} {kind} {problem}, so it may not leave")


def _what_it_reveals(part: Any, owners: Owners, rows: int | None, y: Any) -> str | None:
    held = getattr(part, "__dict__", {})
    if _KEEP_ROWS.intersection(held) or type(part).__name__ == "KernelDensity":
        return "holds its rows"
    if _is_catboost(part) and part.get_cat_feature_indices():
        return "with categorical features holds the targets' sum for even a rare category"
    leaf = _smallest_leaf(part, owners)
    if leaf is None:
        return "cannot show how many rows its leaves have"
    if leaf < FEWEST_ROWS:
        return f"has a leaf of under {FEWEST_ROWS} rows"
    if _smallest_group(held, rows, y) < FEWEST_ROWS:
        return f"holds a statistic of under {FEWEST_ROWS} rows"
    return None


def _is_catboost(part: Any) -> bool:
    return library_of(part) == "catboost" and hasattr(part, "get_leaf_weights")


def _estimators(model: Any) -> list[Any]:
    inside = (model, *model.get_params().values())
    return [each for each in inside if hasattr(each, "get_params") and not isinstance(each, type)]


def _repeats_rows(part: Any) -> bool:
    """Say whether it fits trees on copies of rows, which they count as different rows."""
    if isinstance(part, BaseBagging):
        if not part.bootstrap or has_fit_parameter(part._get_estimator(), "sample_weight"):
            return False
    elif not isinstance(part, AdaBoostRegressor):
        return False
    names = _LEAF_SIZE if part.estimator is None else part.estimator.get_params()
    return any(name.endswith((*_LEAF_SIZE, "min_child_weight")) for name in names)


def _heaviest(boosted: Any) -> float:
    """Return the largest weight that a booster gives to a row."""
    return max(1.0, float(getattr(boosted, "scale_pos_weight", None) or 1))


def _smallest_leaf(part: Any, owners: Owners) -> float | None:
    """Return the fewest different rows that a leaf may have, or None if the model does not tell."""
    if isinstance(part, Tree):
        return float(part.n_node_samples.min())
    if isinstance(part, TreePredictor):
        return float(part.nodes["count"].min())
    if _is_catboost(part):
        sizes = leaf_sizes(part)
        return float(min(filter(None, sizes), default=math.inf)) if len(sizes) else None
    if _repeats_rows(part):
        return None
    if library_of(part) == "lightgbm" and hasattr(part, "model_to_string"):
        counts = " ".join(re.findall(r"^leaf_count=(.*)", part.model_to_string(), re.MULTILINE))
        return min(map(float, counts.split()), default=math.inf)
    if library_of(part) == "xgboost" and hasattr(part, "get_dump"):
        # A tree that never split has all the rows; its one leaf is not indented.
        covers = re.findall(r"\t\d+:leaf=.*cover=(.*)", "".join(part.get_dump(with_stats=True)))
        if covers:
            objective = str(getattr(owners[-1], "objective", "")).rpartition(":")[2]
            if objective not in _CURVATURE:
                return None
            rows = min(map(float, covers)) / _CURVATURE[objective] / _heaviest(owners[-1])
            return math.ceil(rows - 1e-3)
    return math.inf


def _smallest_group(held: dict[str, Any], rows: int | None, y: Any) -> float:
    """Return the fewest rows behind a mean or a quantile: of a column, a label or a cluster."""
    sizes = [held[name] for name in ("n_samples_seen_", "class_count_") if name in held]
    if "cluster_centers_" in held and "labels_" in held:
        sizes.append(np.unique(held["labels_"], return_counts=True)[1])
    if "quantiles_" in held:
        sizes.append((rows or 1) / len(held["quantiles_"]))
    if y is not None and "classes_" in held and held.keys() & {"means_", "centroids_"}:
        sizes.append(np.unique(y, return_counts=True)[1])
    if rows and held.keys() >= {"means_", "weights_"}:
        sizes.append(np.round(rows * held["weights_"], 3))
    return min((size for each in sizes for size in np.ravel(each) if size > 0), default=math.inf)
