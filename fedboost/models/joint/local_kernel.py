"""The compiled growth of one tree for each fold, from rows that are at hand.

A histogram has the shape (columns of the view, cells, 2), with sums of gradients and curvatures.
`limits` are the `ridge`, `least` and `smoothing` of `splits.best_splits`, whose rules apply.
"""

import numpy as np

from fedboost.base.codec import Octets
from fedboost.base.cores import compiled, compiled_helper
from fedboost.core.arrays import Flags, Floats, Ints
from fedboost.models.joint.bins import CELLS
from fedboost.models.joint.splits import CATEGORY_DISCOUNT

EMPTY = 1e-9  # a cell with less curvature holds only what a subtraction left


@compiled
def grow_trees(
    cells: Octets,
    sizes: Ints,
    categorical: Flags,
    views: Ints,
    gradients: Floats,
    curvatures: Floats,
    signs: Floats,
    most_leaves: int,
    limits: Floats,
    merit: Floats,
) -> tuple[Ints, Ints, Flags, Octets, Floats]:
    """Split the leaf that gains most, again and again, in slots as `layout` describes.

    Returns each slot's leaf or -1, its column and the cells that go right; each row's leaf; and
    each leaf's sums of gradients and of curvatures. Each split's gain is added to its fold's and
    its column's `merit`.
    """
    folds, rows, outputs = gradients.shape
    parents = np.full((folds, most_leaves - 1), -1)
    split_on = np.zeros((folds, most_leaves - 1), np.int64)
    right = np.zeros((folds, most_leaves - 1, CELLS), np.bool_)
    leaves = np.zeros((folds, rows), np.uint8)
    sums = np.zeros((2, folds, most_leaves, outputs))
    histograms = np.empty((most_leaves, views.shape[1], sizes.max(), 2))
    gains = np.zeros(most_leaves)  # of each leaf's best split,
    columns = np.zeros(most_leaves, np.int64)  # its column,
    sides = np.zeros((most_leaves, CELLS), np.bool_)  # and the cells that it sends right

    for fold in range(folds):
        view = views[fold]
        standing = leaves[fold]
        mixed = np.zeros((rows, 2))
        for row in range(rows):
            for output in range(outputs):
                mixed[row, 0] += gradients[fold, row, output] * signs[output]
                mixed[row, 1] += curvatures[fold, row, output]
        _fill(histograms[0], cells, view, mixed, standing, 0)
        split = 0
        for slot in range(most_leaves - 1):
            for leaf in range(slot + 1):
                if leaf in (split, slot):  # the two that the last split made
                    found = _search(histograms[leaf], view, sizes, categorical, limits, sides[leaf])
                    gains[leaf], columns[leaf] = found
            split = 0
            for leaf in range(slot + 1):
                split = leaf if gains[leaf] > gains[split] else split
            if gains[split] <= 0:
                break
            parents[fold, slot] = split
            split_on[fold, slot] = columns[split]
            merit[fold, columns[split]] += gains[split]
            goes_right = right[fold, slot]
            for cell in range(CELLS):
                goes_right[cell] = sides[split, cell]
            lighter = _move(standing, cells[columns[split]], goes_right, split, slot + 1)
            if slot + 2 < most_leaves:
                _fill(histograms[slot + 1], cells, view, mixed, standing, lighter)
                _part(histograms[split], histograms[slot + 1], lighter == split)
        for row in range(rows):
            for output in range(outputs):
                sums[0, fold, standing[row], output] += gradients[fold, row, output]
                sums[1, fold, standing[row], output] += curvatures[fold, row, output]
    return parents, split_on, right, leaves, sums


@compiled_helper
def _fill(
    histogram: Floats, cells: Octets, view: Ints, mixed: Floats, standing: Octets, leaf: int
) -> None:
    members = np.empty(len(standing) + 1, np.uint32)
    count = np.uint32(0)
    for row in range(len(standing)):
        members[count] = row
        count += np.uint32((standing[row] == leaf) & (mixed[row, 1] > 0))
    histogram.fill(0)
    for seen in range(len(view)):
        of_column = cells[view[seen]]
        by_cell = histogram[seen]
        for at in range(count):
            member = members[at]
            cell = of_column[member]
            gradient = by_cell[cell, 0] + mixed[member, 0]
            curvature = by_cell[cell, 1] + mixed[member, 1]
            by_cell[cell, 0] = gradient
            by_cell[cell, 1] = curvature


@compiled_helper
def _move(standing: Octets, of_column: Octets, goes_right: Flags, leaf: int, new: int) -> int:
    """Move a leaf's rows that go right to a new leaf. Returns the one with fewer rows."""
    held = 0
    moved = 0
    for row in range(len(standing)):
        is_here = standing[row] == leaf
        moves = is_here & goes_right[of_column[row]]
        standing[row] += moves * (new - leaf)
        held += is_here
        moved += moves
    return new if 2 * moved < held else leaf


@compiled_helper
def _part(whole: Floats, side: Floats, is_left: bool) -> None:
    """Given a leaf's histogram and that of one side, make them the left side's and the right's."""
    first = whole.reshape(-1)
    second = side.reshape(-1)
    for at in range(len(first)):
        summed = second[at]
        rest = first[at] - summed
        first[at] = summed if is_left else rest
        second[at] = rest if is_left else summed


@compiled_helper
def _search(
    histogram: Floats, view: Ints, sizes: Ints, categorical: Flags, limits: Floats, sides: Flags
) -> tuple[float, int]:
    """Return the gain and the column of a leaf's best split, and write its `sides`."""
    ridge, least, smoothing = limits[0], limits[1], limits[2]
    total = weight = 0.0
    for cell in range(histogram.shape[1]):
        total += histogram[0, cell, 0]
        weight += histogram[0, cell, 1]
    unsplit = total * total / (weight + ridge)
    order = np.empty(CELLS, np.int64)
    leans = np.empty(CELLS)
    best_gain = 0.0
    best_column = 0
    for seen in range(len(view) if weight >= 2 * least else 0):
        by_cell = histogram[seen]
        is_category = categorical[view[seen]]
        filled = 0
        for cell in range(0 if is_category else 1, sizes[view[seen]]):
            if by_cell[cell, 1] <= EMPTY:
                continue
            at = filled
            filled += 1
            if is_category:  # they are sorted by how they lean
                lean = by_cell[cell, 0] - total / (weight + ridge) * by_cell[cell, 1]
                lean /= by_cell[cell, 1] + smoothing
                while at and leans[at - 1] > lean:
                    order[at] = order[at - 1]
                    leans[at] = leans[at - 1]
                    at -= 1
                leans[at] = lean
            order[at] = cell

        has_gaps = not is_category and by_cell[0, 1] > EMPTY
        cut = -1
        gaps_go_right = is_right_heavier = False
        for gaps_go_left in range(1 + has_gaps):
            left = by_cell[0, 0] * gaps_go_left
            left_weight = by_cell[0, 1] * gaps_go_left
            for at in range(filled):
                left += by_cell[order[at], 0]
                left_weight += by_cell[order[at], 1]
                right = total - left
                right_weight = weight - left_weight
                gain = left * left / (left_weight + ridge) + right * right / (right_weight + ridge)
                gain = (gain - unsplit) * (CATEGORY_DISCOUNT if is_category else 1.0)
                if gain > best_gain and left_weight >= least and right_weight >= least:
                    best_gain = gain
                    cut = at
                    gaps_go_right = not gaps_go_left
                    is_right_heavier = right_weight > left_weight
        if cut < 0:
            continue

        best_column = view[seen]
        if is_category:  # one that the leaf has not seen follows the heavier side
            sides.fill(is_right_heavier)
            for at in range(filled):
                sides[order[at]] = at > cut
        else:
            last_left = (order[cut] + order[cut + 1]) // 2 if cut + 1 < filled else CELLS
            for cell in range(CELLS):
                sides[cell] = cell > last_left
            sides[0] = gaps_go_right if has_gaps else is_right_heavier
    return best_gain, best_column
