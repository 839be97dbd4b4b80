"""The trees of XGBoost, LightGBM and CatBoost, from each library's own description of them."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats, Ints
from fedboost.core.families.supervised import Link
from fedboost.models.export.layout import Field, Layout
from fedboost.models.export.of_arrays import prepared_terms
from fedboost.models.export.summand import Summand
from fedboost.models.export.trees import Branches, Term
from fedboost.models.predictors.boosters.booster import Booster
from fedboost.models.predictors.boosters.of_catboost import written

_LOGISTIC = re.compile(r"(binary|reg):logistic|binary sigmoid:.*|cross_entropy")
_LOGARITHMIC = re.compile("poisson|gamma|tweedie")


@dataclass(frozen=True)
class _Fork:
    """A split of any of the three libraries. A leaf is a list of its values."""

    term: int
    limit: float  # greater values go right,
    codes: Sequence[int] | None  # or these do
    gap_right: bool
    left: "_Node"
    right: "_Node"


_Node = _Fork | list[float]
_Described = tuple[list[tuple[_Node, int]], Summand]  # trees, each with its first output


def of_booster(model: Any, layout: Layout, fields: Sequence[int]) -> Summand:
    if model.notes.missing is not None:
        raise FedBoostError(f"it takes {model.notes.missing:g} for a missing value")
    library = model.notes.library
    describe = {"xgboost": _xgboost, "lightgbm": _lightgbm, "catboost": _catboost}[library]
    trees, summand = describe(model)
    nodes = [root for root, _ in trees]
    children = []
    for node in nodes:  # which grows meanwhile, so that all are numbered level by level
        children.append([len(nodes), len(nodes) + 1])
        if isinstance(node, _Fork):
            nodes += [node.left, node.right]
    splits = {at: node for at, node in enumerate(nodes) if isinstance(node, _Fork)}
    if model.preparation is None:
        terms = [_raw_term(model, at, field, layout, splits) for at, field in enumerate(fields)]
    else:
        terms = prepared_terms(model.preparation, fields)
    no_values = 0 * np.array(nodes[-1])
    forest = Branches(
        terms=terms,
        roots=range(len(trees)),
        first_outputs=[output for _, output in trees],
        looks_at=np.array([splits[at].term if at in splits else -1 for at in range(len(nodes))]),
        children=np.array(children),
        values=np.array([no_values if at in splits else node for at, node in enumerate(nodes)]),
        goes_right=_router(splits, len(nodes), float if library == "lightgbm" else np.float32),
    )
    return replace(summand, classes=model.classes_, forests=[forest])


def _raw_term(
    model: Booster, at: int, field: int, layout: Layout, splits: dict[int, _Fork]
) -> Term:
    """Return the term for a column that the booster takes as it is."""
    codes: Any = None
    if at in model.categories:
        codes = pd.to_numeric(pd.Series(model.categories[at]), "coerce").dropna()
    elif listed := [each.codes for each in splits.values() if each.term == at and each.codes]:
        codes = np.concatenate(listed)
    seen = partial(_coded, model, at, layout.fields[field])
    return Term(field, seen, None if codes is None else np.unique(codes).astype(float))


def _coded(model: Booster, at: int, field: Field, numbers: Floats) -> Floats:
    if field.is_category or at in model.categories:
        return model.coded(at, field.raw(numbers))
    return numbers


def _router(splits: dict[int, _Fork], count: int, precision: Any) -> Callable[[Ints, Any], Any]:
    """Return `Branches.goes_right` for `count` nodes, which compare in that precision."""
    limits = np.zeros(count)
    gaps = np.zeros(count, bool)
    coded = np.zeros(count, bool)
    pairs = [code * count + at for at, each in splits.items() for code in each.codes or ()]
    for at, each in splits.items():
        limits[at] = each.limit
        gaps[at] = each.gap_right
        coded[at] = each.codes is not None

    def goes_right(nodes: Ints, seen: Any) -> Any:
        right = seen.astype(precision) > limits[nodes]
        if coded[nodes].any():
            right = np.where(coded[nodes], np.isin(seen * count + nodes, pairs), right)
        return np.where(np.isnan(seen), gaps[nodes], right)

    return goes_right


def _link(model: Any) -> Link:
    objective = getattr(model, "objective", "")
    if model.outcomes or _LOGISTIC.fullmatch(objective):
        return "log odds"
    if getattr(model, "exponential", False) or _LOGARITHMIC.search(objective):
        return "logarithm"
    return "direct"


def _xgboost(model: Any) -> _Described:
    booster = model.booster[: model.rounds] if model.rounds else model.booster
    described = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    if described["name"] != "gbtree":
        raise FedBoostError(f"it is XGBoost's {described['name']}, not its gbtree")

    def node(tree: dict[str, Any], at: int) -> _Node:
        value = np.float32(tree["split_conditions"][at])
        if tree["left_children"][at] < 0:
            return [float(value)]
        codes = None
        if tree["split_type"][at]:
            place = tree["categories_nodes"].index(at)
            start = tree["categories_segments"][place]
            codes = tree["categories"][start : start + tree["categories_sizes"][place]]
        return _Fork(
            term=tree["split_indices"][at],
            limit=float(np.nextafter(value, -np.inf)),  # XGBoost sends the value itself right
            codes=codes,
            gap_right=not tree["default_left"][at],
            left=node(tree, tree["left_children"][at]),
            right=node(tree, tree["right_children"][at]),
        )

    roots = [node(tree, 0) for tree in described["model"]["trees"]]
    trees = list(zip(roots, described["model"]["tree_info"], strict=True))
    # The base is what the trees do not account for, on a row with every value missing.
    base = model.run(np.full((1, model.n_features_in_), np.nan), margins=True)[0].astype(float)
    for at, output in trees:
        while isinstance(at, _Fork):
            at = at.right if at.gap_right else at.left
        base[output] -= at[0]
    return trees, Summand(base, _link(model))


def _lightgbm(model: Any) -> _Described:
    described = model.booster.dump_model()

    def node(one: dict[str, Any]) -> _Node:
        if "leaf_value" in one:
            return [one["leaf_value"]]
        term = one["split_feature"]
        limit = one["threshold"]
        left = node(one["left_child"])
        right = node(one["right_child"])
        if one["decision_type"] == "==":  # its codes go left, and a missing one never does
            return _Fork(term, 0, [int(code) for code in limit.split("||")], False, right, left)
        if one["missing_type"] == "Zero":
            raise FedBoostError("it takes 0 for a missing value")
        gap = limit < 0 if one["missing_type"] == "None" else not one["default_left"]
        return _Fork(term, limit, None, gap, left, right)

    turns = described["num_tree_per_iteration"]
    listed = described["tree_info"]
    trees = [(node(tree["tree_structure"]), at % turns) for at, tree in enumerate(listed)]
    steepness = re.search(r"^binary sigmoid:(\S+)", model.objective)
    scale = float(steepness[1]) if steepness else 1.0
    scale /= len(trees) / turns if described["average_output"] else 1
    return trees, Summand(np.zeros(turns), _link(model), scale=scale)


def _catboost(model: Any) -> _Described:
    if model.categorical:
        raise FedBoostError("only CatBoost can work out its statistics of categories")
    described = json.loads(written(model.booster, "json"))
    if "oblivious_trees" not in described:
        raise FedBoostError("its trees are not CatBoost's symmetric ones")
    features = described["features_info"]["float_features"]
    scale, base = described["scale_and_bias"]

    def node(splits: list[Any], values: Any) -> _Node:
        if not splits:
            return list(values[0])
        at = splits[-1]["float_feature_index"]
        border = float(np.float32(splits[-1]["border"]))
        left, right = (node(splits[:-1], half) for half in np.split(values, 2))
        return _Fork(at, border, None, features[at]["nan_value_treatment"] == "AsTrue", left, right)

    trees = []
    for tree in described["oblivious_trees"]:
        splits = tree["splits"] or []
        trees.append((node(splits, np.reshape(tree["leaf_values"], (2 ** len(splits), -1))), 0))
    return trees, Summand(np.array(base, float), _link(model), scale=scale)
