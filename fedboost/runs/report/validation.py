"""How the model does at sites that it never saw: in the report, and on a site's own page."""

from collections.abc import Mapping, Sequence

from fedboost.base.errors import listing
from fedboost.core.families import Family
from fedboost.core.statistics.calibration import INTERCEPT, SLOPE
from fedboost.data.schema import Schema
from fedboost.runs.diagnosis import Interval
from fedboost.runs.report.console import Cell, Table
from fedboost.runs.report.layout import Section, render
from fedboost.runs.report.numbers import counted, interval_cell, span, with_interval
from fedboost.runs.report.plots import Estimate, Intervals
from fedboost.runs.report.terminal import decimals, headings, headline_at_new_sites
from fedboost.runs.summary import Summary
from fedboost.runs.validation import SiteValidation, Validation

MOST_DRAWN = 30
TYPICAL = "a typical site"
NEW = "a new site, 95%"
_IDEAL = {SLOPE: 1.0, INTERCEPT: 0.0}


def at_new_sites(summary: Summary) -> Section | None:
    found = summary.validation
    if found is None:
        return None
    landmark = summary.diagnosis.landmark if summary.diagnosis else None
    section = _section(found, found.sites, summary.family, landmark)
    closing = []
    if summary.privacy and found.sites:
        closing = ["Only a simulation can show each site's figures: a real site keeps them."]
    elif summary.privacy:
        closing = ["Each site's own figures stay in its store, as validation.html."]
    if summary.strategy == "aflboost" or summary.predictors > 3:
        closing.append("Only the joint models were fitted again, and weighed for the mean loss.")
    sentences = [*headline_at_new_sites(summary), *section.sentences, *closing]
    return Section(section.title, sentences, section.plots, section.tables)


def site_page(pooled: Validation, own: SiteValidation, schema: Schema) -> str:
    """Return the page that a site keeps, with its own figures beside the pooled ones."""
    landmark = schema.life_table.landmark_time if schema.life_table else None
    subtitle = f"{counted(own.rows, 'row')}, scored by a model that was fitted without this site."
    result = Section("At this site", [_against_typical(pooled, own, schema.family)])
    details = _section(pooled, [own], schema.family, landmark)
    return render(f"Validation at {own.name}", subtitle, [result, details])


def _against_typical(pooled: Validation, own: SiteValidation, family: Family) -> str:
    """Return a sentence on the last of a site's figures that is not of calibration."""
    keys = [key for key in pooled.figures if key in own.figures and key not in _IDEAL]
    if not keys:
        return "This site has too few rows for a figure of its own."
    key = keys[-1]
    sentence = f"Here the {_headings(family)[key]} is {with_interval(own.figures[key])}."
    if typical := pooled.pooled.get(key):
        sentence += f" At a typical site it is {with_interval(typical)}."
    return sentence


def _headings(family: Family) -> dict[str, str]:
    return headings(family) | {"loss": family.loss.title}


def _section(
    found: Validation, sites: Sequence[SiteValidation], family: Family, landmark: float | None
) -> Section:
    named = _headings(family)
    together = max(map(len, found.groups))
    who = "Each site was" if together == 1 else f"Groups of up to {together:,} sites were"
    sentences = [
        f"{who} left out in turn. The others fitted the model again, and all rows of a site that "
        "was left out were scored. The figures are pooled by random effects, with 95% intervals. "
        "The range for a new site allows for how much the sites differ, and is wide for few."
    ]
    if found.unused_columns:
        sentences.append(
            "These fits left out the columns that only one site of some group has, whose sums "
            f"would have shown: {listing(found.unused_columns)}."
        )
    if SLOPE in found.figures:
        when = f" of the risk by time {landmark:g}" if landmark else ""
        sentences.append(
            f"A calibration slope{when} under 1 means that predictions are too bold there, and an "
            "intercept over 0 that they are too low."
        )
    drawn = [key for key in found.figures if key != "loss" or len(found.figures) < 4]
    plots = [_forest(key, named[key], found, sites) for key in drawn]
    table = _table(found, sites, named, family)
    return Section("At a new site", sentences, [plot for plot in plots if plot], [table])


def _forest(
    key: str, heading: str, found: Validation, sites: Sequence[SiteValidation]
) -> Intervals | None:
    largest = sorted(sites, key=lambda site: -site.rows)[:MOST_DRAWN]
    by_site: dict[str, Estimate] = {
        site.name: (each.value, each.low, each.high)
        for site in largest
        if (each := site.figures.get(key))
    }
    together: dict[str, Estimate] = {}
    if pooled := found.pooled.get(key):
        together[TYPICAL] = pooled.value, pooled.low, pooled.high
        if pooled.new_low is not None:
            together[NEW] = pooled.value, pooled.new_low, pooled.new_high
    series = {
        name: each for name, each in {"left out": by_site, "pooled": together}.items() if each
    }
    title = heading[0].upper() + heading[1:]
    name = f"validation-{key.replace('_', '-')}"
    return Intervals(name, title, "95% interval", series, _IDEAL.get(key)) if series else None


def _table(
    found: Validation, sites: Sequence[SiteValidation], named: Mapping[str, str], family: Family
) -> Table:
    def cells(figures: Mapping[str, Interval]) -> list[Cell]:
        return [interval_cell(figures.get(key), decimals(key, family)) for key in found.figures]

    counts = ["rows"] * bool(sites) + ["events"] * any(site.events is not None for site in sites)
    blank = [""] * len(counts)
    rows: list[list[str | Cell]] = [[TYPICAL, *blank, *cells(found.pooled)]]
    ranges = {
        key: span(each.new_low, each.new_high, decimals(key, family))
        for key, each in found.pooled.items()
    }
    if any(ranges.values()):
        rows.append([NEW, *blank, *(ranges.get(key, "") for key in found.figures)])
    for site in sites:
        sizes = [f"{count or 0:,}" for count in (site.rows, site.events)][: len(counts)]
        rows.append([site.name, *sizes, *cells(site.figures)])
    return Table(("site", *counts, *(named[key] for key in found.figures)), rows, shown=8)
