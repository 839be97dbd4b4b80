"""The part of `summary.json` on where the shared model errs, and on what it goes by."""

from typing import Self

from pydantic import BaseModel

from fedboost.core.statistics.estimate import Estimate
from fedboost.data.schema import Kind

THRESHOLDS = 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.15, 0.1, 0.05, 0.02, 0.01  # on every curve


class Interval(BaseModel):
    """A figure, and the ends of its 95% interval if there were rows enough for one."""

    value: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, estimate: Estimate) -> Self:
        low, high = estimate.interval or (None, None)
        return cls(value=estimate.value, low=low, high=high)


class Baseline(BaseModel):
    """The best answer that ignores every column, on the test rows."""

    loss: float | None = None  # unknown under `loss=`, and then left out of the file
    answer: str  # the commonest label, the mean, or the risk
    accuracy: float | None = None
    brier: float | None = None


class Calibration(BaseModel):
    """Groups of rows, by what was predicted for them."""

    rows: list[float]  # or their weight
    predicted: list[float]  # the mean of each group
    observed: list[float]


class Curves(BaseModel):
    """The curves of the event. The first three lists run along thresholds."""

    label: str
    share: float  # of the test rows that have it
    average_precision: float
    thresholds: list[float]  # falling; a row with at least this probability is flagged
    recall: list[float]  # the share of that label's rows that are flagged,
    false_alarms: list[float]  # and of the other's
    promised: list[float]  # in groups of rows: the mean probability,
    observed: list[float]  # the share that have the label,
    rows: list[float] | None = None  # and their number or weight


class Errors(BaseModel):
    """The errors (target less prediction), in groups of rows by their prediction."""

    predictions: list[float]
    means: list[float]
    deviations: list[float]
    rows: list[float] | None = None


class RiskGroup(BaseModel):
    """The survival of test rows with a like risk. Each curve runs along the intervals' ends."""

    rows: float
    events: float
    predicted: list[float]
    observed: list[float]  # it stops once few rows are at risk


class Effect(BaseModel):
    """Partial dependence: the mean prediction, were one column set to each value in every row."""

    column: str
    kind: Kind
    values: list[float] | list[str]  # dates are in days since 1970
    curves: dict[str, list[float]]  # by label; or one, without a name


class Group(BaseModel):
    """The shared model on one domain's test rows."""

    name: str
    rows: int
    events: int | None = None
    figures: dict[str, Interval]
    observed: float | None = None  # of a target of numbers: its mean,
    predicted: float | None = None  # and the mean prediction
    curves: Curves | None = None


class Diagnosis(BaseModel):
    """Where the shared model errs on the test rows, and which columns it uses."""

    weighted: bool
    baseline: Baseline
    curves: Curves | None = None
    labels: dict[str, list[float]] | None = None  # shares of rows: with it, given it, and both
    confidence: Calibration | None = None  # of many labels: the answer's probability
    errors: Errors | None = None
    times: list[float] | None = None  # of survival: the intervals' ends,
    landmark: float | None = None  # and the one at which risks are taken
    risk_groups: list[RiskGroup] | None = None
    importance: dict[str, float] | None = None  # the rise in loss when a column is shuffled
    effects: list[Effect] | None = None
