"""The server's side of the trees.

Each round starts a tree in each of the five forests, deepens every unfinished one by a level, and
gives the oldest its values.
"""

from dataclasses import dataclass

import numpy as np

from fedboost.base.codec import Octets
from fedboost.core.arrays import Floats, Ints
from fedboost.core.sampling import generator
from fedboost.models.joint.bins import CELLS, Bins
from fedboost.models.joint.histograms import Rounding
from fedboost.models.joint.layout import (
    CLOSED,
    Layout,
    News,
    codes_of_cells,
    flags,
    unpaired,
)
from fedboost.models.joint.limits import FEWEST_ROWS, FOLDS, MOST_TREES
from fedboost.models.joint.model import Trees
from fedboost.models.joint.splits import best_splits
from fedboost.models.joint.target import Target
from fedboost.models.joint.views import Leads, draw_views

LEAST_GAIN = 5e-4  # a fall in the held-out loss by less than this share of it counts as nothing
MEMORY = 0.95  # a past gain's merit fades by this each round
CATEGORY_ROWS = 10  # a category's mean gradient is shrunk as if by this many more typical rows


@dataclass(frozen=True)
class Pace:
    """The settings that only the server needs."""

    rate: float
    ridge: float  # in typical rows
    least: float  # typical rows on each side of a split
    unevenness: float  # see `draw_views`
    negligible: float  # a fall by this share of the first loss counts as nothing, too
    patience: int = 10  # stop once this many trees, or the last tenth of them, have gained nothing
    most_trees: int = MOST_TREES


@dataclass
class Growth:
    """The five forests as they grow. The trees themselves are in the log of news."""

    seed: int
    layout: Layout
    pace: Pace
    log: Octets  # (rounds, bytes): all news so far. The last awaits its reply
    merit: Floats  # (folds, columns, cells): see `draw_views`
    losses: Floats  # the mean held-out loss in each round
    done: bool = False
    leads: Leads | None = None
    revived_at: int | None = None  # the number of losses when they were last given a fresh chance

    @classmethod
    def starting(cls, seed: int, layout: Layout, pace: Pace, bins: Bins) -> "Growth":
        log = np.empty((0, layout.news.itemsize), np.uint8)
        growth = cls(seed, layout, pace, log, np.zeros((FOLDS, len(bins), CELLS)), np.empty(0))
        growth._publish(growth._blank(), bins)
        return growth

    @property
    def news(self) -> News:
        return self.layout.read(self.log)

    @property
    def reply_length(self) -> int:
        return self.layout.reply_length(int(np.count_nonzero(self.news["opened"][-1] != CLOSED)))

    @property
    def rounding(self) -> Rounding:
        alternating = np.tile((-1) ** np.arange(self.layout.outputs), (FOLDS, 1)).astype(np.int8)
        signs = generator(self.seed, "signs", len(self.log)).permuted(alternating, axis=1)
        error = np.sqrt(2 * self.losses[-1]) if len(self.losses) else 1.0
        return Rounding(max(float(error), 1e-9), signs)

    def update(self, reply: Ints, bins: Bins, target: Target) -> None:
        """Take a round's summed reply, and publish the next news unless the trees are done."""
        layout = self.layout
        following = self._blank()
        gradient_unit, curvature_unit = target.histogram_units(self.rounding.error)
        loss, leaves, histograms = np.split(reply, [1, layout.reply_length(0)])
        self.losses = np.append(self.losses, loss[0] / target.loss_unit / target.rows)
        self.done = self._is_spent()
        if self.done:
            return
        leaves = leaves.reshape(FOLDS, layout.leaves, -1)
        if len(self.log) > layout.depth:
            gradients, curvatures = unpaired(leaves[..., :-1])
            values = self._values(gradients / gradient_unit, curvatures / curvature_unit, target)
            following["values"] = values * (leaves[..., -1:] >= FEWEST_ROWS)
        # Histograms stay in steps, where sums and differences are exact.
        sums = unpaired(histograms.reshape(-1, layout.codes))
        typical_row = target.family.tuning.typical_curvature * curvature_unit
        self._split(sums, typical_row, gradient_unit, bins, following)
        self._publish(following, bins)

    @property
    def has_room(self) -> bool:
        """Whether enough more trees may be grown to tell if they gain."""
        return len(self.losses) + self.pace.patience < self.pace.most_trees

    def revive(self) -> None:
        """Let new trees show what they can. A round that showed a stall is asked again."""
        self.revived_at = len(self.losses)
        if self.done:
            self.done = False
            self.losses = self.losses[:-1]

    def _is_spent(self) -> bool:
        """Return whether the trees have stopped gaining, or reached their limit."""
        pace = self.pace
        losses = self.losses[self.layout.depth :]  # with 0, 1, 2... trees
        patience = max(pace.patience, len(losses) // 10)
        if len(losses) > pace.most_trees:
            return True
        if len(losses) - (self.revived_at or 0) <= pace.patience:
            return False
        earlier = losses[:-patience].min()
        lately = losses[-patience:].min()
        return bool(earlier - lately <= max(LEAST_GAIN * earlier, pace.negligible * losses[0]))

    def _values(self, gradients: Floats, curvatures: Floats, target: Target) -> Floats:
        """Return a shortened Newton step for each leaf."""
        tuning = target.family.tuning
        ridge = self.pace.ridge * tuning.typical_curvature / target.outputs
        values = -self.pace.rate * gradients / (curvatures + ridge)
        return values.clip(-tuning.longest_step, tuning.longest_step)

    def _split(self, sums: Floats, row: float, unit: float, bins: Bins, following: News) -> None:
        """Split the open leaves. `row` is a typical row's curvature and `unit` a gradient of 1."""
        layout = self.layout
        recent = self.news[::-1][: layout.depth]
        opened = recent["opened"][0]
        fold, slot = np.nonzero(opened != CLOSED)
        level = layout.levels[slot]
        table = codes_of_cells(recent, bins)  # (levels, folds, viewed, cells)
        places = (table[..., :1] <= np.arange(layout.codes)).sum(axis=2) - 1
        firsts = np.take_along_axis(table[..., 0], places, axis=-1).astype(np.int64)
        kinds = np.take_along_axis(bins.categorical[recent["columns"]], places, axis=-1)
        ridge = self.pace.ridge * row
        least = self.pace.least * row
        at = level, fold
        found = best_splits(sums, firsts[at], kinds[at], ridge, least, CATEGORY_ROWS * row)

        place = places[level, fold, found.cuts]
        following["split_on"][fold, slot] = place
        masks = np.packbits(found.right, axis=1)
        following["right"][fold, slot, : masks.shape[1]] = masks
        column = recent["columns"][level, fold, place]
        cut = table[level, fold, place]
        cell = (cut > found.cuts[:, None]).argmax(axis=1) * ~bins.categorical[column]
        self.merit *= MEMORY
        np.add.at(self.merit, (fold, column, cell), found.gains / unit**2)

        promise = np.zeros((FOLDS, layout.slots, 2))
        divisible = found.weights >= 2 * least
        promise[fold, slot] = found.gains[:, None] * np.sqrt(found.weights) * divisible
        self._open_children(promise, following)

    def _open_children(self, promise: Floats, following: News) -> None:
        """Fill each level's slots with the most promising sides of the splits above it."""
        layout = self.layout
        opened = self.news["opened"][-1]
        children = np.stack(np.broadcast_arrays(opened, np.arange(1, layout.leaves)), axis=-1)
        for depth in range(1, layout.depth):
            above = layout.levels == depth - 1
            here = layout.levels == depth
            offers = promise[:, above].reshape(FOLDS, -1)
            best = np.arange(FOLDS)[:, None], np.argsort(-offers, kind="stable")[:, : here.sum()]
            chosen = children[:, above].reshape(FOLDS, -1)[best]
            following["opened"][:, here] = np.where(offers[best] > 0, chosen, CLOSED)

    def _blank(self) -> News:
        news = np.zeros((), self.layout.news)
        news["opened"][:, 1:] = CLOSED
        return news

    def _publish(self, news: News, bins: Bins) -> None:
        """Add the new trees' views to the news, and the news to the log."""
        rng = generator(self.seed, "views", len(self.log))
        news["columns"], kept = draw_views(
            self.layout, bins, self.merit, self.leads, self.pace.unevenness, rng
        )
        news["kept"] = np.packbits(kept, axis=-1)
        self.log = np.vstack([self.log, np.frombuffer(news.tobytes(), np.uint8)])

    def trees(self, bins: Bins) -> Trees:
        """Read back from the news the forests as they were at the lowest held-out loss."""
        layout = self.layout
        news = self.news
        count = int(self.losses[layout.depth :].argmin())
        tree, fold = np.indices((count, FOLDS)).reshape(2, -1, 1)
        slot = np.arange(layout.slots)
        parents = news["opened"][tree + layout.levels, fold, slot]
        decided = tree + layout.levels + 1, fold, slot
        masks = news["right"][decided]
        places = news["split_on"][decided]
        is_split = masks.max(axis=-1) > 0
        view = tuple(each[is_split] for each in np.broadcast_arrays(tree, fold, places))
        right = np.take_along_axis(flags(masks[is_split]), codes_of_cells(news, bins)[view], 1)
        values = news["values"][tree[:, 0] + layout.depth + 1, fold[:, 0]]
        columns = news["columns"][view]
        return Trees.of_slots(parents, is_split, columns, np.packbits(right, axis=1), values)
