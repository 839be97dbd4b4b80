"""The family of regression: least squares, on a standardised target."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedboost.core.arrays import Floats
from fedboost.core.families.figures import RMSE
from fedboost.core.families.numbers import Numbers
from fedboost.core.families.register import register_family
from fedboost.core.families.supervised import Scale, TargetSummary
from fedboost.core.losses import SQUARED_LOSS

MOST_SPREADS = 4  # of the target: a larger error counts as this one, in a private test


@register_family
class SquaredError(Numbers):
    task = "regression"
    loss = SQUARED_LOSS
    figures = (RMSE,)
    link = "direct"
    may_be_private = True
    objectives: ClassVar = {"lightgbm": "regression", "xgboost": "reg:squarederror"}

    def base_margin(self, summary: TargetSummary) -> Floats:
        return np.zeros(1)

    def truths(self, y: Floats, scale: Scale) -> Floats:
        return scale.standardised(y[:, None])

    def expected(self, margins: Floats) -> Floats:
        return margins

    def losses(self, expected: Floats, truths: Floats) -> Floats:
        """Return half of each squared error, so that the gradient is the error itself."""
        return (expected - truths)[..., 0] ** 2 / 2

    def curvatures(self, expected: Floats, truths: Floats) -> Floats:
        return np.ones_like(expected)

    def predictions(self, expected: Floats, scale: Scale) -> Floats:
        return scale.restored(expected[:, 0])

    def margin_scale(self, scale: Scale) -> Scale:
        return scale

    def reported_loss(self, loss: float, scale: Scale) -> float:
        return 2 * loss * scale.spread * scale.spread

    def histogram_units(self, most: int, error: float) -> tuple[float, float]:
        """Let the gradients' range follow the error, and spend half of its bits on outliers."""
        return most**0.5 / (4 * error), 1

    def baseline_loss(self, mean: float, variance: float) -> float | None:
        return variance

    def private_gradients(self, mixed: Floats, y: NDArray[Any]) -> Floats:
        """Count errors in sixths of the declared range."""
        return np.asarray((mixed - y) * (6 / (self.high - self.low)) ** 2)

    def loss_cap(self, spread: float = math.inf) -> float:
        return float(min((self.high - self.low) / 4, MOST_SPREADS * spread) ** 2)

    def cap_in_words(self, cap: float) -> str:
        return f"No row's error counts for more than {math.sqrt(cap):,.4g}."
