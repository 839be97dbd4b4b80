"""Several runs on one page. Runs that differ only in their seed make one curve with a band."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from rich.filesize import decimal

from fedboost.base.errors import FedBoostError, listing
from fedboost.runs.report.console import Table
from fedboost.runs.report.decision import loss_name
from fedboost.runs.report.layout import Section
from fedboost.runs.report.numbers import mean_and_deviation, number
from fedboost.runs.report.plots import Curve, Lines
from fedboost.runs.report.record import StoredRun
from fedboost.runs.report.sections import (
    AXES,
    ESTIMATED,
    ON_ESTIMATED,
    ON_MEASURED,
    as_text,
    objective_name,
    settings_section,
)
from fedboost.runs.report.terminal import figures_of

Groups = dict[str, list[StoredRun]]

_NAMED_BY_VALUE = ("strategy", "method")
_UNTELLING = ("seed", "engine", "workers", "ray-address", "store-memory")
_SPLIT = ("data", "loader", "test", "target", "text", "client", "test-fraction")


def overlay(runs: Sequence[StoredRun]) -> list[Section | None]:
    """Return the sections of a page that compares these runs."""
    tasks = sorted({run.summary.task for run in runs})
    if len(tasks) > 1:
        raise FedBoostError(
            f"the runs' losses cannot be compared: their tasks are {listing(tasks)}"
        )
    losses = sorted({loss_name(run.summary) for run in runs})
    if len(losses) > 1:
        raise FedBoostError(f"the runs' losses cannot be compared: they are {listing(losses)}")
    varied = _varied(runs)
    groups = _grouped(runs)
    listed = [
        (str(run.folder), label, *(as_text(run.settings.get(key, "")) for key in varied))
        for label, group in groups.items()
        for run in group
    ]
    strategies = sorted({run.summary.strategy for run in runs}, reverse=True)
    common = {key: value for key, value in runs[0].settings.items() if key not in varied}
    return [
        Section("Verdict", _verdict(groups, varied), tables=[results(runs)]),
        *(_learning(groups, strategy) for strategy in strategies),
        Section("Runs", tables=[Table(("folder", "shown as", *varied), listed, prose=True)]),
        settings_section(common),
    ]


def _varied(runs: Sequence[StoredRun]) -> list[str]:
    """Return the settings in which the runs differ."""
    keys = dict.fromkeys([*_NAMED_BY_VALUE, *(key for run in runs for key in run.settings)])
    return [key for key in keys if len({as_text(run.settings.get(key)) for run in runs}) > 1]


def _grouped(runs: Sequence[StoredRun]) -> Groups:
    """Group the runs, and name each group by just enough settings to set it apart, in order."""

    def kinds(keys: list[str]) -> int:
        return len({as_text([run.settings.get(key) for key in keys]) for run in runs})

    telling: list[str] = []
    for key in _varied(runs):
        if key not in _UNTELLING and kinds([*telling, key]) > kinds(telling):
            telling.append(key)
    groups: Groups = defaultdict(list)
    for run in runs:
        values = {key: as_text(run.settings.get(key, "unset")) for key in telling}
        parts = (
            text if key in _NAMED_BY_VALUE else f"{key} {text}" for key, text in values.items()
        )
        groups[", ".join(parts) or f"{run.strategy} {run.summary.method}"].append(run)
    return groups


def _verdict(groups: Groups, varied: list[str]) -> list[str]:
    tested = {
        label: runs for label, runs in groups.items() if all(run.summary.test for run in runs)
    }
    sentences = []
    for key, what in (("loss", "test loss"), ("worst_domain_loss", "loss on the worst domain")):
        means = {
            label: fmean(values) for label, runs in tested.items() if (values := _values(runs, key))
        }
        if means:
            best = min(means, key=means.__getitem__)
            sentences.append(f"Lowest {what}: {best} ({number(means[best])}).")
    traffic = {label: _bytes(runs) for label, runs in groups.items()}
    least = min(traffic, key=traffic.__getitem__)
    sentences.append(f"Least traffic in the rounds: {least} ({decimal(traffic[least])}).")
    if len(tested) < len(groups):
        sentences.append(f"No test rows were scored for: {listing(groups.keys() - tested.keys())}.")
    if differing := [key for key in _SPLIT if key in varied]:
        sentences.append(f"Take care: the runs differ in {listing(differing)}, so in their rows.")
    return sentences


def results(every_run: Sequence[StoredRun]) -> Table:
    """Return a table of test figures, with a row for the runs that differ only in their seed."""
    groups = _grouped(every_run)
    had = (figure for run in every_run for figure in figures_of(run.summary))
    shown = [figure for figure in dict.fromkeys(had) if figure.compared]
    rows = [
        [
            label,
            *(mean_and_deviation(_values(runs, figure.key)) for figure in shown),
            f"{fmean(run.summary.rounds for run in runs):,.0f}",
            decimal(_bytes(runs)),
            str(len(runs)),
        ]
        for label, runs in groups.items()
    ]
    head = ["", *(figure.heading for figure in shown), "rounds", "bytes", "runs"]
    return Table(head, rows, "Means, ± the standard deviation over seeds")


def _values(runs: Sequence[StoredRun], key: str) -> list[float]:
    """Return a test figure of each run that has it."""
    if key == "worst_domain_loss":  # or it is only the loss over all rows
        runs = [run for run in runs if run.summary.has_domain_losses]
    values = (run.summary.test["ensemble"].figure(key) for run in runs if run.summary.test)
    return [value for value in values if value is not None]


def _learning(groups: Groups, strategy: str) -> Section | None:
    """Return the learning curves of one strategy. Each has an objective of its own."""
    groups = {label: runs for label, runs in groups.items() if runs[0].summary.strategy == strategy}
    first = next(iter(groups.values()))[0]
    plots = []
    for against, axis in AXES.items():
        possible = (_curve(label, runs, against) for label, runs in groups.items())
        curves = [curve for curve in possible if curve]
        if not curves:
            continue
        options: dict[str, Any] = dict(axis)
        if strategy == "aflboost":
            options["name"] += "-aflboost"
        ends = [curve.x[-1] for curve in curves]
        if against == "round" and max(ends) > 10 * min(ends):
            options["x_scale"] = "log"
        plots.append(Lines(y_label=objective_name(first.summary), curves=curves, **options))
    if not plots:
        return None
    sentences = [ON_MEASURED]
    if any(curve.style == "dotted" for curve in plots[0].curves):
        sentences.append(ON_ESTIMATED)
    if any(len(runs) > 1 for runs in groups.values()):
        sentences.append("A band is the range over seeds.")
    return Section(f"Learning: {first.strategy}", sentences, plots)


def _curve(label: str, runs: Sequence[StoredRun], against: str) -> Curve | None:
    for column in ("best_loss", "true_loss", "loss"):
        traces = [run.trace(column) for run in runs]
        if all(map(len, traces)):
            curve = Curve.over(label, traces, against, column, along="round")
            if column == "loss":
                return replace(curve, label=f"{label} ({ESTIMATED})", style="dotted")
            return curve
    return None


def _bytes(runs: Sequence[StoredRun]) -> int:
    return round(fmean(run.summary.bytes_down + run.summary.bytes_up for run in runs))
