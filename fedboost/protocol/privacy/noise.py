"""Bounding what one row or person adds to a sum, the noise that hides it, and what that costs.

Costs are the ρ of zero-concentrated differential privacy, and add up however the questions were
chosen. The noise and the arithmetic of ρ and ε are OpenDP's.
"""

import math
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.base.refusals import Reason, Refusal
from fedboost.core.arrays import Ints

SENSITIVITY = 2**16  # steps: no row or person moves a sum by a longer vector
_REACH = SENSITIVITY * (1 - 2**-10)  # the rest is for floating-point error
# A sum of discrete Gaussians is nearly one. With this deviation each, the excess cost is below
# exp(−2,500) (Kairouz, Liu and Steinke, 2021), which `_SLACK` covers.
LEAST_NOISE = 16
MOST_NOISE = 2**48
_SLACK = 1 + 1e-9


def bounded_sum(vectors: Any, persons: Ints | None) -> Ints:
    """Return the sum of a matrix's rows, in steps.

    A person's rows are averaged, and count as one. Whatever the matrix holds, each row is cut to
    length 1 and rounded towards zero.
    """
    from scipy.sparse import csr_array

    vectors = csr_array(vectors, dtype=float)
    vectors.data = np.nan_to_num(vectors.data, posinf=0, neginf=0).clip(-1e100, 1e100)
    if persons is not None and len(persons):
        shares = 1 / np.bincount(persons)[persons]
        vectors = csr_array((shares, (persons, np.arange(len(persons))))) @ vectors
    vectors.sum_duplicates()
    rows = np.repeat(np.arange(vectors.shape[0]), np.diff(vectors.indptr))
    lengths = np.sqrt(np.bincount(rows, vectors.data**2, vectors.shape[0]))
    steps = np.trunc(vectors.data * (_REACH / np.maximum(lengths, 1))[rows])
    return np.bincount(vectors.indices, steps, vectors.shape[1]).astype(np.int64)


def in_rows(steps: Any) -> Any:
    """Convert steps back to the unit of the vectors."""
    return steps / _REACH


def noised(total: Ints, noise: int) -> Ints:
    """Add a discrete Gaussian of this deviation to each number, from the system's randomness."""
    return np.array(_gaussian(noise)(total.tolist()), np.int64)


@lru_cache(maxsize=64)
def cost(noise: int, honest: int) -> float:
    """Return ρ for a sum to which `honest` sites have each added noise of this deviation.

    An honest site is one whose noise the server does not know.
    """
    if not LEAST_NOISE <= noise <= MOST_NOISE or honest < 1:
        raise Refusal(Reason.NOISE_RANGE, f"from {LEAST_NOISE} steps to {MOST_NOISE:.0e}")
    return float(_gaussian(noise).map(SENSITIVITY)) / honest * _SLACK


def noise_for(allowed: float, honest: int) -> int:
    """Return the least deviation at each site for which a sum costs no more than `allowed`."""
    return max(LEAST_NOISE, math.ceil(SENSITIVITY * _SLACK / math.sqrt(2 * allowed * honest)))


def epsilon_of(spent: float, delta: float) -> float:
    """Return the ε that a total cost amounts to at this δ."""
    if spent <= 0:
        return 0.0
    whole = _gaussian(SENSITIVITY / math.sqrt(2 * spent))
    profile = _library("combinators").make_zCDP_to_approxDP(whole).map(SENSITIVITY)
    return float(profile.epsilon(delta))


@lru_cache(maxsize=16)
def allowance(epsilon: float, delta: float) -> float:
    """Return the most that may be spent within ε and δ."""
    low = 1e-14
    high = epsilon + 1.0
    while high > low * (1 + 1e-7):
        middle = math.sqrt(low * high)
        if epsilon_of(middle, delta) <= epsilon:
            low = middle
        else:
            high = middle
    return low


@lru_cache(maxsize=64)
def _gaussian(deviation: float) -> Any:
    domains = _library("domains")
    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    length = _library("metrics").l2_distance(T="i64")
    return _library("measurements").make_gaussian(integers, length, float(deviation))


@cache
def _library(part: str) -> Any:
    try:
        import_module("opendp.mod").enable_features("contrib")
    except ImportError:
        raise FedBoostError("epsilon needs OpenDP; install fedboost with [privacy]") from None
    return import_module(f"opendp.{part}")
