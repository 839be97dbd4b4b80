"""Drawing clients and predictors with exact inclusion probabilities."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from fedboost.core.arrays import Flags, Floats, Ints
from fedboost.core.simplex import scale_capped


def generator(seed: int, purpose: str, number: int = 0) -> Generator:
    """Return a generator that depends on nothing else, so a resumed run draws as any other does."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), number])


def explore(weights: Floats) -> Floats:
    """Mix in 30% uniform, so that nothing is starved of attention."""
    return 0.7 * weights + 0.3 / len(weights)


class Lottery:
    """Systematic sampling on a random order.

    A draw holds exactly sum(chances) distinct items, item k with probability `chances[k]`.
    Setting up scans all items; a draw costs only its own size.
    """

    def __init__(self, chances: Floats, rng: Generator) -> None:
        self._certain = np.flatnonzero(chances >= 1)
        self._order = rng.permutation(np.flatnonzero(chances < 1))
        edges = np.cumsum(chances[self._order])
        self._edges = edges[:-1]
        self._steps = np.arange(round(edges[-1]) if len(edges) else 0)

    def draw(self, rng: Generator, count: int) -> Ints:
        """Make `count` draws, one a row, each in ascending order."""
        points = rng.random((count, 1)) + self._steps
        sampled = self._order[np.searchsorted(self._edges, points, side="right")]
        certain = np.broadcast_to(self._certain, (count, len(self._certain)))
        return np.sort(np.hstack([certain, sampled]), axis=1)


def chances_within_bytes(priorities: Floats, sizes: Floats, room: float) -> Floats:
    """Return the chances γ, whose expected size leaves room for one more of the largest."""
    if sizes.sum() <= room:
        return np.ones(len(sizes))
    return scale_capped(priorities / np.sqrt(sizes), room - sizes.max(), costs=sizes)


def draw_within_bytes(chances: Floats, sizes: Floats, rng: Generator) -> Ints:
    """Draw item k with probability `chances[k]`, in less than chances · sizes + max(sizes).

    This is pivotal sampling in bytes. Two undecided items at a time trade their expected bytes
    until one is whole or empty, with odds that leave each one's expectation as it was.
    """
    drawn = np.flatnonzero(chances >= 1).tolist()
    order = rng.permutation(np.flatnonzero(chances < 1))
    size: list[float] = sizes.tolist()
    held = None
    held_bytes = 0.0
    for item, item_bytes, coin in zip(
        order.tolist(), (chances * sizes)[order].tolist(), rng.random(len(order)), strict=True
    ):
        if held is None:
            held = item
            held_bytes = item_bytes
            continue
        held_gain = min(size[held] - held_bytes, item_bytes)
        item_gain = min(size[item] - item_bytes, held_bytes)
        held_wins = coin * (held_gain + item_gain) < item_gain
        winner, loser = (held, item) if held_wins else (item, held)
        held = winner
        held_bytes += item_bytes
        if held_bytes >= size[winner]:
            drawn.append(winner)
            held = loser
            held_bytes -= size[winner]
    if held is not None and rng.random() * size[held] < held_bytes:
        drawn.append(held)
    return np.sort(np.array(drawn, np.int64))


def fitting(sizes: Floats, room: float) -> Flags:
    """Return which items go in, if each is taken in turn unless it is too large for the rest."""
    taken = np.cumsum(sizes) <= room
    room -= float(sizes @ taken)
    for item in np.flatnonzero(~taken & (sizes <= room)).tolist():
        if sizes[item] <= room:
            taken[item] = True
            room -= sizes[item]
    return taken


@dataclass(frozen=True)
class Draw:
    """What a round sends.

    Attributes
    ----------
    clients : array of shape (cohort,)
        In ascending order, which is the order of their names.
    client_chances : array of shape (cohort,)
        π: how likely each was to be drawn.
    picks : sequence of arrays
        The predictors drawn for each client.
    weights, chances : arrays of shape (predictors,)
        α and γ, for the whole pool.
    domain_weights : array of shape (domains,)
        λ.
    kept : bool
        Whether clients keep their scores, so that each is sent only the picks that it lacks.
    pick_chances : sequence of arrays, or None
        How likely each of a client's picks was, where that is not γ.
    """

    clients: Ints
    client_chances: Floats
    picks: Sequence[Ints]
    weights: Floats
    chances: Floats
    domain_weights: Floats
    kept: bool = False
    pick_chances: Sequence[Floats] | None = None

    @classmethod
    def shared(
        cls, picks: Ints, weights: Floats, chances: Floats, domain_weights: Floats
    ) -> "Draw":
        """Return a draw for all of a cohort alike. The federation's aggregator says who that is."""
        return cls(np.zeros(1, np.int64), np.ones(1), [picks], weights, chances, domain_weights)


def totals(places: Ints, values: Floats, length: int) -> Floats:
    """Sum the values that share a place."""
    return np.asarray(np.bincount(places, values, length), float)
