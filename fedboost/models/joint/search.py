"""The server's side of sweeps: when one is due, and which of its findings are more than chance."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from fedboost.base.codec import Places
from fedboost.core.arrays import TINY, Flags, Floats, Ints
from fedboost.core.sampling import generator
from fedboost.models.joint.growth import LEAST_GAIN, Growth
from fedboost.models.joint.sweep import GROUPS, TOTALS, ColumnSweep
from fedboost.models.joint.views import Leads

INTERVAL = 10  # trees between sweeps, in a wide table or while they follow a pair
WIDE = 2  # a table is wide if it has more than this many views' worth of columns
SPARSE = 0.5  # while a smaller share of the columns has been a lead, trees see only those
FALSE_LEADS = 0.05  # expected of a sweep over noise: among its columns, and among its pairs
DAMPING = 10  # rows added to each group, since the sum of a few is far from normal


@dataclass
class Search:
    """The state of the sweeps over the columns.

    One comes before the first tree, one whenever the trees stall, and some at each `INTERVAL`.
    """

    part: int  # columns in one question. Pairs are formed within a part
    pending: Places  # the columns that this sweep has yet to cover
    strengths: Floats  # (columns,): by how much each one's chi-square exceeds what noise gives
    pair: Ints  # the best so far, or nothing
    proven: Flags  # (columns,): whether each has been a lead. All are, once the trees have stalled
    pair_strength: float = 0.0
    swept_at: int = 0  # the forests' rounds so far, at the last sweep
    stalled_loss: float = math.inf  # their least loss, when they last stalled

    @classmethod
    def starting(cls, growth: Growth, columns: int, part: int) -> "Search":
        search = cls(
            part=part,
            pending=np.empty(0, np.int32),
            strengths=np.zeros(columns),
            pair=np.empty(0, np.int64),
            proven=np.zeros(columns, bool),
        )
        search._begin(growth)
        return search

    def sweep(self, growth: Growth) -> ColumnSweep | None:
        """Return the next question of the present sweep, if any. The trees wait meanwhile."""
        columns = self.pending[: self.part]
        return ColumnSweep(columns, growth.rounding) if len(columns) else None

    def watch(self, growth: Growth) -> None:
        """Begin a sweep if one is due, after a round of the trees."""
        if growth.done:
            least = float(growth.losses.min())
            is_due = growth.has_room and least < self.stalled_loss * (1 - LEAST_GAIN)
            self.stalled_loss = least
        else:
            is_watched = self._is_wide(growth) or len(self.pair) > 0
            is_due = is_watched and len(growth.log) >= self.swept_at + INTERVAL
        if is_due:
            self._begin(growth)

    def update(self, reply: Ints, growth: Growth) -> None:
        """Take the summed reply to `sweep`. After the last part, the trees get its leads."""
        columns, self.pending = np.split(self.pending, [self.part])
        (persons, squares), groups, pairs = np.split(
            reply.astype(float), [TOTALS, TOTALS + 2 * GROUPS * len(columns)]
        )
        rows, gradients = groups.reshape(2, -1, GROUPS)
        # A person's rows may be alike, so together they count as one row's evidence.
        variance = squares / max(persons, 1) + TINY
        self._weigh_columns(columns, rows, gradients, variance)
        self._weigh_pairs(columns, pairs**2 / (variance * rows[0].sum()))
        if not len(self.pending):
            self._conclude(growth)

    def _conclude(self, growth: Growth) -> None:
        """Give the trees the sweep's leads, and a fresh chance if there are new ones."""
        if self.pair_strength <= self.strengths.max():  # those come first, and may explain it
            self.pair = self.pair[:0]
        strengths = self.strengths * self._is_wide(growth)
        self.proven |= (strengths > 0) | growth.done | (2 * self.swept_at > growth.pace.most_trees)
        # Where few columns are known to matter, trees would mostly fit the others' noise.
        shown = self.proven | (not 0 < self.proven.mean() < SPARSE)
        if len(self.pair):  # its first split gains nothing, so no other column may compete for it
            self.proven[self.pair] |= self._is_wide(growth)
            shown = np.isin(np.arange(len(shown)), self.pair)
        is_widened = growth.leads is not None and (shown & ~growth.leads.shown).any()
        growth.leads = Leads(strengths, shown)
        if is_widened or (growth.done and (strengths.any() or len(self.pair))):
            growth.revive()

    def _is_wide(self, growth: Growth) -> bool:
        return len(self.strengths) > WIDE * growth.layout.viewed

    def _begin(self, growth: Growth) -> None:
        count = len(self.strengths)
        self.swept_at = len(growth.log)
        order = generator(growth.seed, "sweep", self.swept_at).permutation(count)
        self.pending = order.astype(np.int32)
        self.strengths = np.zeros(count)
        self.pair = self.pair[:0]
        self.pair_strength = 0.0

    def _weigh_columns(
        self, columns: Places, rows: Floats, gradients: Floats, variance: float
    ) -> None:
        centred = gradients - rows * gradients[0].sum() / rows[0].sum()
        chi_squares = (centred**2 / (rows + DAMPING)).sum(axis=1) / variance
        freedoms = np.maximum(np.count_nonzero(rows, axis=1) - 1, 1)
        is_clear = chi_squares > chdtri(freedoms, FALSE_LEADS / len(self.strengths))
        self.strengths[columns] = (chi_squares - freedoms) * is_clear

    def _weigh_pairs(self, columns: Places, chi_squares: Floats) -> None:
        tested = len(self.strengths) * min(self.part, len(self.strengths)) / 2
        if chi_squares.max(initial=0) > max(chdtri(1, FALSE_LEADS / tested), self.pair_strength):
            best = chi_squares.argmax()
            places = np.array(np.triu_indices(len(columns), 1))[:, best]
            self.pair = columns[places].astype(np.int64)
            self.pair_strength = float(chi_squares[best])
