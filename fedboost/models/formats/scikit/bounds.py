"""Checks on a loaded model's trees and splines.

scikit-learn and SciPy read those in C with no bounds checks, so damage could crash the process.
The trees' classes are private, and `tests/test_internals.py` watches them.
"""

from typing import Any

import numpy as np
from scipy.interpolate import BSpline
from sklearn.ensemble import BaseEnsemble
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.neighbors import BallTree, KDTree
from sklearn.tree._tree import Tree

from fedboost.base.errors import FedBoostError
from fedboost.models.inspection import Owners, objects_in


def check_bounds(model: Any) -> None:
    """Raise if some part of a model points outside its own arrays."""
    for part, owners in objects_in(model):
        if isinstance(part, BSpline):
            BSpline(part.t, part.c, part.k)  # raises unless they fit each other
        elif not _sound(part, owners):
            raise FedBoostError("it holds a damaged tree")


def _sound(part: Any, owners: Owners) -> bool:
    if isinstance(part, Tree):
        if part.node_count != part.capacity:
            return False
        inner = part.children_left != -1
        return _leads_down(inner, part.children_left, part.children_right, part.feature, owners)
    if isinstance(part, TreePredictor):
        nodes = part.nodes
        inner = nodes["is_leaf"] == 0
        sets = nodes["bitset_idx"][inner & (nodes["is_categorical"] != 0)]
        known = bool((sets < len(part.raw_left_cat_bitsets)).all())
        return known and _leads_down(
            inner, nodes["left"], nodes["right"], nodes["feature_idx"], owners
        )
    if isinstance(part, KDTree | BallTree):
        rows, order, nodes, boxes = part.get_arrays()
        return (
            boxes.shape == (1 + isinstance(part, KDTree), len(nodes), rows.shape[1])
            and _below(order, len(rows))
            and _below(np.append(nodes["idx_start"], nodes["idx_end"]), len(order) + 1)
            and _below(2 * np.flatnonzero(nodes["is_leaf"] == 0) + 2, len(nodes))
        )
    return True


def _leads_down(inner: Any, left: Any, right: Any, feature: Any, owners: Owners) -> bool:
    """Say whether each split reads a column that exists, and leads to later nodes."""
    # An ensemble checks the width of X once, for all the trees that it holds directly.
    checkers = [*owners[-1:], *(each for each in owners[-2:-1] if isinstance(each, BaseEnsemble))]
    width = min((vars(each).get("n_features_in_", 0) for each in checkers), default=0)
    children = np.stack([left[inner], right[inner]])
    later = len(inner) > 0 and bool((children > np.flatnonzero(inner)).all())
    return later and _below(children, len(inner)) and _below(feature[inner], width)


def _below(places: Any, limit: int) -> bool:
    return bool(((places >= 0) & (places < limit)).all())
