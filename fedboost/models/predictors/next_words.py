"""Scoring words with a user's own language model, which has `predict_next`."""

from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats, Ints
from fedboost.core.families import LABEL_FLOOR
from fedboost.data.text import START, UNKNOWN, Vocabulary

_AT_ONCE = 2**22  # probabilities


def is_language_model(model: Any) -> bool:
    return hasattr(model, "predict_next")


def likelihoods(model: Any, windows: Ints, vocabulary: Vocabulary) -> Floats:
    """Return the probability of each window's last word.

    What the model leaves over is the unknown word's. The model is asked about every word, so it
    cannot know which one came.
    """
    spelled = np.array([*vocabulary.known, UNKNOWN, START], object)
    _, firsts, places = np.unique(
        vocabulary.pack(windows[:, :-1]), return_index=True, return_inverse=True
    )
    contexts = spelled[windows[firsts, :-1]]
    order = np.argsort(places)  # of the windows, by their context
    sorted_places = places[order]
    found = np.empty(len(windows))
    step = _AT_ONCE // len(spelled)
    for start in range(0, len(contexts), step):
        table = _table(model, [*map(tuple, contexts[start : start + step])], vocabulary)
        first, last = np.searchsorted(sorted_places, [start, start + step])
        rows = order[first:last]
        found[rows] = table[places[rows] - start, windows[rows, -1]]
    return (1 - LABEL_FLOOR) * found + LABEL_FLOOR / (vocabulary.unknown + 1)


def _table(model: Any, contexts: list[tuple[str, ...]], vocabulary: Vocabulary) -> Floats:
    """Return each word's probability after each context, with the unknown word's last."""
    table = np.asarray(model.predict_next(contexts, list(vocabulary.known)), float)
    shape = (len(contexts), vocabulary.unknown)
    if table.shape != shape:
        raise FedBoostError(f"predict_next gives the shape {table.shape}, not {shape}")
    totals = table.sum(axis=1, keepdims=True)
    if not (table.min() >= 0 and totals.max() < 1 + 1e-3):
        raise FedBoostError("predict_next must give probabilities, which sum to at most 1 a row")
    return np.asarray(np.hstack([table, (1 - totals).clip(0)]) / totals.clip(1))
