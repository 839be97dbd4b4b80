"""A family for counts, which no file of the package knows."""

import numpy as np
from scipy.special import kl_div

from fedboost import FedBoostError, Loss
from fedboost.core.families import Figure, Numbers, Scale, Tuning, register_family

LEAST = 1e-9  # of a mean, which keeps its logarithm finite


class Deviance(Loss):
    name = "poisson"
    title = "Poisson deviance"
    convex_and_smooth = True

    def value(self, mixed, targets):
        return 2 * kl_div(targets, mixed + LEAST)

    def slope(self, mixed, targets):
        return 2 * (1 - targets / (mixed + LEAST))


@register_family
class Counts(Numbers):
    """A margin is the logarithm of a row's mean count, over that of all rows."""

    task = "counts"
    loss = Deviance()
    link = "logarithm"
    figures = (Figure("root_deviance", "root deviance", "It is about 1.", from_loss=np.sqrt),)
    tuning = Tuning(longest_step=1)

    def check_targets(self, y):
        if (y < 0).any():
            raise FedBoostError("a count cannot be negative")

    def base_margin(self, summary):
        return np.zeros(1)

    def truths(self, y, scale):
        return y[:, None] / max(scale.centre, LEAST)

    def expected(self, margins):
        return np.exp(margins.clip(-20, 20))

    def losses(self, expected, truths):
        return kl_div(truths, expected)[..., 0]

    def curvatures(self, expected, truths):
        return expected

    def predictions(self, expected, scale):
        return expected[:, 0] * max(scale.centre, LEAST)

    def margin_scale(self, scale):
        return Scale(centre=np.log(max(scale.centre, LEAST)))

    def reported_loss(self, loss, scale):
        return 2 * loss * scale.centre

    def histogram_units(self, most, error):
        return most / 64, most / 64  # a count of up to 64 times the mean counts in full
