"""ε from ρ, in two ways that owe nothing to the product or to OpenDP."""

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.stats import norm


def renyi_epsilon(rho, delta):
    """By Canonne, Kamath and Steinke (2020), at the best order."""

    def at(log_excess):
        order = 1 + np.exp(log_excess)
        return rho * order + np.log1p(-1 / order) - np.log(delta * order) / (order - 1)

    return minimize_scalar(at, bounds=(-10, 20), method="bounded").fun


def exact_gaussian_epsilon(rho, delta):
    """Of continuous noise, by Balle and Wang (2018). No true bound is lower."""
    shift = np.sqrt(2 * rho)

    def excess(epsilon):
        far = np.exp(epsilon + norm.logcdf(-shift / 2 - epsilon / shift))
        return norm.cdf(shift / 2 - epsilon / shift) - far - delta

    return brentq(excess, 0, 1000)
