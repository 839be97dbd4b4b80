"""A generalised linear model with a ridge, from summed gradients: five fits, each without a fold.

L-BFGS takes a step a round. The penalty starts high, and is lowered each time the fits settle, for
as long as that lowers the held-out loss. What L-BFGS has learned of the curvature carries over.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from fedboost.base.codec import Singles
from fedboost.core.arrays import TINY, Floats, Ints
from fedboost.models.joint.bins import TERM_UNIT
from fedboost.models.joint.limits import FOLDS
from fedboost.models.joint.target import Target

HISTORY = 12  # steps that L-BFGS remembers
EASING = 4.0  # the penalty is divided by this at each stage
LEAST_PENALTY = 0.01
INTERCEPT_PENALTY = 0.5  # keeps the margin of a label with no rows finite
STAGE_STEPS = 15
TOLERANCE = 3e-4  # a stage ends when the next step promises less than this share of the loss


def first_penalty(columns: int) -> float:
    return max(64.0, 2.0 * columns)


def margins(terms: csr_array, weights: Singles) -> Floats:
    """Return each fold's margins (folds, rows, outputs) for its weights (folds, terms, outputs).

    A sparse product adds a row's terms in order, whatever other rows there are. BLAS does not.
    """
    flat = weights.transpose(1, 0, 2).reshape(weights.shape[1], -1).astype(float) / TERM_UNIT
    return np.asarray(terms @ flat).reshape(-1, FOLDS, weights.shape[2]).transpose(1, 0, 2)


def sums(
    terms: csr_array,
    start: Floats,
    truths: Floats,
    folds: Ints,
    target: Target,
    weights: Singles,
    counts: Floats | None = None,
) -> Ints:
    """Return a site's reply. `start` holds the margins at weights of zero; `counts` weigh rows."""
    family = target.family
    expected = family.expected(np.ascontiguousarray(margins(terms, weights)) + start)
    training = folds != np.arange(FOLDS)[:, None]
    losses = target.counted_losses(expected, truths, counts)
    gradients = family.gradients(expected, truths).clip(-target.bound, target.bound)
    gradients *= training[..., None]
    if counts is not None:
        gradients *= counts[:, None]
    counted = np.rint(gradients * _gradient_unit(target)).astype(np.int64)
    gradient = terms.T @ counted.transpose(1, 0, 2).reshape(len(folds), FOLDS * target.outputs)
    fitted = (losses * training).sum(axis=1)
    return np.concatenate([[(losses * ~training).sum()], fitted, gradient.ravel()])


def _gradient_unit(target: Target) -> float:
    """Return the steps in a gradient of 1. With terms below 2¹³ steps, sums then fit 63 bits."""
    return 2.0 ** min(24, math.floor(49 - math.log2(target.rows * target.bound)))


@dataclass
class Descent:
    """The server's side of the fit.

    Its points have the shape (folds, terms, outputs). They are for centred terms, which the
    intercept does not disturb.
    """

    means: Floats  # (terms,)
    variances: Floats  # (terms,): a rough guess will do
    penalty: float
    steps_left: int
    trial: Floats  # the point that awaits its reply
    point: Floats  # the best so far at this penalty,
    losses: Floats  # (folds,): its loss without the penalty,
    gradient: Floats  # and the gradient of that
    moves: Floats  # (history, folds, terms, outputs): recent steps,
    changes: Floats  # and what each did to the gradient
    best: Singles  # the weights of the stage with the lowest held-out loss,
    best_penalty: float = math.inf  # its penalty,
    best_loss: float = math.inf  # and that loss
    stage_steps: int = 0
    done: bool = False

    @classmethod
    def starting(
        cls, means: Floats, variances: Floats, outputs: int, penalty: float, steps: int
    ) -> "Descent":
        zero = np.zeros((FOLDS, len(means), outputs))
        no_history = np.empty((0, *zero.shape))
        return cls(
            means=means,
            variances=np.append(1, variances[1:]),
            penalty=penalty,
            steps_left=steps,
            trial=zero,
            point=zero,
            losses=np.full(FOLDS, np.inf),
            gradient=zero,
            moves=no_history,
            changes=no_history,
            best=zero.astype(np.float32),
        )

    @property
    def weights(self) -> Singles:
        """The trial point, for terms as they are."""
        weights = self.trial.copy()
        weights[:, 0] -= (self.means[1:, None] * weights[:, 1:]).sum(axis=1)
        return weights.astype(np.float32)

    @property
    def reply_length(self) -> int:
        """The held-out loss, and for each fold the loss on the others and its gradient."""
        return 1 + FOLDS + self.trial.size

    @property
    def _penalties(self) -> Floats:
        return np.append(INTERCEPT_PENALTY, np.full(len(self.means) - 1, self.penalty))[:, None]

    def update(self, reply: Ints, target: Target) -> None:
        """Take the summed reply to the trial point, and choose the next."""
        held_out = reply[0] / target.loss_unit
        losses = reply[1 : 1 + FOLDS] / target.loss_unit
        counted = reply[1 + FOLDS :].reshape(-1, FOLDS, target.outputs).transpose(1, 0, 2)
        gradient = np.ascontiguousarray(counted) / (TERM_UNIT * _gradient_unit(target))
        gradient[:, 1:] -= self.means[1:, None] * gradient[:, :1]

        move = self.trial - self.point
        if np.isfinite(self.losses).all():
            self.moves = np.concatenate([self.moves, [move]])[-HISTORY:]
            self.changes = np.concatenate([self.changes, [gradient - self.gradient]])[-HISTORY:]
        rise = _dot(move, self._penalties * (self.trial + self.point))[:, 0, 0] / 2
        better = losses + rise <= self.losses
        self.losses = np.where(better, losses, self.losses)
        better = better[:, None, None]
        self.point = np.where(better, self.trial, self.point)
        self.gradient = np.where(better, gradient, self.gradient)
        self.stage_steps += 1
        self.steps_left -= 1

        step = self._step(target)
        promise = -_dot(step, self.gradient + self._penalties * self.point).sum() / 2
        settled = promise <= TOLERANCE * self.losses.sum() and self.stage_steps > 1
        if settled or self.stage_steps >= STAGE_STEPS or self.steps_left <= 0:
            self._end_stage(float(held_out))
            step = self._step(target)
        # After a step that failed, go at most half as far.
        reach = np.sqrt(_dot(move, move) / (_dot(step, step) + 1e-30)) / 2
        self.trial = self.point + step * np.where(better, 1, np.minimum(reach, 1))

    def _end_stage(self, held_out: float) -> None:
        """Keep the trial point if its held-out loss is the best yet, and lower the penalty."""
        self.done = held_out >= self.best_loss * (1 - TOLERANCE)
        if held_out < self.best_loss:
            self.best = self.weights
            self.best_penalty = self.penalty
            self.best_loss = held_out
        self.penalty /= EASING
        self.stage_steps = 0
        self.done |= self.steps_left <= 0 or self.penalty < LEAST_PENALTY

    def _step(self, target: Target) -> Floats:
        """Run the two loops of L-BFGS (Nocedal and Wright, algorithm 7.4) on a diagonal guess."""
        penalties = self._penalties
        curvature = target.rows * target.family.tuning.linear_curvature
        guess = 1 / (curvature * self.variances[:, None] + penalties)
        step = -(self.gradient + penalties * self.point)
        if not len(self.moves):
            return np.asarray(step * guess / np.sqrt(len(self.means)))
        changes = self.changes + penalties * self.moves
        bends = _dot(self.moves, changes)
        inverses = (bends > 1e-20) / np.maximum(bends, 1e-20)  # ρ
        history = list(zip(self.moves, changes, inverses, strict=True))
        shares = []  # α
        for move, change, inverse in reversed(history):
            shares.append(inverse * _dot(move, step))
            step = step - shares[-1] * change
        size = bends[-1] / (_dot(changes[-1], guess * changes[-1]) + TINY)
        step = step * guess * np.where(inverses[-1] > 0, size, 1)
        for move, change, inverse in history:
            step = step + (shares.pop() - inverse * _dot(change, step)) * move
        return np.asarray(step)


def _dot(one: Floats, other: Floats) -> Floats:
    """Return each fold's inner product, in a shape that broadcasts against a point."""
    return np.asarray((one * other).sum(axis=(-2, -1), keepdims=True))
