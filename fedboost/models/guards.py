"""What keeps a contributed model from standing for single rows. See docs/privacy.md."""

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
from fedboost.models.parts import Owners, library_of, parts
from fedboost.models.predictors.boosters.of_catboost import empty_thin_leaves, leaf_sizes

FEWEST_ROWS = 5  # behind a leaf, a category or a statistic
# scikit-learn's name for the rows of a leaf, and LightGBM's.
_LEAF_SIZE = ("min_samples_leaf", "min_child_samples", "min_data_in_leaf", "min_data")
# Attributes that hold rows, or something for each row.
_KEEP_ROWS = {"_fit_X", "support_vectors_", "X_train_", "X_fit_", "X_", "_x_scores", "embedding_"}
_KEEP_ROWS |= {"component_indices_", "cluster_centers_indices_", "X_thresholds_", "encodings_"}
_KEEP_ROWS |= {"oob_prediction_", "oob_decision_function_"}
# XGBoost records a leaf's curvature, not its rows. The most that one row adds, by objective:
_CURVATURE = dict.fromkeys(("squarederror", "absoluteerror", "quantileerror"), 1.0)
_CURVATURE |= {"pseudohubererror": 1.0, "logistic": 0.25, "softprob": 0.5, "softmax": 0.5}
_CHATTER = {"verbose", "verbosity", "silent", "logging_level", "verbose_eval"}


def restrain(model: Any, rows: int) -> None:
    """Set an unfitted model, and those inside it, to keep enough rows in each leaf."""
    for each in _estimators(model):
        if isinstance(each, BaseBagging):
            each.estimator = each._get_estimator()
        elif isinstance(each, AdaBoostClassifier) and each.estimator is None:
            each.estimator = DecisionTreeClassifier(max_depth=1)
    for each in _estimators(model):
        settings = each.get_params(deep=False)
        changes: dict[str, Any] = {}
        for name in _LEAF_SIZE:
            if (size := settings.get(name)) is not None:
                changes[name] = max(math.ceil(size * rows if size < 1 else size), FEWEST_ROWS)
        if "min_child_weight" in settings and settings.get("booster") != "gblinear":
            # XGBoost and LightGBM go by curvature, of which a row adds at most this.
            most = (0.5 if hasattr(each, "predict_proba") else 1.0) * _heaviest(each)
            changes["min_child_weight"] = max(each.min_child_weight or 0, FEWEST_ROWS * most)
        if library_of(each) == "catboost":  # or it writes a folder where it runs, and prints
            changes |= {"allow_writing_files": False, "thread_count": 1}
            changes |= {} if settings.keys() & _CHATTER else {"silent": True}
        elif library_of(each) == "lightgbm" and not settings.keys() & _CHATTER:
            changes["verbose"] = -1
        if settings.get("oob_score"):
            changes["oob_score"] = False
        if _repeats_rows(each) and isinstance(each, BaseBagging):
            changes["bootstrap"] = False
            changes["max_samples"] = each.max_samples or 1 - 1 / math.e  # as many as it would draw
        each.set_params(**changes)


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
    """At a small site, a forest's tree may have drawn too few different rows for even one leaf."""
    for forest in [part for part, _ in parts(model) if isinstance(part, BaseForest)]:
        trees = getattr(forest, "estimators_", ())
        kept = [tree for tree in trees if tree.tree_.n_node_samples[0] >= FEWEST_ROWS]
        if 0 < len(kept) < len(trees):
            forest.estimators_, forest.n_estimators = kept, len(kept)


def empty_catboost_leaves(model: Any) -> None:
    for part in [part for part, _ in parts(model) if _is_catboost(part)]:
        if not part.get_cat_feature_indices():  # otherwise it is refused
            empty_thin_leaves(part, FEWEST_ROWS)


def refuse_if_revealing(model: Any, rows: int | None = None, y: Any = None) -> None:
    """Raise unless a fitted model may leave the client. `rows` and `y` fitted it, if known."""
    for part, owners in parts(model):
        held = getattr(part, "__dict__", {})
        if _KEEP_ROWS.intersection(held) or type(part).__name__ == "KernelDensity":
            problem = "holds its rows"
        elif _is_catboost(part) and part.get_cat_feature_indices():
            problem = "with categorical features holds the targets' sum for even a rare category"
        elif (leaf := _smallest_leaf(part, owners)) is None:
            problem = "cannot show how many rows its leaves have"
        elif leaf < FEWEST_ROWS:
            problem = f"has a leaf of under {FEWEST_ROWS} rows"
        elif _smallest_group(held, rows, y) < FEWEST_ROWS:
            problem = f"holds a statistic of under {FEWEST_ROWS} rows"
        else:
            continue
        kind = type(part if hasattr(part, "get_params") or not owners else owners[-1]).__name__
        kind = {"XgBoostModel": "XGBoost model", "LightGbmModel": "LightGBM model"}.get(kind, kind)
        article = "an" if kind[0] in "AEIOUX" else "a"
        raise FedBoostError(f"{article} {kind} {problem}, so it may not leave")


def _is_catboost(part: Any) -> bool:
    return library_of(part) == "catboost" and hasattr(part, "get_leaf_weights")


def _estimators(model: Any) -> list[Any]:
    inside = (model, *model.get_params().values())
    return [each for each in inside if hasattr(each, "get_params") and not isinstance(each, type)]


def _repeats_rows(part: Any) -> bool:
    """Whether it fits trees on copies of rows, which they count as different rows."""
    if isinstance(part, BaseBagging):
        if not part.bootstrap or has_fit_parameter(part._get_estimator(), "sample_weight"):
            return False
    elif not isinstance(part, AdaBoostRegressor):
        return False
    names = _LEAF_SIZE if part.estimator is None else part.estimator.get_params()
    return any(name.endswith((*_LEAF_SIZE, "min_child_weight")) for name in names)


def _heaviest(boosted: Any) -> float:
    return max(1.0, float(getattr(boosted, "scale_pos_weight", None) or 1))


def _smallest_leaf(part: Any, owners: Owners) -> float | None:
    """The fewest different rows that a leaf may have, or None if the model does not tell."""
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
        most = _CURVATURE.get(str(getattr(owners[-1], "objective", "")).rpartition(":")[2])
        if covers:
            return most and math.ceil(min(map(float, covers)) / most / _heaviest(owners[-1]) - 1e-3)
    return math.inf


def _smallest_group(held: dict[str, Any], rows: int | None, y: Any) -> float:
    """The fewest rows behind a mean or a quantile: of a column, a label or a cluster."""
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
