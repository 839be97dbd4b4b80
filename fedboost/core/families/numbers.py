"""What the families share whose target is a number: one prediction a row, within a range."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedboost.core.arrays import Floats
from fedboost.core.families.supervised import Supervised

PREDICTION_BINS = 384  # over the clipping range, of which the targets fill a third or more
LONGEST = 4  # in a sweep, a gradient counts for at most this many typical errors


class Numbers(Supervised):
    """Outputs have the shape (rows,), and are their own scores."""

    target_type = "numbers"
    estimator_type = "regressor"
    average = "mean"
    in_units = True

    def clipping_range(self, least: float, greatest: float) -> tuple[float, float]:
        """Return `low` and `high` for targets in this range. One wild regressor ruins any method.

        The range is widened by its span on each side, but not past zero: counts, prices and
        durations are never negative.
        """
        span = greatest - least
        low = max(least - span, 0.0) if least >= 0 else least - span
        high = min(greatest + span, 0.0) if greatest <= 0 else greatest + span
        return low, high

    def longest_gradient(self, error: float) -> float:
        return LONGEST * error

    def bounded(self, outputs: Floats) -> Floats:
        return outputs.clip(self.low, self.high)

    def uninformed(self) -> Floats:
        return np.array([(self.low + self.high) / 2])

    def constant(self, y: NDArray[Any], counts: Floats, unit: float) -> Floats:
        return np.array([np.average(y, weights=counts)])

    @property
    def prediction_edges(self) -> Floats:
        """The edges of the bins of `error_sums`."""
        return np.linspace(self.low, self.high, PREDICTION_BINS + 1)

    @property
    def error_sums_length(self) -> int:
        return 3 * (PREDICTION_BINS + 1)

    def error_sums(self, outputs: Floats, y: NDArray[Any], counts: Floats) -> Floats:
        """Sum by bin of the prediction: the rows, their errors, and their squared errors.

        One more bin has the same sums for a constant prediction, which is the middle edge.
        """
        edges = self.prediction_edges
        places = np.append(np.searchsorted(edges[1:-1], outputs), np.full(len(y), PREDICTION_BINS))
        errors = np.append(y - outputs, y - edges[PREDICTION_BINS // 2])
        counts = np.tile(counts, 2)
        return np.ravel([np.bincount(places, counts * errors**power) for power in range(3)])

    def baseline_loss(self, mean: float, variance: float) -> float | None:
        """Return the loss of always predicting the targets' mean, if these two moments give it."""
        return None
