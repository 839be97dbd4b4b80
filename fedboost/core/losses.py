"""Losses, and what a client computes from its scores.

`scores` is the paper's H, of shape (predictors, examples). Under log loss it holds the probability
that each predictor gives to what was observed; under squared loss, each prediction.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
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
    """

    name: ClassVar[str]
    tasks: ClassVar[tuple[str, ...]] = ("classification", "regression", "density", "text")
    convex_and_smooth: ClassVar[bool] = False

    @abstractmethod
    def value(self, mixed: Floats, targets: Any) -> Floats: ...

    @abstractmethod
    def slope(self, mixed: Floats, targets: Any) -> Floats:
        """The derivative of `value` in f."""

    @property
    def title(self) -> str:
        """What reports call it."""
        return f"{self.name} loss"

    def slope_along(self, mixed: Floats, targets: Any, direction: Floats) -> Floats:
        return np.asarray(self.slope(mixed, targets) * direction)


@dataclass(frozen=True)
class LogLoss(Loss):
    floor: float = TINY
    name, tasks, convex_and_smooth = "log", ("classification", "density", "text"), True

    def value(self, mixed: Floats, targets: Any) -> Floats:
        return -np.log(mixed + self.floor)

    def slope(self, mixed: Floats, targets: Any) -> Floats:
        return self.slope_along(mixed, targets, 1.0)

    def slope_along(self, mixed: Floats, targets: Any, direction: Any) -> Floats:
        return np.asarray(direction / (-self.floor - np.abs(mixed)))  # 1/f alone may be 1e300


class SquaredLoss(Loss):
    name, tasks, convex_and_smooth = "squared", ("regression",), True
    title = "mean squared error"

    def value(self, mixed: Floats, targets: Any) -> Floats:
        return np.asarray((mixed - targets) ** 2)

    def slope(self, mixed: Floats, targets: Any) -> Floats:
        return np.asarray(2 * (mixed - targets))


LOG_LOSS, SQUARED_LOSS = LogLoss(), SquaredLoss()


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
    """

    loss: Loss
    counts: Floats
    domains: Ints
    shares: Floats
    sizes: Floats
    offsets: Floats
    targets: Any

    @classmethod
    def of(
        cls,
        loss: Loss,
        counts: Floats,
        domains: Ints | None = None,
        targets: Floats | None = None,
        symbols: Ints | None = None,
    ) -> "Examples":
        """`domains` numbers each example's domain from 0; without it they are all in one.

        If `symbols` numbers each example's symbol, each domain's entropy becomes its offset.
        """
        count = 1 if domains is None else int(domains.max(initial=-1)) + 1
        domains = np.zeros(len(counts), np.int64) if domains is None else domains
        sizes = totals(domains, counts, count)
        shares, offsets = counts / np.maximum(sizes, TINY)[domains], np.zeros(count)
        if symbols is not None:
            pairs, places = np.unique(symbols * count + domains, return_inverse=True)
            frequencies = np.bincount(places, shares)
            offsets = totals(pairs % count, -frequencies * np.log(frequencies + TINY), count)
        return cls(loss, counts, domains, shares, sizes, offsets, targets)

    @property
    def in_units(self) -> bool:
        """Whether the loss has a target's unit, as in a regression."""
        return self.targets is not None and self.targets.dtype.kind == "f"

    def means(self, values: Floats, factors: Floats | None = None) -> Floats:
        """Each domain's mean of `values` × `factors`, from (..., examples) to (..., domains)."""
        shares, count = self.shares if factors is None else self.shares * factors, len(self.sizes)
        if count == 1:
            return values @ shares[:, None]
        rows = [totals(self.domains, shares * row, count) for row in np.atleast_2d(values)]
        return np.reshape(rows, (*values.shape[:-1], count))

    def losses(self, mixed: Floats) -> Floats:
        """The mean loss of each domain, shape (..., domains)."""
        return self.means(self.loss.value(mixed, self.targets)) - self.offsets


def gradient(examples: Examples, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Each domain's gradient, shape (domains, predictors), and its loss, at `weights`."""
    mixed = weights @ scores
    slopes = examples.loss.slope(mixed, examples.targets)
    return examples.means(scores, slopes).T, examples.losses(mixed)


def judge(
    examples: Examples, scores: Floats, weights: Floats, chances: Floats
) -> tuple[Floats, Floats]:
    """A client's reply under `adaptive`: how much the loss would rise with each drawn predictor.

    Predictor k is judged in an ensemble where it has its true weight α_k, as do those that are
    always sent (γ = 1). The other drawn ones stand in for the rest of the pool, sharing what
    weight is left in proportion to α/γ.

    Returns the centred directional derivatives e, shape (domains, drawn), and each domain's loss
    at the draw's normalised ensemble.
    """
    boosted = weights / chances
    sampled = chances < 1
    if np.count_nonzero(sampled) >= 2:
        own, stand_ins = weights * sampled, boosted * sampled
        certain = weights - own
        add = np.add.reduce  # `sum` without its wrapper, which is slower than so few additions
        stretch = (max(1 - add(certain), 0) - own) / (add(stand_ins) - stand_ins)
        ensembles = (own - stretch * stand_ins)[:, None] * scores
        ensembles += stretch[:, None] * stand_ins.dot(scores)
        ensembles += certain.dot(scores)
    else:  # nobody is left to stand in
        ensembles = (weights / weights.sum()) @ scores
    slopes = examples.loss.slope_along(ensembles, examples.targets, scores - ensembles)
    derivatives = examples.means(slopes).T
    boosted /= boosted.sum()
    return derivatives - derivatives.dot(boosted)[:, None], examples.losses(boosted.dot(scores))
