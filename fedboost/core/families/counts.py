"""The family of counts: a logarithmic link, under the Poisson deviance.

A count k over an exposure e is held as the rate k / e, in a row of weight e. Its deviance is then
the one that an offset of log e gives, so nothing else needs to know of exposures.
"""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import TINY, Floats
from fedboost.core.families.figures import RMSE_OF_ROWS
from fedboost.core.families.numbers import PREDICTION_BINS, Numbers
from fedboost.core.families.register import register_family
from fedboost.core.families.supervised import Scale, TargetSummary, Tuning
from fedboost.core.losses import Loss

LEAST_SHARE = 1e-9  # of the highest prediction: none is lower, so no count is impossible
REACH = 64  # in the unit of `truths`: a larger gradient or curvature counts as this one
LONGEST_MARGIN = 30


def half_deviance(counts: Floats, means: Floats) -> Floats:
    means = np.abs(means) + TINY
    logarithms = np.log(counts + TINY) - np.log(means)
    return np.asarray(np.maximum(counts * logarithms - counts + means, 0))


class PoissonDeviance(Loss):
    name = "poisson"
    tasks = ("count",)
    convex_and_smooth = True
    title = "Poisson deviance"
    meaning = "Poisson deviance is low when each predicted mean is near the count that was seen."

    def value(self, mixed: Floats, targets: Any) -> Floats:
        return 2 * half_deviance(targets, mixed)

    def slope(self, mixed: Floats, targets: Any) -> Floats:
        return np.asarray(2 * (1 - targets / (np.abs(mixed) + TINY)))


def _mean(scale: Scale) -> float:
    return scale.centre if scale.centre > 0 else LEAST_SHARE


def _unit(scale: Scale) -> float:
    """Return the count that is taken for 1: the mean, or the variance over it if that is more.

    A row that has a rare event then has a gradient of about 1, as has a typical row of common ones.
    """
    return max(scale.centre, scale.spread**2 / scale.centre) if scale.centre > 0 else 1.0


@register_family
class Counts(Numbers):
    """A margin is the logarithm of a row's mean, in the `_unit` of all rows' counts."""

    task = "count"
    loss = PoissonDeviance()
    figures = (RMSE_OF_ROWS,)
    link = "logarithm"
    takes_exposure = True
    objectives: ClassVar = {"lightgbm": "poisson"}

    @property
    def title(self) -> str:
        return "count, by the Poisson deviance"

    @property
    def tuning(self) -> Tuning:
        return Tuning(longest_step=1.0)

    def check_targets(self, y: NDArray[Any]) -> None:
        if (y < 0).any():
            raise FedBoostError("a count cannot be negative; give --task regression")

    def clipping_range(self, least: float, greatest: float) -> tuple[float, float]:
        self.check_targets(np.array([least]))  # or the run would go on without that client
        high = 2 * greatest if greatest > 0 else 1.0
        return LEAST_SHARE * high, high

    def bounded(self, outputs: Floats) -> Floats:
        return outputs.clip(self._least, self.high)

    def constant(self, y: NDArray[Any], counts: Floats, unit: float) -> Floats:
        """Return the mean. With no event at all, it is as if half of one had been seen."""
        mean = np.average(y, weights=counts) or unit / 2 / counts.sum()
        return self.bounded(np.array([mean]))

    @property
    def prediction_edges(self) -> Floats:
        return np.geomspace(self._least, self.high, PREDICTION_BINS + 1)

    def base_margin(self, summary: TargetSummary) -> Floats:
        return np.array([math.log(_mean(summary.scale) / _unit(summary.scale))])

    def truths(self, y: Floats, scale: Scale) -> Floats:
        return y[:, None] / _unit(scale)

    def expected(self, margins: Floats) -> Floats:
        return np.asarray(np.exp(margins.clip(-LONGEST_MARGIN, LONGEST_MARGIN)))

    def losses(self, expected: Floats, truths: Floats) -> Floats:
        return half_deviance(truths, expected)[..., 0]

    def curvatures(self, expected: Floats, truths: Floats) -> Floats:
        return expected

    def predictions(self, expected: Floats, scale: Scale) -> Floats:
        return expected[:, 0] * _unit(scale)

    def margin_scale(self, scale: Scale) -> Scale:
        return Scale(centre=math.log(_unit(scale)))

    def reported_loss(self, loss: float, scale: Scale) -> float:
        return 2 * loss * _unit(scale)

    def histogram_units(self, most: int, error: float) -> tuple[float, float]:
        return most / REACH, most / REACH

    @property
    def _least(self) -> float:
        """The lowest prediction. A declared range may begin at 0, where the loss has no bound."""
        return max(self.low, LEAST_SHARE * self.high)
