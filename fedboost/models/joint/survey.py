"""Bins, categories and scales from summed counts. No site sends a range, a quantile or a name.

Each value becomes a 64-bit key in the same order. The server keeps the spans of keys that hold any
rows, and each pass divides them further, the fuller ones more finely. A target of labels is counted
by label. One of numbers is surveyed as one more column, and a last pass sums it for its mean.

A narrow span with few rows would show their values. So a span of numbers is divided only into
pieces that each expect several persons, and no more finely than the bins need.
"""

from dataclasses import dataclass

import numpy as np

from fedboost.base.codec import Octets, require, within
from fedboost.core.arrays import Flags, Floats, Ints
from fedboost.core.families import Scale, Supervised, TargetSummary
from fedboost.models.joint.bins import CELLS, HASH_SLACK, TERM_BOUND, Bins, Surplus
from fedboost.models.joint.layout import paired, unpaired
from fedboost.models.joint.limits import FEWEST_ROWS, MOST_CATEGORIES
from fedboost.models.joint.spans import FRACTION_BITS, LEAST, Spans, bounds, keys_of, smoothed
from fedboost.models.joint.target import stored_family

PIECE_BITS = 10  # the first pass divides a column into 2¹⁰ pieces
NUMBER_BITS = 4  # a later one divides a span of numbers into at most 2⁴
CATEGORY_PIECES = 2048  # and a column of categories into this many, or else each span in four
SPARE_PIECES = 4 * MOST_CATEGORIES  # that a pass may have beyond so many a column
KNOWN = 32 + HASH_SLACK  # a category's hash is the top half of its key
# A piece of a span of numbers expects this many persons or more. Where that would leave too few
# bins it may expect fewer, but never fewer than `FEWEST_ROWS`.
PERSONS_A_BIN = 20
FEWEST_BINS = 16
BROAD = FRACTION_BITS - 2  # the bits of a span that is a quarter of the way between powers of two
WEIGHT_STEPS = 2**16  # in a row of mean weight
TARGET_STEPS = 2**28  # in a target's spread


@dataclass(frozen=True)
class SurveyPass:
    """A question: how many rows have each label, and how many fall in each piece of each span?

    A piece's word also counts the rows whose person has an earlier row in that piece.
    """

    labels: int
    spans: Spans
    halvings: Octets  # a span is cut into 2**halvings equal pieces
    unit: float | None = None  # the mean weight: if given, each label's weight is asked for too
    scale: Floats | None = None  # a target's rough mean and spread: its sum in those is asked for
    task: str | None = None  # see `stored_task`

    @property
    def family(self) -> Supervised:
        return stored_family(self.task, self.labels)

    @property
    def pieces(self) -> Ints:
        return 1 << self.halvings.astype(np.int64)

    @property
    def totals(self) -> int:
        """How many numbers of the reply are about the target: its row counts, and its sums."""
        if self.scale is not None:
            return self._row_counts + 1
        return self._row_counts + (0 if self.unit is None else self.labels)

    @property
    def _row_counts(self) -> int:
        """There is one for each label, or else one of all rows."""
        return max(self.labels, 1)

    @property
    def reply_length(self) -> int:
        return self.totals + int(self.pieces.sum())

    def check(self, features: int) -> None:
        spans = self.spans
        columns = surveyed_columns(features, self.family)
        shapes = {each.shape for each in (spans.column, spans.low, spans.bits, self.halvings)}
        require(shapes == {(len(spans.low),)} and within(spans.column, 0, columns), "its spans")
        require(within(self.halvings, 1, PIECE_BITS + 1) and within(spans.bits, 1, 65), "pieces")
        require((self.halvings <= spans.bits).all(), "its pieces")
        require(self.pieces.sum() <= columns * CATEGORY_PIECES + SPARE_PIECES, "its pieces")
        if self.scale is not None:
            has_numbers = self.family.target_type == "numbers"
            require(self.scale.shape == (2,) and has_numbers, "its target's scale")
            require(np.isfinite(self.scale).all() and self.scale[1] > 0, "its target's scale")

    def answer(
        self,
        X: Floats,
        y: Floats,
        categorical: Flags,
        weights: Floats | None = None,
        persons: Ints | None = None,
    ) -> Ints:
        """Return a site's reply: the `totals`, and then a word for each piece."""
        counts = self._count_pieces(X, y, categorical, persons)
        if self.labels:
            totals = self._count_labels(y.astype(np.int64), weights)
        else:
            totals = self._sum_numbers(y)
        return np.concatenate([totals, counts])

    def rows(self, totals: Ints) -> int:
        """Return the number of rows, from the summed `totals`."""
        return int(totals[: self._row_counts].sum())

    def summary(self, totals: Ints) -> TargetSummary | None:
        """Return what the summed `totals` say of the target, or None if they only count rows."""
        counts, sums = np.split(totals, [self._row_counts])
        if self.labels:
            return TargetSummary(label_sizes=sums / WEIGHT_STEPS if len(sums) else counts)
        if self.family.target_type != "numbers":
            return TargetSummary()
        if self.scale is None:
            return None
        centre, spread = self.scale.tolist()
        means = sums / TARGET_STEPS / self.rows(totals)
        mean = centre + spread * float(means[0])
        return TargetSummary(scale=Scale(mean, spread))

    def _count_labels(self, places: Ints, weights: Floats | None) -> Ints:
        rows = np.bincount(places, minlength=self.labels)
        if weights is None:
            return rows
        steps = np.bincount(places, np.rint(weights * WEIGHT_STEPS), self.labels)
        return np.append(rows, steps.astype(np.int64))

    def _sum_numbers(self, y: Floats) -> Ints:
        rows = np.array([len(y)])
        if self.scale is None:
            return rows
        steps = np.rint(Scale(*self.scale).standardised(y) * TARGET_STEPS).astype(np.int64)
        return np.append(rows, steps.sum())

    def _count_pieces(
        self, X: Floats, target: Floats, categorical: Flags, persons: Ints | None
    ) -> Ints:
        starts = np.cumsum(self.pieces) - self.pieces
        counts = np.zeros(self.pieces.sum(), np.int64)
        shifts = (self.spans.bits - self.halvings).astype(np.uint64)
        for column in np.unique(self.spans.column):
            mine = np.flatnonzero(self.spans.column == column)
            is_target = column == len(categorical)
            values = target if is_target else X[:, column]
            is_category = not is_target and categorical[column]
            present = (values >= 0) & (values < 2**32) if is_category else np.isfinite(values)
            keys = keys_of(values[present], is_category)
            span = mine[np.searchsorted(self.spans.low[mine], keys, side="right") - 1]
            piece = (keys - self.spans.low[span]) >> shifts[span]  # a key below all wraps around
            inside = piece >> self.halvings[span] == 0
            places = starts[span[inside]] + piece[inside].astype(np.int64)
            repeats = _repeats(places, None if persons is None else persons[present][inside])
            np.add.at(counts, places, paired(repeats, np.ones_like(places)))
        return counts


@dataclass
class SurveyState:
    """The server's side of the survey: the spans that hold rows, and how many each holds."""

    categorical: Flags  # (columns,), with a target of numbers as the last
    spans: Spans
    counts: Ints  # the rows in each span
    halvings: Octets  # what each span is to undergo next; all 0 once the survey is complete
    repeats: Ints | None = None  # of `counts`, the rows that are not their person's first there

    @property
    def persons(self) -> Ints:
        """The persons in each span."""
        return self.counts if self.repeats is None else self.counts - self.repeats

    @property
    def is_complete(self) -> bool:
        """Whether no span is left to divide."""
        return not self.halvings.any()

    @classmethod
    def of(cls, categorical: Flags, family: Supervised) -> "SurveyState":
        """Start with one span for each of these features, and for a target of numbers."""
        count = surveyed_columns(len(categorical), family)
        categorical = np.append(categorical, np.zeros(count - len(categorical), bool))
        bits = np.full(count, 64, np.uint8)
        halvings = np.full(count, PIECE_BITS, np.uint8)
        whole = Spans(np.arange(count, dtype=np.int32), np.zeros(count, np.uint64), bits)
        unknown = np.full(count, FEWEST_ROWS)  # enough to keep a column until its turn comes
        return cls(categorical, whole, unknown, halvings)

    def next_pass(
        self, room: float, labels: int, unit: float | None, task: str | None
    ) -> tuple[Flags, SurveyPass]:
        """Return which spans are asked about next, and the question. A reply has `room` numbers."""
        label_totals = labels if unit is None else 2 * labels
        due = self._due(room - label_totals)
        scale = None
        if self.is_complete and stored_family(task, labels).target_type == "numbers":
            scale = np.array(self.scale(len(self.categorical) - 1))
        return due, SurveyPass(labels, self.spans.take(due), self.halvings[due], unit, scale, task)

    def _due(self, room: float) -> Flags:
        """Return the spans that `room` numbers can cover. A column of numbers goes whole."""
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
        column = self.spans.column[parent]
        bits = (self.spans.bits - halvings)[parent]
        spans = Spans(column, self.spans.low[parent] + (place.astype(np.uint64) << bits), bits)
        all_words = paired(self.counts - self.persons, self.counts)[parent]
        all_words[due[parent]] = words
        repeats, counts = unpaired(all_words).astype(np.int64)
        asked = np.unique(self.spans.column[due])

        least = np.where(self.categorical[column], FEWEST_ROWS, 1)
        kept = np.flatnonzero(counts - repeats >= least)
        self.spans = spans.take(kept)
        self.counts = counts[kept]
        self.repeats = repeats[kept]
        self.halvings = self.halvings[parent[kept]]
        for each in asked:
            mine = np.flatnonzero(self.spans.column == each)
            if len(mine):
                plan = self._category_halvings if self.categorical[each] else self._number_halvings
                self.halvings[mine] = plan(mine)
        spans = self.spans
        followed = (self.halvings > 0) | (spans.bits == KNOWN) | ~self.categorical[spans.column]
        self.spans = spans.take(followed)
        self.counts = self.counts[followed]
        self.halvings = self.halvings[followed]
        self.repeats = self.repeats[followed]

    def _category_halvings(self, mine: Ints) -> Ints:
        """Return how often to halve these spans of categories. Only the fullest are followed."""
        fullest = np.argsort(-self.counts[mine], kind="stable")[:MOST_CATEGORIES]
        most = int(np.clip(np.log2(CATEGORY_PIECES / len(fullest)), 2, 7))
        halvings = np.zeros(len(mine), np.int64)
        halvings[fullest] = np.minimum(most, self.spans.bits[mine[fullest]] - KNOWN)
        return halvings

    def _number_halvings(self, mine: Ints) -> Ints:
        """Return how often to halve these spans of numbers.

        It is a few times at most: only a span's own count says how many persons its pieces expect.
        """
        spans = self.spans.take(mine)
        persons = self.persons[mine]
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
        """Return a column's mean and deviation, with values held within `bound` deviations."""
        mine = self.spans.column == column
        spans = self.spans.take(mine)
        counts = self.counts[mine]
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

    def bins(self, family: Supervised, rows: int) -> tuple[Bins, Floats]:
        """Return the features' bins, and the share of rows in each term that is a flag."""
        columns = len(self.categorical) - surveyed_columns(0, family)
        keys = []
        flagged = []
        scales = np.tile([0.0, 1.0], (columns, 1))
        gaps = np.zeros(columns, bool)
        for column in range(columns):
            mine = self.spans.column == column
            spans = self.spans.take(mine)
            counts = self.counts[mine]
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
        """Return the `most` commonest categories that `bins` has no cell for, and their rows."""
        left = np.zeros(len(self.counts), bool)
        for column in np.flatnonzero(self.categorical):
            mine = np.flatnonzero(self.spans.column == column)
            left[mine[np.argsort(-self.counts[mine], kind="stable")[CELLS - 1 :]]] = True
        chosen = np.flatnonzero(left)
        chosen = np.sort(chosen[np.argsort(-self.counts[chosen], kind="stable")[: max(most, 0)]])
        keys = (self.spans.low[chosen] >> np.uint64(KNOWN)).astype(float)
        found = Surplus(self.spans.column[chosen].astype(np.int64), keys)
        return found if len(chosen) else None, self.counts[chosen]


def surveyed_columns(features: int, family: Supervised) -> int:
    """Return how many columns have spans: the features, and then a target of numbers."""
    return features + (family.target_type == "numbers")


def _edges(spans: Spans, counts: Ints) -> Floats:
    """Return quantiles, each halfway across the gap between two spans."""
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
    """Return 1 for each row whose person has an earlier row in the same place."""
    repeats = np.zeros(len(places), np.int64)
    if persons is not None:
        order = np.lexsort((places, persons))
        repeats[order[1:]] = (np.diff(persons[order]) == 0) & (np.diff(places[order]) == 0)
    return repeats
