"""Time to an event, in agreed intervals.

A survival curve is held as its values at the intervals' ends, and is straight between them. So a
mixture of curves is a curve of the same kind, and of an event's time only the interval matters.
Each interval includes its end, and the first includes 0.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fedboost.core.arrays import TINY, Flags, Floats, Ints

MOST_INTERVALS = 32
LONGEST_TIME = 2.0**50
PRIOR_EVENTS = 0.5  # in each interval, so that none is impossible
# The landmark is the last end by which no more than these shares have come.
MOST_EVENTS = 0.75  # of the events
MOST_CENSORED = 0.5  # of the rows, were there no events


@dataclass(frozen=True)
class Exits:
    """Where each row's follow-up ended. One that outlasts the last interval is censored there."""

    intervals: Ints
    is_event: Flags
    lasted: Floats  # of a censored row: the share of its last interval for which it was followed

    @classmethod
    def of(cls, y: Floats, ends: Any) -> Self:
        """Place rows of (time, event) among the intervals with these ends."""
        times, events = y.T
        intervals = np.searchsorted(ends[:-1], times)
        starts = np.append(0, ends[:-1])
        is_event = (events == 1) & (times <= ends[-1])
        lasted = (times - starts[intervals]) / (ends - starts)[intervals]
        return cls(intervals, is_event, np.where(is_event, 0, lasted.clip(0, 1)))

    def sums(self, counts: Floats, length: int) -> Floats:
        """Sum by interval, shape (3, length): events, censored rows, and how long those lasted."""
        values = self.is_event, ~self.is_event, self.lasted
        return np.array([np.bincount(self.intervals, counts * each, length) for each in values])

    def likelihoods(self, curves: Floats) -> Floats:
        """Return the chance that each row's curve gives to what was seen of that row."""
        rows = np.arange(len(curves))
        before = np.where(self.intervals > 0, curves[rows, self.intervals - 1], 1)
        inside = before - curves[rows, self.intervals]
        return np.where(self.is_event, inside, before - self.lasted * inside)


@dataclass(frozen=True)
class LifeTable:
    """The intervals, and the survival curve of all training rows."""

    ends: tuple[float, ...]
    survival: tuple[float, ...]
    landmark: int = 0  # the interval at whose end the test figures are taken

    @classmethod
    def of(cls, ends: Floats, sums: Floats, unit: float = 1.0) -> Self:
        """Estimate the curve from all sites' `Exits.sums`, in which `unit` stands for one row."""
        events, censored, lasted = sums
        entered = np.cumsum((events + censored)[::-1])[::-1]
        chances = _likeliest_chances(
            events + PRIOR_EVENTS * unit, censored, lasted, entered + 2 * PRIOR_EVENTS * unit
        )
        survival = np.cumprod(1 - chances)
        followed = (entered - events - censored + lasted) / entered[0] / survival
        is_telling = (1 - followed <= MOST_CENSORED) & (
            events.cumsum() <= MOST_EVENTS * events.sum()
        )
        landmark = int(np.flatnonzero(is_telling).max(initial=0))
        # Fewer digits than a sum's order can change, so that every protection gives one table.
        rounded = [float(f"{each:.8g}") for each in survival]
        return cls(tuple(ends.tolist()), tuple(rounded), landmark)

    @property
    def is_sound(self) -> bool:
        ends = np.array([0, *self.ends])
        survival = np.array([1, *self.survival])
        return bool(
            0 <= self.landmark < len(self.ends) == len(self.survival) <= MOST_INTERVALS
            and (np.diff(ends) > 0).all()
            and ends[-1] <= LONGEST_TIME
            and (np.diff(survival) <= 0).all()
            and survival[-1] > 0
        )

    @property
    def hazards(self) -> Floats:
        """The cumulative hazard within each interval."""
        return -np.diff(np.log([1, *self.survival])) + TINY

    @property
    def landmark_time(self) -> float:
        return self.ends[self.landmark]

    def exits(self, y: Floats) -> Exits:
        return Exits.of(y, np.array(self.ends))

    def interpolation(self, times: Any) -> Floats:
        """Return the matrix that turns the chances of the event by each end into those by `times`.

        Past the last end, a curve stays level.
        """
        knots = 0, *self.ends
        return np.array([np.interp(times, knots, unit) for unit in np.eye(len(knots))[1:]])

    def at(self, curves: Floats, times: Any) -> Floats:
        """Return each curve's values at these times."""
        weights = self.interpolation(times)
        # Not a matrix product, whose last bits would depend on the number of rows.
        return np.asarray(1 - np.einsum("ri,it->rt", 1 - curves, weights))


def _likeliest_chances(events: Floats, censored: Floats, lasted: Floats, entered: Floats) -> Floats:
    """Return the chance of the event in each interval, for a row that enters it.

    With all censored rows at their mean share f of the interval, the likelihood's peak is the
    lower root of a quadratic.
    """
    share = lasted / (censored + TINY)
    middle = entered + events * share - censored * (1 - share)
    root = np.sqrt((middle**2 - 4 * entered * share * events).clip(0))
    return np.asarray(2 * events / (middle + root))
