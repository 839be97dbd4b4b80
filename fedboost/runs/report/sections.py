"""The sections of one run's page."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from rich.filesize import decimal

from fedboost.base.config import Experiment
from fedboost.runs.report.console import Cell, Table
from fedboost.runs.report.decision import Mixture, loss_name, overall_gain, site_verdict
from fedboost.runs.report.groups import by_group
from fedboost.runs.report.layout import Section
from fedboost.runs.report.numbers import counted, number, span
from fedboost.runs.report.plots import Bars, Curve, Estimate, Intervals, Lines, Plot
from fedboost.runs.report.privacy import statement
from fedboost.runs.report.quality import quality
from fedboost.runs.report.record import StoredRun
from fedboost.runs.report.terminal import MIXTURES, findings, headings, rows_in_words, scores
from fedboost.runs.report.validation import at_new_sites
from fedboost.runs.report.verdict import against_other_mixtures, terms, verdict
from fedboost.runs.summary import Domain, SiteGain, SiteResult, Summary

AXES: dict[str, dict[str, Any]] = {
    "round": {"name": "loss-against-rounds", "title": "Loss against rounds", "x_label": "round"},
    "bytes": {
        "name": "loss-against-bytes",
        "title": "Loss against bytes",
        "x_label": "bytes in the rounds, both ways",
        "x_scale": "bytes",
    },
}
MEASURED = "measured by the simulator"
ESTIMATED = "clients' estimate"
ON_MEASURED = (
    "The measured loss is that of the weights so far, on the rows that they are fitted to. The "
    "simulator takes it outside the protocol, and its bytes are not counted."
)
ON_ESTIMATED = (
    "The clients' estimate is noisy and biased: it comes from the round's clients, each with only "
    "the predictors that it was sent. AFLBoost weighs it by λ."
)
MOST_SITES_DRAWN = 12
_MODELS = {"ensemble": "shared model"} | {name: MIXTURES[name] for name in ("personal", "alone")}
_TONES = {"gains": "good", "loses": "bad"}


def sections(run: StoredRun) -> list[Section | None]:
    """Return the sections in their order, with None for each that this run lacks."""
    summary = run.summary
    workings = [*against_other_mixtures(summary), *findings(summary)]
    notes = [note for note in summary.notes if note not in (summary.warnings or ())]
    findings_first = [
        Section("Warnings", summary.warnings, is_warning=True) if summary.warnings else None,
        Section("Decision", verdict(summary), _gains(summary)),
        _figures(summary),
        at_new_sites(summary),
        _sites(summary),
        *quality(summary),
        by_group(summary),
        _privacy(summary),
        Section("Notes", notes) if notes else None,
        _faults(summary) if summary.faults else None,
    ]
    how_it_was_made = [
        Section("For the researcher", workings, tables=scores(summary)),
        _joint(summary),
        _progress(run),
        _weights(run),
        _domains(summary),
        None if summary.faults else _faults(summary),
        _traffic(summary),
        settings_section(run.settings),
    ]
    # Where a pool is only weighed, how that went is the finding.
    is_folded = summary.joint is not None
    return [
        *findings_first,
        *(each and replace(each, is_folded=is_folded) for each in how_it_was_made),
    ]


def subtitle(summary: Summary) -> str:
    counts = {"client": summary.clients, "predictor": summary.predictors, "round": summary.rounds}
    counts["round"] += summary.joint.rounds if summary.joint else 0
    listed = ", ".join(counted(count, noun) for noun, count in counts.items())
    return f"{summary.task.capitalize()}: {rows_in_words(summary)}, {listed}."


def objective_name(summary: Summary) -> str:
    worst = "worst domain’s " if summary.strategy == "aflboost" else ""
    return f"{worst}{loss_name(summary)} on fitting rows"


def bar_charts(run: StoredRun) -> list[Plot]:
    """Return as figures what the page shows as tables."""
    charts: list[Plot] = [Bars("weights", "Weights", "weight", run.weights.to_frame())]
    domains = _worst_first(run.summary.domains)
    if run.summary.has_domain_losses:
        losses = pd.DataFrame([each.losses for each in domains], [each.name for each in domains])
        losses = losses[[key for key in MIXTURES if key in losses]].rename(columns=MIXTURES)
        charts.append(Bars("domains", "Test loss by domain", loss_name(run.summary), losses))
    diagnosis = run.summary.diagnosis
    if diagnosis and diagnosis.importance:
        axis = f"rise in {loss_name(run.summary)} when shuffled"
        rises = pd.Series(diagnosis.importance).to_frame()
        charts.append(Bars("columns", "Which columns matter", axis, rises))
    return charts


def settings_section(settings: Mapping[str, Any]) -> Section:
    """Return a table of the settings, with those that are not at their default first."""
    defaults = Experiment().model_dump(mode="json", by_alias=True)
    changed = [key for key in settings if settings[key] != defaults.get(key)]
    keys = [*changed, *(key for key in settings if key not in changed)]
    rows = [(key, as_text(settings[key])) for key in keys]
    table = Table(("setting", "value"), rows, prose=True, shown=len(changed))
    return Section(
        "Settings", ["Those that are folded away are at their defaults."], tables=[table]
    )


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _figures(summary: Summary) -> Section | None:
    if not summary.test:
        return None
    (table,) = scores(summary, _MODELS)
    named = headings(summary.family)
    intervals = {named.get(key): each for key, each in (summary.intervals or {}).items()}
    ends = [
        span(each.low, each.high) if (each := intervals.get(name)) else "" for name in table.head
    ]
    if any(ends):
        table = replace(
            table, rows=[table.rows[0], ["its 95% interval", *ends[1:]], *table.rows[1:]]
        )
    return Section("Figures", terms(summary), tables=[table])


def _gains(summary: Summary) -> list[Plot]:
    """Plot each site's gain over staying alone. A secure run knows only that of all sites."""
    estimates: dict[str, dict[str, Estimate]] = {}
    sites = [site for site in summary.sites if site.shared_gain]
    names: dict[Mixture, str] = {"shared": "shared model", "personal": "own model"}
    for mixture, name in names.items():
        gains = {"all sites": overall_gain(summary, mixture)}
        largest = sorted(sites, key=lambda site: -site.test_rows)[:MOST_SITES_DRAWN]
        gains |= {site.name: getattr(site, f"{mixture}_gain") for site in largest}
        estimates[name] = {
            key: (gain.mean, gain.low, gain.high) for key, gain in gains.items() if gain
        }
    if not any(estimates.values()):
        return []
    cut = f", at the {MOST_SITES_DRAWN} largest sites" if len(sites) > MOST_SITES_DRAWN else ""
    axis = f"fall in {loss_name(summary)} (95% interval)"
    return [Intervals("gains", f"Gain over staying alone{cut}", axis, estimates)]


def _privacy(summary: Summary) -> Section | None:
    if not (paragraphs := statement(summary)):
        return None
    return Section("Privacy", [f"{head}: {text}" for head, text in paragraphs.items()])


def _joint(summary: Summary) -> Section | None:
    if not summary.tree_losses:
        return None
    losses = np.array(summary.tree_losses)
    curve = Curve("on rows that the forest never saw", np.arange(len(losses)), losses)
    plot = Lines(
        "joint-trees", "Loss against trees", "trees", f"held-out {loss_name(summary)}", [curve]
    )
    sentence = (
        "The sites grew five forests together, each without a fifth of the training rows. Those "
        f"rows had their least loss at {counted(int(losses.argmin()), 'tree')}, which are kept."
    )
    return Section("Joint trees", [sentence], [plot])


def _progress(run: StoredRun) -> Section | None:
    summary = run.summary
    if summary.method == "private":  # no loss is known, since each would cost ε
        return None
    traces: dict[str, tuple[str, Any]] = {"true_loss": (MEASURED, "solid")}
    traces["loss"] = (ESTIMATED, "dotted")
    if "best_loss" in run.history:
        traces = {"best_loss": ("best so far", "solid")}
        traces["lower_bound"] = ("proven lower bound", "dashed")
    levels = {
        MIXTURES[key]: summary.fit[key] for key in ("uniform", "best_single") if key in summary.fit
    }
    plots = []
    for against, axis in AXES.items():
        curves = []
        for column, (name, style) in traces.items():
            trace = run.trace(column)
            if len(trace):
                curves.append(
                    Curve(name, trace[against].to_numpy(), trace[column].to_numpy(), style=style)
                )
        if curves:
            label = objective_name(summary)
            top = _ceiling(curves, levels)
            plots.append(Lines(y_label=label, curves=curves, levels=levels, top=top, **axis))
    if not plots:
        return Section("Learning", ["No round reported a loss."])
    drawn = {curve.label for curve in plots[0].curves}
    notes = {MEASURED: ON_MEASURED, ESTIMATED: ON_ESTIMATED}
    notes["best so far"] = "The loss is on the rows that the weights are fitted to, and is exact."
    title = "Weighing" if summary.joint else "Learning"
    return Section(title, [note for label, note in notes.items() if label in drawn], plots)


def _ceiling(curves: Sequence[Curve], levels: Mapping[str, float]) -> float | None:
    """Return where to cut a plot off, or None.

    A wild estimate or a poor single predictor would flatten the curve that matters.
    """
    if curves[0].label == ESTIMATED:
        return None
    losses = curves[0].y
    lowest = min(losses)
    highest = max(*losses, levels.get(MIXTURES["uniform"], losses[0]))
    return float(highest + (highest - lowest)) if highest > lowest else None


def _weights(run: StoredRun) -> Section | None:
    weights = run.weights
    if len(weights) == 1 and run.summary.joint:
        return None
    most = int((weights.cumsum() < 0.9).sum()) + 1
    rows = [
        (str(name), Cell(f"{weight:.4f}", weight / weights.iloc[0]))
        for name, weight in weights.items()
    ]
    sentence = f"90% of the weight is on {most:,} of {counted(len(weights), 'predictor')}."
    return Section("Weights", [sentence], tables=[Table(("predictor", "weight"), rows, shown=12)])


def _domains(summary: Summary) -> Section | None:
    if not summary.domains:
        return None
    if not summary.has_domain_losses:
        shares = [(domain.name, f"{domain.weight or 0:.3f}") for domain in summary.domains]
        sentence = "λ is the weight that AFLBoost gave the domain at the end."
        return Section("Domains", [sentence], tables=[Table(("domain", "λ"), shares, shown=12)])
    domains = _worst_first(summary.domains)
    others = [key for key in ("uniform", "best_single") if key in summary.test]
    weighed = summary.strategy == "aflboost"
    highest = domains[0].losses.get("ensemble") or 1
    rows = []
    for domain in domains:
        loss = domain.losses.get("ensemble")
        row: list[str | Cell] = [domain.name, Cell(number(loss), max((loss or 0) / highest, 0))]
        if weighed:
            row.append("" if domain.weight is None else f"{domain.weight:.3f}")
        row += [*(number(domain.losses.get(key)) for key in others), f"{domain.test_rows:,}"]
        rows.append(row)
    head = ["domain", "ensemble"]
    sentences = [f"Each domain's {loss_name(summary)} on its test rows, the worst first."]
    if weighed:
        head.append("λ")
        sentences.append("λ is the weight that AFLBoost gave the domain at the end.")
    head += [*(MIXTURES[key] for key in others), "test rows"]
    return Section("Domains", sentences, tables=[Table(head, rows, shown=12)])


def _worst_first(domains: Sequence[Domain]) -> list[Domain]:
    return sorted(domains, key=lambda domain: -domain.losses.get("ensemble", float("-inf")))


def _sites(summary: Summary) -> Section | None:
    if summary.hides_clients or summary.method == "adaptive":
        return None
    if summary.privacy and not summary.sites:
        return Section("Sites", ["Each site's verdict stays in its store, as verdict.json."])
    if not any(site.test_rows for site in summary.sites):
        return None
    sites = sorted(
        summary.sites, key=lambda site: (site.verdict != "loses", site.verdict != "gains")
    )
    rows: list[list[str | Cell]] = [
        [site.name, _judged(site, "shared"), _judged(site, "personal"), f"{site.test_rows:,}"]
        for site in sites
    ]
    tables = [Table(("site", "shared model", "own model", "test rows"), rows, shown=12)]
    ranked = _MODELS if any(site.auc or site.concordance for site in sites) else ()
    figures = [
        [
            site.name,
            *map(number, (site.shared, site.personal, site.alone)),
            _gain(site.personal_gain),
            *(number((site.auc or site.concordance or {}).get(key)) for key in ranked),
        ]
        for site in sites
    ]
    head = ["site", "shared", "own", "alone", "own model's gain (95% interval)"]
    caption = f"Each site's {loss_name(summary)}"
    if ranked:
        name = "AUC" if any(site.auc for site in sites) else "concordance"
        head += [f"{name} shared", f"{name} own", f"{name} alone"]
        caption += f", and its {name}"
    sentences = [
        "A site gains or loses against staying alone if the difference is more than chance would "
        "make: its 95% interval leaves out zero. “No clear difference” means that any difference "
        "is small; “too few rows to tell” that even a large one could hide.",
    ]
    if summary.privacy:
        sentences.append("Only a simulation can show this: a real site keeps it.")
    return Section("Sites", sentences, tables=[*tables, Table(head, figures, caption, shown=12)])


def _judged(site: SiteResult, mixture: Mixture) -> Cell:
    found = site_verdict(site, mixture)
    return Cell(found, tone=_TONES.get(found, ""))


def _gain(gain: SiteGain | None) -> str:
    if gain is None:
        return ""
    interval = "" if gain.low is None else f" ({gain.low:+.3g} to {gain.high:+.3g})"
    return f"{gain.mean:+.3g}{interval}"


def _faults(summary: Summary) -> Section:
    if summary.hides_clients:
        return Section("Faults", ["None is recorded, since that would show who was asked."])
    if not summary.faults:
        return Section("Faults", ["None: every client answered whenever it was asked."])
    rows = [
        (fault.client, fault.kind, f"{fault.count:,}", fault.first, fault.detail)
        for fault in sorted(summary.faults, key=lambda fault: -fault.count)
    ]
    table = Table(("client", "fault", "times", "first in", "detail"), rows, prose=True, shown=12)
    return Section("Faults", ["These replies were left out, or asked for again."], tables=[table])


def _traffic(summary: Summary) -> Section:
    joint = summary.joint
    stages = {
        "set-up": (summary.setup_bytes.down, summary.setup_bytes.up),
        **({"joint rounds": (joint.bytes_down, joint.bytes_up)} if joint else {}),
        "rounds": (summary.bytes_down, summary.bytes_up),
        "final evaluation": (summary.evaluation_bytes.down, summary.evaluation_bytes.up),
    }
    if summary.validation:
        stages["validation"] = summary.validation.bytes_down, summary.validation.bytes_up
    if summary.part_bytes:
        stages["backbones"] = summary.part_bytes.down, summary.part_bytes.up
    if summary.hides_clients:
        stages = {"rounds, as expected": stages["rounds"]}
    rows = [(stage, decimal(down), decimal(up)) for stage, (down, up) in stages.items()]
    return Section("Traffic", tables=[Table(("stage", "to clients", "from clients"), rows)])
