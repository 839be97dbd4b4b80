"""Cutting time into intervals with enough events in each, from summed counts.

Time is first counted between powers of two. Each pass then divides the fuller pieces, but only
into parts that expect `FEWEST_EVENTS` each, so a piece is narrow only where events are many.
"""

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats, Ints
from fedboost.core.life_table import LONGEST_TIME, LifeTable
from fedboost.protocol.queries.times import CountExits, TabulateExits
from fedboost.strategies.stages.census.unions import Sum

FEWEST_EVENTS = 15  # persons with an event, in an interval that has any
INTERVALS = 24
SHORTEST_TIME = 2.0**-30
FINEST = 2.0**-12  # the least width of a piece, over its end
MOST_HALVINGS = 3  # of a piece, in one pass
PIECES = 128  # a piece with a smaller share of the events is not divided
TAPER = 1.5  # late intervals get fewer events, as they are the widest


def life_table(summed: Sum) -> LifeTable:
    """Agree on the intervals, and return the life table of all training rows."""
    ends, events = _pieces(summed)
    if events.sum() < FEWEST_EVENTS:
        raise FedBoostError(
            f"a model of survival needs {FEWEST_EVENTS} persons with an event among the training "
            f"rows, and there are {events.sum():.0f}; does --event mark the events?"
        )
    return tabulated(summed, _joined(ends, events))


def tabulated(summed: Sum, ends: Floats) -> LifeTable:
    """Return the life table of the training rows in these intervals."""
    rows, sums = np.split(summed(TabulateExits(ends)), [1])
    sums = sums.reshape(3, -1)
    return LifeTable.of(ends, sums, unit=sums[:2].sum() / rows[0])


def _pieces(summed: Sum) -> tuple[Floats, Floats]:
    """Return the ends of pieces of time that reach the last exit, and the events in each."""
    ends = 2.0 ** np.arange(np.log2(SHORTEST_TIME), np.log2(LONGEST_TIME) + 1)
    while True:
        events, censored = summed(CountExits(ends)).reshape(2, -1)
        count = np.flatnonzero(events + censored).max(initial=0) + 1
        ends, events, censored = ends[:count], events[:count], censored[:count]
        halvings = _halvings(ends, events, censored)
        if not halvings.any():
            return ends, events
        parts = zip(np.append(0, ends[:-1]), ends, 2**halvings, strict=True)
        ends = np.concatenate([np.linspace(*part[:2], part[2] + 1)[1:] for part in parts])


def _halvings(ends: Floats, events: Floats, censored: Floats) -> Ints:
    """Return how often to halve each piece. The last is divided to find where follow-up ends."""
    parts = events / max(FEWEST_EVENTS, events.sum() / PIECES / 2)
    parts[-1] = max(parts[-1], (events[-1] + censored[-1]) / FEWEST_EVENTS)
    parts = np.minimum(parts, np.diff(ends, prepend=ends[0]) / ends / FINEST)
    return np.asarray(np.log2(parts.clip(1, 2**MOST_HALVINGS)), np.int64)


def _joined(ends: Floats, events: Floats) -> Floats:
    """Join the pieces into intervals, and return their ends.

    A long stretch of follow-up after the last event is an interval of its own.
    """
    totals = np.cumsum(events)
    count = int(min(totals[-1] // FEWEST_EVENTS, INTERVALS))
    marks = totals[-1] * (1 - np.linspace(1, 0, count + 1)[1:-1] ** TAPER)
    closing = []
    taken = 0.0
    for mark in marks:
        # Events at time 0 get no interval of their own, which would have no width.
        place = max(int(np.searchsorted(totals, max(mark, taken + FEWEST_EVENTS))), 1)
        if mark > taken and place < len(ends) and totals[-1] - totals[place] >= FEWEST_EVENTS:
            closing.append(place)
            taken = totals[place]
    last_event = ends[totals.argmax()]
    last_start = ends[closing[-1]] if closing else 0
    is_long = ends[-1] - last_event > (last_event - last_start) / 4
    return np.array([*ends[closing], *[last_event] * bool(is_long), ends[-1]])
