"""What one client says of its test rows. `tally.py` adds such reports up."""

import math
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from fedboost.core.arrays import Floats
from fedboost.core.families import Family
from fedboost.core.statistics.ranking import comparable_pairs, concordance
from fedboost.data.schema import Record

MOST_GROUPS = 30  # domains that get figures of their own
SITE_RATE = "site_rate"  # a baseline among the mixtures: each site's own label shares, or mean
MOST_COLUMNS = 300  # with more, none is shuffled
LARGEST = 1e150  # so that squares are finite too

Histogram = list[int | float]


class MixtureReport(Record):
    """One mixture on one client's test rows."""

    losses: list[float]  # the mean of each domain
    correct: float | None = None  # rows whose label it got right
    squared_error: float | None = None  # summed, unless that is its loss
    ranks: tuple[Histogram, Histogram] | None = None  # the halves of the family's table of risks


class GroupReport(Record):
    """The shared model on the test rows of one domain: the arrays of a `Review`."""

    sums: list[float]
    ranks: Histogram = []


class TestReport(Record):
    """Every mixture on one client's test rows."""

    domains: list[str]
    sizes: list[float]
    tallies: dict[str, MixtureReport]
    gains: dict[str, tuple[float, float, float]] = {}  # over staying alone: mean, low, high
    personal: dict[int, float] | None = None  # a simulated site's own weights, by place
    rows: int | None = None  # if the sizes add up weights
    persons: int | None = None  # or groups, if some rows stay together
    rate_margin: float = 0.0  # of error on the summed gain over the site's own rate
    unknown: float | None = None  # text: how many of the words are outside the vocabulary
    text_bytes: float | None = None  # or, with no vocabulary, how many bytes they have
    spread: list[float] = []  # the family's `error_sums`
    shuffled: list[float] = []  # by column: how much the summed loss rises when it is shuffled
    review: list[float] = []  # the `sums` of the shared model's `Review`
    groups: dict[str, GroupReport] = {}  # by domain, if its user has named those

    @property
    def count(self) -> int:
        """The number of test rows."""
        return round(sum(self.sizes)) if self.rows is None else self.rows

    @property
    def observations(self) -> int:
        """How many independent observations the test rows hold."""
        return self.count if self.persons is None else self.persons

    @model_validator(mode="after")
    def _refuse_unsound(self) -> Self:
        if not (self._is_whole() and self._counts_fit() and self._is_finite()):
            raise ValueError("its test figures do not add up")
        return self

    def _is_whole(self) -> bool:
        """Return whether it has the mixtures that it should, each with a loss for every domain."""
        if self.domains:
            has_mixtures = self.tallies.keys() >= {"ensemble", "uniform", "best_single"}
        else:
            has_mixtures = not self.tallies
        lengths = {len(self.sizes), *(len(mixture.losses) for mixture in self.tallies.values())}
        halves = {len(half) for each in self.tallies.values() for half in each.ranks or ()}
        has_gains = not self.gains or "personal" in self.gains
        return has_mixtures and has_gains and len(halves) < 2 and lengths == {len(self.domains)}

    def _counts_fit(self) -> bool:
        """Return whether nothing is negative that cannot be, and no count exceeds the rows."""
        rows = sum(self.sizes) * (1 + 1e-9)
        counts = [self.unknown or 0]
        for mixture in self.tallies.values():
            counts.append(mixture.correct or 0)
            for histogram in mixture.ranks or ():
                if min(histogram, default=-1) < 0:
                    return False
                counts.append(sum(histogram))
        return (
            all(size > 0 for size in self.sizes)
            and all(weight >= 0 for weight in (self.personal or {}).values())
            and all(0 <= count <= rows for count in counts)
        )

    def _is_finite(self) -> bool:
        """Return whether every number is finite, but for both ends of a missing interval."""
        numbers = [
            *self.sizes,
            *self.spread,
            *self.shuffled,
            *self.review,
            self.rate_margin,
            self.text_bytes or 0,
        ]
        numbers += (self.personal or {}).values()
        for mixture in self.tallies.values():
            numbers += mixture.losses
            numbers.append(mixture.squared_error or 0)
        for group in self.groups.values():
            numbers += [*group.sums, sum(map(abs, group.ranks))]
        for mean, low, high in self.gains.values():
            if not (low <= mean <= high and math.isfinite(low) == math.isfinite(high)):
                return False
            numbers.append(mean)
        return all(abs(number) < LARGEST for number in numbers)


def ranked(family: Family, ranks: Any) -> float | None:
    """Return the AUC or the concordance of a table of risks, if it has a pair to compare."""
    found = concordance(_as_table(family, ranks))
    return found.value if found else None


def ranked_within(family: Family, ranks: Any) -> tuple[float, float]:
    """Return a site's AUC or concordance times its weight, and that weight.

    Their totals give the figure within sites. The weight is Mantel and Haenszel's, so a site with
    one label has none.
    """
    table = _as_table(family, ranks)
    weight = comparable_pairs(table) / (table.sum() or 1)
    return weight * (ranked(family, ranks) or 0), weight


def _as_table(family: Family, ranks: Any) -> Floats:
    """Give the halves their intervals. A private run's have fewer bins than the family's."""
    assert family.ranking is not None
    return np.asarray(ranks, float).reshape(2, family.ranking.intervals, -1)
