"""Where to cut a column of numbers, from noisy counts.

A declared range says little of where the values lie: most balances are a thousandth of the largest.
So the cells of each histogram follow the counts of the one before.
"""

import math
from dataclasses import dataclass

import numpy as np

from fedboost.core.arrays import Floats, Ints

LOOKED_AT = 32  # cells in a look
FINE = 128  # cells in the last count
COARSE = 32  # cells in the model
EVEN_CELLS = 16  # of the first look, across the range
SCALES = 10  # how many more it has on each side of zero,
FACTOR = 8.0  # each narrower than the last by this
CLEAR = 2  # deviations of the noise, beyond which a count is believed
EVEN_SHARE = 0.3  # of the cells stay evenly spaced, whatever the counts say


def on_every_scale(low: float, high: float) -> Floats:
    """Return evenly spaced edges, and more that close in on zero, or on the end nearest to it."""
    anchor = min(max(0.0, low), high)
    even = np.linspace(low, high, EVEN_CELLS + 1)
    steps = (high - low) / EVEN_CELLS / FACTOR ** np.arange(1, SCALES + 1)
    edges = np.unique(np.r_[even, anchor - steps, anchor + steps])
    return edges[(low < edges) & (edges < high)]


@dataclass(frozen=True)
class Histogram:
    """The noisy counts of one column of numbers."""

    ends: Floats  # (cells + 1,): the least value, the edges, and the greatest
    counts: Floats  # (cells,)
    noise: float  # the deviation of each count

    def closer(self, rows: float, cells: int) -> Floats:
        """Return edges for the next histogram: dense where this one clearly has rows."""
        widths = np.diff(self.ends) / (self.ends[-1] - self.ends[0])
        found = np.where(self.counts > (CLEAR + 1) * self.noise, self.counts, 0)
        # The first look's finest cell holds one value, as a rule zero. To cut it gains nothing.
        is_point = widths <= 2.001 / EVEN_CELLS / FACTOR**SCALES
        rows = rows - found[is_point].sum()
        found = found * ~is_point
        shares = found / max(rows, found.sum(), self.noise) * (1 - EVEN_SHARE)
        shares += (1 - shares.sum()) * widths
        marks = np.interp(np.arange(1, cells) / cells, np.append(0, np.cumsum(shares)), self.ends)
        points = self.ends[1:][is_point & (self.counts > (CLEAR + 1) * self.noise)][-1:]
        edges = np.unique(np.r_[marks, points])
        return np.asarray(edges[(self.ends[0] < edges) & (edges < self.ends[-1])])

    def moments(self) -> tuple[float, float]:
        """Return the mean and the spread. Tails are held in, or noise there would swamp both."""
        mass = np.where(self.counts > CLEAR * self.noise, self.counts, 0) + self.noise / FINE
        shares = np.cumsum(mass) / mass.sum()
        tail = min(max(0.002, 4 * CLEAR * self.noise / mass.sum()), 0.2)
        first, last = np.searchsorted(shares, [tail, 1 - tail])
        middles = self.ends[:-1] / 2 + self.ends[1:] / 2
        middles = middles.clip(middles[first], middles[last])
        centre = np.average(middles, weights=mass)
        spread = math.sqrt(np.average((middles - centre) ** 2, weights=mass))
        return float(centre), max(spread, float(np.diff(self.ends)[first : last + 1].min()), 1e-100)

    def even_cuts(self) -> Ints:
        """Return the edges to keep, for bins of about equal mass. A common value takes only one."""
        mass = np.where(self.counts > CLEAR * self.noise, self.counts, 0) + self.noise / 4
        for _ in range(20):
            mass = np.minimum(mass, mass.sum() / COARSE)
        return np.flatnonzero(np.diff(np.floor((np.cumsum(mass) - mass / 2) / mass.sum() * COARSE)))
