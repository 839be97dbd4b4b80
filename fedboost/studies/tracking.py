"""Running a strategy, and keeping its weights at some of the rounds."""

import numpy as np
from flwr.app import ArrayRecord
from flwr.serverapp import Grid

from fedboost.core.arrays import Floats
from fedboost.strategies.boost import FedBoost

MARK_SPACING = 1.3


def marked_rounds(most: int) -> set[int]:
    """The rounds at which a contender is judged: ever further apart, and the last."""
    steps = int(np.log(most) / np.log(MARK_SPACING)) + 2
    return set(np.geomspace(1, most, steps).round().astype(int).tolist())


def track(strategy: FedBoost, grid: Grid, rounds: int) -> dict[int, Floats]:
    """The output weights at the start, at the marked rounds and at the end, by round."""
    due, weights = {0, *marked_rounds(rounds)}, {}

    def note(number: int, arrays: ArrayRecord) -> None:
        if number in due:
            weights[number] = arrays["weights"].numpy()

    result = strategy.start(grid, ArrayRecord(), rounds, evaluate_fn=note)
    return weights | {len(result.train_metrics_clientapp): result.arrays["weights"].numpy()}
