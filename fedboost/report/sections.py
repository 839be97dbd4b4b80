"""The sections of one run's page."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from rich.filesize import decimal

from fedboost.config import Experiment
from fedboost.report.console import Cell, Table
from fedboost.report.layout import Section
from fedboost.report.numbers import counted, number
from fedboost.report.plots import Bars, Curve, Lines, Plot
from fedboost.report.privacy import statement
from fedboost.report.record import StoredRun
from fedboost.report.terminal import MIXTURES, scores
from fedboost.report.verdict import loss_name, verdict
from fedboost.summary import Domain, SiteGain, Summary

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
_TONES = {"gains": "good", "loses": "bad"}


def sections(run: StoredRun) -> list[Section | None]:
    summary = run.summary
    return [
        Section("Verdict", verdict(summary), tables=scores(summary)),
        _privacy(summary),
        _joint(summary),
        _progress(run),
        _weights(run),
        _domains(summary),
        _sites(summary),
        _faults(summary),
        _traffic(summary),
        Section("Notes", summary.notes) if summary.notes else None,
        settings_section(run.settings),
    ]


def subtitle(summary: Summary) -> str:
    counts = {"row": summary.rows, "client": summary.clients}
    counts |= {"predictor": summary.predictors, "round": summary.rounds}
    counts["round"] += summary.joint.rounds if summary.joint else 0
    about = "about " if summary.rows_estimated else ""
    listed = ", ".join(counted(count, noun) for noun, count in counts.items())
    return f"{summary.task.capitalize()}: {about}{listed}."


def objective_name(summary: Summary) -> str:
    return f"{'worst domain’s ' * (summary.strategy == 'aflboost')}{loss_name(summary)}"


def bar_charts(run: StoredRun) -> list[Plot]:
    """As figures, what the page shows as tables."""
    charts: list[Plot] = [Bars("weights", "Weights", "weight", run.weights.to_frame())]
    domains = _worst_first(run.summary.domains)
    if any(domain.losses for domain in domains):
        losses = pd.DataFrame([each.losses for each in domains], [each.name for each in domains])
        losses = losses[[key for key in MIXTURES if key in losses]].rename(columns=MIXTURES)
        charts.append(Bars("domains", "Test loss by domain", loss_name(run.summary), losses))
    return charts


def settings_section(settings: Mapping[str, Any]) -> Section:
    """Those that are not at their default come first."""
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


def _privacy(summary: Summary) -> Section | None:
    if not summary.privacy:
        return None
    return Section("Privacy", [f"{head}: {text}" for head, text in statement(summary).items()])


def _joint(summary: Summary) -> Section | None:
    if not summary.tree_losses:
        return None
    losses = np.array(summary.tree_losses)
    curve = Curve("on rows that the forest never saw", np.arange(len(losses)), losses)
    plot = Lines("joint-trees", "Loss against trees", "trees", loss_name(summary), [curve])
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
    levels = {MIXTURES[k]: summary.fit[k] for k in ("uniform", "best_single") if k in summary.fit}
    plots = []
    for against, axis in AXES.items():
        curves = [
            Curve(name, trace[against].to_numpy(), trace[column].to_numpy(), style=style)
            for column, (name, style) in traces.items()
            if len(trace := run.trace(column))
        ]
        if curves:
            label, top = objective_name(summary), _ceiling(curves, levels)
            plots.append(Lines(y_label=label, curves=curves, levels=levels, top=top, **axis))
    if not plots:
        return Section("Learning", ["No round reported a loss."])
    drawn = {curve.label for curve in plots[0].curves}
    notes = {MEASURED: ON_MEASURED, ESTIMATED: ON_ESTIMATED}
    notes["best so far"] = "The loss is on the rows that the weights are fitted to, and is exact."
    title = "Weighing" if summary.joint else "Learning"
    return Section(title, [note for label, note in notes.items() if label in drawn], plots)


def _ceiling(curves: Sequence[Curve], levels: Mapping[str, float]) -> float | None:
    """Keep a wild estimate or a poor single predictor from flattening the curve that matters."""
    if curves[0].label == ESTIMATED:
        return None
    lowest, highest = (
        min(curves[0].y),
        max(*curves[0].y, levels.get(MIXTURES["uniform"], curves[0].y[0])),
    )
    return float(highest + (highest - lowest)) if highest > lowest else None


def _weights(run: StoredRun) -> Section | None:
    if len(weights := run.weights) == 1 and run.summary.joint:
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
    domains = _worst_first(summary.domains)
    others = [key for key in ("uniform", "best_single") if key in summary.test]
    weighed = summary.strategy == "aflboost"
    highest = domains[0].losses.get("ensemble") or 1
    rows = []
    for domain in domains:
        loss = domain.losses.get("ensemble")
        row: list[str | Cell] = [domain.name, Cell(number(loss), max((loss or 0) / highest, 0))]
        row += ["" if domain.weight is None else f"{domain.weight:.3f}"] * weighed
        row += [*(number(domain.losses.get(key)) for key in others), f"{domain.test_rows:,}"]
        rows.append(row)
    head = ["domain", "ensemble", *["λ"] * weighed, *(MIXTURES[key] for key in others), "test rows"]
    sentences = [f"Each domain's {loss_name(summary)} on its test rows, the worst first."]
    sentences += ["λ is the weight that AFLBoost gave the domain at the end."] * weighed
    return Section("Domains", sentences, tables=[Table(head, rows, shown=12)])


def _worst_first(domains: Sequence[Domain]) -> list[Domain]:
    return sorted(domains, key=lambda domain: -domain.losses.get("ensemble", float("-inf")))


def _sites(summary: Summary) -> Section | None:
    if summary.privacy and not summary.sites:
        return Section("Sites", ["Each site's verdict stays in its store, as verdict.json."])
    if not (summary.test or any(site.test_rows for site in summary.sites)):
        return None
    if not summary.sites:
        return Section("Sites", ["Method exact also tells each site whether it gains by joining."])
    rows: list[list[str | Cell]] = [
        [
            site.name,
            Cell(site.verdict, tone=_TONES.get(site.verdict, "")),
            _gain(site.personal_gain),
            *map(number, (site.alone, site.personal, site.shared)),
            f"{site.test_rows:,}",
        ]
        for site in sorted(
            summary.sites, key=lambda s: (s.verdict != "loses", s.verdict != "gains")
        )
    ]
    head = ("site", "verdict", "gain (95% interval)", "alone", "own model", "shared", "test rows")
    sentence = (
        "A site gains if its own model, built on the whole pool, has a lower test loss than its "
        "best mixture of the models that it would have alone, and the interval leaves out zero."
    )
    unseen = ["Only a simulation can show this: a real site keeps it."] * bool(summary.privacy)
    return Section("Sites", [*unseen, sentence], tables=[Table(head, rows, shown=12)])


def _gain(gain: SiteGain | None) -> str:
    if gain is None:
        return ""
    interval = "" if gain.low is None else f" ({gain.low:+.3g} to {gain.high:+.3g})"
    return f"{gain.mean:+.3g}{interval}"


def _faults(summary: Summary) -> Section:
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
    rows = [(stage, decimal(down), decimal(up)) for stage, (down, up) in stages.items()]
    return Section("Traffic", tables=[Table(("stage", "to clients", "from clients"), rows)])
