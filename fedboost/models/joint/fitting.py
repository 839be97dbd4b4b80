"""The server's side: one state, which asks a question a round and learns from the summed reply."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Flags, Floats, Ints
from fedboost.models.joint import limits, records, settings
from fedboost.models.joint.bins import Bins
from fedboost.models.joint.growth import Growth
from fedboost.models.joint.linear import Descent
from fedboost.models.joint.losses import Target, base_margin
from fedboost.models.joint.model import Model
from fedboost.models.joint.questions import MARK, Design, Question
from fedboost.models.joint.search import Search
from fedboost.models.joint.survey import TARGET_STEPS, WEIGHT_STEPS, Counting, Pass
from fedboost.models.joint.sweep import ColumnSweep, columns_within

VERSION = 2  # the first has no sweeps and no surplus, and carries on without them
FRAME = 1_500  # bytes of a question that are not its arrays, at most
LINEAR_STEPS = 100
FINISHED_VIEWS = 2  # with more views' worth of columns, a linear model is fitted on the trees


@dataclass
class Fitting:
    """All that the server knows. It has either a survey, or the setup that the survey led to."""

    seed: int
    labels: int
    limit: float  # bytes in a question or a reply
    overhead: int  # of them, those that the message around it takes
    survey: Counting | None
    setup: Design | None = None
    growth: Growth | None = None  # None if there is no column to split
    descent: Descent | None = None
    checksum: int = 0
    rounds: int = 0
    version: int = VERSION
    unit: float | None = None  # the mean of the rows' weights, if they have any
    search: Search | None = None  # None if there are not two columns to choose between
    finish: Descent | None = None  # a linear model on top of the finished trees

    @classmethod
    def start(
        cls,
        categorical: ArrayLike,
        labels: int,
        seed: int,
        limit: int | None = None,
        overhead: int = 0,
        unit: float | None = None,
    ) -> "Fitting":
        """`categorical` has a flag for each column. `labels` is their number, 0 for regression."""
        kinds = np.asarray(categorical, bool)
        limits.refuse_beyond(len(kinds), limits.MOST_COLUMNS, "columns")
        limits.refuse_beyond(labels, limits.MOST_LABELS, "labels")
        if limit is not None and limit < limits.LEAST_BYTES + overhead:
            raise _too_tight(limit, f"at least {limits.LEAST_BYTES + overhead:,}")
        survey = Counting.of(kinds if labels else np.append(kinds, False))
        return cls(int(seed), int(labels), float(limit or math.inf), overhead, survey, unit=unit)

    @property
    def finished(self) -> bool:
        return self.survey is None and self._active_trees is None and self._active_linear is None

    @property
    def reply_length(self) -> int:
        """How many 64-bit integers answer the present question."""
        if self.survey is not None:
            return self._pass(self.survey)[1].reply_length
        return sum(part.reply_length for part in (self._active_trees, self._active_linear) if part)

    def question(self) -> bytes:
        """This round's question, for a site that answered the last one. It fits the limit."""
        if self.survey is not None:
            return records.to_bytes(Question(survey=self._pass(self.survey)[1]), MARK)
        question = self._whole_question()
        is_first = (linear := self._active_linear) and linear.steps_left == LINEAR_STEPS
        if is_first and len(whole := records.to_bytes(question, MARK)) <= self._room:
            return whole
        log = question.log[-1:] if question.log is not None and self._active_trees else None
        return records.to_bytes(replace(question, setup=None, log=log), MARK)

    def catch_up(self) -> bytes:
        """The same question, for a site that remembers nothing. It may exceed the limit."""
        return self.question() if self.survey else records.to_bytes(self._whole_question(), MARK)

    def update(self, reply: Ints) -> None:
        """Take the sum of all sites' replies, modulo 2⁶⁴."""
        if reply.shape != (self.reply_length,) or reply.dtype != np.int64:
            raise FedBoostError(f"a reply for a joint model must be {self.reply_length:,} integers")
        if self.survey is not None:
            self._take_counts(self.survey, reply)
        elif self.setup is not None:
            trees, linear = self._active_trees, self._active_linear
            if trees is not None:
                sums, reply = np.split(reply, [trees.reply_length])
                self._grow(sums, self.setup)
            if linear is not None:
                linear.update(reply, self.setup.target)
            if self.finished and self.finish is None and _outgrows_trees(self.setup):
                self._begin_finish(self.setup)
        self.rounds += 1

    def result(self) -> dict[str, Model]:
        """The models `trees` and `linear`, once finished."""
        if not self.finished or self.setup is None or self.descent is None:
            raise FedBoostError("the joint models are not fitted yet")
        blank = Model(self.setup.target, self.setup.bins)
        trees = self.growth.trees(blank.bins) if self.growth else None
        finish = self.finish.best if self.finish and self.finish.best.any() else None
        return {
            "trees": replace(blank, trees=trees, weights=finish),
            "linear": replace(blank, weights=self.descent.best),
        }

    def tree_losses(self) -> list[float]:
        """The held-out log loss or squared error of the forests with 0, 1, 2... trees."""
        if self.growth is None or self.setup is None:
            return []
        spread, losses = self.setup.target.spread, self.growth.losses[self.setup.layout.depth :]
        return [loss if self.labels else 2 * loss * spread * spread for loss in losses.tolist()]

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {name: array.copy() for name, array in records.to_arrays(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "Fitting":
        is_known = arrays.get("version") in (1, VERSION)
        records.require(is_known, "it is from another version of fedboost")
        fitting = records.from_arrays(cls, {name: np.array(arrays[name]) for name in arrays})
        return replace(fitting, version=VERSION)

    @property
    def _room(self) -> float:
        return self.limit - self.overhead

    @property
    def _active_trees(self) -> Growth | ColumnSweep | None:
        """What the first part of this round's reply is for."""
        if self.growth is None:
            return None
        sweep = self.search.sweep(self.growth) if self.search else None
        return sweep or (None if self.growth.done else self.growth)

    @property
    def _active_linear(self) -> Descent | None:
        """What the rest is for."""
        linear = self.finish or self.descent
        return None if linear is None or linear.done else linear

    def _whole_question(self) -> Question:
        trees, linear = self._active_trees, self._active_linear
        return Question(
            setup=self.setup,
            log=self.growth.log if self.growth and not self.finish else None,
            checksum=self.checksum,
            rounding=trees.rounding if isinstance(trees, Growth) else None,
            sweep=trees if isinstance(trees, ColumnSweep) else None,
            weights=linear.weights if linear else None,
        )

    def _grow(self, sums: Ints, setup: Design) -> None:
        growth, search = self.growth, self.search
        assert growth is not None
        if search and search.sweep(growth):
            search.update(sums, growth)
            return
        growth.update(sums, setup.bins, setup.target)
        if not growth.done:
            self.checksum = zlib.crc32(growth.log[-1].tobytes(), self.checksum)
        if search:
            search.watch(growth)

    def _begin_finish(self, setup: Design) -> None:
        """Start a linear model of what the trees have left. It is kept only if it adds to them."""
        assert self.growth is not None and self.descent is not None
        self.setup = replace(setup, trees=self.growth.trees(setup.bins))
        self.checksum = self.setup.checksum
        self.finish = _descent(setup.target, setup.bins, self.descent.means)
        self.finish.best_loss = float(self.growth.losses.min()) * setup.target.rows

    def _pass(self, survey: Counting) -> tuple[Flags, Pass]:
        due = survey.due((self._room - FRAME) / 8 - self.labels * (1 + (self.unit is not None)))
        is_last = not (self.labels or survey.halvings.any())
        scale = np.array(survey.scale(len(survey.categorical) - 1)) if is_last else None
        spans, halvings = survey.spans.take(due), survey.halvings[due]
        return due, Pass(self.labels, spans, halvings, self.unit, scale)

    def _take_counts(self, survey: Counting, reply: Ints) -> None:
        due, asked = self._pass(survey)
        label_counts, sums, counts = np.split(reply, [max(self.labels, 1), asked.totals])
        rows = int(label_counts.sum())
        limits.refuse_beyond(rows, limits.MOST_ROWS, "rows")
        if rows <= 0:
            raise FedBoostError("no client has a row to train on")
        if asked.scale is not None:
            centre, spread = asked.scale.tolist()
            mean = centre + spread * (int(sums[0]) / TARGET_STEPS / rows)
            target = Target(0, rows, np.zeros(1), mean, spread)
            self._begin(target, survey)
            return
        survey.absorb(due, counts)
        if self.labels and not survey.halvings.any():
            sizes = sums / WEIGHT_STEPS if len(sums) else label_counts
            target = Target(self.labels, rows, base_margin(sizes))
            self._begin(target, survey)

    def _columns(self, target: Target, survey: Counting) -> tuple[Bins, Floats]:
        """The bins, and the means of the linear terms that are flags."""
        bins, shares = survey.bins(len(survey.categorical) - (not target.labels), target.rows)
        weights = bins.term_count * target.outputs
        limits.refuse_beyond(weights, limits.MOST_WEIGHTS, "linear weights (terms × labels)")
        # Under a budget, surplus categories leave half of a reply to the trees.
        most = min(limits.MOST_WEIGHTS, self._room / 2 / (8 * limits.FOLDS))
        spare = min(most - weights, limits.MOST_SURPLUS)
        surplus, counts = survey.surplus(int(spare / target.outputs))
        return replace(bins, surplus=surplus), np.append(shares, counts / target.rows)

    def _begin(self, target: Target, survey: Counting) -> None:
        """Start both models."""
        bins, shares = self._columns(target, survey)
        descent = _descent(target, bins, shares)
        for layout in settings.smaller_layouts(settings.layout_for(target, bins)):
            need = self.overhead + FRAME + 8 * descent.reply_length + settings.message_bytes(layout)
            if need <= self.limit:
                break
        else:
            raise _too_tight(int(self.limit), f"{need:,} for these columns and labels")
        self.survey, self.setup, self.descent = (
            None,
            Design(target, bins, layout, self.unit),
            descent,
        )
        self.checksum = self.setup.checksum
        if len(bins):
            self.growth = Growth.starting(self.seed, layout, settings.pace_for(target), bins)
            self.checksum = zlib.crc32(self.growth.log.tobytes(), self.checksum)
            part = columns_within((self._room - FRAME) / 8 - descent.reply_length)
            if len(bins) > 1 and part > 0:
                self.search = Search.starting(self.growth, len(bins), part)


def _outgrows_trees(setup: Design) -> bool:
    """Whether the table has more small effects than trees can add up, and a linear model can."""
    return bool(setup.bins.surplus) or len(setup.bins) > FINISHED_VIEWS * setup.layout.viewed


def _descent(target: Target, bins: Bins, shares: Floats) -> Descent:
    variances = np.where(shares > 0, shares * (1 - shares), 1)
    penalty = max(64.0, 2.0 * len(bins))  # the first and highest
    return Descent.starting(shares, variances, target.outputs, penalty, LINEAR_STEPS)


def _too_tight(limit: int, need: str) -> FedBoostError:
    return FedBoostError(f"a budget of {limit:,} bytes is too small: joint models need {need}")
