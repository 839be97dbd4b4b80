"""What a family adds if a table's columns predict its target: above all, how joint models fit it.

A joint model adds up *margins*, of shape (..., rows, margins), and the family's link turns those
into *expected* values. The loss compares them with *truths*, which are the targets in whatever form
suits the family. Sites sum its gradients and curvatures as integers, so the family also says how
large those can be.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats, Ints
from fedboost.core.families.family import Family, Form

Link = Literal["direct", "log odds", "logarithm", "log hazard"]


@dataclass(frozen=True)
class Scale:
    """The mean and the spread of a target. Halving first keeps huge values from overflowing."""

    centre: float = 0.0
    spread: float = 1.0

    def standardised(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            standard = (values / 2 - self.centre / 2) / self.spread * 2
        return standard.clip(-1e9, 1e9)

    def restored(self, standard: Floats) -> Floats:
        return (standard / 2 * self.spread + self.centre / 2) * 2


@dataclass(frozen=True)
class TargetSummary:
    """What is known of all sites' targets before a joint model is fitted.

    Attributes
    ----------
    label_sizes : array of shape (labels,)
        The rows that have each label, or their summed weight.
    scale : Scale
        Of a target of numbers.
    """

    label_sizes: Floats | Ints = field(default_factory=lambda: np.empty(0))
    scale: Scale = field(default_factory=Scale)


@dataclass(frozen=True)
class Tuning:
    """The settings of the joint models that depend on the loss.

    The defaults suit a target of numbers with gradients and curvatures of about 1.
    """

    deepest: int = 9  # levels of a tree
    finest: int = 8  # codes for each column of a tree's view
    rate: float = 0.15  # the share of a Newton step that a leaf takes
    longest_step: float = math.inf  # of a margin, by one tree
    typical_curvature: float = 1.0  # of a row that is neither easy nor hard, over all its margins
    ridge: float = 1.0  # typical rows, added to each leaf
    least: float = 5.0  # typical rows on each side of a split
    unevenness: float = 0.0  # how much of a view's codes a few columns take
    negligible: float = 2e-7  # a fall by this share of the first loss counts as nothing
    linear_lag: float = 0.05  # a linear model within this share of the trees' loss gets trees too
    linear_curvature: float = 1.0  # the linear model's first guess, for one margin of one row
    private_curvature: float = 1.0  # the private model's, which it never revises
    private_clip: float = 1.5  # the longest gradient that counts in full in the private model


class Supervised(Family):
    """A family whose rows each have a target that their columns predict.

    Attributes
    ----------
    target_columns : tuple of str
        What each column of the target holds. With one, `y` has the shape (rows,); with more,
        (rows, columns).
    link : str
        What a margin is, after `margin_scale`: the output itself, its log odds, its logarithm,
        or a term of the log hazard. An export builds its graph from this.
    average : str
        What reports call the average of a site's targets.
    objectives : dict
        By library, the name of its objective with the same link and loss, for `fedboost compare`.
    may_be_private : bool
        Whether it may run under epsilon. No row may then make anything fail, so such a family
        admits every target that its schema does.
    """

    forms: ClassVar[tuple[Form, ...]] = ("labelled",)
    supervised = True
    target_columns: ClassVar[tuple[str, ...]] = ("target",)
    link: ClassVar[Link]
    average: ClassVar[str]
    objectives: ClassVar[dict[str, str]] = {}
    may_be_private: ClassVar[bool] = False

    def check_targets(self, y: NDArray[Any]) -> None:
        """Raise if some target cannot be of this family. The message must show no value."""

    # The link and the loss of the joint models.

    @property
    def margin_count(self) -> int:
        """How many margins a row has."""
        return 1

    @property
    def tuning(self) -> Tuning:
        return Tuning()

    @abstractmethod
    def base_margin(self, summary: TargetSummary) -> Floats:
        """Return the margins before anything is learned, shape (margins,)."""

    @abstractmethod
    def truths(self, y: Floats, scale: Scale) -> Floats:
        """Return the targets as `losses` and `gradients` take them, shape (rows, any width)."""

    @abstractmethod
    def expected(self, margins: Floats) -> Floats:
        """Apply the inverse of the link."""

    @abstractmethod
    def losses(self, expected: Floats, truths: Floats) -> Floats:
        """Return each row's loss, shape (..., rows). It must never be negative."""

    def gradients(self, expected: Floats, truths: Floats) -> Floats:
        """Return a new array of the loss's derivatives in the margins.

        The default is right for any canonical link.
        """
        return expected - truths

    @abstractmethod
    def curvatures(self, expected: Floats, truths: Floats) -> Floats:
        """Return the loss's second derivative in each margin."""

    @abstractmethod
    def predictions(self, expected: Floats, scale: Scale) -> Floats:
        """Return the outputs of a joint model, in the target's own unit."""

    def margin_scale(self, scale: Scale) -> Scale:
        """Return the scale whose `restored` turns a margin into what `link` names."""
        return Scale()

    def reported_loss(self, loss: float, scale: Scale) -> float:
        """Convert a mean of `losses` into the mixture's loss, which reports show."""
        return loss

    # The bounds that let gradients and curvatures be summed as integers.

    def gradient_bound(self, rows: int) -> float:
        """Return the most that a gradient counts for in the linear model, and its square in a loss.

        A standardised target is within √rows of its mean.
        """
        return 8 + 2 * math.sqrt(rows)

    @abstractmethod
    def histogram_units(self, most: int, error: float) -> tuple[float, float]:
        """Return the steps in a gradient of 1, and in a curvature of 1.

        A row counts for at most `most` steps of each. `error` is the root of twice the mean loss.
        """

    @abstractmethod
    def longest_gradient(self, error: float) -> float:
        """Return the most that a row's gradients together count for in a sweep over the columns."""

    # The mixture.

    @abstractmethod
    def bounded(self, outputs: Floats) -> Floats:
        """Floor or clip a predictor's outputs, so that no row's loss is without limit."""

    @abstractmethod
    def uninformed(self) -> Floats:
        """Return outputs for one row that rest on the schema alone."""

    @abstractmethod
    def constant(self, y: NDArray[Any], counts: Floats, unit: float) -> Floats:
        """Return outputs for one row that rest on these targets alone.

        `counts` are their weights, of which `unit` stands for one row.
        """

    # The test.

    @property
    def error_sums_length(self) -> int:
        return 0

    def error_sums(self, outputs: Floats, y: NDArray[Any], counts: Floats) -> Floats:
        """Return sums over test rows that show where a model errs, as one flat array."""
        return np.empty(0)

    # Differential privacy, where noise grows with what one row can add.

    def private_gradients(self, mixed: Floats, y: NDArray[Any]) -> Floats:
        """Return the derivative of the mixture's loss in each score, scaled to be about 1."""
        return self.loss.slope(mixed, y)

    def loss_cap(self, spread: float = math.inf) -> float:
        """Return the most that a test row's loss counts for. `spread` is the target's, if known."""
        return 4.0

    def public_loss_cap(self) -> float | None:
        return self.loss_cap() if self.high - self.low < 1e100 or self.labels else None

    def cap_in_words(self, cap: float) -> str:
        """Return a sentence on the `loss_cap`, if it may change how the figures are read."""
        return ""


def as_supervised(family: Family, what: str) -> Supervised:
    """Return the family as a supervised one, or raise that `what` needs such a one."""
    if not isinstance(family, Supervised):
        raise FedBoostError(f"{what} is for a table with a target, not for {family.task}")
    return family
