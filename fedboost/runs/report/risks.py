"""The sections on a predicted risk: of one of two labels, or of an event by some time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from fedboost.core.arrays import Floats
from fedboost.core.statistics.calibration import INTERCEPT, SLOPE
from fedboost.runs.diagnosis import THRESHOLDS, Curves, Diagnosis, RiskGroup
from fedboost.runs.report.console import Table
from fedboost.runs.report.layout import Section
from fedboost.runs.report.numbers import amount, percent, with_interval
from fedboost.runs.report.plots import Curve, Lines
from fedboost.runs.summary import Summary

AT_A_THRESHOLD = "sensitivity", "specificity", "PPV", "NPV", "net benefit"


@dataclass(frozen=True)
class Decisions:
    """What comes of flagging rows at each threshold, as shares of all rows."""

    thresholds: Floats
    share: float  # of the rows that have the event
    hits: Floats  # flagged, with the event
    alarms: Floats  # flagged, without it

    @classmethod
    def of(cls, curves: Curves) -> Self:
        share = curves.share
        hits = share * np.array(curves.recall)
        alarms = (1 - share) * np.array(curves.false_alarms)
        return cls(np.array(curves.thresholds), share, hits, alarms)

    @property
    def flagged(self) -> Floats:
        return self.hits + self.alarms

    @property
    def precision(self) -> Floats:
        return _ratio(self.hits, self.flagged)

    def net_benefit(self, hits: Floats | float, alarms: Floats | float) -> Floats:
        return hits - alarms * self.thresholds / (1 - self.thresholds)

    def cells(self, threshold: float) -> list[str]:
        """Return the figures of `AT_A_THRESHOLD`, at one of the usual thresholds."""
        at = self.thresholds.tolist().index(threshold)
        cleared = 1 - self.share - self.alarms
        negative = _ratio(cleared, 1 - self.flagged)
        shares = self.hits / self.share, cleared / (1 - self.share), self.precision, negative
        benefit = self.net_benefit(self.hits, self.alarms)[at]
        return [*(percent(each[at]) for each in shares), f"{benefit:.3f}"]


def event_in_words(found: Diagnosis, curves: Curves) -> str:
    return f"the event by time {found.landmark:g}" if found.landmark else f"“{curves.label}”"


def risk_sections(found: Diagnosis, summary: Summary) -> list[Section | None]:
    sections: list[Section | None] = []
    if found.risk_groups and found.times:
        sections.append(_survival(found.risk_groups, found.times))
    if curves := found.curves:
        event = event_in_words(found, curves)
        sections.append(_discrimination(curves, event, summary))
        sections.append(_calibration(curves, event, summary))
        sections.append(_thresholds(curves, event, can_be_applied=found.landmark is None))
    return sections


def calibration_plot(
    series: Mapping[str, tuple[Sequence[float], Sequence[float]]], name: str = "calibration"
) -> Lines:
    """Plot the observed against the predicted share, for each named series."""
    top = max(max(*predicted, *observed) for predicted, observed in series.values())
    curves = [Curve(label, *each, ends=False, dots=True) for label, each in series.items()]
    return Lines(
        name, "Calibration", "predicted", "observed", [*curves, _line("perfect", 0, top, top)]
    )


def _survival(groups: Sequence[RiskGroup], ends: Sequence[float]) -> Section:
    names = ["lowest risk", *["second", "third"][: len(groups) - 2], "highest risk"]
    names = names if len(groups) > 1 else ["all rows"]
    times = [0, *ends[: max(len(group.observed) for group in groups) or None]]
    curves = []
    for colour, (name, group) in enumerate(zip(names, groups, strict=True)):
        seen = [1, *group.observed]
        curves.append(Curve(name, times[: len(seen)], seen, ends=False, colour=colour))
        predicted = [1, *group.predicted][: len(times)]
        curves.append(Curve("", times, predicted, style="dashed", colour=colour))
    title = "Survival: observed, and predicted (dashed)"
    plot = Lines("survival", title, "time", "share free of the event", curves)
    rows = [
        [name, amount(group.rows), amount(group.events)]
        for name, group in zip(names, groups, strict=True)
    ]
    sentence = (
        "Test rows are grouped by their risk. A solid line is a group's life table, for as long "
        "as ten rows are at risk, and the dashed one is the mean of its predicted curves."
    )
    table = Table(("group", "rows", "events"), rows)
    return Section("Survival by risk group", [sentence], [plot], [table])


def _discrimination(curves: Curves, event: str, summary: Summary) -> Section:
    share = curves.share
    model = partial(Curve, "shared model", ends=False)
    alarms, recall = np.r_[0, curves.false_alarms, 1], np.r_[0, curves.recall, 1]
    roc = [model(alarms, recall), _line("guessing", 0, 1, 1)]
    found = [
        model(curves.recall, Decisions.of(curves).precision),
        _line("guessing", share, share, 1),
    ]
    plots = [
        Lines("roc", "ROC curve", "1 − specificity", "sensitivity", roc),
        Lines("precision-recall", "Precision and recall", "recall", "precision", found),
    ]
    area = summary.test["ensemble"].auc or float(np.trapezoid(recall, alarms))
    sentences = [
        f"The model gives each row a probability of {event}, which {percent(share)} of the test "
        "rows have. A row is flagged if that reaches a threshold, and each point of a curve is "
        "one threshold. Sensitivity, or recall, is the share of those rows that are flagged, and "
        "specificity the share of the others that are not.",
        f"AUC is the area under the ROC curve: {area:.3f}, where guessing has 0.5 and a perfect "
        f"model 1. The average precision is {curves.average_precision:.3f}, where guessing has "
        f"{share:.3f}.",
    ]
    return Section("Discrimination", sentences, plots)


def _calibration(curves: Curves, event: str, summary: Summary) -> Section:
    sentences = [
        f"Rows are grouped by their probability of {event}. On the diagonal, the share that have "
        "it is what the model said. Above it the model says too little, and below it too much."
    ]
    figures = summary.intervals or {}
    if figures.keys() >= {SLOPE, INTERCEPT}:
        sentences.append(
            f"The slope is {with_interval(figures[SLOPE], 2)}, where under 1 means too bold. The "
            f"intercept is {with_interval(figures[INTERCEPT], 2)}, where over 0 means too low."
        )
    groups = zip(curves.rows or (), curves.promised, curves.observed, strict=False)
    rows = [
        [percent(predicted), percent(observed), amount(size), amount(size * observed)]
        for size, predicted, observed in groups
    ]
    plot = calibration_plot({"shared model": (curves.promised, curves.observed)})
    tables = [Table(("predicted", "observed", "rows", "events"), rows)] if rows else []
    return Section("Calibration", sentences, [plot], tables)


def _thresholds(curves: Curves, event: str, can_be_applied: bool) -> Section | None:
    decisions = Decisions.of(curves)
    is_telling = (decisions.flagged > 0) & (decisions.flagged < 1 - 1e-9)
    rows = [
        [f"{threshold:g}", percent(decisions.flagged[at]), *decisions.cells(threshold)]
        for at, threshold in enumerate(curves.thresholds)
        if threshold in THRESHOLDS and is_telling[at]
    ]
    if not rows:
        return None
    # Past the last threshold that flags a twentieth of the events, the curve is mostly noise.
    reach = max(decisions.thresholds[np.array(curves.recall) >= 0.05].max(initial=0), curves.share)
    shown = decisions.thresholds <= min(reach, 0.95)
    by_model = decisions.net_benefit(decisions.hits, decisions.alarms)
    share = curves.share
    by_all = decisions.net_benefit(share, 1 - share)
    lines = [
        Curve("shared model", decisions.thresholds[shown], by_model[shown], ends=False),
        Curve("flag all", decisions.thresholds[shown], by_all[shown], style="dashed"),
    ]
    axes = "threshold", "net benefit"
    plot = Lines("net-benefit", "Decision curve", *axes, lines, {"flag none": 0}, bottom=-share / 5)
    sentences = [
        f"The positive predictive value (PPV) is the share of flagged rows that have {event}, and "
        "the negative one (NPV) the share of the others that do not. Net benefit is the rightly "
        "flagged rows, less the wrongly flagged ones times the threshold's odds, as a share of "
        "all. The model is of use where it beats flagging all and flagging none."
    ]
    if can_be_applied:
        sentences.append("Predictions use 0.5; “fedboost predict --threshold 0.2” applies another.")
    table = Table(("threshold", "flagged", *AT_A_THRESHOLD), rows)
    return Section("Choosing a threshold", sentences, [plot], [table])


def _line(label: str, start: float, end: float, width: float) -> Curve:
    return Curve(label, [0, width], [start, end], style="dotted")


def _ratio(part: Floats, whole: Floats) -> Floats:
    return part / np.where(whole > 1e-12, whole, np.nan)
