"""The server's side: one state, which asks a question a round and learns from the summed reply."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedboost.base import codec
from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Flags, Floats, Ints
from fedboost.core.life_table import LifeTable
from fedboost.models.joint import limits, settings
from fedboost.models.joint.bins import Bins
from fedboost.models.joint.growth import Growth
from fedboost.models.joint.linear import Descent, first_penalty
from fedboost.models.joint.model import Model
from fedboost.models.joint.questions import MARK, Design, Question
from fedboost.models.joint.search import Search
from fedboost.models.joint.survey import SurveyPass, SurveyState
from fedboost.models.joint.sweep import ColumnSweep, columns_within
from fedboost.models.joint.target import Target, stored_curve, stored_family, stored_task

VERSION = 2  # the first has no sweeps and no surplus, and carries on without them
FRAME = 1_500  # bytes of a question that are not its arrays, at most
LINEAR_STEPS = 100
SECOND_DEPTH = 3
FINISHED_VIEWS = 2  # with more views' worth of columns, a linear model is fitted on the trees


@dataclass
class Fitting:
    """All that the server knows. It has either a survey, or the setup that the survey led to."""

    seed: int
    labels: int
    limit: float  # bytes in a question or a reply
    overhead: int  # of them, those that the message around it takes
    survey: SurveyState | None
    setup: Design | None = None
    growth: Growth | None = None  # None if there is no column to split
    descent: Descent | None = None
    checksum: int = 0
    rounds: int = 0
    version: int = VERSION
    unit: float | None = None  # the mean of the rows' weights, if they have any
    search: Search | None = None  # None if there are not two columns to choose between
    finish: Descent | None = None  # a linear model on top of the finished trees
    task: str | None = None  # see `stored_task`
    curve: Floats | None = None  # see `stored_curve`
    second: Growth | None = None  # trees on top of the finished linear model

    @classmethod
    def start(
        cls,
        categorical: ArrayLike,
        labels: int,
        seed: int,
        limit: int | None = None,
        overhead: int = 0,
        unit: float | None = None,
        task: str | None = None,
        life_table: LifeTable | None = None,
    ) -> "Fitting":
        """Begin a fit. `categorical` has a flag for each column, and `labels` is their number.

        Without a `task`, it is classification if there are labels, and otherwise regression.
        """
        kinds = np.asarray(categorical, bool)
        limits.refuse_beyond(len(kinds), limits.MOST_COLUMNS, "columns")
        limits.refuse_beyond(labels, limits.MOST_LABELS, "labels")
        if limit is not None and limit < limits.LEAST_BYTES + overhead:
            raise _too_tight(limit, f"at least {limits.LEAST_BYTES + overhead:,}")
        return cls(
            seed=int(seed),
            labels=int(labels),
            limit=float(limit or math.inf),
            overhead=overhead,
            survey=SurveyState.of(kinds, stored_family(task, labels)),
            unit=unit,
            task=stored_task(task, labels),
            curve=stored_curve(life_table),
        )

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
        """Return this round's question for a site that answered the last. It fits the limit."""
        if self.survey is not None:
            return codec.to_bytes(Question(survey=self._pass(self.survey)[1]), MARK)
        question = self._whole_question()
        linear = self._active_linear
        is_new = linear and linear.steps_left == LINEAR_STEPS
        if is_new or (self.second and len(self.second.log) == 1):  # no site has this setup yet
            whole = codec.to_bytes(question, MARK)
            if len(whole) <= self._room:
                return whole
        log = question.log[-1:] if question.log is not None and self._active_trees else None
        return codec.to_bytes(replace(question, setup=None, log=log), MARK)

    def catch_up(self) -> bytes:
        """Return the same question for a site that remembers nothing. It may exceed the limit."""
        return self.question() if self.survey else codec.to_bytes(self._whole_question(), MARK)

    def update(self, reply: Ints) -> None:
        """Take the sum of all sites' replies, modulo 2⁶⁴."""
        if reply.shape != (self.reply_length,) or reply.dtype != np.int64:
            raise FedBoostError(f"a reply for a joint model must be {self.reply_length:,} integers")
        if self.survey is not None:
            self._take_counts(self.survey, reply)
        elif self.setup is not None:
            trees = self._active_trees
            linear = self._active_linear
            if trees is not None:
                sums, reply = np.split(reply, [trees.reply_length])
                self._grow(sums, self.setup)
            if linear is not None:
                linear.update(reply, self.setup.target)
            if self.finished and self.growth and not self.second:
                self._go_on(self.setup)
        self.rounds += 1

    def result(self) -> dict[str, Model]:
        """Return the models `trees` and `linear`, and `both` if trees add to the linear one."""
        if not self.finished or self.setup is None or self.descent is None:
            raise FedBoostError("the joint models are not fitted yet")
        blank = Model(self.setup.target, self.setup.bins)
        trees = self.growth.trees(blank.bins) if self.growth else None
        finish = self.finish.best if self.finish and self.finish.best.any() else None
        models = {
            "trees": replace(blank, trees=trees, weights=finish),
            "linear": replace(blank, weights=self.descent.best),
        }
        if self.second and len((added := self.second.trees(blank.bins)).roots):
            models["both"] = replace(models["linear"], trees=added)
        return models

    def tree_losses(self) -> list[float]:
        """Return the held-out loss of the forests with 0, 1, 2... trees, as reports show it."""
        if self.growth is None or self.setup is None:
            return []
        target = self.setup.target
        losses = self.growth.losses[self.growth.layout.depth :]
        return [target.family.reported_loss(loss, target.scale) for loss in losses.tolist()]

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {name: array.copy() for name, array in codec.to_arrays(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "Fitting":
        is_known = arrays.get("version") in (1, VERSION)
        codec.require(is_known, "it is from another version of fedboost")
        fitting = codec.from_arrays(cls, {name: np.array(arrays[name]) for name in arrays})
        return replace(fitting, version=VERSION)

    @property
    def _room(self) -> float:
        return self.limit - self.overhead

    @property
    def _active_trees(self) -> Growth | ColumnSweep | None:
        """What the first part of this round's reply is for."""
        if self.second:
            return None if self.second.done else self.second
        if self.growth is None:
            return None
        sweep = self.search.sweep(self.growth) if self.search else None
        return sweep or (None if self.growth.done else self.growth)

    @property
    def _active_linear(self) -> Descent | None:
        """What the rest of this round's reply is for."""
        linear = self.finish or self.descent
        return None if linear is None or linear.done else linear

    def _whole_question(self) -> Question:
        trees = self._active_trees
        linear = self._active_linear
        followed = self.second or (None if self.finish else self.growth)
        return Question(
            setup=self.setup,
            log=followed.log if followed else None,
            checksum=self.checksum,
            rounding=trees.rounding if isinstance(trees, Growth) else None,
            sweep=trees if isinstance(trees, ColumnSweep) else None,
            weights=linear.weights if linear else None,
        )

    def _grow(self, sums: Ints, setup: Design) -> None:
        """Give the trees' part of a reply to the sweep that asked for it, or to the trees."""
        growth = self.second or self.growth
        search = None if self.second else self.search
        assert growth is not None
        if search and search.sweep(growth):
            search.update(sums, growth)
            return
        growth.update(sums, setup.bins, setup.target)
        if not growth.done:
            self.checksum = zlib.crc32(growth.log[-1].tobytes(), self.checksum)
        if search:
            search.watch(growth)

    def _go_on(self, setup: Design) -> None:
        """Start the next of the models that add to a finished one."""
        if self.finish is None and _outgrows_trees(setup):
            self._begin_finish(setup)
        elif self._is_linear_close(setup):
            self._begin_second(setup)

    def _is_linear_close(self, setup: Design) -> bool:
        """Return whether the linear model is good enough to be worth building on."""
        assert self.growth is not None and self.descent is not None
        of_trees = float(self.growth.losses.min()) * setup.target.rows
        return self.descent.best_loss <= of_trees * (1 + setup.target.family.tuning.linear_lag)

    def _begin_second(self, setup: Design) -> None:
        """Start shallow trees on what the linear model has left, such as steps and interactions."""
        assert self.descent is not None
        layout = replace(setup.layout, depth=min(setup.layout.depth, SECOND_DEPTH))
        self.setup = replace(setup, layout=layout, trees=None, weights=self.descent.best)
        pace = settings.pace_for(setup.target)
        self.second = Growth.starting(self.seed + 1, layout, pace, setup.bins)
        self.checksum = zlib.crc32(self.second.log.tobytes(), self.setup.checksum)

    def _begin_finish(self, setup: Design) -> None:
        """Start a linear model of what the trees have left. It is kept only if it adds to them."""
        assert self.growth is not None and self.descent is not None
        self.setup = replace(setup, trees=self.growth.trees(setup.bins))
        self.checksum = self.setup.checksum
        self.finish = _descent(setup.target, setup.bins, self.descent.means)
        self.finish.best_loss = float(self.growth.losses.min()) * setup.target.rows

    def _pass(self, survey: SurveyState) -> tuple[Flags, SurveyPass]:
        return survey.next_pass((self._room - FRAME) / 8, self.labels, self.unit, self.task)

    def _take_counts(self, survey: SurveyState, reply: Ints) -> None:
        """Take the reply to a pass of the survey. After the last, start the models."""
        due, asked = self._pass(survey)
        totals, counts = np.split(reply, [asked.totals])
        rows = asked.rows(totals)
        limits.refuse_beyond(rows, limits.MOST_ROWS, "rows")
        if rows <= 0:
            raise FedBoostError("no client has a row to train on")
        if not survey.is_complete:
            survey.absorb(due, counts)
        summary = asked.summary(totals)
        if summary is not None and survey.is_complete:
            family = stored_family(self.task, self.labels, self.curve)
            self._begin(Target.of(family, rows, summary), survey)

    def _columns(self, target: Target, survey: SurveyState) -> tuple[Bins, Floats]:
        """Return the bins, and the means of the linear terms that are flags."""
        bins, shares = survey.bins(target.family, target.rows)
        weights = bins.term_count * target.outputs
        limits.refuse_beyond(weights, limits.MOST_WEIGHTS, "linear weights (terms × labels)")
        # Under a budget, surplus categories leave half of a reply to the trees.
        most = min(limits.MOST_WEIGHTS, self._room / 2 / (8 * limits.FOLDS))
        spare = min(most - weights, limits.MOST_SURPLUS)
        surplus, counts = survey.surplus(int(spare / target.outputs))
        return replace(bins, surplus=surplus), np.append(shares, counts / target.rows)

    def _begin(self, target: Target, survey: SurveyState) -> None:
        """Start both models."""
        bins, shares = self._columns(target, survey)
        descent = _descent(target, bins, shares)
        for layout in settings.smaller_layouts(settings.layout_for(target, bins)):
            need = self.overhead + FRAME + 8 * descent.reply_length + settings.message_bytes(layout)
            if need <= self.limit:
                break
        else:
            raise _too_tight(int(self.limit), f"{need:,} for these columns and labels")
        self.survey = None
        self.setup = Design(target, bins, layout, self.unit)
        self.descent = descent
        self.checksum = self.setup.checksum
        if len(bins):
            self.growth = Growth.starting(self.seed, layout, settings.pace_for(target), bins)
            self.checksum = zlib.crc32(self.growth.log.tobytes(), self.checksum)
            part = columns_within((self._room - FRAME) / 8 - descent.reply_length)
            if len(bins) > 1 and part > 0:
                self.search = Search.starting(self.growth, len(bins), part)


def _outgrows_trees(setup: Design) -> bool:
    """Return whether the table has more small effects than trees can add up."""
    return bool(setup.bins.surplus) or len(setup.bins) > FINISHED_VIEWS * setup.layout.viewed


def _descent(target: Target, bins: Bins, shares: Floats) -> Descent:
    variances = np.where(shares > 0, shares * (1 - shares), 1)
    penalty = first_penalty(len(bins))
    return Descent.starting(shares, variances, target.outputs, penalty, LINEAR_STEPS)


def _too_tight(limit: int, need: str) -> FedBoostError:
    return FedBoostError(f"a budget of {limit:,} bytes is too small: joint models need {need}")
