"""The family of two labels. A row has one margin: the log odds of the second label."""

from typing import ClassVar

import numpy as np

from fedboost.core.arrays import Floats
from fedboost.core.families.figures import ACCURACY, AUC, AUC_WITHIN_SITES
from fedboost.core.families.labels import LEAST_PROBABILITY, Labels
from fedboost.core.families.supervised import Scale, TargetSummary, Tuning


class TwoLabels(Labels):
    """It also serves a joint model of one label, which is sure of that label."""

    figures = ACCURACY, AUC, AUC_WITHIN_SITES
    objectives: ClassVar = {"lightgbm": "binary", "xgboost": "binary:logistic"}

    @property
    def has_event(self) -> bool:
        return self.labels == 2

    @property
    def tuning(self) -> Tuning:
        return Tuning(
            deepest=7,
            finest=12,
            rate=0.2,
            longest_step=2.0,
            typical_curvature=0.1,
            ridge=8.0,
            least=2.0,
            unevenness=2.0,
            negligible=2e-4,
            linear_curvature=0.2,
            private_curvature=0.15,
            private_clip=0.7,
        )

    def base_margin(self, summary: TargetSummary) -> Floats:
        logarithms = np.log(summary.label_sizes + 0.5)
        return np.asarray(logarithms[-1:] - logarithms[0])

    def truths(self, y: Floats, scale: Scale) -> Floats:
        return np.asarray(y[:, None] == 1, float)

    def expected(self, margins: Floats) -> Floats:
        from scipy.special import expit  # a site that has its scores needs no SciPy

        return np.asarray(expit(margins))

    def losses(self, expected: Floats, truths: Floats) -> Floats:
        of_the_truth = np.abs(1 - truths - expected)[..., 0]
        return np.asarray(-np.log(of_the_truth + LEAST_PROBABILITY))

    def predictions(self, expected: Floats, scale: Scale) -> Floats:
        if self.labels == 1:
            return np.ones_like(expected)
        return np.hstack([1 - expected, expected])
