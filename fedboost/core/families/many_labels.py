"""The family of three or more labels. A row has a margin for each, and their softmax."""

from typing import ClassVar

import numpy as np

from fedboost.core.arrays import Floats
from fedboost.core.families.family import Family
from fedboost.core.families.figures import ACCURACY
from fedboost.core.families.labels import LEAST_PROBABILITY, Labels
from fedboost.core.families.register import register_family
from fedboost.core.families.supervised import Scale, TargetSummary, Tuning
from fedboost.core.families.two_labels import TwoLabels


@register_family
class ManyLabels(Labels):
    """It stands for classification in the register, and while the labels are not yet counted."""

    figures = (ACCURACY,)
    objectives: ClassVar = {"lightgbm": "multiclass", "xgboost": "multi:softprob"}

    @classmethod
    def variant(cls, labels: int, words: int) -> type[Family]:
        return TwoLabels if labels in (1, 2) else cls

    @property
    def margin_count(self) -> int:
        return self.labels

    @property
    def tuning(self) -> Tuning:
        return Tuning(
            deepest=7,
            finest=12,
            rate=0.2,
            longest_step=2.0,
            typical_curvature=0.1,
            ridge=3.0,
            least=0.5,
            negligible=2e-4,
            linear_curvature=0.2 / self.labels,
            private_curvature=1 / self.labels,
            private_clip=0.7,
        )

    def base_margin(self, summary: TargetSummary) -> Floats:
        logarithms = np.log(summary.label_sizes + 0.5)
        return np.asarray(logarithms - logarithms.mean())

    def truths(self, y: Floats, scale: Scale) -> Floats:
        return np.asarray(y[:, None] == np.arange(self.labels), float)

    def expected(self, margins: Floats) -> Floats:
        from scipy.special import softmax  # a site that has its scores needs no SciPy

        return np.asarray(softmax(margins, axis=-1))

    def losses(self, expected: Floats, truths: Floats) -> Floats:
        of_the_truth = (expected * truths).sum(axis=-1)
        return np.asarray(-np.log(of_the_truth + LEAST_PROBABILITY))

    def predictions(self, expected: Floats, scale: Scale) -> Floats:
        return expected
