"""The losses that `loss=` can name. A name from the server never causes an import."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError, listing
from fedboost.core.arrays import Floats
from fedboost.core.losses import LOG_LOSS, SQUARED_LOSS, Loss


class Brier(Loss):
    """The squared error of a probability, for two labels.

    A score holds only the true label's probability, which tells the rest only among two.
    """

    name = "brier"
    tasks = ("classification",)
    convex_and_smooth = True
    title = "Brier score"

    def value(self, mixed: Floats, targets: Any) -> Floats:
        return (1 - mixed) ** 2

    def slope(self, mixed: Floats, targets: Any) -> Floats:
        return 2 * (mixed - 1)


@dataclass(frozen=True)
class Huber(Loss):
    """Half of the squared error up to a bend, and a straight line beyond it."""

    bend: float = 1.0  # δ, in the target's unit
    name = "huber"
    tasks = ("regression",)
    convex_and_smooth = True

    def __post_init__(self) -> None:
        if not 0 < self.bend < np.inf:
            raise ValueError("its bend must be above 0")

    @property
    def title(self) -> str:
        return f"Huber loss (δ = {self.bend:g})"

    def value(self, mixed: Floats, targets: Any) -> Floats:
        clipped = self.slope(mixed, targets)
        return np.asarray(clipped * (mixed - targets - clipped / 2))

    def slope(self, mixed: Floats, targets: Any) -> Floats:
        return np.asarray(np.clip(mixed - targets, -self.bend, self.bend))


@dataclass(frozen=True)
class Pinball(Loss):
    """The loss that a quantile of the target minimises."""

    quantile: float = 0.5
    name = "pinball"
    tasks = ("regression",)

    def __post_init__(self) -> None:
        if not 0 < self.quantile < 1:
            raise ValueError("its quantile must be between 0 and 1")

    @property
    def title(self) -> str:
        return f"pinball loss (quantile {self.quantile:g})"

    def value(self, mixed: Floats, targets: Any) -> Floats:
        return np.asarray(self.slope(mixed, targets) * (mixed - targets))

    def slope(self, mixed: Floats, targets: Any) -> Floats:
        return np.asarray((mixed > targets) - self.quantile)


LOSSES: dict[str, type[Loss]] = {kind.name: kind for kind in (Brier, Huber, Pinball)}
_USUAL = {loss.name: loss for loss in (LOG_LOSS, SQUARED_LOSS)}
_BUILT_IN = {*_USUAL, *LOSSES}


def register_loss(kind: type[Loss]) -> None:
    """Make a user's loss known by its name."""
    name = getattr(kind, "name", None)
    if not (isinstance(name, str) and name.isidentifier()) or name in _BUILT_IN:
        raise FedBoostError(
            f"{kind.__name__} needs a `name` of one word, other than {listing(sorted(_BUILT_IN))}"
        )
    LOSSES[name] = kind


def loss_named(setting: str) -> Loss:
    """Return the loss that a setting names, as `name` or as `name:number`."""
    if setting in _USUAL:
        return _USUAL[setting]
    name, _, number = setting.partition(":")
    if name not in LOSSES:
        raise FedBoostError(
            f"loss: should be one of {listing([*_USUAL, *LOSSES], 10)}, not {setting!r}. For your "
            "own, call fedboost.register on its class, in your program or in a --plugin module"
        )
    try:
        arguments = [float(number)] if number else []
        return LOSSES[name](*arguments)
    except (TypeError, ValueError) as error:
        raise FedBoostError(f"loss {setting}: {error}") from None
