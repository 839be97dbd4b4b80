"""Scoring words as they are written, with any model that has `score_words`."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats
from fedboost.data.text import written_words

_ROUNDING = 1e-4


def scores_written_words(model: Any) -> bool:
    return hasattr(model, "score_words")


def log_likelihoods(model: Any, located: NDArray[Any]) -> Floats:
    """Return the log probability of each word that `data.text.located_words` gave.

    Each distinct text is scored once and whole.
    """
    text_of, lines = pd.factorize(located["text"])
    texts = [written_words(line) for line in lines]
    scores = [np.asarray(each, float) for each in model.score_words(texts)]
    if [each.shape for each in scores] != [(len(words),) for words in texts]:
        raise FedBoostError("score_words must give, for each text, one number for each word")
    flat = np.concatenate(scores)
    if not (flat <= _ROUNDING).all():
        raise FedBoostError(
            "score_words must give logarithms of probabilities, which are at most 0"
        )
    starts = np.cumsum([0, *map(len, texts)])
    return np.asarray(np.minimum(flat, 0)[starts[text_of] + located["place"]])
