"""Losses, and the examples that a client takes their mean over.

`scores` is the paper's H, of shape (predictors, examples). Under log loss it holds the probability
that each predictor gives to what was observed; under squared loss, each prediction. A density over
features may be too small or too large for a float, so there H holds logarithms.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from fedboost.core.arrays import TINY, Floats, Ints
from fedboost.core.sampling import totals


class Loss(ABC):
    """A loss on a mixture's scores f. Subclass it, and give the class to `fedboost.register`.

    For regression f is the prediction. Otherwise it is the probability given to what was observed,
    and `targets` holds each label's place, or is None. f has the shape (..., examples).

    Attributes
    ----------
    name : str
        What `loss=` calls it. `loss="name:2"` gives the constructor that number.
    tasks : tuple of str
        The tasks that it suits. A loss for regression must never be negative.
    convex_and_smooth : bool
        Declare it only if it is so in f: the certificate rests on that.
    meaning : str
        A sentence that explains it on a run's page, if it is a family's own loss.
    """

    name: ClassVar[str]
    tasks: ClassVar[tuple[str, ...]] = ("classification", "regression", "density", "text")
    convex_and_smooth: ClassVar[bool] = False
    meaning: ClassVar[str] = "A lower loss is better."

    @abstractmethod
    def value(self, mixed: Floats, targets: Any) -> Floats:
        """Return the loss of each example."""

    @abstractmethod
    def slope(self, mixed: Floats, targets: Any) -> Floats:
        """Return the derivative of `value` in f."""

    @property
    def title(self) -> str:
        """What reports call it."""
        return f"{self.name} loss"

    def slope_along(self, mixed: Floats, targets: Any, direction: Floats) -> Floats:
        """Return the derivative of `value` as f moves in a direction."""
        return np.asarray(self.slope(mixed, targets) * direction)


@dataclass(frozen=True)
class LogLoss(Loss):
    floor: float | Floats = TINY
    name = "log"
    tasks = "classification", "survival", "density", "text"
    convex_and_smooth = True
    meaning = "Log loss is low when a model gives what then happens a high probability."

    def value(self, mixed: Floats, targets: Any) -> Floats:
        return -np.log(mixed + self.floor)

    def slope(self, mixed: Floats, targets: Any) -> Floats:
        return self.slope_along(mixed, targets, 1.0)

    def slope_along(self, mixed: Floats, targets: Any, direction: Any) -> Floats:
        return np.asarray(direction / (-self.floor - np.abs(mixed)))  # 1/f alone may be 1e300


class SquaredLoss(Loss):
    name = "squared"
    tasks = ("regression",)
    convex_and_smooth = True
    title = "mean squared error"
    meaning = "Mean squared error is the average of each prediction's error, squared."

    def value(self, mixed: Floats, targets: Any) -> Floats:
        return np.asarray((mixed - targets) ** 2)

    def slope(self, mixed: Floats, targets: Any) -> Floats:
        return np.asarray(2 * (mixed - targets))


LOG_LOSS = LogLoss()
SQUARED_LOSS = SquaredLoss()


@dataclass(frozen=True)
class Examples:
    """All that a client needs of its rows once they are scored.

    Attributes
    ----------
    counts : array of shape (examples,)
        How often each example occurs.
    domains, shares : arrays of shape (examples,)
        Each example's place among the client's domains, and its share of that domain.
    sizes : array of shape (domains,)
        Rows in each of the client's domains.
    offsets : array of shape (domains,)
        Taken off each domain's loss: its entropy, to make log loss a KL divergence.
    targets : array of shape (examples,), or None
        What the loss compares scores with, if it needs that.
    in_logarithms : bool
        Whether scores are logarithms. `mixed` and `losses` take them so; `linear` undoes it.
    """

    loss: Loss
    counts: Floats
    domains: Ints
    shares: Floats
    sizes: Floats
    offsets: Floats
    targets: Any
    in_logarithms: bool = False

    @classmethod
    def of(
        cls,
        loss: Loss,
        counts: Floats,
        domains: Ints | None = None,
        targets: Floats | None = None,
        symbols: Ints | None = None,
        in_logarithms: bool = False,
    ) -> "Examples":
        """Group examples by domain.

        `domains` numbers each example's domain from 0; without it they are all in one.
        If `symbols` numbers each example's symbol, each domain's entropy becomes its offset.
        """
        count = 1 if domains is None else int(domains.max(initial=-1)) + 1
        domains = np.zeros(len(counts), np.int64) if domains is None else domains
        sizes = totals(domains, counts, count)
        shares = counts / np.maximum(sizes, TINY)[domains]
        offsets = np.zeros(count)
        if symbols is not None:
            pairs, places = np.unique(symbols * count + domains, return_inverse=True)
            frequencies = np.bincount(places, shares)
            offsets = totals(pairs % count, -frequencies * np.log(frequencies + TINY), count)
        return cls(loss, counts, domains, shares, sizes, offsets, targets, in_logarithms)

    @property
    def in_units(self) -> bool:
        """Whether the targets are numbers, so that the loss has no natural size."""
        return np.ndim(self.targets) == 1 and self.targets.dtype.kind == "f"

    def means(self, values: Floats, factors: Floats | None = None) -> Floats:
        """Average `values` × `factors` by domain, from (..., examples) to (..., domains)."""
        shares = self.shares if factors is None else self.shares * factors
        count = len(self.sizes)
        if count == 1:
            return values @ shares[:, None]
        rows = [totals(self.domains, shares * row, count) for row in np.atleast_2d(values)]
        return np.reshape(rows, (*values.shape[:-1], count))

    def mixed(self, weights: Floats, scores: Floats) -> Floats:
        """Return the scores of one mixture, or of one for each row of `weights`."""
        if not self.in_logarithms:
            return weights @ scores
        scores = finite(scores)
        mixtures = [log_mixture(each, scores) for each in np.atleast_2d(weights)]
        return np.reshape(mixtures, (*weights.shape[:-1], -1))

    def pointwise(self, mixed: Floats) -> Floats:
        """Return the loss of each example."""
        if not self.in_logarithms:
            return self.loss.value(mixed, self.targets)
        return -mixed if self.loss is LOG_LOSS else self.loss.value(np.exp(mixed), self.targets)

    def losses(self, mixed: Floats) -> Floats:
        """Return the mean loss of each domain, shape (..., domains)."""
        return self.means(self.pointwise(mixed)) - self.offsets

    def linear(self, scores: Floats) -> tuple["Examples", Floats]:
        """Return examples and scores that mix by a product, with the same losses and gradients.

        Each example's densities are divided by their largest. That only shifts a log loss.
        """
        if not self.in_logarithms:
            return self, scores
        scores = finite(scores)
        peaks = scores.max(axis=0) * (self.loss is LOG_LOSS)
        shifted = replace(self, offsets=self.offsets + self.means(peaks), in_logarithms=False)
        return shifted, np.exp(scores - peaks)


def finite(logarithms: Floats) -> Floats:
    """Replace the logarithm of each density of zero.

    That counts as `TINY` times the least that any predictor gives the example, or times 1.
    """
    impossible = np.isneginf(logarithms)
    if not impossible.any():
        return logarithms
    least = logarithms.min(axis=0, where=~impossible, initial=0)
    return np.where(impossible, least + np.log(TINY), logarithms)


def log_mixture(weights: Floats, logarithms: Floats) -> Floats:
    """Return log Σ_k weights[k] exp(logarithms[k])."""
    used = weights > 0
    return np.asarray(np.logaddexp.reduce(np.log(weights[used, None]) + logarithms[used]))
