"""A figure with its standard error, and its 95% interval."""

import math
from dataclasses import dataclass
from typing import Literal

# What a figure can be. Its interval is symmetric in its log odds, its logarithm, or itself.
Span = Literal["share", "positive", "real"]

TAIL = 0.025
FEWEST_OBSERVATIONS = 10  # for an interval


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float
    span: Span = "real"
    observations: float = math.inf  # independent ones

    @property
    def unbounded(self) -> tuple[float, float] | None:
        """The value and its error on the scale that has no ends, unless it lies at an end."""
        value = self.value
        if not 0 < self.error < math.inf or self.observations < FEWEST_OBSERVATIONS:
            return None
        if self.span == "share":
            return (
                (math.log(value / (1 - value)), self.error / value / (1 - value))
                if 0 < value < 1
                else None
            )
        if self.span == "positive":
            return (math.log(value), self.error / value) if value > 0 else None
        return value, self.error

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.observations < FEWEST_OBSERVATIONS:
            return None
        if self.span == "share" and self.value in (0, 1):  # Clopper and Pearson's bound
            bound = TAIL ** (1 / self.observations)
            return (bound, 1.0) if self.value else (0.0, 1 - bound)
        if self.unbounded is None:
            return None
        centre, error = self.unbounded
        return around(centre, error, self.observations - 1, self.span)


def around(centre: float, error: float, freedom: float, span: Span) -> tuple[float, float]:
    """Return the t interval about a point of the unbounded scale, on the figure's own."""
    from scipy.special import stdtrit  # a site that has its scores needs no SciPy

    margin = -float(stdtrit(freedom, TAIL)) * error
    return bounded(centre - margin, span), bounded(centre + margin, span)


def bounded(point: float, span: Span) -> float:
    """Take a point of the unbounded scale to the figure's own."""
    if span == "share":
        return 1 / (1 + math.exp(min(-point, 700)))
    return math.exp(min(point, 700)) if span == "positive" else point
