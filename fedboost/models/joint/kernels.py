"""The loops over rows that take most of a fit's time. `histograms` and `model` say what they mean.

Indices are unsigned where speed matters, since Numba tests a signed one for being negative.
"""

import numpy as np
from numpy.typing import NDArray

from fedboost.base.codec import Octets, Places, Singles
from fedboost.base.cores import compiled
from fedboost.core.arrays import Floats, Ints

Tickets = NDArray[np.uint64]
Indices = NDArray[np.uint32]

ROWS_IN_STEP = 256  # that go down a tree together, so that the processor can overlap their steps


@compiled
def add_values(margins: Floats, leaves: Octets, values: Singles) -> None:
    """Add the value of each row's leaf to its margins, in each fold."""
    folds, rows, outputs = margins.shape
    for fold in range(folds):
        for output in range(outputs):
            for row in range(rows):
                margins[fold, row, output] += values[fold, leaves[fold, row], output]


@compiled
def apply_splits(
    leaves: Octets,
    cells: Octets,
    columns: Indices,
    codes: Octets,
    places: Ints,
    opened: Octets,
    split_on: Octets,
    right: Octets,
) -> None:
    """Move to its slot's new leaf each row that a split sends right."""
    depth, folds, rows = leaves.shape
    column_of = np.zeros(256, np.uint32)
    next_leaf = np.zeros((256, 256), np.uint8)  # by the leaf and the cell
    for place in range(depth):
        for fold in range(folds):
            for leaf in range(len(places) + 1):
                next_leaf[leaf] = leaf
            for slot in range(len(places)):
                leaf = opened[fold, slot]
                if places[slot] != place or leaf > len(places):
                    continue
                seen = split_on[fold, slot]
                column_of[leaf] = columns[place, fold, seen]
                for cell in range(256):
                    code = codes[place, fold, seen, cell]
                    goes_right = (right[fold, slot, code >> 3] >> (7 - (code & 7))) & 1
                    next_leaf[leaf, cell] = slot + 1 if goes_right else leaf
            standing = leaves[place, fold]
            for row in range(rows):
                at = standing[row]
                standing[row] = next_leaf[at, cells[column_of[at], row]]


@compiled
def rounded(
    gradients: Floats,
    curvatures: Floats,
    units: tuple[float, float],
    most: float,
    signs: NDArray[np.int8],
    counts: Floats,
    dither: Floats,
    own_folds: Ints,
    leaves: Octets,
    by_leaf: Ints,
) -> Ints:
    """Return a word for each fold and row, of its outputs mixed by their `signs`.

    Each output's own word, and a count of the rows, are added to `by_leaf`.
    """
    folds, rows, outputs = gradients.shape
    words = np.empty((folds, rows), np.int64)
    for fold in range(folds):
        for row in range(rows):
            trains = np.int64(own_folds[row] != fold)
            leaf = leaves[fold, row]
            mixed = 0.0
            total = 0.0
            word = np.int64(0)
            for output in range(outputs):
                high = min(max(gradients[fold, row, output] * units[0], -most), most) * counts[row]
                low = min(max(curvatures[fold, row, output] * units[1], 0), most) * counts[row]
                word = (np.int64(np.floor(high + dither[row])) << 32) + np.int64(low + dither[row])
                by_leaf[fold, leaf, output] += word * trains
                mixed += high * signs[fold, output]
                total += low
            if outputs > 1:
                high = np.floor(mixed + dither[row])
                word = (np.int64(high) << 32) + np.int64(total + dither[row])
            by_leaf[fold, leaf, outputs] += trains
            words[fold, row] = word * trains
    return words


@compiled
def fill_histograms(
    histograms: Ints,
    words: Ints,
    leaves: Octets,
    cells: Octets,
    columns: Indices,
    codes: Octets,
    histogram_of: Places,
) -> None:
    """Add each row's word to its open leaf's histogram, once for each column of the view."""
    depth, folds, rows = leaves.shape
    viewed = columns.shape[2]
    width = histograms.shape[1]
    flat = histograms.reshape(-1)
    members = np.empty(rows + 1, np.uint32)
    starts = np.empty(rows + 1, np.uint32)
    added = np.empty(rows + 1, np.int64)
    for place in range(depth):
        for fold in range(folds):
            standing = leaves[place, fold]
            numbers = histogram_of[place, fold]
            own_words = words[fold]
            count = np.uint32(0)
            for row in range(rows):  # with no branch, which would often be foreseen wrongly
                number = numbers[standing[row]]
                word = own_words[row]
                members[count] = row
                starts[count] = number * width
                added[count] = word
                count += np.uint32((number >= 0) & (word != 0))
            # Two columns at once, since rows in a row often add to the same cell of one.
            for seen in range(0, viewed, 2):
                other = min(seen + 1, viewed - 1)
                cells_of, codes_of = cells[columns[place, fold, seen]], codes[place, fold, seen]
                cells_too, codes_too = cells[columns[place, fold, other]], codes[place, fold, other]
                for at in range(count):
                    member, start, word = members[at], starts[at], added[at]
                    one = start + codes_of[cells_of[member]]
                    two = start + codes_too[cells_too[member]]
                    flat[one] += word
                    if other != seen:
                        flat[two] += word


@compiled
def forest_margins(
    cells: Octets,
    roots: Indices,
    depth: int,
    columns: Indices,
    right: Octets,
    children: Indices,
    values: Singles,
) -> Floats:
    """Return the sum of the trees' values for each row. A leaf's children are itself."""
    rows = cells.shape[1]
    outputs = values.shape[1]
    splits = len(columns) - len(values)
    total = np.zeros((rows, outputs))
    nodes = np.empty(ROWS_IN_STEP, np.uint32)
    for first in range(0, rows, ROWS_IN_STEP):
        count = min(ROWS_IN_STEP, rows - first)
        for root in roots:
            nodes[:] = root
            for _ in range(depth):
                for row in range(count):
                    node = nodes[row]
                    cell = cells[columns[node], np.uint32(first + row)]
                    side = (right[node, np.uint8(cell >> 3)] >> (7 - (cell & 7))) & 1
                    nodes[row] = children[node, np.uint8(side)]
            for output in range(outputs):
                for row in range(count):
                    total[first + row, output] += values[np.uint32(nodes[row] - splits), output]
    return total
