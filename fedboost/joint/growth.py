"""The server's side of the trees. Each round starts a tree in each of the five forests, deepens
every unfinished one by a level, and gives the oldest its values."""

from dataclasses import dataclass

import numpy as np

from fedboost.core.arrays import Floats, Ints
from fedboost.core.sampling import generator
from fedboost.joint.bins import CELLS, Bins
from fedboost.joint.histograms import Rounding
from fedboost.joint.layout import CLOSED, Layout, News, codes_of_cells, flags, steps, unpaired
from fedboost.joint.limits import FEWEST_ROWS, FOLDS
from fedboost.joint.losses import Target
from fedboost.joint.model import Trees
from fedboost.joint.records import Octets
from fedboost.joint.splits import best_splits
from fedboost.joint.views import draw_views

MOST_STEP = 2.0  # of a classifier's margin, by one tree
MEMORY = 0.95  # a past gain's merit fades by this each round
PRIORITY = 0.5
EXTRA = 0


@dataclass(frozen=True)
class Pace:
    rate: float
    ridge: float  # in typical rows
    least: float  # typical rows on each side of a split
    most_trees: int
    patience: int  # stop once this many trees have lowered the held-out loss
    least_gain: float  # by less than this share of it


@dataclass
class Growth:
    seed: int
    layout: Layout
    pace: Pace
    log: Octets  # (rounds, bytes): all news so far. The last awaits its reply
    merit: Floats  # (folds, columns, cells): see `draw_views`
    losses: Floats  # the mean held-out loss in each round
    done: bool = False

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
        shape = FOLDS, self.layout.outputs, 2 * self.layout.words - 1
        signs = np.broadcast_to((-1) ** np.arange(shape[1])[:, None], shape).astype(np.int8)
        mixtures = generator(self.seed, "mixtures", len(self.log)).permuted(signs, axis=1)
        error = np.sqrt(2 * self.losses[-1]) if len(self.losses) else 1.0
        return Rounding(max(float(error), 1e-9), mixtures)

    def update(self, reply: Ints, bins: Bins, target: Target) -> None:
        layout, following = self.layout, self._blank()
        _, slope_unit, curvature_unit = steps(target.rows, target.labels, self.rounding.error)
        loss, leaves, histograms = np.split(reply, [1, layout.reply_length(0)])
        self.losses = np.append(self.losses, loss[0] / target.loss_unit / target.rows)
        self.done = self._is_spent()
        if self.done:
            return
        if len(self.log) > layout.depth:
            leaves = leaves.reshape(FOLDS, layout.leaves, -1)
            sums = unpaired(leaves[..., :-1]) / [curvature_unit, slope_unit]
            following["values"] = self._values(sums, leaves[..., -1:], target)
        sums = unpaired(histograms).reshape(-1, layout.codes, 2 * layout.words)
        sums = np.ascontiguousarray(sums.transpose(2, 0, 1))
        sums[1:] *= curvature_unit / slope_unit
        self._split(sums, _typical(target) * curvature_unit, bins, following)
        self._publish(following, bins)

    def _is_spent(self) -> bool:
        losses, pace = self.losses[self.layout.depth :], self.pace  # with 0, 1, 2... trees
        if len(losses) <= pace.patience:
            return False
        earlier, lately = losses[: -pace.patience].min(), losses[-pace.patience :].min()
        return len(losses) > pace.most_trees or bool(lately >= earlier * (1 - pace.least_gain))

    def _values(self, sums: Floats, rows: Ints, target: Target) -> Floats:
        """A shortened Newton step in each leaf."""
        ridge = self.pace.ridge * _typical(target) / target.outputs
        values = -self.pace.rate * sums[..., 1] / (sums[..., 0] + ridge) * (rows >= FEWEST_ROWS)
        return np.asarray(values.clip(-MOST_STEP, MOST_STEP) if target.labels else values)

    def _split(self, sums: Floats, row: float, bins: Bins, following: News) -> None:
        """Split the open leaves, and open the children of the best splits on each level."""
        layout, recent = self.layout, self.news[::-1][: self.layout.depth]
        opened = recent["opened"][0]
        fold, slot = np.nonzero(opened != CLOSED)
        level = layout.levels[slot]
        table = codes_of_cells(recent, bins)  # (levels, folds, viewed, cells)
        places = (table[..., :1] <= np.arange(layout.codes)).sum(axis=2) - 1
        firsts = np.take_along_axis(table[..., 0], places, axis=-1).astype(np.int64)
        kinds = np.take_along_axis(bins.categorical[recent["columns"]], places, axis=-1)
        ridge, least = self.pace.ridge * row, self.pace.least * row
        found = best_splits(sums, firsts[level, fold], kinds[level, fold], ridge, least, row)

        place = places[level, fold, found.cuts]
        following["split_on"][fold, slot] = place
        masks = np.packbits(found.right, axis=1)
        following["right"][fold, slot, : masks.shape[1]] = masks
        column, cut = recent["columns"][level, fold, place], table[level, fold, place]
        cell = (cut > found.cuts[:, None]).argmax(axis=1) * ~bins.categorical[column]
        self.merit *= MEMORY
        np.add.at(self.merit, (fold, column, cell), found.gains)

        promise = np.zeros((FOLDS, layout.slots, 2))
        promise[fold, slot] = (
            found.gains[:, None] * found.weights**PRIORITY * (found.weights >= 2 * least)
        )
        children = np.stack(np.broadcast_arrays(opened, np.arange(1, layout.leaves)), axis=-1)
        for depth in range(1, layout.depth):
            above, here = layout.levels == depth - 1, layout.levels == depth
            offers = promise[:, above].reshape(FOLDS, -1)
            best = np.arange(FOLDS)[:, None], np.argsort(-offers, kind="stable")[:, : here.sum()]
            chosen = children[:, above].reshape(FOLDS, -1)[best]
            following["opened"][:, here] = np.where(offers[best] > 0, chosen, CLOSED)

    def _blank(self) -> News:
        news = np.zeros((), self.layout.news)
        news["opened"][:, 1:] = CLOSED
        return news

    def _publish(self, news: News, bins: Bins) -> None:
        rng = generator(self.seed, "views", len(self.log))
        news["columns"], kept = draw_views(self.layout, bins, self.merit, rng)
        news["kept"] = np.packbits(kept, axis=-1)
        self.log = np.vstack([self.log, np.frombuffer(news.tobytes(), np.uint8)])

    def trees(self, bins: Bins) -> Trees:
        """The forests as they were at the lowest held-out loss, read back from the news."""
        layout, news = self.layout, self.news
        count = int(self.losses[layout.depth :].argmin())
        count = min(count + EXTRA, len(self.losses) - layout.depth - 1)
        tree, fold = np.indices((count, FOLDS)).reshape(2, -1, 1)
        slot = np.arange(layout.slots)
        parents = news["opened"][tree + layout.levels, fold, slot]
        decided = tree + layout.levels + 1, fold, slot
        masks, places = news["right"][decided], news["split_on"][decided]
        is_split = masks.any(axis=-1)
        view = tree + 0 * slot, fold + 0 * slot, places
        view = view[0][is_split], view[1][is_split], view[2][is_split]
        right = np.take_along_axis(flags(masks[is_split]), codes_of_cells(news, bins)[view], 1)

        # Number the splits and then the leaves, and link them from the last slot up.
        is_leaf = np.insert(is_split, 0, True, axis=1)
        split_numbers = np.cumsum(is_split).reshape(is_split.shape) - 1
        tops = np.cumsum(is_leaf).reshape(is_leaf.shape) - 1 + len(right)
        children = np.empty((len(right), 2), np.int32)
        for each in reversed(slot):
            split = np.flatnonzero(is_split[:, each])
            number, parent = split_numbers[split, each], parents[split, each]
            children[number] = np.c_[tops[split, parent], tops[split, each + 1]]
            tops[split, parent] = number
        return Trees(
            roots=tops[:, 0].reshape(count, FOLDS).astype(np.int32),
            columns=news["columns"][view].astype(np.int32),
            right=np.packbits(right, axis=1),
            children=children,
            values=news["values"][tree[:, 0] + layout.depth + 1, fold[:, 0]][is_leaf],
        )


def _typical(target: Target) -> float:
    """The curvature of a row that is neither easy nor hard, over all outputs."""
    return 0.1 if target.labels else 1.0
