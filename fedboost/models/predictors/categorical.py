"""A distribution over symbols."""

import json
from collections.abc import Mapping
from itertools import repeat
from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats
from fedboost.data.describe import symbol_names

SMOOTHING = 0.05  # share of uniform in a distribution that is estimated from counts


class Categorical:
    """A distribution over symbols, for density estimation. `Categorical({"a": 1})` is a point mass.

    Parameters
    ----------
    probabilities : mapping
        The probability of each symbol. Symbols are text or numbers.
    rest : float
        The probability of each symbol that is not listed.
    """

    def __init__(self, probabilities: Mapping[Any, float], rest: float = 0.0) -> None:
        values = np.array([*probabilities.values(), rest], float)
        if not (values.min() >= 0 and values[:-1].sum() <= 1 + 1e-6 and values.any()):
            raise FedBoostError("probabilities must not be negative, nor sum to 0 or more than 1")
        symbols = symbol_names(np.array(list(probabilities), object))
        self.probabilities: dict[str, float] = dict(zip(symbols, values.tolist(), strict=False))
        self.rest = float(rest)

    @classmethod
    def estimate(cls, symbols: Any, counts: Floats, alphabet: int) -> "Categorical":
        """Return smoothed frequencies, over `alphabet` symbols and one for all others."""
        rest = SMOOTHING / (alphabet + 1)
        distinct, places = np.unique(symbols, return_inverse=True)
        shares = (1 - SMOOTHING) * np.bincount(places, counts) / counts.sum()
        return cls(dict(zip(distinct, shares + rest, strict=True)), rest)

    def likelihoods(self, symbols: Any) -> Floats:
        found = map(self.probabilities.get, symbols.tolist(), repeat(self.rest))
        return np.fromiter(found, float, len(symbols))

    def to_bytes(self) -> bytes:
        return json.dumps([self.probabilities, self.rest], separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Categorical":
        return cls(*json.loads(data))
