"""The target of a joint model: its family, and what was found of it before the fit."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedboost.base.codec import require, within
from fedboost.core.arrays import Floats, Ints
from fedboost.core.families import Scale, Supervised, TargetSummary, as_supervised, family_of
from fedboost.core.life_table import LifeTable
from fedboost.models.joint.limits import MOST_LABELS, MOST_ROWS


def stored_task(task: str | None, labels: int) -> str | None:
    """Return the task as records hold it: left out, if the number of labels implies it."""
    return None if task == _implied_task(labels) else task


def stored_family(task: str | None, labels: int, curve: Floats | None = None) -> Supervised:
    """Return the family that a record names, or raise if the record cannot be right."""
    require(0 <= labels <= MOST_LABELS, "its labels")
    table = None
    if curve is not None:
        require(curve.ndim == 2 and len(curve) == 2, "its life table")
        table = LifeTable(tuple(curve[0].tolist()), tuple(curve[1].tolist()))
    named = family_of(task or _implied_task(labels), labels, life_table=table)
    family = as_supervised(named, "a joint model")
    require(bool(labels) == (family.target_type == "labels"), "its labels")
    return family


def stored_curve(table: LifeTable | None) -> Floats | None:
    """Return a life table as records hold it: its ends, over its survival curve."""
    return None if table is None else np.array([table.ends, table.survival])


def _implied_task(labels: int) -> str:
    return "classification" if labels else "regression"


@dataclass(frozen=True)
class Target:
    """A record of what a joint model predicts. Margins have the shape (..., rows, outputs)."""

    labels: int  # 0 if the target holds numbers
    rows: int  # at all sites together
    base: Floats  # (outputs,): the margin before anything is learned
    centre: float = 0.0
    spread: float = 1.0
    task: str | None = None  # see `stored_task`
    curve: Floats | None = None  # see `stored_curve`

    @classmethod
    def of(cls, family: Supervised, rows: int, summary: TargetSummary) -> "Target":
        return cls(
            labels=family.labels,
            rows=rows,
            base=family.base_margin(summary),
            centre=summary.scale.centre,
            spread=summary.scale.spread,
            task=stored_task(family.task, family.labels),
            curve=stored_curve(family.life_table),
        )

    @cached_property
    def family(self) -> Supervised:
        return stored_family(self.task, self.labels, self.curve)

    @property
    def scale(self) -> Scale:
        return Scale(self.centre, self.spread)

    @property
    def outputs(self) -> int:
        """How many margins a row has."""
        return self.family.margin_count

    @property
    def bound(self) -> float:
        """The most that a gradient counts for in the linear model."""
        return self.family.gradient_bound(self.rows)

    @property
    def loss_unit(self) -> float:
        """The steps in a loss of 1: so many that the sum over all rows just fits 63 bits."""
        return 2.0 ** math.floor(62 - math.log2(self.rows * self.bound**2))

    @property
    def most_steps(self) -> int:
        """The most that a row adds to a cell of a histogram, whose sums must fit 32 bits.

        That leaves room for a mixture of several outputs' gradients.
        """
        return min(2**30 // self.rows - 1, 2**24)

    def histogram_units(self, error: float) -> tuple[float, float]:
        """Return the steps in a gradient of 1 and in a curvature of 1, at the present `error`."""
        return self.family.histogram_units(self.most_steps, error)

    def check(self) -> None:
        require(0 <= self.labels <= MOST_LABELS and 0 < self.rows <= MOST_ROWS, "its counts")
        require(self.base.shape == (self.outputs,) and within(self.base, -1e9, 1e9), "its base")
        require(math.isfinite(self.centre) and 0 < self.spread < math.inf, "its target's scale")

    def truths(self, y: Floats) -> Floats:
        """Return the targets in the form that the family's loss takes."""
        return self.family.truths(y, self.scale)

    def counted_losses(
        self, expected: Floats, truths: Floats, counts: Floats | None = None
    ) -> Ints:
        """Return each row's loss as a whole number of steps. `counts` weigh the rows."""
        losses = np.minimum(self.family.losses(expected, truths), self.bound**2)
        unit = self.loss_unit if counts is None else self.loss_unit * counts
        return np.asarray(losses * unit).astype(np.int64)

    def predictions(self, margins: Floats) -> Floats:
        """Return the family's outputs, such as probabilities of shape (rows, labels)."""
        return self.family.predictions(self.family.expected(margins), self.scale)
