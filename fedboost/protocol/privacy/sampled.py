"""Hiding whole clients: the secret choice of a round's cohort, and the ε of many such rounds.

Each client is in each cohort with a fixed chance, by itself, which is Poisson sampling. The ε comes
from the privacy loss distributions of `dp-accounting`, for the continuous Gaussian. That covers the
discrete one which is really added: it is, to within 10⁻¹³⁰ a number, a continuous Gaussian whose
variance is less by 16, rounded at random afterwards (Peikert, 2010, theorem 3.1).
"""

import math
from functools import lru_cache
from importlib import import_module
from random import SystemRandom
from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Ints
from fedboost.protocol.privacy.noise import SENSITIVITY

_ROUNDING_VARIANCE = 16
_LEAST_MULTIPLIER = 0.3  # with less noise the accountant is slow, and no weight is any better


def poisson_sample(population: int, rate: float) -> Ints:
    """Return the places of the clients that are in, from the system's randomness.

    It draws the gaps between them, so it takes no time for the clients that are out.
    """
    if rate >= 1:
        return np.arange(population)
    random = SystemRandom()
    places: list[int] = []
    place = -1
    while True:
        place += 1 + int(math.log(1 - random.random()) / math.log1p(-rate))
        if place >= population:
            return np.array(places, np.int64)
        places.append(place)


def epsilon_spent(noise: int, rate: float, sums: int, delta: float) -> float:
    """Return the ε of so many sums over sampled cohorts, with noise of this deviation in steps."""
    if not sums:
        return 0.0
    library = accounting()
    multiplier = math.sqrt(noise**2 - _ROUNDING_VARIANCE) / SENSITIVITY
    one_sum = library.GaussianDpEvent(multiplier)
    if rate < 1:
        one_sum = library.PoissonSampledDpEvent(rate, one_sum)
    # The grid only ever errs upwards. It follows the spread of one sum's privacy loss.
    spread = min(rate * math.sqrt(math.expm1(multiplier**-2)), 1 / multiplier)
    grid = min(max(spread / 10, 2e-5 / multiplier**2, 1e-7), 1e-2)
    accountant = library.pld.PLDAccountant(value_discretization_interval=grid)
    return float(accountant.compose(one_sum, sums).get_epsilon(delta))


@lru_cache(maxsize=16)
def noise_within(epsilon: float, delta: float, rate: float, sums: int) -> int:
    """Return nearly the least deviation, in steps, at which so many sums keep within ε and δ."""
    least = math.ceil(_LEAST_MULTIPLIER * SENSITIVITY)
    # This much would do with no sampling at all.
    high = math.ceil(
        SENSITIVITY * math.sqrt(sums) * (math.sqrt(-2 * math.log(delta)) / epsilon + 1)
    )
    while epsilon_spent(high, rate, sums, delta) > epsilon:
        high *= 2
        if high > 2**48:
            raise FedBoostError(f"the accountant cannot vouch for a δ as small as {delta:g}")
    low = high // 2
    while low >= least and epsilon_spent(low, rate, sums, delta) <= epsilon:
        high = low
        low //= 2
    low = max(low, least)
    while high > 1.002 * low:
        middle = round(math.sqrt(low * high))
        if epsilon_spent(middle, rate, sums, delta) <= epsilon:
            high = middle
        else:
            low = middle
    return high


def accounting() -> Any:
    try:
        return import_module("dp_accounting")
    except ImportError:
        raise FedBoostError(
            "unit client needs dp-accounting; install fedboost with [privacy]"
        ) from None
