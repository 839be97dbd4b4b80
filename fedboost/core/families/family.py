"""What every family has: the data that suits it, the mixture's loss, and its test figures."""

import math
from abc import ABC
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from numpy.typing import NDArray

from fedboost.core.arrays import Floats
from fedboost.core.families.figures import Figure
from fedboost.core.life_table import LifeTable
from fedboost.core.losses import Loss
from fedboost.core.statistics.ranking import Cells, Ranking

Form = Literal["labelled", "timed", "unlabelled", "text", "symbols"]
TargetType = Literal["labels", "numbers", "times", "symbols", "words"]
EstimatorType = Literal["classifier", "regressor", "survival model", "density", "language model"]


@dataclass(frozen=True)
class Family(ABC):
    """A kind of outcome. The class says what the kind is, and the fields what a run agreed on.

    A predictor's *outputs* are what it says of some rows: a probability for each label, a
    prediction, or a likelihood. Its *scores* are those reduced to one number a row, which the
    mixture's loss takes.

    Attributes
    ----------
    labels, words, symbols : int
        How many of each the schema lists.
    low, high : float
        The range that predictions are clipped to.
    life_table : LifeTable or None
        The intervals, if the target is a time to an event.
    task : str
        What `task=` calls it.
    forms : tuple of str
        The forms of clients' data that suit it.
    target_type : str
        What the target's values are read as.
    estimator_type : str
        Which methods its predictors and its saved model have.
    loss : Loss
        What the mixture's weights minimise, unless `loss=` names another.
    figures : tuple of Figure
        Its test figures, beside the loss.
    ranking_figures : tuple of Figure
        Those of them that its `ranking` gives: over all rows, and within sites.
    supervised : bool
        Whether each row has a target that its columns predict. It is then a `Supervised`.
    takes_exposure : bool
        Whether its target may be a count over some time or size, which makes it a rate.
    in_units : bool
        Whether the loss has no natural size, so that tolerances must be fractions of it.
    example : str
        What one score is about.
    precision : str
        The type of stored scores.
    """

    labels: int = 0
    low: float = -math.inf
    high: float = math.inf
    words: int = 0
    symbols: int = 0
    life_table: LifeTable | None = None

    task: ClassVar[str]
    forms: ClassVar[tuple[Form, ...]]
    target_type: ClassVar[TargetType]
    estimator_type: ClassVar[EstimatorType]
    loss: ClassVar[Loss]
    figures: ClassVar[tuple[Figure, ...]] = ()
    ranking_figures: ClassVar[tuple[Figure, ...]] = ()
    supervised: ClassVar[bool] = False
    takes_exposure: ClassVar[bool] = False
    in_units: ClassVar[bool] = False
    example: ClassVar[str] = "row"
    precision: ClassVar[str] = "f8"

    @classmethod
    def variant(cls, labels: int, words: int) -> type["Family"]:
        """Return the class that serves the task when the schema lists so many labels and words."""
        return cls

    @property
    def title(self) -> str:
        """The task in a few words."""
        return self.task

    @property
    def has_event(self) -> bool:
        """Whether it predicts the chance of one event, which can be ranked and thresholded."""
        return False

    @property
    def ranking(self) -> Ranking | None:
        """The layout of its tables of rows by outcome and risk, if it predicts a risk."""
        return None

    def risk_cells(self, scores: Floats, answers: Floats, y: NDArray[Any]) -> Cells:
        """Return where rows fall in a table of its `ranking`."""
        raise NotImplementedError

    @property
    def in_logarithms(self) -> bool:
        """Whether outputs and scores are logarithms."""
        return False

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of a predictor's outputs for one row."""
        return ()

    def scores(self, outputs: Floats, y: NDArray[Any] | None) -> Floats:
        """Reduce a predictor's outputs to one score a row."""
        return outputs

    def answers(self, outputs: Floats) -> NDArray[Any]:
        """Return what the outputs predict for each row, in the form that `y` has."""
        return outputs

    def public_loss_cap(self) -> float | None:
        """Return a mean loss that few clients pass, if one is known without looking at any row."""
        return None

    def figures_from_loss(self, loss: float) -> dict[str, float]:
        """Return the test figures that follow from the mean of the family's loss, by key."""
        found = {each.key: each.from_loss(loss) for each in self.figures if each.from_loss}
        return {key: value for key, value in found.items() if math.isfinite(value)}
