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
from fedboost.models.export.of_arrays import prepared_terms
from fedboost.models.export.sample import Field, Sample
from fedboost.models.export.summand import Link, Summand
from fedboost.models.export.trees import Branches, Term
from fedboost.models.predictors.boosters.booster import Booster
from fedboost.models.predictors.boosters.of_catboost import written

_LOGISTIC = re.compile(r"(binary|reg):logistic|binary sigmoid:.*|cross_entropy")
_LOGARITHMIC = re.compile("poisson|gamma|tweedie")


@dataclass(frozen=True)
class _Fork:
    term: int
    limit: float  # greater values go right,
    codes: Sequence[int] | None  # or these do
    gap_right: bool
    left: "_Node"
    right: "_Node"


_Node = _Fork | list[float]
_Described = tuple[list[tuple[_Node, int]], Summand]  # trees, each with its first output


def of_booster(model: Any, sample: Sample, fields: Sequence[int]) -> Summand:
    if model.notes.missing is not None:
        raise FedBoostError(f"it takes {model.notes.missing:g} for a missing value")
    library = model.notes.library
    trees, summand = {"xgboost": _xgboost, "lightgbm": _lightgbm, "catboost": _catboost}[library](
        model
    )
    nodes, children = [root for root, _ in trees], []
    for node in nodes:  # which grows meanwhile
        children.append([len(nodes), len(nodes) + 1])
        nodes += [node.left, node.right] if isinstance(node, _Fork) else []
    splits = {at: node for at, node in enumerate(nodes) if isinstance(node, _Fork)}
    if model.preparation is None:
        terms = [_raw_term(model, at, field, sample, splits) for at, field in enumerate(fields)]
    else:
        terms = prepared_terms(model.preparation, fields)
    none = 0 * np.array(nodes[-1])
    forest = Branches(
        terms,
        range(len(trees)),
        [output for _, output in trees],
        np.array([splits[at].term if at in splits else -1 for at in range(len(nodes))]),
        np.array(children),
        np.array([none if at in splits else node for at, node in enumerate(nodes)]),
        _router(splits, len(nodes), float if library == "lightgbm" else np.float32),
    )
    return replace(summand, classes=model.classes_, forests=[forest])


def _raw_term(
    model: Booster, at: int, field: int, sample: Sample, splits: dict[int, _Fork]
) -> Term:
    codes: Any = None
    if at in model.categories:
        codes = pd.to_numeric(pd.Series(model.categories[at]), "coerce").dropna()
    elif listed := [each.codes for each in splits.values() if each.term == at and each.codes]:
        codes = np.concatenate(listed)
    seen = partial(_coded, model, at, sample.fields[field])
    return Term(field, seen, None if codes is None else np.unique(codes).astype(float))


def _coded(model: Booster, at: int, field: Field, numbers: Floats) -> Floats:
    if field.is_category or at in model.categories:
        return model.coded(at, field.raw(numbers))
    return numbers


def _router(splits: dict[int, _Fork], count: int, precision: Any) -> Callable[[Ints, Any], Any]:
    limits, gaps, coded = np.zeros(count), np.zeros(count, bool), np.zeros(count, bool)
    pairs = [code * count + at for at, each in splits.items() for code in each.codes or ()]
    for at, each in splits.items():
        limits[at], gaps[at], coded[at] = each.limit, each.gap_right, each.codes is not None

    def goes_right(nodes: Ints, seen: Any) -> Any:
        right = seen.astype(precision) > limits[nodes]
        if coded[nodes].any():
            right = np.where(coded[nodes], np.isin(seen * count + nodes, pairs), right)
        return np.where(np.isnan(seen), gaps[nodes], right)

    return goes_right


def _link(model: Any) -> Link:
    if model.outcomes or _LOGISTIC.fullmatch(getattr(model, "objective", "")):
        return "log odds"
    logarithmic = getattr(model, "exponential", None) or _LOGARITHMIC.search(
        getattr(model, "objective", "")
    )
    return "logarithm" if logarithmic else "direct"


def _xgboost(model: Any) -> _Described:
    booster = model.booster[: model.rounds] if model.rounds else model.booster
    described = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    if described["name"] != "gbtree":
        raise FedBoostError(f"it is XGBoost's {described['name']}, not its gbtree")

    def node(tree: dict[str, Any], at: int) -> _Node:
        value, codes = np.float32(tree["split_conditions"][at]), None
        if (left := tree["left_children"][at]) < 0:
            return [float(value)]
        if tree["split_type"][at]:
            place = tree["categories_nodes"].index(at)
            start = tree["categories_segments"][place]
            codes = tree["categories"][start : start + tree["categories_sizes"][place]]
        limit, gap = float(np.nextafter(value, -np.inf)), not tree["default_left"][at]
        sides = node(tree, left), node(tree, tree["right_children"][at])
        return _Fork(tree["split_indices"][at], limit, codes, gap, *sides)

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
        term, limit = one["split_feature"], one["threshold"]
        left, right = node(one["left_child"]), node(one["right_child"])
        if one["decision_type"] == "==":  # its codes go left, and a missing one never does
            return _Fork(term, 0, [int(code) for code in limit.split("||")], False, right, left)
        if one["missing_type"] == "Zero":
            raise FedBoostError("it takes 0 for a missing value")
        gap = limit < 0 if one["missing_type"] == "None" else not one["default_left"]
        return _Fork(term, limit, None, gap, left, right)

    turns, listed = described["num_tree_per_iteration"], described["tree_info"]
    trees = [(node(tree["tree_structure"]), at % turns) for at, tree in enumerate(listed)]
    steepness = re.search(r"^binary sigmoid:(\S+)", model.objective)
    scale = float(steepness[1]) if steepness else 1.0
    scale /= len(trees) / turns if described["average_output"] else 1
    return trees, Summand(np.zeros(turns), _link(model), scale=scale)


def _catboost(model: Any) -> _Described:
    if model.categorical:
        raise FedBoostError("only CatBoost can work out its statistics of categories")
    if "oblivious_trees" not in (described := json.loads(written(model.booster, "json"))):
        raise FedBoostError("its trees are not CatBoost's symmetric ones")
    features, (scale, base) = (
        described["features_info"]["float_features"],
        described["scale_and_bias"],
    )

    def node(splits: list[Any], values: Any) -> _Node:
        if not splits:
            return list(values[0])
        at, border = splits[-1]["float_feature_index"], float(np.float32(splits[-1]["border"]))
        left, right = (node(splits[:-1], half) for half in np.split(values, 2))
        return _Fork(at, border, None, features[at]["nan_value_treatment"] == "AsTrue", left, right)

    trees = []
    for tree in described["oblivious_trees"]:
        splits = tree["splits"] or []
        trees.append((node(splits, np.reshape(tree["leaf_values"], (2 ** len(splits), -1))), 0))
    return trees, Summand(np.array(base, float), _link(model), scale=scale)
