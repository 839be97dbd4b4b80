"""A finished run in a few lines."""

import math
from collections.abc import Mapping
from pathlib import Path

from rich.filesize import decimal

from fedboost.base.errors import listing
from fedboost.core.families import Family, Figure, as_supervised
from fedboost.core.families.figures import COMMON_FIGURES
from fedboost.core.statistics.calibration import INTERCEPT, SLOPE
from fedboost.runs.diagnosis import Baseline
from fedboost.runs.report.console import Table, show
from fedboost.runs.report.decision import against_own_rate, beats_own_rate, decision, own_rate
from fedboost.runs.report.numbers import counted, number, span, with_interval
from fedboost.runs.report.privacy import headline
from fedboost.runs.summary import Privacy, Score, Summary

CLEAR_COUNT = 3  # deviations of its noise that a count must pass, to be shown
MIXTURES = {
    "ensemble": "ensemble",
    "uniform": "uniform weights",
    "best_single": "best single predictor",
    "personal": "each site's own model",
    "alone": "each site alone",
}
LOSS = Figure("loss", "test loss", from_loss=float)
WORST_DOMAIN = Figure("worst_domain_loss", "worst domain")
METRICS = {figure.key: figure.heading for figure in (LOSS, WORST_DOMAIN, *COMMON_FIGURES)}


def figures_of(summary: Summary) -> list[Figure]:
    """Return the test figures that a run has, in the order of a table's columns."""
    if not summary.test:
        return []
    listed = LOSS, WORST_DOMAIN, *COMMON_FIGURES, *summary.family.figures
    possible = {each.key: each for each in listed}.values()
    return [each for each in possible if summary.test["ensemble"].figure(each.key) is not None]


def headings(family: Family) -> dict[str, str]:
    """Return the heading of each figure that may have an interval, by its key."""
    found = {figure.key: figure.heading for figure in (LOSS, *family.figures, *COMMON_FIGURES)}
    return found | {SLOPE: "calibration slope", INTERCEPT: "calibration intercept"}


def decimals(key: str, family: Family) -> int | None:
    """Return the decimals of a figure that may lie near zero and has no unit, or else None."""
    return 2 if key == SLOPE or (key == INTERCEPT and not family.in_units) else None


def headline_intervals(summary: Summary) -> list[str]:
    """Return a sentence with the interval of each of the shared model's figures."""
    found = summary.intervals or {}
    parts = [
        f"{figure.heading} {ends}"
        for figure in figures_of(summary)
        if (each := found.get(figure.key)) and (ends := span(each.low, each.high))
    ]
    return [f"The shared model's 95% intervals: {'; '.join(parts)}."] if parts else []


def headline_at_new_sites(summary: Summary) -> list[str]:
    """Return a sentence on the chief figure of a validation by sites."""
    found = summary.validation
    if found is None:
        return []
    keys = [key for key in found.pooled if key not in (SLOPE, INTERCEPT)]
    if not keys:
        return ["Too few sites have rows enough to say what to expect at a new one."]
    figure = found.pooled[keys[-1]]
    sentence = (
        f"At a site that the model never saw, the {headings(summary.family)[keys[-1]]} is "
        f"typically {with_interval(figure)}."
    )
    if ends := span(figure.new_low, figure.new_high):
        sentence += f" At a new site, expect {ends}."
    return [sentence]


def print_summary(summary: Summary, folder: Path) -> None:
    heading = f"{rows_in_words(summary)}, {summary.clients:,} clients, "
    heading += counted(summary.predictors, "predictor")
    if summary.rounds or not summary.privacy:
        heading += f", {summary.rounds:,} rounds of {summary.method}"
    answers = decision(summary) if summary.sites or "alone" in summary.test else []
    if not beats_own_rate(summary):
        answers += against_own_rate(summary)
    answers += headline_at_new_sites(summary)
    if summary.warnings:
        warned = "warnings" if len(summary.warnings) > 1 else "warning"
        answers.append(f"Read the {warned} above before you rely on these figures.")
    figures: list[str | Table] = [*scores(summary), *headline_intervals(summary)]
    show([heading, *figures, *answers, *findings(summary), f"Run folder: {folder}"])


def rows_in_words(summary: Summary) -> str:
    """Say how many rows a run had. Under ε the count is noisy, and of the protected unit."""
    unit = _unit(summary)
    if unit == "client":
        return "rows not counted"
    noise = summary.privacy.test_noise if summary.privacy else None
    if summary.method == "private" and summary.rows <= CLEAR_COUNT * (noise or math.inf):
        return f"too few {unit}s to count through the noise" if noise else f"{unit}s not counted"
    about = "about " if summary.rows_estimated else ""
    return f"{about}{counted(summary.rows, unit)}"


def _unit(summary: Summary) -> str:
    if summary.hides_clients:
        return "client"
    return "person" if summary.privacy and summary.privacy.person else "row"


def _noise(summary: Summary, privacy: Privacy) -> str:
    if not privacy.loss_noise:
        return f"The test {_unit(summary)}s are too few to show through the noise."
    sentence = (
        f"The test figures are noisy too: the loss is off by about {privacy.loss_noise:.2g}, "
        f"and each count of {_unit(summary)}s by about {privacy.test_noise:,.0f}."
    )
    if privacy.loss_is_bound:
        sentence += " The loss is too small to show through that, so only a bound is given."
    if privacy.loss_cap and privacy.unit:
        sentence += f" Each client counts once, and its loss for at most {privacy.loss_cap:.4g}."
    elif privacy.loss_cap:
        sentence += " " + as_supervised(summary.family, "epsilon").cap_in_words(privacy.loss_cap)
    return sentence.rstrip()


def findings(summary: Summary) -> list[str]:
    """Return sentences on the proof, the saved model, the traffic and the faults."""
    lines = []
    privacy = summary.privacy
    if privacy:
        lines.append(headline(privacy))
    if summary.disclosure:
        lines.append("Not a secure run: the server saw each site's own replies. See privacy.txt.")
    if privacy and privacy.test_noise:
        lines.append(_noise(summary, privacy))
    if proof := summary.certificate:
        gap = max(proof.loss - proof.lower_bound, 0)
        start = "Proven" if proof.proven else "Out of rounds before the tolerance, but proven"
        lines.append(
            f"{start}: no weights have a fitting loss below {proof.lower_bound:.6g}; "
            f"these have {proof.loss:.6g}, within {gap:.2g}."
        )
    if privacy and summary.sites:
        lines.append("Only a simulation shows each site's result: no real server sees it.")
    model = summary.model
    if model.predictors < summary.predictors:
        cost = "" if not model.cost else f"; fitting loss changed by {model.cost:+.2g}"
        lines.append(
            f"The saved model keeps {model.predictors:,} of {summary.predictors:,} predictors "
            f"({decimal(model.size)}){cost}."
        )
    joint = summary.joint
    if joint and joint.rounds:
        each = (joint.bytes_down + joint.bytes_up) // summary.clients
        lines.append(f"The joint models took {joint.rounds:,} rounds, and {decimal(each)} a site.")
    traffic = f"Sent {decimal(summary.bytes_down)} and received {decimal(summary.bytes_up)}"
    whole = f"sending the whole pool each time would take {decimal(summary.bytes_whole_pool)}"
    if not (joint or privacy):
        lines.append(f"{traffic} in the rounds; {whole}.")
    elif privacy and privacy.unit:
        lines.append(f"{traffic} in the rounds, if each had the cohort that was expected.")
    elif summary.rounds:
        lines.append(f"{traffic} to weigh the pool.")
    if parts := summary.part_bytes:
        lines.append(
            f"Backbones took {decimal(parts.down)} more. A client is sent each at most once, and "
            "none that it has already."
        )
    for kind in dict.fromkeys(fault.kind for fault in summary.faults):
        names = [fault.client for fault in summary.faults if fault.kind == kind]
        lines.append(f"Clients with faults ({kind}): {listing(names)}.")
    return lines


def scores(summary: Summary, names: Mapping[str, str] = MIXTURES) -> list[Table]:
    """Return the table of test figures, if any, with a row for each of the named mixtures."""
    if not summary.test:
        return []
    shown = figures_of(summary)
    if not summary.has_domain_losses:
        shown.remove(WORST_DOMAIN)
    is_bound = bool(summary.privacy and summary.privacy.loss_is_bound)

    def cell(score: Score, figure: Figure) -> str:
        value = number(score.figure(figure.key))
        return f"under {value}" if is_bound and figure.from_loss else value

    rows = [
        [name, *(cell(summary.test[mixture], figure) for figure in shown)]
        for mixture, name in names.items()
        if mixture in summary.test
    ]
    if rate := summary.test.get("site_rate"):
        rows.append([own_rate(summary), *(number(rate.figure(each.key)) for each in shown)])
    baseline = summary.diagnosis.baseline if summary.diagnosis else None
    if baseline and (baseline.loss is not None or baseline.brier is not None):
        values = (_of_baseline(baseline, figure) for figure in shown)
        rows.append(["ignoring every column", *map(number, values)])
    return [Table(["", *(figure.heading for figure in shown)], rows, _caption(summary))]


def _of_baseline(baseline: Baseline, figure: Figure) -> float | None:
    if figure.from_loss and baseline.loss is not None:
        return figure.from_loss(baseline.loss)
    return getattr(baseline, figure.key, figure.by_chance)


def _caption(summary: Summary) -> str:
    """Say what the test figures were measured on."""
    score = summary.test["ensemble"]
    if _unit(summary) == "client":
        return f"On the test rows of about {counted(score.rows, 'client')}"
    unit = "person" if _unit(summary) == "person" else summary.family.example
    about = "about " if summary.method == "private" else ""
    caption = (
        f"On {about}{counted(score.rows, f'test {unit}')} at "
        f"{counted(summary.evaluated_clients, 'client')}"
    )
    if score.persons:
        caption += f", from {score.persons:,} persons or groups"
    if score.unknown_share:
        caption += f"; the {score.unknown_share:.1%} outside the vocabulary all count as one word"
    if summary.diagnosis and summary.diagnosis.landmark:
        caption += f"; a risk is that of the event by time {summary.diagnosis.landmark:g}"
    if summary.loss:
        caption += f", by the {summary.loss}"
    return caption
