"""The sums over some test rows that give each figure of one model its standard error.

The rows of one person or group are one observation, so all errors are cluster-robust.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from fedboost.core.arrays import TINY, Floats, Ints
from fedboost.core.families import Family, Figure, Supervised
from fedboost.core.families.figures import BRIER
from fedboost.core.statistics.calibration import calibration
from fedboost.core.statistics.estimate import Estimate, Span
from fedboost.core.statistics.ranking import Cells, Ranking, concordance

if TYPE_CHECKING:  # a site that has its scores needs no pandas
    from fedboost.data.inputs import Batch

LOSS = "loss"
MOST_SQUARE = 1e30  # so that a secure sum can hold it. A figure that reaches it gets no error
_TOTALS = 9


@dataclass(frozen=True)
class Scored:
    """One model on a batch of rows."""

    batch: "Batch"
    scores: Floats
    answers: Floats
    losses: Floats

    def cells(self, family: Family) -> Cells:
        return family.risk_cells(self.scores, self.answers, np.asarray(self.batch.y))


@dataclass
class Review:
    """A record that adds up over sites, as `sums` and `table` do."""

    family: Family
    unit: float  # in which losses are summed: 1, or if they have no natural size, about a row's
    # The totals that the properties below name. Then for each mean figure, over the observations:
    # the sums of its totals, of their squares, and of their products with the sizes.
    sums: Floats
    table: Floats  # see `statistics.ranking`; empty if the family ranks no risks

    @staticmethod
    def length(family: Family) -> int:
        return _TOTALS + 3 * (1 + len(_means_of(family)))

    @classmethod
    def of(cls, family: Family, scored: Scored, unit: float, domain: int | None = None) -> Self:
        """Sum over the rows, or over those of one domain."""
        batch = scored.batch
        counts = batch.counts if domain is None else batch.counts * (batch.domains == domain)
        observed = _Observations.of(batch, counts)
        sizes = observed.totals(counts)
        means = []
        for figure in (None, *_means_of(family)):
            values = scored.losses if figure is None else _of_rows(figure, scored)
            totals = observed.totals(counts * values / unit)
            means += [
                totals.sum(),
                observed.product(totals, totals),
                observed.product(totals, sizes),
            ]

        table = np.empty(0)
        inflation = 0.0, 0.0
        if ranking := family.ranking:
            cells = scored.cells(family)
            table = ranking.table(cells, counts)
            inflation = _inflation(table, cells, counts, observed)
        levels = [0.0, 0.0]
        if family.in_units:
            levels = [
                float(counts @ each) / math.sqrt(unit)
                for each in (np.asarray(batch.y), scored.answers)
            ]
        rows = np.count_nonzero(counts) if observed.are_rows else counts.sum()
        sizing = [rows, observed.count(counts), counts.sum(), observed.product(sizes, sizes)]
        events = (
            0 if not ranking else np.count_nonzero(_is_event(ranking, cells) * counts[cells.rows])
        )
        sums = np.nan_to_num([*sizing, *inflation, *levels, events, *means], nan=MOST_SQUARE)
        return cls(family, unit, sums.clip(-MOST_SQUARE, MOST_SQUARE), table)

    @property
    def rows(self) -> int:
        return round(float(self.sums[0]))

    @property
    def observations(self) -> int:
        return round(float(self.sums[1]))

    @property
    def size(self) -> float:
        """The weight of all its rows."""
        return float(self.sums[2])

    @property
    def inflation(self) -> float:
        """The design effect: what weights and persons multiply a table's variances by."""
        clustered, independent = self.sums[4:6]
        return float(clustered / independent if independent > 0 else self.sums[3] / self.size)

    @property
    def levels(self) -> tuple[float, float]:
        """Of a target of numbers: the mean that was observed, and the mean prediction."""
        observed, predicted = (self.sums[6:8] * math.sqrt(self.unit) / self.size).tolist()
        return observed, predicted

    def events(self, event: int = 1) -> int | None:
        """Return the rows with the event, if there is one. Of two labels, `event` is its place."""
        if not self.family.ranking:
            return None
        of_the_second = round(float(self.sums[8]))
        return of_the_second if event else self.rows - of_the_second

    def figures(self, event: int = 1) -> dict[str, Estimate]:
        """Return each figure that the rows settle, by its key."""
        found = {LOSS: self._mean(0, None)}
        for place, figure in enumerate(_means_of(self.family), 1):
            found[figure.key] = self._mean(place, figure)
        if ranking := self.family.ranking:
            found |= self._of_table(ranking, self.table if event else self.table[::-1, :, ::-1])
        return found

    def _mean(self, place: int, figure: Figure | None) -> Estimate:
        total, squares, products = self.sums[_TOTALS:].reshape(-1, 3)[place].tolist()
        count = self.observations
        mean = total / self.size
        scatter = max(squares - 2 * mean * products + mean**2 * self.sums[3], 0)
        error = math.sqrt(scatter * count / max(count - 1, 1)) / self.size
        if squares >= MOST_SQUARE:
            error = math.inf
        mean *= self.unit
        error *= self.unit
        if figure is None:
            is_density = self.family.estimator_type == "density"
            return Estimate(mean, error, "real" if is_density else "positive", count)
        if figure.is_root:
            return Estimate(math.sqrt(mean), error / 2 / math.sqrt(mean + TINY), "positive", count)
        return Estimate(min(mean, 1.0), error, "share", count)

    def _of_table(self, ranking: Ranking, table: Floats) -> dict[str, Estimate]:
        def estimate(value: float, squares: Floats, span: Span, count: float) -> Estimate:
            error = math.sqrt((table * squares).sum() * self.inflation)
            return Estimate(value, error, span, count)

        found = {}
        count = float(self.observations)
        if ranked := concordance(table):
            if ranked.value in (0, 1):  # only the rarer outcome is evidence for so bold a figure
                count = min(self.events(0) or count, self.events(1) or count, count)
            key = self.family.ranking_figures[0].key
            found[key] = estimate(ranked.value, ranked.influence**2, "share", count)
        count = self.observations
        if BRIER in self.family.figures and (brier := ranking.brier(table)):
            found[BRIER.key] = estimate(brier.value, brier.influence**2, "share", count)
        weights = ranking.landmark_weights(table)
        if weights is None:
            return found
        rows = (weights * table).sum(axis=(1, 2))
        outcomes = np.repeat([0.0, 1.0], rows.shape[1])
        fits = calibration("log odds", np.tile(ranking.log_odds, 2), outcomes, rows.ravel())
        for key, (value, influence) in fits.items():
            by_cell = (weights * influence.reshape(2, 1, 1, -1)).sum(axis=0)
            found[key] = estimate(value, by_cell**2, "real", count)
        return found


def calibration_of_numbers(family: Supervised, scored: Scored) -> dict[str, Estimate]:
    """Return the calibration of a target of numbers. It needs the rows, so only a site has it."""
    batch = scored.batch
    observed = _Observations.of(batch, batch.counts)
    y = np.asarray(batch.y)
    if family.link == "logarithm":
        fits = calibration("logarithm", np.log(scored.answers), y, batch.counts)
    else:
        fits = calibration("direct", scored.answers, y, batch.counts)
    found = {}
    for key, (value, influence) in fits.items():
        totals = observed.totals(batch.counts * influence)
        error = math.sqrt(observed.product(totals, totals))
        found[key] = Estimate(value, error, "real", observed.count(batch.counts))
    return found


@dataclass(frozen=True)
class _Observations:
    """Which of a batch's examples are independent of each other."""

    places: Ints  # of each example's observation
    repeats: Floats  # by observation: how many it stands for, as a word does for its repeats
    are_rows: bool  # whether examples are rows, whose counts are weights and add no evidence

    @classmethod
    def of(cls, batch: "Batch", counts: Floats) -> Self:
        are_rows = batch.inputs.schema.has_features
        if batch.groups is not None:
            distinct, places = np.unique(batch.groups, return_inverse=True)
            return cls(places, np.ones(len(distinct)), are_rows)
        repeats = np.ones(len(batch)) if are_rows else np.maximum(counts, TINY)
        return cls(np.arange(len(batch)), repeats, are_rows)

    def totals(self, values: Floats) -> Floats:
        return np.bincount(self.places, values, len(self.repeats)).astype(float)

    def count(self, counts: Floats) -> float:
        return float(self.repeats @ (self.totals(counts) > 0))

    def product(self, one: Floats, other: Floats) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            return float(one @ (other / self.repeats))


def _means_of(family: Family) -> list[Figure]:
    return [figure for figure in family.figures if figure.of_rows]


def _of_rows(figure: Figure, scored: Scored) -> Floats:
    assert figure.of_rows is not None
    return np.asarray(figure.of_rows(scored.answers, scored.batch.y), float)


def _is_event(ranking: Ranking, cells: Cells) -> Floats:
    return np.asarray(cells.places >= ranking.size // 2, float)


def _inflation(
    table: Floats, cells: Cells, counts: Floats, observed: _Observations
) -> tuple[float, float]:
    """Return the variance of the site's own concordance, and what its table alone would suggest.

    Both are scaled to grow with its rows, so that their sums over sites give a design effect.
    """
    ranked = concordance(table)
    if ranked is None:
        return 0.0, 0.0
    influence = ranked.influence * table.sum()
    by_row = np.bincount(cells.rows, cells.shares * influence.ravel()[cells.places], len(counts))
    totals = observed.totals(counts * by_row)
    return observed.product(totals, totals), float((table * influence**2).sum())
