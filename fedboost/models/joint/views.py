"""Drawing what a new tree may see. Columns and edges that have gained before are drawn more."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from fedboost.core.arrays import TINY, Flags, Floats, Ints
from fedboost.models.joint.bins import CELLS, Bins
from fedboost.models.joint.layout import Layout

COLUMN_TRUST = 0.7  # the share of a draw that follows past gains; the rest is even
CELL_TRUST = 0.4
_LEVELS = np.geomspace(0.9, 64 * CELLS, 128)


@dataclass(frozen=True)
class Leads:
    """What the last sweep found."""

    strengths: Floats  # (columns,): above 0 for those that still explain something
    shown: Flags  # (columns,): those that new trees may split on


def draw_views(
    layout: Layout,
    bins: Bins,
    merit: Floats,
    leads: Leads | None,
    unevenness: float,
    rng: Generator,
) -> tuple[Ints, Flags]:
    """Draw some columns for each fold, and the cells of each that are kept apart.

    `merit`, shape (folds, columns, cells), holds the recent gains of splits just below each cell.
    With `unevenness`, a few columns of each view get most of its codes, by chance.
    """
    shown = np.ones(len(bins), bool)
    standing = merit.sum(axis=-1)
    if leads is not None:  # they count for as much as all past gains
        shown = leads.shown
        standing = _shares(standing) + _shares(np.sqrt(leads.strengths))
    odds = _blend(standing, bins.usable & shown, COLUMN_TRUST)
    columns = _drawn(odds, layout.viewed, rng)

    filled = (bins.filled * shown)[columns]
    cell = np.arange(CELLS)
    luck = rng.exponential(size=columns.shape) ** unevenness
    claims = np.sqrt(np.take_along_axis(odds, columns, axis=1)) * luck
    shares = _share_out(filled, claims, layout.codes - layout.viewed)
    lowest = (shown & ~bins.categorical)[columns, None] & (cell == 1)  # it parts numbers from gaps
    free = (cell > 0) & (cell <= filled[..., None]) & ~lowest
    odds = _blend(merit[np.arange(len(merit))[:, None], columns], free, CELL_TRUST)
    return columns, lowest | _systematic(odds, shares - lowest.any(axis=-1), rng)


def draw_columns(merit: Floats, allowed: Flags, count: int, rng: Generator) -> Ints:
    """Draw so many columns for each fold, given their recent gains: (folds, columns)."""
    return _drawn(_blend(merit, allowed, COLUMN_TRUST), count, rng)


def _drawn(odds: Floats, count: int, rng: Generator) -> Ints:
    waits = rng.exponential(size=odds.shape) / (odds + 1e-12)
    return np.argsort(waits, axis=1, kind="stable")[:, :count]


def _blend(merit: Floats, allowed: Flags, trust: float) -> Floats:
    """Return odds on what is allowed: a share of `trust` by merit, and the rest even."""
    merit = merit * allowed
    even = allowed / (allowed.sum(axis=-1, keepdims=True) + TINY)
    return np.asarray(trust * merit / (merit.sum(-1, keepdims=True) + TINY) + (1 - trust) * even)


def _shares(amounts: Floats) -> Floats:
    return np.asarray(amounts / (amounts.sum(axis=-1, keepdims=True) + TINY))


def _share_out(wants: Ints, claims: Floats, room: int) -> Ints:
    """Divide the room in proportion to the claims, with two at least and no more than is wanted."""
    claims = claims / (claims.max(axis=1, keepdims=True) + TINY)
    offers = np.minimum(wants[:, None], 2 + (claims[:, None] * _LEVELS[:, None]).astype(int))
    fitting = (offers.sum(axis=-1) <= room).sum(axis=1)
    return np.asarray(offers[np.arange(len(wants)), fitting - 1])


def _systematic(odds: Floats, counts: Ints, rng: Generator) -> Flags:
    """Draw at most `counts` along the last axis, evenly spaced by the odds from a random start."""
    certain = (odds > 0) & ((odds > 0).sum(axis=-1) <= counts)[..., None]
    chances = np.zeros(odds.shape)
    for _ in range(3):  # what is certain needs no more, and leaves the rest to the others
        certain |= chances >= 1
        rest = odds * ~certain
        left = counts[..., None] - certain.sum(axis=-1, keepdims=True)
        chances = rest / (rest.sum(axis=-1, keepdims=True) + TINY) * left
    marks = np.floor(np.cumsum(chances, axis=-1) + rng.uniform(1e-6, 1 - 1e-6, left.shape))
    return np.asarray(certain | (np.diff(marks, axis=-1, prepend=0) > 0))
