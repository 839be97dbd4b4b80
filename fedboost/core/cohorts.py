"""What clients compute from their scores in a round, for many of them in the same few calls.

Clients with few examples are padded to one of a few lengths and stacked. How a client is padded
depends on it alone, so its figures have the same bits in any cohort, and as a cohort of one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fedboost.core.arrays import Floats
from fedboost.core.losses import LOG_LOSS, SQUARED_LOSS, Examples, Loss

MOST_STACKED = 2**15  # scores: few enough to stay in the processor's cache


class Member(NamedTuple):
    """A client, and the mixture that it is asked about."""

    examples: Examples
    scores: Floats  # (predictors, examples)
    weights: Floats  # (predictors,)
    chances: Floats | None = None  # γ, if the predictors were drawn


@dataclass(frozen=True)
class Stack:
    """Members whose arrays have the same shapes. Each array has a first axis over them."""

    loss: Loss
    scores: Floats
    weights: Floats  # (members, 1, predictors)
    chances: Floats | None
    targets: Any
    offsets: Floats  # (members, domains)
    shares: Floats | Examples  # (members, examples, 1); or the examples of the only member

    def means(self, values: Floats, factors: Floats | None = None) -> Floats:
        """Average `values` × `factors` by domain, as `Examples.means` does."""
        if isinstance(self.shares, Examples):
            return self.shares.means(values[0], None if factors is None else factors[0, 0])[None]
        return values @ (self.shares if factors is None else self.shares * factors.swapaxes(1, 2))

    def losses(self, mixed: Floats) -> Floats:
        return self.means(self.loss.value(mixed, self.targets))[:, 0] - self.offsets


Figures = tuple[Floats, Floats]  # of each domain: a value for each predictor, and a loss
Arithmetic = Callable[[Stack], Figures]


def for_each(arithmetic: Arithmetic, members: Iterable[Member]) -> list[Figures]:
    """Return each member's figures. Only a few members' scores are held at a time."""
    found: dict[int, Figures] = {}
    waiting: dict[Any, dict[int, Member]] = defaultdict(dict)

    def work_out(key: Any) -> None:
        alike = waiting.pop(key)
        stack = _stacked(list(alike.values()), key[-1])
        found.update(zip(alike, zip(*arithmetic(stack), strict=True), strict=True))

    for place, member in enumerate(members):
        if member.examples.in_logarithms:
            member = Member(*member.examples.linear(member.scores), *member[2:])
        predictors, count = member.scores.shape
        if predictors * count > MOST_STACKED or not _may_be_stacked(member.examples):
            values, losses = arithmetic(_alone(member))
            found[place] = values[0], losses[0]
            continue
        length = _padded_length(count)
        key = id(member.examples.loss), predictors, length
        waiting[key][place] = member
        if len(waiting[key]) * predictors * length >= MOST_STACKED:
            work_out(key)
    for key in list(waiting):
        work_out(key)
    return [found[place] for place in range(len(found))]


def judge(examples: Examples, scores: Floats, weights: Floats, chances: Floats) -> Figures:
    """Return one client's `judgements`."""
    return for_each(judgements, [Member(examples, scores, weights, chances)])[0]


def gradients(stack: Stack) -> Figures:
    """Return the gradient of each domain's loss at the weights, and that loss."""
    mixed = stack.weights @ stack.scores
    slopes = stack.loss.slope(mixed, stack.targets)
    return stack.means(stack.scores, slopes).swapaxes(1, 2), stack.losses(mixed)


def judgements(stack: Stack) -> Figures:
    """Find how much the loss would rise with each drawn predictor: a reply under `adaptive`.

    Predictor k is judged in an ensemble where it has its true weight α_k, as do those that are
    always sent (γ = 1). The other drawn ones stand in for the rest of the pool, sharing what
    weight is left in proportion to α/γ. If nobody is left to stand in, it is judged in the drawn
    ensemble.

    Returns the centred directional derivatives e, and each domain's loss at the draw's normalised
    ensemble.
    """
    assert stack.chances is not None
    scores = stack.scores
    weights = stack.weights
    boosted = weights / stack.chances
    sampled = stack.chances < 1
    has_stand_ins = _total(sampled) >= 2
    sampled &= has_stand_ins
    own = weights * sampled
    stand_ins = boosted * sampled
    certain = np.where(has_stand_ins, weights - own, weights / _total(weights))
    others = np.where(has_stand_ins, _total(stand_ins) - stand_ins, np.inf)
    stretch = (np.maximum(1 - _total(certain), 0) - own) / others
    boosted /= _total(boosted)

    ensembles = (own - stretch * stand_ins).swapaxes(1, 2) * scores
    ensembles += stretch.swapaxes(1, 2) * (stand_ins @ scores)
    ensembles += certain @ scores
    derivatives = stack.means(stack.loss.slope_along(ensembles, stack.targets, scores - ensembles))
    return (derivatives - boosted @ derivatives).swapaxes(1, 2), stack.losses(boosted @ scores)


def _total(values: Any) -> Any:
    return np.add.reduce(values, axis=-1, keepdims=True)


def _may_be_stacked(examples: Examples) -> bool:
    """Return whether there is one domain, and a loss that is known to take stacked targets."""
    loss = examples.loss
    return (loss is LOG_LOSS or loss is SQUARED_LOSS) and len(examples.sizes) == 1


def _padded_length(count: int) -> int:
    """Round up by at most a quarter."""
    step = 1 << max(count.bit_length() - 3, 2)
    return -(-count // step) * step


def _alone(member: Member) -> Stack:
    examples = member.examples
    return Stack(
        loss=examples.loss,
        scores=member.scores[None],
        weights=member.weights[None, None],
        chances=None if member.chances is None else member.chances[None, None],
        targets=examples.targets,
        offsets=examples.offsets[None],
        shares=examples,
    )


def _stacked(members: list[Member], length: int) -> Stack:
    """Stack members of one domain each, with examples added that have no share in it."""
    examples, _, weights, chances = zip(*members, strict=True)
    loss = examples[0].loss
    scores = np.ones((len(members), len(weights[0]), length))
    shares = np.zeros((len(members), length, 1))
    targets = np.zeros((len(members), 1, length)) if loss is SQUARED_LOSS else None
    for place, (own, own_scores, _, _) in enumerate(members):
        count = len(own.shares)
        scores[place, :, :count] = own_scores
        shares[place, :count, 0] = own.shares
        if targets is not None:
            targets[place, 0, :count] = own.targets
    return Stack(
        loss=loss,
        scores=scores,
        weights=np.array(weights)[:, None],
        chances=None if chances[0] is None else np.array(chances)[:, None],
        targets=targets,
        offsets=np.array([own.offsets for own in examples]),
        shares=shares,
    )
