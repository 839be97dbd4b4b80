"""The test figures that a run may have beside its loss, and how reports name and explain them."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Figure:
    """A number that says how well a mixture does on test rows.

    Attributes
    ----------
    key : str
        Its name in `summary.json`.
    heading : str
        Its column's heading in a table.
    meaning : str
        A sentence that explains it on a run's page, if it needs one.
    from_loss : callable or None
        Gives it from the mean of the family's loss.
    of_rows : callable or None
        If it is a mean over the rows: gives each row's part, from the answers and the targets.
    is_root : bool
        Whether it is the square root of that mean.
    by_chance : float or None
        Its value for a model that ignores every column, if that is the same on any data.
    compared : bool
        Whether the table that compares several runs has a column for it.
    """

    key: str
    heading: str
    meaning: str = ""
    from_loss: Callable[[float], float] | None = None
    of_rows: Callable[[Any, Any], Any] | None = None
    is_root: bool = False
    by_chance: float | None = None
    compared: bool = True


def _perplexity(loss: float) -> float:
    return math.exp(loss) if loss < 700 else math.inf  # as it may be in a script with no spaces


def _squared_errors(answers: Any, y: Any) -> Any:
    return (answers - y) ** 2


ACCURACY = Figure("accuracy", "accuracy", of_rows=operator.eq)
AUC = Figure(
    "auc",
    "AUC",
    "AUC is how often a row of one label is rightly ranked above one of the other.",
    by_chance=0.5,
    compared=False,
)
AUC_WITHIN_SITES = Figure(
    "auc_within_sites",
    "within sites",
    "Within sites, only rows of the same site are compared, so a model gets no credit for "
    "telling the sites apart.",
    by_chance=0.5,
    compared=False,
)
CONCORDANCE = Figure(
    "concordance",
    "concordance",
    "Concordance is how often, of two rows, the one whose event came first had the higher risk.",
    by_chance=0.5,
    compared=False,
)
CONCORDANCE_WITHIN_SITES = replace(AUC_WITHIN_SITES, key="concordance_within_sites")
BRIER = Figure(
    "brier",
    "Brier score",
    "The Brier score is the mean squared error of the risk, allowing for censoring.",
    compared=False,
)
RMSE = Figure("rmse", "RMSE", from_loss=math.sqrt, compared=False)
RMSE_OF_ROWS = replace(RMSE, from_loss=None, of_rows=_squared_errors, is_root=True)
PERPLEXITY = Figure("perplexity", "perplexity", from_loss=_perplexity)
BITS_PER_BYTE = Figure(
    "bits_per_byte",
    "bits a byte",
    "Bits a byte is the loss spread over the text's bytes, so it does not depend on what counts "
    "as a word.",
)
UNKNOWN_SHARE = Figure("unknown_share", "unknown share")

# In the order of a table's columns. A family may add figures of its own, which come after these.
COMMON_FIGURES = ACCURACY, AUC, AUC_WITHIN_SITES, RMSE, PERPLEXITY, UNKNOWN_SHARE, BITS_PER_BYTE
