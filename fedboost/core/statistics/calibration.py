"""Calibration's intercept and slope, which are 0 and 1 for predictions that are right.

Both come from a generalised linear model of the outcome on the prediction, through its link. The
intercept is that of a model whose slope is held at 1.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from fedboost.core.arrays import Floats
from fedboost.core.statistics.ranking import Influenced

CalibrationLink = Literal["direct", "log odds", "logarithm"]

INTERCEPT = "calibration_intercept"
SLOPE = "calibration_slope"
MOST_STEPS = 40
LONGEST_STEP = 2.0  # of a row's log odds or logarithm, at a typical row
MOST_CONDITION = 1e10


def _expit(linear: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -linear)))


# From the linear predictor, to the mean and its derivative.
_MEANS: dict[CalibrationLink, Callable[[Floats], tuple[Floats, Floats]]] = {
    "direct": lambda linear: (linear, np.ones_like(linear)),
    "log odds": lambda linear: (_expit(linear), _expit(linear) * _expit(-linear)),
    "logarithm": lambda linear: (np.exp(linear.clip(max=300)),) * 2,
}


def calibration(
    link: CalibrationLink, linear: Floats, outcomes: Floats, weights: Floats
) -> dict[str, Influenced]:
    """Return those of the two that these rows settle, each with its influence by row.

    `linear` holds the predictions on the link's scale.
    """
    centre = np.average(linear, weights=weights)
    spread = np.sqrt(np.average((linear - centre) ** 2, weights=weights))
    ones = np.ones((len(linear), 1))
    found = {INTERCEPT: _last_coefficient(link, ones, linear, outcomes, weights)}
    if spread > 1e-9 * abs(centre):
        terms = np.column_stack([ones, (linear - centre) / spread])
        if added := _last_coefficient(link, terms, linear, outcomes, weights):
            found[SLOPE] = Influenced(1 + added.value / spread, added.influence / spread)
    return {name: each for name, each in found.items() if each}


def _last_coefficient(
    link: CalibrationLink, terms: Floats, offset: Floats, outcomes: Floats, weights: Floats
) -> Influenced | None:
    """Fit by Newton's method. There is no answer if the outcomes are all alike, or separated."""
    coefficients = np.zeros(terms.shape[1])
    for _ in range(MOST_STEPS):
        means, slopes = _MEANS[link](offset + terms @ coefficients)
        information = terms.T @ (terms * (weights * slopes)[:, None])
        if not np.linalg.cond(information) < MOST_CONDITION:
            return None
        influences = np.linalg.solve(information, terms.T * (outcomes - means))
        step = influences @ weights
        length = np.abs(step).max()
        if (link == "direct" and coefficients.any()) or length < 1e-9:
            return Influenced(float(coefficients[-1] + step[-1]), influences[-1])
        coefficients += step if link == "direct" else step * min(1, LONGEST_STEP / length)
    return None
