"""Boosted trees on one site's rows. With the rows at hand, a tree is grown whole, best leaf first.

As in the joint fit, there is a forest for each fold, and the held-out loss stops them all. These
trees keep no least number of persons in a leaf, so they must stay at their site.
"""

import math
from dataclasses import dataclass

import numpy as np

from fedboost.base.codec import Octets, Singles
from fedboost.core.arrays import Floats, Ints
from fedboost.core.sampling import generator
from fedboost.models.joint import kernels
from fedboost.models.joint.bins import CELLS, Bins
from fedboost.models.joint.growth import CATEGORY_ROWS, LEAST_GAIN, MEMORY
from fedboost.models.joint.limits import FOLDS
from fedboost.models.joint.local_kernel import grow_trees
from fedboost.models.joint.model import Trees
from fedboost.models.joint.target import Target
from fedboost.models.joint.views import draw_columns

LEAST_VIEWED = 4  # a later tree sees half of the columns, but at least and at most so many
MOST_VIEWED = 100


Grown = tuple[Ints, Ints, Octets, Singles]  # a tree for each fold: parents, columns, masks, values


@dataclass(frozen=True)
class Boosting:
    leaves: int
    rate: float
    patience: int  # stop once this many trees have gained nothing
    most_trees: int


@dataclass(frozen=True)
class LocalRows:
    """A site's rows, as the bins and the target of one model see them."""

    target: Target
    bins: Bins
    cells: Octets  # (columns, rows)
    truths: Floats
    folds: Ints
    counts: Floats  # their weights, with a mean of 1


def boosted(rows: LocalRows, start: Floats, boosting: Boosting, seed: int) -> Trees:
    """Return the forests that add most to the margins `start`, which may be given for each fold."""
    target = rows.target
    family = target.family
    tuning = family.tuning
    columns, count = rows.cells.shape
    margins = np.broadcast_to(start, (FOLDS, count, target.outputs)).copy()
    weights = rows.counts * (rows.folds != np.arange(FOLDS)[:, None])
    viewed = min(columns, max(LEAST_VIEWED, math.ceil(columns / 2)), MOST_VIEWED)
    limits = tuning.typical_curvature * np.array([tuning.ridge, tuning.least, CATEGORY_ROWS])
    merit = np.zeros((FOLDS, columns))  # the recent gains of each column's splits
    usable = rows.bins.usable
    alternating = (-1.0) ** np.arange(target.outputs)
    rng = generator(seed, "local trees")

    grown: list[Grown] = []
    losses: list[float] = []
    while True:
        expected = family.expected(margins)
        held_out = expected[rows.folds, np.arange(count)]
        losses.append(float(family.losses(held_out, rows.truths) @ rows.counts))
        if not columns or len(grown) == boosting.most_trees or _has_stalled(losses, boosting):
            break
        gradients = family.gradients(expected, rows.truths) * weights[..., None]
        curvatures = family.curvatures(expected, rows.truths) * weights[..., None]
        assert gradients.shape == curvatures.shape == margins.shape
        parents, split_on, right, leaves, sums = grow_trees(
            rows.cells,
            rows.bins.filled + 1,
            rows.bins.categorical,
            draw_columns(merit, usable, viewed if grown else min(columns, MOST_VIEWED), rng).copy(),
            gradients,
            curvatures,
            rng.permutation(alternating),
            boosting.leaves,
            limits,
            merit,
        )
        merit *= MEMORY
        steps = -boosting.rate * sums[0] / (sums[1] + limits[0] / target.outputs)
        values = steps.clip(-tuning.longest_step, tuning.longest_step).astype(np.float32)
        kernels.add_values(margins, leaves, values)
        grown.append((parents, split_on, np.packbits(right, axis=-1), values))
    return _forests(grown[: int(np.argmin(losses))], boosting.leaves, target.outputs)


def _has_stalled(losses: list[float], boosting: Boosting) -> bool:
    earlier = losses[: -boosting.patience]
    return bool(earlier) and min(losses) >= min(earlier) * (1 - LEAST_GAIN)


def _forests(grown: list[Grown], leaves: int, outputs: int) -> Trees:
    def stacked(part: int, dtype: type, *shape: int) -> np.ndarray:
        return np.array([each[part] for each in grown], dtype).reshape(-1, *shape)

    parents = stacked(0, int, leaves - 1)
    is_split = parents >= 0
    return Trees.of_slots(
        parents,
        is_split,
        stacked(1, int, leaves - 1)[is_split],
        stacked(2, np.uint8, leaves - 1, CELLS // 8)[is_split],
        stacked(3, np.float32, leaves, outputs),
    )
