"""How well risks rank and match what happened, from a table of rows by outcome and risk.

A table has the shape (2, intervals, bins). Its second half holds the events in each interval, and
its first the rows that outlasted that interval and were then seen no more. Two labels are the case
of one interval, where concordance is the AUC.

A figure comes with its *influence*: how much one more row in each cell would move it. Its variance
is the sum of those squares over the rows, which for the AUC is DeLong's.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fedboost.core.arrays import TINY, Floats, Ints


class Cells(NamedTuple):
    """Where rows fall in a table. A censored row is shared between two cells."""

    rows: Ints
    places: Ints  # in the flattened table
    shares: Floats


class Influenced(NamedTuple):
    value: float
    influence: Floats  # shaped like the table


@dataclass(frozen=True, eq=False)
class Ranking:
    """The layout of a family's tables."""

    edges: Floats  # of the bins, as log odds of the risk. The outer bins take all beyond them
    intervals: int = 1
    landmark: int = 0  # a risk is the chance of the event by the end of this interval

    @property
    def shape(self) -> tuple[int, int, int]:
        return 2, self.intervals, len(self.edges) - 1

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @cached_property
    def log_odds(self) -> Floats:
        """The middle of each bin."""
        return (self.edges[1:] + self.edges[:-1]) / 2

    @cached_property
    def risks(self) -> Floats:
        """The same, as chances."""
        return np.asarray(1 / (1 + np.exp(-self.log_odds)))

    def bins(self, log_odds: Floats) -> Ints:
        return np.searchsorted(self.edges[1:-1], log_odds, side="right")

    def places(self, is_event: Any, intervals: Any, log_odds: Floats) -> Ints:
        return np.asarray(
            np.ravel_multi_index((is_event, intervals, self.bins(log_odds)), self.shape)
        )

    def table(self, cells: Cells, counts: Floats) -> Floats:
        held = np.bincount(cells.places, cells.shares * counts[cells.rows], self.size)
        return held.astype(float).reshape(self.shape)

    def landmark_weights(self, table: Floats) -> Floats | None:
        """Return how many rows a row of each cell stands for: (outcomes, 2, intervals, 1).

        The outcomes are to outlast the landmark, and to have the event by then. Rows whose outcome
        is known stand in for those that were censored earlier, as in Kaplan and Meier's curve.
        """
        entered, survival = life_table(table)
        if not entered[self.landmark] > 0:
            return None
        stands_for = entered[0] * np.append(1, survival[:-1]) / (entered + TINY)
        interval = np.arange(self.intervals)
        weights = np.zeros((2, 2, self.intervals, 1))
        weights[0, 0, interval >= self.landmark] = stands_for[self.landmark]
        weights[0, 1, interval > self.landmark] = stands_for[self.landmark]
        weights[1, 1, :, 0] = stands_for * (interval <= self.landmark)
        return weights

    def at_landmark(self, table: Floats) -> Floats | None:
        """Return the rows of each outcome by bin, shape (2, bins), if any was followed so long."""
        weights = self.landmark_weights(table)
        return None if weights is None else (weights * table).sum(axis=(1, 2))

    def brier(self, table: Floats) -> Influenced | None:
        weights = self.landmark_weights(table)
        if weights is None:
            return None
        errors = ((np.arange(2)[:, None] - self.risks) ** 2)[:, None, None]
        value = (weights * errors * table).sum() / table.sum()
        return Influenced(float(value), (weights * (errors - value)).sum(axis=0) / table.sum())


def life_table(table: Floats) -> tuple[Floats, Floats]:
    """Return the rows at risk in each interval, and the share that is free of the event after."""
    leaving = table.sum(axis=(0, 2))
    entered = np.cumsum(leaving[::-1])[::-1]
    return entered, np.cumprod(1 - table[1].sum(axis=1) / (entered + TINY))


def comparable_pairs(table: Floats) -> float:
    return float(table[1].sum(axis=1) @ _outlasting(table).sum(axis=1))


def concordance(table: Floats) -> Influenced | None:
    """Return Harrell's C. Risks in one bin are a tie, and events in one interval are no pair."""
    pairs = comparable_pairs(table)
    if not pairs > 0:
        return None
    events = table[1]
    later = _outlasting(table)
    lower = np.cumsum(later, axis=1) - later / 2  # of those, the ones with less risk
    value = float(np.clip((events * lower).sum() / pairs, 0, 1))  # counts may be noisy

    higher = np.cumsum(events[:, ::-1], axis=1)[:, ::-1] - events / 2
    as_later = higher - value * events.sum(axis=1, keepdims=True)  # beside each interval's events
    as_earlier = lower - value * later.sum(axis=1, keepdims=True)
    outlasted = np.cumsum(as_later, axis=0)
    return Influenced(value, np.array([outlasted, outlasted - as_later + as_earlier]) / pairs)


def _outlasting(table: Floats) -> Floats:
    """Return by interval and bin the rows that were seen to outlast the interval."""
    return np.asarray(np.cumsum(table.sum(axis=0)[::-1], axis=0)[::-1] - table[1])
