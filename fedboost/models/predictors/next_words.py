"""Scoring words with a user's own language model, which has `predict_next`."""

from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats, Ints
from fedboost.data.schema import LABEL_FLOOR
from fedboost.data.text import START, UNKNOWN, Vocabulary

_AT_ONCE = 2**22  # probabilities


def is_language_model(model: Any) -> bool:
    return hasattr(model, "predict_next")


def likelihoods(model: Any, windows: Ints, vocabulary: Vocabulary) -> Floats:
    """Of each window's last word. What the model leaves over is the unknown word's.

    The model is asked about every word, so it cannot know which one came.
    """
    spelled = np.array([*vocabulary.known, UNKNOWN, START], object)
    _, firsts, places = np.unique(
        vocabulary.pack(windows[:, :-1]), return_index=True, return_inverse=True
    )
    contexts, order = spelled[windows[firsts, :-1]], np.argsort(places)
    found, ranked, step = np.empty(len(windows)), places[order], _AT_ONCE // len(spelled)
    for start in range(0, len(contexts), step):
        table = _table(model, [*map(tuple, contexts[start : start + step])], vocabulary)
        rows = order[slice(*np.searchsorted(ranked, [start, start + step]))]
        found[rows] = table[places[rows] - start, windows[rows, -1]]
    return (1 - LABEL_FLOOR) * found + LABEL_FLOOR / (vocabulary.unknown + 1)


def _table(model: Any, contexts: list[tuple[str, ...]], vocabulary: Vocabulary) -> Floats:
    table = np.asarray(model.predict_next(contexts, list(vocabulary.known)), float)
    if table.shape != (shape := (len(contexts), vocabulary.unknown)):
        raise FedBoostError(f"predict_next gives the shape {table.shape}, not {shape}")
    totals = table.sum(axis=1, keepdims=True)
    if not (table.min() >= 0 and totals.max() < 1 + 1e-3):
        raise FedBoostError("predict_next must give probabilities, which sum to at most 1 a row")
    return np.asarray(np.hstack([table, (1 - totals).clip(0)]) / totals.clip(1))
