"""Bins, categories and scales from summed counts. No site sends a range, a quantile or a name.

Each value becomes a 64-bit key in the same order. The server keeps the spans of keys that hold any
rows, and each pass divides them further, the fuller ones more finely. A regression's target is
surveyed as one more column, and a last pass sums it for its mean.

A narrow span with few rows would show their values. So a span of numbers is divided only into
pieces that each expect several persons, and no more finely than the bins need.
"""

from dataclasses import dataclass

import numpy as np

from fedboost.core.arrays import Flags, Floats, Ints
from fedboost.models.joint.bins import CELLS, HASH_SLACK, TERM_BOUND, Bins, Surplus
from fedboost.models.joint.layout import paired, unpaired
from fedboost.models.joint.limits import FEWEST_ROWS, MOST_CATEGORIES
from fedboost.models.joint.losses import Target
from fedboost.models.joint.records import Octets, require, within
from fedboost.models.joint.spans import FRACTION_BITS, LEAST, Spans, bounds, keys_of, smoothed

PIECE_BITS = 10  # the first pass divides a column into 2¹⁰ pieces
NUMBER_BITS = 4  # a later one divides a span of numbers into at most 2⁴
CATEGORY_PIECES = 2048  # and a column of categories into this many, or else each span in four
SPARE_PIECES = 4 * MOST_CATEGORIES  # that a pass may have beyond so many a column
KNOWN = 32 + HASH_SLACK  # a category's hash is the top half of its key
# A piece of a span of numbers expects this many persons or more. Where that would leave too few
# bins it may expect fewer, but never fewer than `FEWEST_ROWS`.
PERSONS_A_BIN, FEWEST_BINS = 20, 16
BROAD = FRACTION_BITS - 2  # the bits of a span that is a quarter of the way between powers of two
WEIGHT_STEPS = 2**16  # in a row of mean weight
TARGET_STEPS = 2**28  # in a target's spread


@dataclass(frozen=True)
class Pass:
    """A question: how many rows have each label, and how many fall in each piece of each span?

    A piece's word also counts the rows whose person has an earlier row in that piece.
    """

    labels: int
    spans: Spans
    halvings: Octets  # a span is cut into 2**halvings equal pieces
    unit: float | None = None  # the mean weight: if given, each label's weight is asked for too
    scale: Floats | None = None  # a target's rough mean and spread: its sum in those is asked for

    @property
    def pieces(self) -> Ints:
        return 1 << self.halvings.astype(np.int64)

    @property
    def totals(self) -> int:
        """How many numbers of the reply are about the target."""
        weights = self.labels * (self.unit is not None)
        return max(self.labels, 1) + weights + (self.scale is not None)

    @property
    def reply_length(self) -> int:
        return self.totals + int(self.pieces.sum())

    def check(self, columns: int) -> None:
        spans = self.spans
        shapes = {each.shape for each in (spans.column, spans.low, spans.bits, self.halvings)}
        require(shapes == {(len(spans.low),)} and within(spans.column, 0, columns), "its spans")
        require(within(self.halvings, 1, PIECE_BITS + 1) and within(spans.bits, 1, 65), "pieces")
        require((self.halvings <= spans.bits).all(), "its pieces")
        require(self.pieces.sum() <= columns * CATEGORY_PIECES + SPARE_PIECES, "its pieces")
        if self.scale is not None:
            require(self.scale.shape == (2,) and not self.labels, "its target's scale")
            _scaled(*self.scale).check()

    def answer(
        self,
        X: Floats,
        y: Floats,
        categorical: Flags,
        weights: Floats | None = None,
        persons: Ints | None = None,
    ) -> Ints:
        starts = np.cumsum(self.pieces) - self.pieces
        counts = np.zeros(self.pieces.sum(), np.int64)
        shifts = (self.spans.bits - self.halvings).astype(np.uint64)
        for column in np.unique(self.spans.column):
            mine = np.flatnonzero(self.spans.column == column)
            is_target = column == len(categorical)
            values, is_category = (y, False) if is_target else (X[:, column], categorical[column])
            present = (values >= 0) & (values < 2**32) if is_category else np.isfinite(values)
            keys = keys_of(values[present], is_category)
            span = mine[np.searchsorted(self.spans.low[mine], keys, side="right") - 1]
            piece = (keys - self.spans.low[span]) >> shifts[span]  # a key below all wraps around
            inside = piece >> self.halvings[span] == 0
            places = starts[span[inside]] + piece[inside].astype(np.int64)
            repeats = _repeats(places, None if persons is None else persons[present][inside])
            np.add.at(counts, places, paired(repeats, np.ones_like(places)))
        rows = np.bincount(y.astype(np.int64), minlength=self.labels) if self.labels else [len(y)]
        if self.scale is not None:
            steps = np.rint(_scaled(*self.scale).truths(y) * TARGET_STEPS).astype(np.int64)
            return np.concatenate([rows, [steps.sum()], counts])
        if weights is None or not self.labels:
            return np.concatenate([rows, counts])
        steps = np.bincount(y.astype(np.int64), np.rint(weights * WEIGHT_STEPS), self.labels)
        return np.concatenate([rows, steps.astype(np.int64), counts])


@dataclass
class Counting:
    categorical: Flags  # (columns,), with a regression's target
    spans: Spans
    counts: Ints  # the rows in each span
    halvings: Octets  # what each span is to undergo next; all 0 once the survey is complete
    repeats: Ints | None = None  # of `counts`, the rows that are not their person's first there

    @property
    def persons(self) -> Ints:
        """In each span."""
        return self.counts if self.repeats is None else self.counts - self.repeats

    @classmethod
    def of(cls, categorical: Flags) -> "Counting":
        count = len(categorical)
        bits, halvings = np.full(count, 64, np.uint8), np.full(count, PIECE_BITS, np.uint8)
        whole = Spans(np.arange(count, dtype=np.int32), np.zeros(count, np.uint64), bits)
        unknown = np.full(count, FEWEST_ROWS)  # enough to keep a column until its turn comes
        return cls(categorical, whole, unknown, halvings)

    def due(self, room: float) -> Flags:
        """The spans that a reply of `room` numbers can cover. A column of numbers goes whole."""
        room = min(room, len(self.categorical) * CATEGORY_PIECES + SPARE_PIECES)
        column = self.spans.column
        pieces = (1 << self.halvings.astype(np.int64)) * (self.halvings > 0)
        whole = np.cumsum(np.bincount(column, pieces))[column]
        needs = np.where(self.categorical[column], np.cumsum(pieces), whole)
        return np.asarray((needs <= room) & (self.halvings > 0))

    def absorb(self, due: Flags, words: Ints) -> None:
        """Replace the spans that were asked about by those of their pieces that hold rows."""
        halvings = self.halvings * due
        pieces = 1 << halvings.astype(np.int64)
        parent = np.repeat(np.arange(len(due)), pieces)
        place = np.arange(len(parent)) - (np.cumsum(pieces) - pieces)[parent]
        column, bits = self.spans.column[parent], (self.spans.bits - halvings)[parent]
        spans = Spans(column, self.spans.low[parent] + (place.astype(np.uint64) << bits), bits)
        all_words = paired(self.counts - self.persons, self.counts)[parent]
        all_words[due[parent]] = words
        repeats, counts = unpaired(all_words).astype(np.int64)
        asked = np.unique(self.spans.column[due])

        least = np.where(self.categorical[column], FEWEST_ROWS, 1)
        kept = np.flatnonzero(counts - repeats >= least)
        self.spans, self.counts, self.repeats = spans.take(kept), counts[kept], repeats[kept]
        self.halvings = self.halvings[parent[kept]]
        for each in asked:
            if len(mine := np.flatnonzero(self.spans.column == each)):
                plan = self._category_halvings if self.categorical[each] else self._number_halvings
                self.halvings[mine] = plan(mine)
        spans = self.spans
        followed = (self.halvings > 0) | (spans.bits == KNOWN) | ~self.categorical[spans.column]
        self.spans, self.counts = spans.take(followed), self.counts[followed]
        self.halvings, self.repeats = self.halvings[followed], self.repeats[followed]

    def _category_halvings(self, mine: Ints) -> Ints:
        """Follow only the fullest spans."""
        fullest = np.argsort(-self.counts[mine], kind="stable")[:MOST_CATEGORIES]
        most = int(np.clip(np.log2(CATEGORY_PIECES / len(fullest)), 2, 7))
        halvings = np.zeros(len(mine), np.int64)
        halvings[fullest] = np.minimum(most, self.spans.bits[mine[fullest]] - KNOWN)
        return halvings

    def _number_halvings(self, mine: Ints) -> Ints:
        """Few at a time: only a span's own count says how many persons its pieces can expect."""
        spans, persons = self.spans.take(mine), self.persons[mine]
        total = persons.sum()
        a_bin = np.clip(total / FEWEST_BINS, FEWEST_ROWS, PERSONS_A_BIN)
        a_bin = max(a_bin, (total - persons.max()) / (2 * CELLS))  # a common value takes one bin
        pieces = smoothed(spans, persons / total) * total / a_bin
        halvings = np.log2(np.maximum(pieces, 1)).astype(np.int64)
        # A broad piece shows little of a value, so it need expect only the least count.
        broadly = np.log2(np.maximum(persons / FEWEST_ROWS, 1)).astype(np.int64)
        halvings = np.maximum(halvings, np.minimum(broadly, spans.bits.astype(int) - BROAD))
        # Keys are evenly spaced only between two powers of two, so those are parted first.
        most = np.where(spans.bits > FRACTION_BITS, spans.bits - FRACTION_BITS, NUMBER_BITS)
        return np.asarray(np.minimum(halvings, np.minimum(most, spans.bits)))

    def scale(self, column: int, bound: float = np.inf) -> tuple[float, float]:
        """A column's mean and standard deviation, with values held within `bound` of those."""
        mine = self.spans.column == column
        spans, counts = self.spans.take(mine), self.counts[mine]
        lows, highs = bounds(spans)
        # The middle key: a span of several powers of two has most of its rows near its low end.
        halves = Spans(spans.column, spans.low, np.maximum(spans.bits, 1) - np.uint8(1))
        values = bounds(halves)[1]
        if len(values) < 2:
            return float(values.sum()), max(float((highs - lows).sum()), LEAST)
        for _ in range(20):  # an outlier loses its hold by a factor each time
            size = np.abs(values).max()  # squares must neither overflow nor vanish
            mean = np.average(values / size, weights=counts)
            spread = np.sqrt(np.average((values / size - mean) ** 2, weights=counts))
            if np.abs(values / size - mean).max() <= bound * spread or len(set(values)) < 10:
                break
            values = (values / size).clip(mean - bound * spread, mean + bound * spread) * size
        return float(mean * size), max(float(spread * size), LEAST)

    def bins(self, columns: int, rows: int) -> tuple[Bins, Floats]:
        """The bins of the first `columns`, and the share of rows in each term that is a flag."""
        keys, flagged = [], []
        scales, gaps = np.tile([0.0, 1.0], (columns, 1)), np.zeros(columns, bool)
        for column in range(columns):
            mine = self.spans.column == column
            spans, counts = self.spans.take(mine), self.counts[mine]
            if self.categorical[column]:
                top = np.sort(np.argsort(-counts, kind="stable")[: CELLS - 1])
                keys.append((spans.low[top] >> np.uint64(KNOWN)).astype(float))
                flagged.append(np.append(rows - counts[top].sum(), counts[top]))
            else:
                keys.append(_edges(spans, counts))
                # A constant gets so wide a scale that its term is always zero.
                scales[column] = self.scale(column, TERM_BOUND) if len(counts) > 1 else (0, 1e308)
                gaps[column] = rows - counts.sum() >= FEWEST_ROWS
                flagged.append(np.array([0, rows - counts.sum()][: 1 + gaps[column]]))
        sizes = np.array([len(each) for each in keys], np.int64)
        centres, spreads = scales.T.copy()
        every = np.concatenate([np.empty(0), *keys])
        bins = Bins(self.categorical[:columns], sizes, every, centres, spreads, gaps)
        shares = np.zeros(bins.term_count)
        for start, counts in zip(bins.term_starts, flagged, strict=False):
            shares[start : start + len(counts)] = counts / rows
        return bins, shares

    def surplus(self, most: int) -> tuple[Surplus | None, Ints]:
        """The `most` commonest of the categories that `bins` has no cell for, and their rows."""
        left = np.zeros(len(self.counts), bool)
        for column in np.flatnonzero(self.categorical):
            mine = np.flatnonzero(self.spans.column == column)
            left[mine[np.argsort(-self.counts[mine], kind="stable")[CELLS - 1 :]]] = True
        chosen = np.flatnonzero(left)
        chosen = np.sort(chosen[np.argsort(-self.counts[chosen], kind="stable")[: max(most, 0)]])
        keys = (self.spans.low[chosen] >> np.uint64(KNOWN)).astype(float)
        found = Surplus(self.spans.column[chosen].astype(np.int64), keys)
        return found if len(chosen) else None, self.counts[chosen]


def _scaled(centre: float, spread: float) -> Target:
    return Target(0, 1, np.zeros(1), centre, spread)


def _edges(spans: Spans, counts: Ints) -> Floats:
    """Quantiles, each halfway across the gap between two spans."""
    lasts = np.arange(len(counts) - 1)
    if len(counts) >= CELLS:
        mass = counts.astype(float)
        for _ in range(20):  # one common value must not use up the bins
            mass = np.minimum(mass, mass.sum() / (CELLS - 1))
        marks = np.arange(1, CELLS - 1) / (CELLS - 1) * mass.sum()
        lasts = np.intersect1d(lasts, np.searchsorted(np.cumsum(mass) + mass / 2, marks))
    lows, highs = bounds(spans)
    return np.asarray(highs[lasts] / 2 + lows[lasts + 1] / 2)


def _repeats(places: Ints, persons: Ints | None) -> Ints:
    """1 for each row whose person has an earlier row in the same place."""
    repeats = np.zeros(len(places), np.int64)
    if persons is not None:
        order = np.lexsort((places, persons))
        repeats[order[1:]] = (np.diff(persons[order]) == 0) & (np.diff(places[order]) == 0)
    return repeats
