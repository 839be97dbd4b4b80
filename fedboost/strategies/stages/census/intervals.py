"""Cutting time into intervals with enough events in each, from summed counts.

A count in a narrow piece of time would show when a single event came. So the search begins with all
of the follow-up as one piece, and halves a piece only if it holds `FEWEST_TO_HALVE` events.
"""

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats
from fedboost.core.life_table import LONGEST_TIME, LifeTable
from fedboost.protocol.queries.times import CountExits, TabulateExits
from fedboost.strategies.stages.census.unions import Sum

FEWEST_EVENTS = 15  # persons with an event, in an interval that has any
FEWEST_TO_HALVE = 2 * FEWEST_EVENTS
INTERVALS = 24
SHORTEST_TIME = 2.0**-30
FINEST = 2.0**-12  # the least width of a piece, over its end
EARLIEST = 2.0**-20  # the least end of the first piece, over that of the last
PIECES = 128  # a piece with a smaller share of the events is not halved
TAPER = 1.5  # late intervals get fewer events, as they are the widest


def life_table(summed: Sum) -> LifeTable:
    """Agree on the intervals, and return the life table of all training rows."""
    pieces, events = _pieces(summed, _horizon(summed))
    if events.sum() < FEWEST_EVENTS:
        raise FedBoostError(
            f"a model of survival needs {FEWEST_EVENTS} persons with an event among the training "
            f"rows, and there are {events.sum():.0f}; does --event mark the events?"
        )
    ends = _joined(pieces, events)
    rows, sums = np.split(summed(TabulateExits(ends)), [1])
    sums = sums.reshape(3, -1)
    return LifeTable.of(ends, sums, unit=sums[:2].sum() / rows[0])


def _horizon(summed: Sum) -> float:
    """Return a time by which all follow-up has ended, without asking how any of it ended.

    It is a power of two, unless so many leave just before it that it can be narrowed down.
    """
    low, high = SHORTEST_TIME, LONGEST_TIME
    leaving = 0.0  # between those
    while high > 2 * low or (leaving >= FEWEST_TO_HALVE and high - low > FINEST * high):
        is_wide = high > 2 * low
        middle = 2.0 ** (np.log2(low * high) // 2) if is_wide else (low + high) / 2
        later = summed(CountExits(np.array([middle, high]), of_events=0))[1]
        if later:
            low, leaving = middle, later
        else:
            high = middle
    return float(high)


def _pieces(summed: Sum, horizon: float) -> tuple[Floats, Floats]:
    """Return the ends of pieces of time that reach the horizon, and the events in each."""
    ends = 2.0 ** np.ceil(np.log2([horizon]))  # so that halving gives round numbers
    while True:
        events = summed(CountExits(ends, of_events=1))
        widths = np.diff(ends, prepend=0)
        is_full = events >= max(FEWEST_TO_HALVE, events.sum() / PIECES)
        is_halved = is_full & (widths > FINEST * ends) & (ends > EARLIEST * horizon)
        if not is_halved.any():
            count = np.searchsorted(ends, horizon) + 1
            return ends[:count].clip(max=horizon), events[:count]
        ends = np.union1d(ends, (ends - widths / 2)[is_halved])


def _joined(ends: Floats, events: Floats) -> Floats:
    """Join the pieces into intervals, and return their ends.

    A long stretch of follow-up after the last event is an interval of its own.
    """
    totals = np.cumsum(events)
    count = int(min(totals[-1] // FEWEST_EVENTS, INTERVALS))
    marks = totals[-1] * (1 - np.linspace(1, 0, count + 1)[1:-1] ** TAPER)
    # Events at time 0 get no interval of their own, which would have no width.
    first = int(events[1:].astype(bool).argmax()) + 1 if ends[0] <= EARLIEST * ends[-1] else 0
    closing = []
    taken = 0.0
    for mark in marks:
        place = max(int(np.searchsorted(totals, max(mark, taken + FEWEST_EVENTS))), first)
        if mark > taken and place < len(ends) and totals[-1] - totals[place] >= FEWEST_EVENTS:
            closing.append(place)
            taken = totals[place]
    last_event = ends[max(int(totals.argmax()), first)]
    last_start = ends[closing[-1]] if closing else 0
    is_long = ends[-1] - last_event > (last_event - last_start) / 4
    return np.array([*ends[closing], *[last_event] * bool(is_long), ends[-1]])
