"""Any predictor's trees, restated on raw columns, as one node of the graph.

A predictor's preprocessing is never run there. Each split is asked instead where it sends each
category, and which is the greatest number that it sends left.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from onnx import numpy_helper

from fedboost.core.arrays import Flags, Floats, Ints
from fedboost.models.export.graph import ML, TABLE, Graph
from fedboost.models.export.layout import MISSING, OTHER

_LARGEST = np.float64(np.finfo(float).max).view(np.int64)
# The attributes of ONNX's TreeEnsembleRegressor, in the order of a node's row and of a leaf's.
_NODE_FIELDS = (
    "treeids",
    "nodeids",
    "modes",
    "featureids",
    "values_as_tensor",
    "missing_value_tracks_true",
    "truenodeids",
    "falsenodeids",
)
_LEAF_FIELDS = ("treeids", "nodeids", "ids", "weights_as_tensor")


@dataclass(frozen=True)
class Term:
    """What a split looks at: a function of one field. Of a number, it must never decrease."""

    field: int
    of: Callable[[Floats], Any]
    codes: Floats | None = None  # of a field of numbers that it takes as categories


@dataclass(frozen=True)
class Branches:
    """A forest of any predictor, with a function that says how its splits decide."""

    terms: Sequence[Term]
    roots: Any  # (trees,)
    first_outputs: Any  # (trees,): where each one's values are added
    looks_at: Any  # (nodes,): a term, or -1 for a leaf
    children: Any  # (nodes, 2)
    values: Floats  # (nodes, outputs of a tree)
    goes_right: Callable[[Ints, Any], Flags]  # for nodes and their term's values, broadcast


class _Test(NamedTuple):
    """A split, restated on a raw field."""

    field: int
    mode: str
    values: list[float]  # it holds if it does for any of them,
    gap: bool  # and whether it does for a missing number
    side: int  # where a row then goes


def add_trees(graph: Graph, forests: Sequence[tuple[Branches, int]], outputs: int) -> str:
    """Add the sums of all leaves, of shape (rows, outputs). Each forest names its first output."""
    nodes: list[list[Any]] = []
    leaves: list[tuple[int, int, int, float]] = []
    trees = 0
    for forest, first in forests:
        tests = _tests(graph, forest)
        for root, output in zip(forest.roots, forest.first_outputs, strict=True):
            own, ends = _tree(forest, tests, int(root))
            nodes += [[trees, at, *node] for at, node in enumerate(own)]
            for at, leaf in ends:
                values = enumerate(forest.values[leaf].tolist(), first + int(output))
                leaves += [(trees, at, target, value) for target, value in values]
            trees += 1
    attributes = _attributes("nodes", _NODE_FIELDS, nodes)
    attributes |= _attributes("target", _LEAF_FIELDS, leaves)
    sums = graph.add("TreeEnsembleRegressor", TABLE, domain=ML, n_targets=outputs, **attributes)
    return graph.doubles(sums)


def _attributes(prefix: str, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """Turn rows into the operator's attributes, one for each column. Only tensors hold doubles."""
    found: dict[str, Any] = {}
    for name, values in zip(names, zip(*rows, strict=True), strict=True):
        if name.endswith("tensor"):
            found[f"{prefix}_{name}"] = numpy_helper.from_array(np.array(values, float))
        else:
            found[f"{prefix}_{name}"] = values
    return found


def _tree(
    forest: Branches, tests: dict[int, _Test], root: int
) -> tuple[list[list[Any]], list[tuple[int, int]]]:
    """Return a tree's nodes, and its leaves' new and old numbers.

    A split on a set of values becomes a chain of tests.
    """
    nodes: list[list[Any]] = []
    ends: list[tuple[int, int]] = []

    def written(node: int) -> int:
        start = len(nodes)
        test = tests.get(node)
        if test is None:
            nodes.append(["LEAF", 0, 0.0, 0, 0, 0])
            ends.append((start, node))
            return start
        chain = [[test.mode, test.field, value, int(test.gap)] for value in test.values]
        nodes.extend(chain)
        otherwise = written(int(forest.children[node, 1 - test.side]))
        then = written(int(forest.children[node, test.side])) if chain else 0
        for at, link in enumerate(chain, 1):
            link += [then, start + at if at < len(chain) else otherwise]
        return start

    written(root)
    return nodes, ends


def _tests(graph: Graph, forest: Branches) -> dict[int, _Test]:
    """Restate each split on its raw field, and return the tests by node."""
    by_term = defaultdict(list)
    for node in np.flatnonzero(forest.looks_at >= 0).tolist():
        by_term[forest.looks_at[node]].append(node)
    tests: dict[int, _Test] = {}
    for at, nodes in by_term.items():
        term = forest.terms[at]
        has_codes = graph.layout.fields[term.field].is_category or term.codes is not None
        restate = _tests_of_codes if has_codes else _tests_of_numbers
        with np.errstate(all="ignore"):
            tests.update(zip(nodes, restate(graph, forest, np.array(nodes), term), strict=True))
    return tests


def _tests_of_numbers(graph: Graph, forest: Branches, splits: Ints, term: Term) -> list[_Test]:
    gaps_right = forest.goes_right(splits, term.of(np.array([np.nan])))
    limits = _greatest_left(forest, splits, term).tolist()
    graph.limits[term.field] += limits
    return [
        _Test(term.field, "BRANCH_LEQ", [limit], gap=not gap_right, side=0)
        for limit, gap_right in zip(limits, gaps_right, strict=True)
    ]


def _tests_of_codes(graph: Graph, forest: Branches, splits: Ints, term: Term) -> list[_Test]:
    """Return tests for the codes that go the other way than a new category does."""
    field = graph.layout.fields[term.field]
    if field.is_category:
        codes = np.array(sorted({MISSING, *field.categories}), float)
    else:
        codes = np.asarray(term.codes)
        graph.codes[term.field] += codes.tolist()
    gaps_right = forest.goes_right(splits, term.of(np.array([np.nan])))
    seen, places = np.unique(term.of(np.append(codes, OTHER)), return_inverse=True)
    sides = forest.goes_right(splits[:, None], seen[None])
    tests = []
    for side, gap_right in zip(sides, gaps_right, strict=True):
        usual = side[places[-1]]
        unusual = codes[side[places[:-1]] != usual].tolist()
        graph.told_apart.update(unusual)
        is_gap_unusual = bool(gap_right != usual and not field.is_category)
        if is_gap_unusual and not unusual:
            unusual = [np.inf]  # a test that only a gap passes
        tests.append(_Test(term.field, "BRANCH_EQ", unusual, is_gap_unusual, int(not usual)))
    return tests


def _greatest_left(forest: Branches, splits: Ints, term: Term) -> Floats:
    """Return the greatest number that each split sends left.

    It bisects the range of all doubles, which are in the order of their bits, so it is exact.
    """

    def number(rank: Ints) -> Floats:
        return np.asarray(np.copysign(np.abs(rank).view(float), rank))

    low = np.full(len(splits), -_LARGEST - 1)
    high = np.full(len(splits), _LARGEST + 1)
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)  # their sum would overflow
        right = forest.goes_right(splits, term.of(number(middle))) & (middle > low)
        low = np.where(right, low, middle)
        high = np.where(right, middle, high)
    return number(low)
