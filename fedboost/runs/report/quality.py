"""The sections on how the shared model errs, and on the columns that it goes by."""

import math

import numpy as np

from fedboost.runs.diagnosis import Calibration, Diagnosis, Effect, Errors
from fedboost.runs.report.console import Cell, Table
from fedboost.runs.report.decision import loss_name
from fedboost.runs.report.layout import Section
from fedboost.runs.report.numbers import amount, number, percent
from fedboost.runs.report.plots import Curve, Lines, Panel, Panels
from fedboost.runs.report.risks import calibration_plot, risk_sections
from fedboost.runs.summary import Summary

DAYS_A_YEAR = 365.25


def quality(summary: Summary) -> list[Section | None]:
    """Return the sections that the run's diagnosis has figures for."""
    if (found := summary.diagnosis) is None:
        return []
    return [
        *risk_sections(found, summary),
        _labels(found.labels) if found.labels else None,
        _confidence(found.confidence) if found.confidence else None,
        _errors(found.errors) if found.errors else None,
        _columns(found, summary) if found.importance else None,
    ]


def _labels(labels: dict[str, list[float]]) -> Section:
    def share(part: float, whole: float) -> str:
        return percent(part / whole if whole > 1e-12 else math.nan)

    rows = []
    for name, (held, given, both) in sorted(labels.items(), key=lambda item: -item[1][0]):
        neither = 1 - held - given + both
        figures = (both, held), (neither, 1 - held), (both, given), (neither, 1 - given)
        rows.append([name, percent(held), *(share(*each) for each in figures)])
    sentence = (
        "Sensitivity, or recall, is the share of a label's rows that the model gives that label, "
        "and specificity the share of the other rows that it does not. The positive predictive "
        "value (PPV, or precision) is the share that is right of the rows that it gives the label, "
        "and the negative one (NPV) of the rest."
    )
    head = "label", "of the test rows", "sensitivity", "specificity", "PPV", "NPV"
    return Section("Each label", [sentence], tables=[Table(head, rows, shown=12)])


def _confidence(found: Calibration) -> Section:
    sentence = (
        "Rows are grouped by the probability of the model's answer. On the diagonal, the answer is "
        "right as often as the model said."
    )
    rows = [
        [percent(predicted), percent(observed), amount(size)]
        for size, predicted, observed in zip(
            found.rows, found.predicted, found.observed, strict=True
        )
    ]
    plot = calibration_plot({"shared model": (found.predicted, found.observed)})
    return Section("Calibration", [sentence], [plot], [Table(("predicted", "right", "rows"), rows)])


def _errors(errors: Errors) -> Section:
    means = np.array(errors.means)
    deviations = np.array(errors.deviations)
    band = means - deviations, means + deviations
    curve = Curve("mean, and one standard deviation", errors.predictions, means, band, ends=False)
    axes = "prediction", "target less prediction"
    plot = Lines("errors", "Errors against predictions", *axes, [curve], {"no error": 0})
    sentence = (
        "Test rows are grouped by their prediction. Where the line is above zero the model says "
        "too little, and where it is below, too much. The band holds about two rows in three."
    )
    rows = [
        [number(predicted), number(predicted + error), amount(size)]
        for size, predicted, error in zip(
            errors.rows or (), errors.predictions, means, strict=False
        )
    ]
    tables = [Table(("predicted", "observed", "rows"), rows)] if rows else []
    return Section("Calibration", [sentence], [plot], tables)


def _columns(found: Diagnosis, summary: Summary) -> Section:
    rises = found.importance or {}
    most = max(*rises.values(), 1e-300)
    rows = [(name, Cell(number(rise), max(rise, 0) / most)) for name, rise in rises.items()]
    sentences = [
        f"The table shows how much the {loss_name(summary)} rises when each site shuffles one "
        "column among its test rows. It shows what the model relies on, not what causes what. "
        "Columns that say the same share their credit, and one that varies only between sites "
        "gets none."
    ]
    plots = []
    if found.effects:
        axis = "mean probability" if found.labels or found.curves else "mean prediction"
        axis = f"mean risk by time {found.landmark:g}" if found.landmark else axis
        plots = [Panels("effects", "Partial dependence", axis, list(map(_panel, found.effects)))]
        sentences.append(
            "A plot shows the mean prediction, were that column set to each value in every row."
        )
    if summary.privacy or summary.disclosure:
        sentences.append("A main column has no plot if the server knows none of its values.")
    return Section(
        "Which columns matter", sentences, plots, [Table(("column", "rise"), rows, shown=8)]
    )


def _panel(effect: Effect) -> Panel:
    if effect.kind == "date":
        years = [1970 + float(days) / DAYS_A_YEAR for days in effect.values]
        return Panel(effect.column, years, effect.curves)
    return Panel(effect.column, effect.values, effect.curves)
