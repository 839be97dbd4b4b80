"""What a client says of its test rows."""

import math
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from fedboost.core.tasks import TASKS
from fedboost.data.schema import Record, Schema

AUC_BINS, AUC_REACH = 1024, 8  # of the log-odds, which the floor keeps within that
PREDICTION_BINS = 384  # over the clipping range, of which the targets fill a third or more
SITE_RATE = "site_rate"  # a baseline among the mixtures: each site's own label shares, or mean
MOST_COLUMNS = 300  # with more, none is shuffled


class Tally(Record):
    """One mixture on one client's test rows."""

    losses: list[float]  # the mean of each domain
    correct: float | None = None  # rows whose label it got right
    ranks: tuple[list[int | float], list[int | float]] | None = (
        None  # two labels: a histogram of each's scores
    )
    within: tuple[float, float] | None = None  # see `ranked_within`


class TestReport(Record):
    domains: list[str]
    sizes: list[float]
    tallies: dict[str, Tally]
    gains: dict[str, tuple[float, float, float]] = {}  # over staying alone: mean, low, high
    personal: dict[int, float] | None = None  # a simulated site's own weights, by place
    rows: int | None = None  # if the sizes add up weights
    persons: int | None = None  # or groups, if some rows stay together
    rate_margin: float = 0.0  # of error on the summed gain over the site's own rate
    unknown: float | None = None  # text: how many of the words are outside the vocabulary
    spread: list[float] = []  # sums that `site.insight` describes
    shuffled: list[float] = []  # by column: how much the summed loss rises when it is shuffled

    @property
    def count(self) -> int:
        return round(sum(self.sizes)) if self.rows is None else self.rows

    @property
    def observations(self) -> int:
        """How many independent ones the test rows hold."""
        return self.count if self.persons is None else self.persons

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        rows, domains = sum(self.sizes) * (1 + 1e-9), len(self.domains)
        numbers = [*self.sizes, *(self.personal or {}).values()]
        sound = len(self.sizes) == domains and min(self.sizes, default=1) > 0 <= min([0, *numbers])
        numbers += [*self.spread, *self.shuffled, self.rate_margin]
        sound &= 0 <= (self.unknown or 0) <= rows
        for tally in self.tallies.values():
            numbers += [*tally.losses, *(tally.within or ())]
            sound &= len(tally.losses) == domains and 0 <= (tally.correct or 0) <= rows
            for counts in tally.ranks or ():
                sound &= len(counts) == AUC_BINS and min(counts) >= 0 and sum(counts) <= rows
        for mean, low, high in self.gains.values():
            numbers.append(mean)
            sound &= low <= mean <= high and math.isfinite(low) == math.isfinite(high)
        sound &= self.tallies.keys() >= {"ensemble", "uniform", "best_single"} or not domains
        sound &= bool(domains or not self.tallies) and (not self.gains or "personal" in self.gains)
        if not (sound and all(abs(number) < 1e150 for number in numbers)):
            raise ValueError("its test figures do not add up")
        return self


def auc(negatives: Any, positives: Any) -> float | None:
    """From histograms of the scores; a pair in one bin counts as a tie."""
    negatives, positives = np.asarray(negatives, float), np.asarray(positives, float)
    pairs = negatives.sum() * positives.sum()
    ahead = positives @ (np.cumsum(negatives) - negatives / 2)
    return float(np.clip(ahead / pairs, 0, 1)) if pairs > 0 else None  # counts may be noisy


def ranked_within(negatives: Any, positives: Any) -> tuple[float, float]:
    """A site's AUC times its weight, and that weight. Their totals give the AUC within sites.

    The weight is Mantel and Haenszel's, so a site with one label has none.
    """
    sizes = float(np.sum(negatives)), float(np.sum(positives))
    weight = math.prod(sizes) / (sum(sizes) or 1)
    return weight * (auc(negatives, positives) or 0), weight


def spread_length(schema: Schema) -> int:
    if not TASKS[schema.task].supervised:
        return 0
    return 3 * (len(schema.labels) or PREDICTION_BINS + 1)
