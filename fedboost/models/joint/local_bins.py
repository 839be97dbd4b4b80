"""The bins and the target of a model that never leaves its site, read straight from the rows."""

import numpy as np

from fedboost.core.arrays import Floats
from fedboost.core.families import Scale, Supervised, TargetSummary
from fedboost.models.joint.bins import CELLS, HASH_SLACK, TERM_BOUND, Bins
from fedboost.models.joint.participant import FoldedRows
from fedboost.models.joint.spans import LEAST
from fedboost.models.joint.target import Target

MOST_BINS = 64


def own_target(rows: FoldedRows, family: Supervised) -> Target:
    summary = TargetSummary()
    if family.labels:
        weights = None if rows.counts is None else rows.counts / rows.counts.mean()
        sizes = np.bincount(rows.y.astype(np.int64), weights, family.labels)
        summary = TargetSummary(label_sizes=sizes)
    elif family.target_type == "numbers":
        summary = TargetSummary(scale=_scale(rows.y, rows.counts))
    return Target.of(family, len(rows.y), summary)


def own_bins(rows: FoldedRows) -> Bins:
    keys = []
    scales = []
    gaps = np.zeros(len(rows.categorical), bool)
    for column, values in enumerate(rows.X.T):
        if rows.categorical[column]:
            keys.append(_commonest(np.floor(values[values >= 0] / 2**HASH_SLACK)))
            scales.append(Scale())
        else:
            present = values[np.isfinite(values)]
            keys.append(_edges(present))
            # A constant gets so wide a scale that its term is always zero.
            scales.append(_held_scale(present) if len(keys[-1]) else Scale(0, 1e308))
            gaps[column] = len(present) < len(values)
    return Bins(
        categorical=rows.categorical,
        sizes=np.array([len(each) for each in keys], np.int64),
        keys=np.concatenate([np.empty(0), *keys]),
        centres=np.array([scale.centre for scale in scales], float),
        spreads=np.array([scale.spread for scale in scales], float),
        gaps=gaps,
    )


def _commonest(categories: Floats) -> Floats:
    """Return the categories that have a cell. One of a single row could teach nothing."""
    keys, counts = np.unique(categories, return_counts=True)
    top = np.argsort(-counts, kind="stable")[: CELLS - 1]
    return np.sort(keys[top[counts[top] > 1]])


def _edges(values: Floats) -> Floats:
    """Return quantiles, each halfway between two values. No common value uses up the bins."""
    distinct, counts = np.unique(values, return_counts=True)
    lasts = np.arange(len(distinct) - 1)
    if len(distinct) > MOST_BINS:
        mass = counts.astype(float)
        for _ in range(20):
            mass = np.minimum(mass, mass.sum() / MOST_BINS)
        marks = np.arange(1, MOST_BINS) / MOST_BINS * mass.sum()
        lasts = np.intersect1d(lasts, np.searchsorted(np.cumsum(mass) + mass / 2, marks))
    return np.asarray(distinct[lasts] / 2 + distinct[lasts + 1] / 2)


def _scale(values: Floats, weights: Floats | None = None) -> Scale:
    size = max(float(np.abs(values).max()), LEAST)  # squares must neither overflow nor vanish
    mean = np.average(values / size, weights=weights)
    spread = np.sqrt(np.average((values / size - mean) ** 2, weights=weights))
    return Scale(float(mean * size), max(float(spread * size), 1e-12 * size, LEAST))


def _held_scale(values: Floats) -> Scale:
    """Return the scale of the values once outliers have lost most of their hold on it."""
    scale = _scale(values)
    standard = scale.standardised(values)
    return _scale(scale.restored(standard.clip(-TERM_BOUND, TERM_BOUND)))
