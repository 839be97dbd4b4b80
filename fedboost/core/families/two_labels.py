"""The family of two labels. A row has one margin: the log odds of the second label."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedboost.core.arrays import Floats
from fedboost.core.families.figures import ACCURACY, AUC, AUC_WITHIN_SITES
from fedboost.core.families.labels import LEAST_PROBABILITY, Labels
from fedboost.core.families.supervised import Scale, TargetSummary, Tuning
from fedboost.core.statistics.ranking import Cells, Ranking

AUC_BINS = 1024
AUC_REACH = 8  # of the log odds, which the floor on probabilities keeps within that
_RANKING = Ranking(np.linspace(-AUC_REACH, AUC_REACH, AUC_BINS + 1))


class TwoLabels(Labels):
    """It also serves a joint model of one label, which is sure of that label."""

    figures = ACCURACY, AUC, AUC_WITHIN_SITES
    ranking_figures = AUC, AUC_WITHIN_SITES
    objectives: ClassVar = {"lightgbm": "binary", "xgboost": "binary:logistic"}

    @property
    def has_event(self) -> bool:
        return self.labels == 2

    @property
    def ranking(self) -> Ranking | None:
        return _RANKING if self.has_event else None

    def risk_cells(self, scores: Floats, answers: Floats, y: NDArray[Any]) -> Cells:
        """Place the rows of either label by the log odds that they gave the second."""
        rows = np.flatnonzero(y >= 0)
        of_the_truth = np.log(scores[rows] / (1 - scores[rows]))
        places = _RANKING.places(y[rows], 0, np.where(y[rows], of_the_truth, -of_the_truth))
        return Cells(rows, places, np.ones(len(rows)))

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
