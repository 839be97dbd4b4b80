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
from fedboost.models.export.sample import MISSING, OTHER

_LARGEST = np.float64(np.finfo(float).max).view(np.int64)


@dataclass(frozen=True)
class Term:
    """What a split looks at: a function of one field. Of a number, it must never decrease."""

    field: int
    of: Callable[[Floats], Any]
    codes: Floats | None = None  # of a field of numbers that it takes as categories


@dataclass(frozen=True)
class Branches:
    terms: Sequence[Term]
    roots: Any  # (trees,)
    first_outputs: Any  # (trees,): where each one's values are added
    looks_at: Any  # (nodes,): a term, or -1 for a leaf
    children: Any  # (nodes, 2)
    values: Floats  # (nodes, outputs of a tree)
    goes_right: Callable[[Ints, Any], Flags]  # for nodes and their term's values, broadcast


class _Test(NamedTuple):
    field: int
    mode: str
    values: list[float]  # it holds if it does for any of them,
    gap: bool  # and whether it does for a missing number
    side: int  # where a row then goes


def add_trees(graph: Graph, forests: Sequence[tuple[Branches, int]], outputs: int) -> str:
    """The sums of all leaves, shape (rows, outputs). Each forest comes with its first output."""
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
    names = "treeids nodeids modes featureids values_as_tensor missing_value_tracks_true"
    names += " truenodeids falsenodeids"
    found = _named("nodes", names, nodes)
    found |= _named("target", "treeids nodeids ids weights_as_tensor", leaves)
    sums = graph.add("TreeEnsembleRegressor", TABLE, domain=ML, n_targets=outputs, **found)
    return graph.doubles(sums)


def _named(prefix: str, names: str, rows: Sequence[Sequence[Any]]) -> dict[str, Any]:
    found = {}
    for name, values in zip(names.split(), zip(*rows, strict=True), strict=True):
        precise = name.endswith("tensor") and numpy_helper.from_array(np.array(values, float))
        found[f"{prefix}_{name}"] = precise or values
    return found


def _tree(
    forest: Branches, tests: dict[int, _Test], root: int
) -> tuple[list[list[Any]], list[tuple[int, int]]]:
    """Its nodes, and its leaves' new and old numbers. A set of values is a chain of tests."""
    nodes: list[list[Any]] = []
    ends: list[tuple[int, int]] = []

    def written(node: int) -> int:
        start = len(nodes)
        if (test := tests.get(node)) is None:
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
    by_term, tests = defaultdict(list), dict[int, _Test]()
    for node in np.flatnonzero(forest.looks_at >= 0).tolist():
        by_term[forest.looks_at[node]].append(node)
    for at, listed in by_term.items():
        term, splits = forest.terms[at], np.array(listed)
        field, codes = graph.sample.fields[term.field], term.codes
        if field.is_category:
            codes = np.array(sorted({MISSING, *field.categories}), float)
        with np.errstate(all="ignore"):
            gaps = forest.goes_right(splits, term.of(np.array([np.nan])))
            if codes is None:
                limits = _greatest_left(forest, splits, term).tolist()
                graph.limits[term.field] += limits
                for node, limit, gap in zip(listed, limits, gaps, strict=True):
                    tests[node] = _Test(term.field, "BRANCH_LEQ", [limit], not gap, 0)
                continue
            if not field.is_category:
                graph.codes[term.field] += codes.tolist()
            seen, places = np.unique(term.of(np.append(codes, OTHER)), return_inverse=True)
            sides = forest.goes_right(splits[:, None], seen[None])
        for node, side, gap in zip(listed, sides, gaps, strict=True):
            usual = side[places[-1]]
            unusual = codes[side[places[:-1]] != usual].tolist()
            gap = bool(gap != usual and not field.is_category)
            graph.told_apart.update(unusual)
            values = unusual or [np.inf] * gap
            tests[node] = _Test(term.field, "BRANCH_EQ", values, gap, int(not usual))
    return tests


def _greatest_left(forest: Branches, splits: Ints, term: Term) -> Floats:
    """By halving the range of all doubles, which are in the order of their bits. Hence exact."""

    def number(rank: Ints) -> Floats:
        return np.asarray(np.copysign(np.abs(rank).view(float), rank))

    low, high = np.full(len(splits), -_LARGEST - 1), np.full(len(splits), _LARGEST + 1)
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        right = forest.goes_right(splits, term.of(number(middle))) & (middle > low)
        low, high = np.where(right, low, middle), np.where(right, middle, high)
    return number(low)
