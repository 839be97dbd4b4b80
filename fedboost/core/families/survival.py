"""The family of times to an event, some of which are censored.

A predictor's outputs are a survival curve, and its score is the likelihood of what was seen of a
row. A mixture of those is the likelihood under the mixture of the curves, so this is the paper's
density estimation.

A joint model multiplies the life table's hazard in each interval. Its first margin does so in all
of them alike, as in Cox's model. The others tilt and bend that over time, for effects that fade.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import TINY, Floats
from fedboost.core.families.figures import BRIER, CONCORDANCE, CONCORDANCE_WITHIN_SITES
from fedboost.core.families.labels import LABEL_FLOOR
from fedboost.core.families.register import register_family
from fedboost.core.families.supervised import Scale, Supervised, TargetSummary, Tuning
from fedboost.core.life_table import LONGEST_TIME, PRIOR_EVENTS, LifeTable
from fedboost.core.losses import LOG_LOSS
from fedboost.core.statistics.ranking import Cells, Ranking

# How far the tilt and the bend reach, beside the first margin's 1. Less means a stronger ridge.
TILT = 0.6
BEND = 0.4
REACH = 16  # a larger gradient or curvature counts as this one
LEAST_LOG_HAZARD = -30.0
MOST_LOG_HAZARD = 4.0
RISK_BINS = 128
RISK_REACH = 9.0  # in log odds, to each side of the typical risk
FINE_RISKS = 0.7  # within about this of it, the bins are evenly spaced
LASTED_STEPS = 8  # of an interval, to which a test row's censoring is rounded


@register_family
class Survival(Supervised):
    """`y` has the columns time and event. Outputs have the shape (rows, intervals)."""

    task = "survival"
    forms = ("timed",)
    target_type = "times"
    target_columns = "time", "event"
    estimator_type = "survival model"
    loss = LOG_LOSS
    figures = CONCORDANCE, CONCORDANCE_WITHIN_SITES, BRIER
    ranking_figures = CONCORDANCE, CONCORDANCE_WITHIN_SITES
    link = "log hazard"
    average = "rate"

    @property
    def title(self) -> str:
        return "survival, or time to an event"

    @property
    def table(self) -> LifeTable:
        if self.life_table is None or not self.life_table.is_sound:
            raise FedBoostError("a model of survival needs the intervals that a run agrees on")
        return self.life_table

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (len(self.table.ends),)

    def check_targets(self, y: NDArray[Any]) -> None:
        if y.shape[1:] != (2,):
            raise FedBoostError("survival needs each row's time and its event; give --event")
        if (y[:, 0] > LONGEST_TIME).any():
            raise FedBoostError(f"a time to an event must be at most {LONGEST_TIME:.0e}")

    # The joint models. Their expected values are each interval's cumulative hazard.

    @property
    def margin_count(self) -> int:
        return min(len(self.table.ends), 3)

    @cached_property
    def shapes(self) -> Floats:
        """What each margin adds to the log hazard in each interval: (margins, intervals)."""
        count = len(self.table.ends)
        place = (2 * np.arange(count) + 1) / count - 1
        shapes = np.ones(count), TILT * place, BEND * (3 * place**2 - 1) / 2
        return np.array(shapes[: self.margin_count])

    @property
    def tuning(self) -> Tuning:
        return Tuning(
            deepest=5,
            rate=0.12,
            longest_step=1.0,
            ridge=60.0,
            least=10.0,  # a curvature is about an expected event
            negligible=1e-4,
            linear_lag=1.0,
            linear_curvature=0.2,
        )

    def base_margin(self, summary: TargetSummary) -> Floats:
        return np.zeros(self.margin_count)

    def truths(self, y: Floats, scale: Scale) -> Floats:
        exits = self.table.exits(y)
        return np.column_stack([exits.intervals, exits.is_event, exits.lasted])

    def expected(self, margins: Floats) -> Floats:
        logarithms = np.einsum("...m,mi->...i", margins, self.shapes) + np.log(self.table.hazards)
        return np.asarray(np.exp(logarithms.clip(LEAST_LOG_HAZARD, MOST_LOG_HAZARD)))

    def losses(self, expected: Floats, truths: Floats) -> Floats:
        _, is_event, lasted = truths.T
        passed, last = _parted(expected, truths)
        chance = -np.expm1(-last)
        ending = np.where(is_event, chance, 1 - lasted * chance)
        return np.asarray(passed.sum(axis=-1) - np.log(ending + TINY))

    def gradients(self, expected: Floats, truths: Floats) -> Floats:
        passed, last = _parted(expected, truths)
        at_exit = np.where(truths[:, 1], -last / np.expm1(last), _exposed(last, truths))
        return _along(self.shapes, passed, at_exit, truths)

    def curvatures(self, expected: Floats, truths: Floats) -> Floats:
        passed, last = _parted(expected, truths)
        pull = last / np.expm1(last)
        at_exit = np.where(truths[:, 1], pull * (last + pull - 1), _exposed(last, truths))
        return _along(self.shapes**2, passed, at_exit.clip(0), truths)

    def predictions(self, expected: Floats, scale: Scale) -> Floats:
        return np.asarray(np.exp(-np.cumsum(expected, axis=-1)))

    def gradient_bound(self, rows: int) -> float:
        return REACH

    def histogram_units(self, most: int, error: float) -> tuple[float, float]:
        return most / REACH, most / REACH

    def longest_gradient(self, error: float) -> float:
        return 4

    # The mixture.

    def scores(self, outputs: Floats, y: NDArray[Any] | None) -> Floats:
        assert y is not None
        return self.table.exits(y).likelihoods(outputs)

    def answers(self, outputs: Floats) -> NDArray[Any]:
        """Return each row's risk: its chance of the event by the landmark."""
        return 1 - outputs[..., self.table.landmark]

    def bounded(self, outputs: Floats) -> Floats:
        return (1 - LABEL_FLOOR) * outputs + LABEL_FLOOR * self.uninformed()

    def uninformed(self) -> Floats:
        """Return the curve that gives each interval, and outlasting them all, the same chance."""
        return np.linspace(1, 0, len(self.table.ends) + 2)[None, 1:-1]

    def constant(self, y: NDArray[Any], counts: Floats, unit: float) -> Floats:
        """Return the life table's curve, with its hazard scaled to these rows' events."""
        hazards = self.table.hazards
        exits = self.table.exits(y)
        unreached = np.where(exits.is_event, 0.5, 1 - exits.lasted) * hazards[exits.intervals]
        expected = counts @ (np.cumsum(hazards)[exits.intervals] - unreached)
        prior = PRIOR_EVENTS * unit
        ratio = (counts @ exits.is_event + prior) / (expected + prior)
        return self.bounded(np.exp(-ratio * np.cumsum(hazards))[None])

    # The test.

    @cached_property
    def ranking(self) -> Ranking:
        """Its bins are finest about the risk of a typical row."""
        table = self.table
        survival = self.bounded(np.array(table.survival))[0, table.landmark]
        reach = np.arcsinh(RISK_REACH / FINE_RISKS)
        offsets = FINE_RISKS * np.sinh(np.linspace(-reach, reach, RISK_BINS + 1))
        return Ranking(_log_odds(1 - survival) + offsets, len(table.ends), table.landmark)

    def risk_cells(self, scores: Floats, answers: Floats, y: NDArray[Any]) -> Cells:
        """Place each row. One that was censored counts in part as outlasting its last interval."""
        exits = self.table.exits(y)
        lasted = np.where(exits.is_event, 1, np.round(exits.lasted * LASTED_STEPS) / LASTED_STEPS)
        rows = np.tile(np.arange(len(y)), 2)
        intervals = np.append(exits.intervals, exits.intervals - 1)
        shares = np.append(lasted, 1 - lasted)
        held = (shares > 0) & (intervals >= 0)
        rows = rows[held]
        places = self.ranking.places(
            exits.is_event[rows], intervals[held], _log_odds(answers[rows])
        )
        return Cells(rows, places, shares[held])

    @property
    def error_sums_length(self) -> int:
        return RISK_BINS * (1 + len(self.table.ends))

    def error_sums(self, outputs: Floats, y: NDArray[Any], counts: Floats) -> Floats:
        """Sum by bin of the risk: the rows, and then their curves at each interval's end."""
        bins = self.ranking.bins(_log_odds(self.answers(outputs)))
        parts = counts, *(counts * outputs.T)
        return np.ravel([np.bincount(bins, each, RISK_BINS) for each in parts])


def _log_odds(risks: Any) -> Any:
    return np.log(risks / (1 - risks))


def _parted(hazards: Floats, truths: Floats) -> tuple[Floats, Floats]:
    """Return the hazards of the intervals that each row outlasted, and that of its last one."""
    intervals = truths[:, 0].astype(np.int64)
    passed = hazards * (np.arange(hazards.shape[-1]) < intervals[:, None])
    return passed, hazards[..., np.arange(len(intervals)), intervals]


def _exposed(last: Floats, truths: Floats) -> Floats:
    """Return the slope of a censored row's loss in the log hazard of its last interval."""
    lasted = truths[:, 2]
    staying = np.exp(-last)
    return np.asarray(lasted * last * staying / (1 - lasted + lasted * staying))


def _along(shapes: Floats, passed: Floats, at_exit: Floats, truths: Floats) -> Floats:
    """Turn derivatives in each interval's log hazard into those in the margins."""
    of_last = shapes.T[truths[:, 0].astype(np.int64)]
    return np.asarray(np.einsum("...i,mi->...m", passed, shapes) + at_exit[..., None] * of_last)
