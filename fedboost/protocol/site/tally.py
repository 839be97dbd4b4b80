"""The test figures of any number of sites, as a record that adds up.

In a plain run the server adds each site's report to one tally. In a secure run each site makes a
tally of its own report, and the server reads the same record from the masked sum of those.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Self, get_args, get_origin

import numpy as np

from fedboost.core.arrays import Floats
from fedboost.core.families import Family, Supervised
from fedboost.core.families.figures import BITS_PER_BYTE, UNKNOWN_SHARE
from fedboost.core.statistics.estimate import FEWEST_OBSERVATIONS
from fedboost.data.schema import Schema
from fedboost.protocol.privacy.numbers import Figures
from fedboost.protocol.site.report import (
    MOST_COLUMNS,
    MOST_GROUPS,
    SITE_RATE,
    TestReport,
    ranked_within,
)
from fedboost.protocol.site.review import Review
from fedboost.runs.plan import ALL_SITES, Plan
from fedboost.runs.summary import SiteGain

MIXTURES = "ensemble", "unpruned", "uniform", "best_single", "personal", "alone", SITE_RATE
ELSEWHERE = "(other domains)"
MOST_SQUARED_MARGIN = 1e30  # in squared units, so that a secure sum can hold it

# A field's type says how it travels in a secure sum. They travel in the order of their declaration.
Counts = Annotated[Floats, "count"]  # as whole numbers
Weights = Annotated[Floats, "weight"]  # as whole numbers of small steps
Reals = Annotated[Floats, "real"]


@dataclass
class MixtureTally:
    """One mixture on the test rows of the sites that have it."""

    sites: Counts  # ()
    rows: Counts  # ()
    observations: Counts  # (): persons, where some rows stay together
    correct: Weights  # (): rows whose label it got right
    sizes: Weights  # (domains,)
    ranks: Weights  # (2, cells): the halves of the family's table of risks
    losses: Reals  # (domains,): summed over the rows
    within: Reals  # (2,): see `ranked_within`
    squared_error: Reals  # ()

    @classmethod
    def blank(cls, domains: int, bins: int) -> Self:
        return cls(
            sites=np.zeros(()),
            rows=np.zeros(()),
            observations=np.zeros(()),
            correct=np.zeros(()),
            sizes=np.zeros(domains),
            ranks=np.zeros((2, bins)),
            losses=np.zeros(domains),
            within=np.zeros(2),
            squared_error=np.zeros(()),
        )

    @property
    def size(self) -> float:
        """The weight of all its rows."""
        return float(self.sizes.sum())

    def add(self, report: TestReport, name: str, places: list[int], family: Family) -> None:
        """Add what a report says of this mixture. `places` are those of the report's domains."""
        mixture = report.tallies[name]
        self.sites += 1
        self.rows += report.count
        self.observations += report.observations
        self.correct += mixture.correct or 0
        np.add.at(self.sizes, places, report.sizes)
        np.add.at(self.losses, places, np.multiply(report.sizes, mixture.losses))
        self.squared_error += mixture.squared_error or 0
        if mixture.ranks and np.shape(mixture.ranks) == self.ranks.shape:
            self.ranks += mixture.ranks
            self.within += ranked_within(family, mixture.ranks)


@dataclass
class Tally:
    """Every mixture on the test rows of some sites."""

    family: Family
    groups: Sequence[str]  # the domains that have a review of their own
    domains: Sequence[str]  # the last takes the rows of any domain that is not listed
    unit: float  # of the margins: about a row's loss, so that their squares stay within range
    mixtures: dict[str, MixtureTally]
    spread: Reals  # the family's `error_sums`; NaN if a site left its part out
    shufflers: Reals  # (): sites that scored shuffled rows
    shuffled: Reals  # (columns,): how much the summed loss rose
    # (3,): on the summed gains of the shared model over the sites' own rates, and of the shared and
    # the own models over staying alone. Sites err independently, so the squares add up.
    squared_margins: Reals
    with_intervals: Reals  # (): sites with enough rows for an interval
    unknown: Reals  # of text, (1,): words outside the vocabulary
    text_bytes: Reals  # of text with no vocabulary, (1,)
    reviewers: Reals  # (): sites that gave the next three
    review_sums: Reals  # the `sums` of the shared model's `Review`,
    group_sums: Reals  # (groups, sums): those of each group's,
    group_ranks: Weights  # (groups, cells): and its table

    @classmethod
    def blank(
        cls, schema: Schema, domains: Sequence[str], unit: float = 1.0, groups: Sequence[str] = ()
    ) -> Self:
        family = schema.family
        bins = family.ranking.size // 2 if family.ranking else 0
        columns = len(schema.columns) if len(schema.columns) <= MOST_COLUMNS else 0
        return cls(
            family=family,
            groups=groups,
            domains=domains,
            unit=unit,
            mixtures={name: MixtureTally.blank(len(domains), bins) for name in MIXTURES},
            spread=np.zeros(family.error_sums_length if isinstance(family, Supervised) else 0),
            shufflers=np.zeros(()),
            shuffled=np.zeros(columns),
            squared_margins=np.zeros(3),
            with_intervals=np.zeros(()),
            unknown=np.zeros(int(UNKNOWN_SHARE in family.figures)),
            text_bytes=np.zeros(int(BITS_PER_BYTE in family.figures)),
            reviewers=np.zeros(()),
            review_sums=np.zeros(Review.length(family)),
            group_sums=np.zeros((len(groups), Review.length(family))),
            group_ranks=np.zeros((len(groups), 2 * bins)),
        )

    @classmethod
    def of_reports(cls, reports: Sequence[TestReport], schema: Schema) -> Self:
        """Add up the reports of a plain run."""
        domains = sorted({domain for report in reports for domain in report.domains})
        unit = max((max(_margins(report)) for report in reports), default=0) or 1.0
        are_reviewed = all(report.groups.keys() == {*report.domains} for report in reports)
        groups = domains if are_reviewed and 1 < len(domains) <= MOST_GROUPS else []
        tally = cls.blank(schema, domains, unit, groups)
        tally.add(reports)
        return tally

    @classmethod
    def for_sum(
        cls, plan: Plan, unit: float, groups: Sequence[str] = (), pooled: bool = False
    ) -> Self:
        """Return a blank tally of the shape that every site of a secure run fills in."""
        domains = [*plan.domains, ELSEWHERE] if plan.domains and not pooled else [ALL_SITES]
        return cls.blank(plan.data, domains, unit, groups)

    @property
    def tested(self) -> dict[str, MixtureTally]:
        """The mixtures that some site has tested."""
        return {name: mixture for name, mixture in self.mixtures.items() if mixture.sites}

    @property
    def rate_margin(self) -> float:
        """The margin of error on the shared model's summed gain over the sites' own rates."""
        return self.unit * math.sqrt(self.squared_margins[0])

    def gain_margins(self) -> dict[str, float] | None:
        """Return the margins of error on the mean gains over staying alone, if a site can be."""
        alone = self.mixtures["alone"]
        if not alone.sites:
            return None
        if not self.with_intervals:
            return {}
        shared, personal = (self.unit * np.sqrt(self.squared_margins[1:]) / alone.size).tolist()
        return {"shared": shared, "personal": personal}

    def add(self, reports: Sequence[TestReport]) -> None:
        """Add these sites' reports."""
        place_of = {domain: place for place, domain in enumerate(self.domains)}
        for report in reports:
            if not report.domains:  # it has no test rows
                continue
            places = [place_of.get(domain, -1) for domain in report.domains]
            for name, mixture in self.mixtures.items():
                if name in report.tallies:
                    mixture.add(report, name, places, self.family)
            self.spread += report.spread if len(report.spread) == len(self.spread) else np.nan
            if report.shuffled and len(report.shuffled) == len(self.shuffled):
                self.shufflers += 1
                self.shuffled += report.shuffled
            with np.errstate(over="ignore"):
                self.squared_margins += (np.array(_margins(report)) / self.unit) ** 2
            self.with_intervals += _has_intervals(report)
            self.unknown += report.unknown or 0
            self.text_bytes += report.text_bytes or 0
            self._add_reviews(report)

    def reviews(self, unit: float) -> tuple[Review | None, dict[str, Review]]:
        """Return the shared model's review and each group's, if every site gave its part.

        A group of a few rows gets none, since its figures would be theirs.
        `unit` is the one that the sites were given.
        """
        ensemble = self.mixtures["ensemble"]
        if not 0 < self.reviewers == ensemble.sites:
            return None, {}
        shape = self.family.ranking.shape if self.family.ranking else (0,)
        whole = Review(self.family, unit, self.review_sums, ensemble.ranks.reshape(shape))
        parts = zip(self.groups, self.group_sums, self.group_ranks, strict=True)
        groups = {
            name: Review(self.family, unit, sums, ranks.reshape(shape))
            for name, sums, ranks in parts
        }
        return whole, {
            name: review
            for name, review in groups.items()
            if review.observations >= FEWEST_OBSERVATIONS
        }

    def _add_reviews(self, report: TestReport) -> None:
        shapes = len(self.review_sums), self.group_ranks.shape[1]
        is_whole = all(
            (len(each.sums), len(each.ranks)) == shapes for each in report.groups.values()
        )
        if not (is_whole and len(report.review) == len(self.review_sums)):
            return
        self.reviewers += 1
        self.review_sums += report.review
        for place, name in enumerate(self.groups):
            if group := report.groups.get(name):
                self.group_sums[place] += group.sums
                self.group_ranks[place] += group.ranks

    def as_part(self, step: int) -> Figures:
        """Return a site's tally as its part of a secure sum. Weights count in units of 2**step."""
        # A site's rate is one score for all its rows, so its bin would be that site's alone.
        self.mixtures[SITE_RATE].ranks[...] = 0
        self.squared_margins = np.minimum(self.squared_margins, MOST_SQUARED_MARGIN)
        counts = []
        reals = []
        for form, array in self._arrays():
            if form == "real":
                reals.append(array.ravel())
            else:
                counts.append(np.ldexp(array, -step if form == "weight" else 0).ravel())
        return Figures(np.rint(np.concatenate(counts)).astype(np.int64), np.concatenate(reals))

    def read(self, total: Floats, step: int) -> None:
        """Fill a blank tally from a secure sum of parts: all the counts, and then all the reals."""
        counts_first = sorted(self._arrays(), key=lambda entry: entry[0] == "real")
        ends = np.cumsum([array.size for _, array in counts_first])
        for (form, array), values in zip(counts_first, np.split(total, ends[:-1]), strict=True):
            array[...] = np.ldexp(values, step if form == "weight" else 0).reshape(array.shape)

    def _arrays(self) -> Iterator[tuple[str, Floats]]:
        """Yield each array that is summed, with the form in which it travels."""
        for record in (*self.mixtures.values(), self):
            for each in fields(record):  # type: ignore[arg-type]
                if get_origin(each.type) is Annotated:
                    yield get_args(each.type)[1], getattr(record, each.name)


def _margins(report: TestReport) -> list[float]:
    """Return a site's margins of error on its three summed gains."""
    if not report.gains.keys() >= {"ensemble", "personal"}:
        return [report.rate_margin, 0, 0]
    size = sum(report.sizes)
    shared = SiteGain.between(*report.gains["ensemble"])
    personal = SiteGain.between(*report.gains["personal"])
    return [report.rate_margin, shared.margin * size, personal.margin * size]


def _has_intervals(report: TestReport) -> bool:
    return "ensemble" in report.gains and math.isfinite(report.gains["ensemble"][1])
