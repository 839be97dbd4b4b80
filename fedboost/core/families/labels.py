"""What the families of two and of many labels share: probabilities, under log loss."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedboost.core.arrays import Floats
from fedboost.core.families.supervised import Supervised
from fedboost.core.losses import LOG_LOSS

LABEL_FLOOR = 0.001  # share of uniform mixed into each classifier, so no label is impossible
CONFIDENCE_BINS = 10
LEAST_PROBABILITY = 1e-15  # added inside a joint model's loss, which it keeps finite


class Labels(Supervised):
    """Outputs have the shape (rows, labels).

    `y` holds each label's place in the schema, or -1 for a label that no training row had.
    """

    task = "classification"
    target_type = "labels"
    estimator_type = "classifier"
    loss = LOG_LOSS
    link = "log odds"
    average = "rate"
    may_be_private = True

    @property
    def title(self) -> str:
        return f"classification with {self.labels:,} labels"

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.labels,)

    def curvatures(self, expected: Floats, truths: Floats) -> Floats:
        return expected * (1 - expected)

    def histogram_units(self, most: int, error: float) -> tuple[float, float]:
        return most, most

    def longest_gradient(self, error: float) -> float:
        return 2

    def scores(self, outputs: Floats, y: NDArray[Any] | None) -> Floats:
        """Return the probability of each row's true label."""
        assert y is not None
        scores: Floats = outputs[np.arange(len(y)), y]
        scores[y < 0] = LABEL_FLOOR / self.labels
        return scores

    def answers(self, outputs: Floats) -> NDArray[Any]:
        return np.asarray(outputs.argmax(axis=1))

    def bounded(self, outputs: Floats) -> Floats:
        return (1 - LABEL_FLOOR) * outputs + LABEL_FLOOR / self.labels

    def uninformed(self) -> Floats:
        return np.full((1, self.labels), 1 / self.labels)

    def constant(self, y: NDArray[Any], counts: Floats, unit: float) -> Floats:
        """Return the labels' shares, with half a row added to each."""
        known = y >= 0
        sizes = np.bincount(y[known], counts[known], self.labels) + unit / 2
        shares = (1 - LABEL_FLOOR) * sizes / sizes.sum() + LABEL_FLOOR / self.labels
        return np.asarray(shares[None])

    @property
    def error_sums_length(self) -> int:
        return 3 * (self.labels + CONFIDENCE_BINS)

    def error_sums(self, outputs: Floats, y: NDArray[Any], counts: Floats) -> Floats:
        """Sum by label: the rows that have it, those that were given it, and those of both.

        Then sum by bin of the answer's probability: the rows, that probability, and right answers.
        """
        known = y >= 0
        answers = self.answers(outputs)
        right = counts * (answers == y)
        having = np.bincount(y[known], counts[known], self.labels)
        by_label = [having, *(np.bincount(answers, each, self.labels) for each in (counts, right))]
        confidence = outputs.max(axis=1)
        bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(np.int64)
        parts = counts, counts * confidence, right
        by_bin = [np.bincount(bins, each, CONFIDENCE_BINS) for each in parts]
        return np.hstack([by_label, by_bin]).ravel()
