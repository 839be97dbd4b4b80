"""One score for each row, in pieces, so that memory does not grow with rows × labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedboost.core.arrays import Floats, Ints
from fedboost.data.inputs import Features, Inputs
from fedboost.predictors.outputs import observed, outputs

MOST_OUTPUTS = 2**20  # at a time


def pieces(inputs: Inputs) -> list[Ints]:
    step = MOST_OUTPUTS // max(len(inputs.schema.labels), 1)
    return [np.arange(at, min(at + step, len(inputs))) for at in range(0, len(inputs), step)]


def score(model: Any, features: Features | None, inputs: Inputs, y: NDArray[Any] | None) -> Floats:
    """The paper's H for one predictor: its prediction, or its probability of what was observed."""
    if y is None or len(parts := pieces(inputs)) <= 1:
        return observed(outputs(model, features, inputs), y)
    return np.concatenate([score(model, features, inputs.take(rows), y[rows]) for rows in parts])
