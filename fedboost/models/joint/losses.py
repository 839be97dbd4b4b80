"""Log loss and squared loss on margins, and their sums as integers.

Margins have shape (..., rows, outputs). Regression and two labels have one output; more labels
have one each. A regression's targets are standardised first.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from fedboost.core.arrays import Floats, Ints
from fedboost.models.joint.limits import MOST_LABELS, MOST_ROWS
from fedboost.models.joint.records import require, within


@dataclass(frozen=True)
class Target:
    labels: int  # 0 for regression
    rows: int  # at all sites together
    base: Floats  # (outputs,): the margin before anything is learned
    centre: float = 0.0
    spread: float = 1.0

    @property
    def outputs(self) -> int:
        return self.labels if self.labels > 2 else 1

    @property
    def bound(self) -> float:
        """No slope counts for more. A standardised target is within √rows of its mean."""
        return 8 + 2 * math.sqrt(self.rows)

    @property
    def loss_unit(self) -> float:
        """Losses are counted in steps of 1 / this, so that their sum over all rows fits 63 bits."""
        return 2.0 ** math.floor(62 - math.log2(self.rows * self.bound**2))

    def check(self) -> None:
        require(0 <= self.labels <= MOST_LABELS and 0 < self.rows <= MOST_ROWS, "its counts")
        require(self.base.shape == (self.outputs,) and within(self.base, -1e9, 1e9), "its base")
        require(math.isfinite(self.centre) and 0 < self.spread < math.inf, "its target's scale")

    def truths(self, y: Floats) -> Floats:
        """What `expected` would be if it were never wrong, shape (rows, outputs)."""
        if not self.labels:
            with np.errstate(over="ignore"):
                standard = (y[:, None] / 2 - self.centre / 2) / self.spread * 2
            return standard.clip(-1e9, 1e9)
        return np.asarray(y[:, None] == (np.arange(self.labels) if self.labels > 2 else 1), float)

    def expected(self, margins: Floats) -> Floats:
        if not self.labels:
            return margins
        return np.asarray(softmax(margins, axis=-1) if self.labels > 2 else expit(margins))

    def curvatures(self, expected: Floats) -> Floats:
        return expected * (1 - expected) if self.labels else np.ones_like(expected)

    def counted_losses(
        self, expected: Floats, truths: Floats, counts: Floats | None = None
    ) -> Ints:
        """Each row's loss in steps. Squared error is halved, so slopes are expected − truths."""
        if not self.labels:
            losses = (expected - truths)[..., 0] ** 2 / 2
        elif self.labels > 2:
            losses = -np.log((expected * truths).sum(axis=-1) + 1e-15)
        else:
            losses = -np.log(np.abs(1 - truths - expected)[..., 0] + 1e-15)
        unit = self.loss_unit if counts is None else self.loss_unit * counts
        return np.asarray(np.minimum(losses, self.bound**2) * unit).astype(np.int64)

    def predictions(self, margins: Floats) -> Floats:
        """Probabilities of shape (rows, labels), or predictions in the target's own unit."""
        expected = self.expected(margins)
        if not self.labels:
            return (expected[:, 0] / 2 * self.spread + self.centre / 2) * 2
        if self.labels == 1:
            return np.ones_like(expected)
        return expected if self.labels > 2 else np.hstack([1 - expected, expected])


def base_margin(label_counts: Ints | Floats) -> Floats:
    logs = np.log(label_counts + 0.5)
    return np.asarray(logs[1:] - logs[0] if len(logs) == 2 else logs - logs.mean())
