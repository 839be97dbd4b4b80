"""The tally of a private run: what each test row adds to it, and reading it from a noisy sum.

Each row's vector is at most 1 long, so there is room for only one mixture, and few bins.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedboost.core.arrays import Floats
from fedboost.core.families import Family
from fedboost.core.families.figures import ACCURACY
from fedboost.data.schema import Schema
from fedboost.protocol.site.tally import Tally
from fedboost.runs.plan import ALL_SITES

BINS = 24
REACH = 6  # of the log-odds
CLEAR_LABEL = 2  # deviations of its noise that each label's count must reach, for an AUC


def row_vectors(outputs: Floats, y: NDArray[Any], family: Family, cap: float) -> Floats:
    """Return, for each test row: 1, its capped loss, whether it was right, and its score's bin."""
    losses = family.loss.value(family.scores(outputs, y), y)
    parts = [np.ones(len(y)), np.minimum(losses / cap, 1)]
    if ACCURACY in family.figures:
        parts.append(family.answers(outputs) == y)
    if family.has_event:
        edges = np.linspace(-REACH, REACH, BINS + 1)[1:-1]
        places = np.searchsorted(edges, np.log(outputs[:, 1] / outputs[:, 0])) + BINS * y
        parts.append(np.eye(2 * BINS)[places.astype(int)])
    return np.asarray(np.column_stack(parts) / row_norm(family))


def vector_length(family: Family) -> int:
    """Return how many numbers a row's vector has."""
    return sum(_part_lengths(family))


def row_norm(family: Family) -> float:
    """Return the greatest norm of a row's vector, each of whose parts is at most 1 long."""
    return math.sqrt(len(_part_lengths(family)))


def _part_lengths(family: Family) -> list[int]:
    lengths = [1, 1]
    if ACCURACY in family.figures:
        lengths.append(1)
    if family.has_event:
        lengths.append(2 * BINS)
    return lengths


def noisy_tally(total: Floats, schema: Schema, cap: float, deviation: float, sites: int) -> Tally:
    """Read the sum of the rows' vectors. `deviation` is that of each count's noise.

    The ranks are left out unless both labels show. A count among them may be negative, since to
    raise it would bias the AUC.
    """
    rows, loss, *rest = (total * row_norm(schema.family)).tolist()
    count = round(rows)
    ranks = np.rint(rest[1:]).reshape(2, -1)
    both_show = ranks.sum(axis=1).min() > CLEAR_LABEL * deviation * math.sqrt(BINS)

    tally = tally_of_one(schema, count, loss / rows * cap, rest[0] if rest else 0)
    tally.mixtures["ensemble"].sites += sites
    if both_show:
        tally.mixtures["ensemble"].ranks = ranks
    return tally


def tally_of_one(schema: Schema, count: int, loss: float, correct: float) -> Tally:
    """Return the tally of the shared model alone, from its noisy mean loss and noisy counts."""
    tally = Tally.blank(schema, [ALL_SITES])
    tally.spread[...] = np.nan
    mixture = tally.mixtures["ensemble"]
    mixture.rows += count
    mixture.observations += count
    mixture.sizes += count
    mixture.losses += max(loss, 0) * count
    mixture.correct += np.clip(correct, 0, count)
    mixture.ranks = np.zeros((2, 0))
    return tally
