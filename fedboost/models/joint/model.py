"""A fitted joint model: plain arrays, and the average of five folds' margins."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedboost.base import codec
from fedboost.base.codec import Octets, Places, Singles, require, within
from fedboost.base.cores import in_threads
from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Flags, Floats, Ints
from fedboost.models.joint import kernels, linear
from fedboost.models.joint.bins import CELLS, Bins
from fedboost.models.joint.limits import FOLDS, MOST_DEPTH
from fedboost.models.joint.target import Target

FIRST_MARK = b"fedboost joint model 1\n"
MARK = b"fedboost joint model 2\n"  # its bins have surplus categories, or it names its task
_ROWS_AT_ONCE = 2**12


@dataclass(frozen=True)
class Trees:
    """Five forests. Nodes are numbered through all trees: first the splits, and then the leaves."""

    roots: Places  # (trees, folds)
    columns: Places  # (splits,)
    right: Octets  # (splits, 32): a bit for each cell that goes right
    children: Places  # (splits, 2)
    values: Singles  # (leaves, outputs)

    @classmethod
    def of_slots(
        cls, parents: Ints, is_split: Flags, columns: Ints, right: Octets, values: Singles
    ) -> "Trees":
        """Link trees that were grown in slots, as `layout` describes.

        `parents`, `is_split` and `values` have a row for each tree and fold. `columns` and `right`
        have one for each slot that was split.
        """
        is_leaf = np.insert(is_split, 0, True, axis=1)
        split_numbers = np.cumsum(is_split).reshape(is_split.shape) - 1
        tops = np.cumsum(is_leaf).reshape(is_leaf.shape) - 1 + len(right)
        children = np.empty((len(right), 2), np.int32)
        for slot in reversed(range(is_split.shape[1])):
            split = np.flatnonzero(is_split[:, slot])
            number = split_numbers[split, slot]
            parent = parents[split, slot]
            children[number] = np.c_[tops[split, parent], tops[split, slot + 1]]
            tops[split, parent] = number
        roots = tops[:, 0].reshape(-1, FOLDS).astype(np.int32)
        return cls(roots, columns.astype(np.int32), right, children, values[is_leaf])

    def check(self, columns: int, outputs: int) -> None:
        splits = len(self.columns)
        shapes = self.roots.shape[1:], self.columns.shape, self.right.shape, self.children.shape
        require(shapes == ((FOLDS,), (splits,), (splits, CELLS // 8), (splits, 2)), "its trees")
        require(self.values.shape[1:] == (outputs,), "its leaves")
        require(within(self.values, -1e12, 1e12), "its leaves")
        nodes = np.sort(np.append(self.roots, self.children))
        require(np.array_equal(nodes, np.arange(splits + len(self.values))), "its trees' links")
        require(within(self.columns, 0, columns) and self._depth <= MOST_DEPTH, "its splits")

    @cached_property
    def _depth(self) -> int:
        """The depth of the deepest tree, counted to at most one past the limit."""
        nodes = self.roots.ravel()
        for depth in range(MOST_DEPTH + 1):
            splits = nodes[nodes < len(self.columns)]
            if not len(splits):
                return depth
            nodes = self.children[splits].ravel()
        return MOST_DEPTH + 1

    @cached_property
    def _nodes(self) -> tuple[kernels.Indices, Octets, kernels.Indices]:
        """Each node's column, mask and children, with leaves that lead to themselves."""
        leaves = np.arange(len(self.values)) + len(self.columns)
        columns = np.append(self.columns, 0 * leaves)
        children = np.vstack([self.children, np.c_[leaves, leaves]])
        right = np.pad(self.right, ((0, len(leaves)), (0, 0)))
        return columns.astype(np.uint32), right, children.astype(np.uint32)

    def margins(self, cells: Octets, fold: int) -> Floats:
        """Return one forest's sum for the rows of `cells`, shape (rows, outputs)."""
        roots = self.roots[:, fold].astype(np.uint32)
        cells = np.ascontiguousarray(cells)
        values = np.ascontiguousarray(self.values)
        return kernels.forest_margins(cells, roots, self._depth, *self._nodes, values)

    def __add__(self, other: "Trees") -> "Trees":
        """Return forests with the trees of both, and their nodes numbered anew."""

        def mine(nodes: Places) -> Places:
            return np.where(nodes < len(self.columns), nodes, nodes + len(other.columns))

        def theirs(nodes: Places) -> Places:
            splits = nodes + len(self.columns)
            return np.where(nodes < len(other.columns), splits, splits + len(self.values))

        return Trees(
            np.concatenate([mine(self.roots), theirs(other.roots)]),
            np.concatenate([self.columns, other.columns]),
            np.concatenate([self.right, other.right]),
            np.concatenate([mine(self.children), theirs(other.children)]),
            np.concatenate([self.values, other.values]),
        )


@dataclass(frozen=True)
class Model:
    """Trees, a linear model, or the sum of both."""

    target: Target
    bins: Bins
    trees: Trees | None = None
    weights: Singles | None = None  # (folds, terms, outputs)

    @property
    def frame(self) -> bytes:
        """What models must have in common to be added: their target and their bins."""
        arrays = codec.to_arrays(Model(self.target, self.bins))
        return b"".join(array.tobytes() for array in arrays.values())

    def predict(self, X: Floats, folds: Ints | None = None) -> Floats:
        """Return the family's outputs, such as probabilities of shape (rows, labels).

        Give the `folds` of rows that fitted the model: each is then scored without its own fold.
        """
        return self.target.predictions(self.margins(X, folds))

    def margins(self, X: Floats, folds: Ints | None = None) -> Floats:
        X = np.asarray(X, float)
        if X.shape[1:] != (len(self.bins),):
            raise FedBoostError(f"X has shape {X.shape}, but {len(self.bins)} columns are expected")
        total = np.tile(self.target.base, (len(X), 1))

        def add(first: int) -> None:
            rows = slice(first, first + _ROWS_AT_ONCE)
            total[rows] += self._learned(X[rows], None if folds is None else folds[rows])

        in_threads(add, range(0, len(X), _ROWS_AT_ONCE))
        return total

    def _learned(self, X: Floats, folds: Ints | None) -> Floats:
        """Return what the trees and the linear model add to the base margin."""
        cells = self.bins.cells(X)
        each = np.zeros((FOLDS, len(X), self.target.outputs))
        if self.weights is not None:
            each += linear.margins(self.bins.terms(X, cells), self.weights)
        if self.trees is not None:
            for fold in range(FOLDS):
                rows = slice(None) if folds is None else folds == fold
                each[fold, rows] += self.trees.margins(cells[:, rows], fold)
        return np.asarray(each.mean(axis=0) if folds is None else each[folds, np.arange(len(X))])

    def __add__(self, other: "Model") -> "Model":
        """Add what another model with the same bins and target's scale has learned."""
        trees = _both(self.trees, other.trees)
        weights = _both(self.weights, other.weights)
        return Model(self.target, self.bins, trees, weights)

    def to_bytes(self) -> bytes:
        return codec.to_bytes(self, MARK if self.bins.surplus or self.target.task else FIRST_MARK)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Model":
        model = codec.from_bytes(cls, data, MARK if data.startswith(MARK) else FIRST_MARK)
        model.target.check()
        model.bins.check()
        if model.trees is not None:
            model.trees.check(len(model.bins), model.target.outputs)
        if model.weights is not None:
            check_weights(model.weights, model.bins, model.target)
        return model


def load_scoring() -> None:
    """Load the compiled loop that scores trees now, and not when a first row needs it."""
    nothing = np.empty(0, np.int64)
    stumps = np.zeros((FOLDS, 1), np.int64), np.zeros((FOLDS, 1), bool)
    values = np.zeros((FOLDS, 2, 1), np.float32)
    trees = Trees.of_slots(*stumps, nothing, np.empty((0, CELLS // 8), np.uint8), values)
    trees.margins(np.zeros((1, 1), np.uint8), fold=0)


def _both(one: Any, other: Any) -> Any:
    """Add two parts of which either may be absent."""
    if one is None:
        return other
    if other is None:
        return one
    return one + other


def check_weights(weights: Singles, bins: Bins, target: Target) -> None:
    require(weights.shape == (FOLDS, bins.term_count, target.outputs), "its weights' shape")
    require(within(weights, -1e12, 1e12), "its weights")
