"""The sections on how the shared model errs, and on the columns that it goes by."""

import math
from functools import partial

import numpy as np

from fedboost.runs.report.console import Cell, Table
from fedboost.runs.report.decision import loss_name
from fedboost.runs.report.layout import Section
from fedboost.runs.report.numbers import number, percent
from fedboost.runs.report.plots import Curve, Lines
from fedboost.runs.summary import THRESHOLDS, Curves, Errors, Summary


def quality(summary: Summary) -> list[Section | None]:
    """Return the sections that the run's diagnosis has figures for."""
    if (found := summary.diagnosis) is None:
        return []
    return [
        *(_ranking(found.curves, summary) if found.curves else ()),
        _labels(found.labels) if found.labels else None,
        _errors(found.errors) if found.errors else None,
        _columns(found.importance, summary) if found.importance else None,
    ]


def _ranking(curves: Curves, summary: Summary) -> list[Section]:
    """Return the sections on how well the model ranks one label, and on its calibration."""
    label = f"“{curves.label}”"
    share = curves.share
    recall = np.array(curves.recall)
    alarms = np.array(curves.false_alarms)
    flagged = share * recall + (1 - share) * alarms
    precision = share * recall / np.where(flagged > 0, flagged, np.nan)
    model = partial(Curve, "shared model", ends=False)
    roc = [model(np.r_[0, alarms, 1], np.r_[0, recall, 1]), _line("guessing", 0, 1, 1)]
    found = [model(recall, precision), _line("guessing", share, share, 1)]
    top = max(*curves.promised, *curves.observed)
    kept = [model(curves.promised, curves.observed), _line("perfect", 0, top, top)]
    plots = [
        Lines("roc", "ROC curve", "false alarms", "recall", roc),
        Lines("precision-recall", "Precision and recall", "recall", "precision", found),
    ]
    ranking = [
        f"The model gives each row a probability of {label}, which {percent(share)} of the test "
        "rows have. A row is flagged if that reaches a threshold, and each point of a curve is "
        "one threshold.",
        f"Recall is the share of {label} rows that are flagged, and false alarms the share of the "
        f"other rows that are. Precision is the share of flagged rows that are {label}.",
        f"AUC is the area under the ROC curve: {summary.test['ensemble'].auc or 0:.3f}, where "
        f"guessing has 0.5 and a perfect model 1. The average precision is "
        f"{curves.average_precision:.3f}, where guessing has {share:.3f}.",
    ]
    accuracy = share * recall + (1 - share) * (1 - alarms)
    columns = flagged, recall, precision, alarms, accuracy
    rows = [
        [f"{threshold:g}", *(percent(column[place]) for column in columns)]
        for place, threshold in enumerate(curves.thresholds)
        if threshold in THRESHOLDS and 0 < flagged[place] < 1
    ]
    head = "threshold", "flagged", "recall", "precision", "false alarms", "accuracy"
    choosing = (
        "A lower threshold misses fewer rows, and raises more false alarms. Predictions use 0.5; "
        "“fedboost predict --threshold 0.2” applies another."
    )
    trusting = (
        f"Rows are grouped by their probability. On the diagonal, the share that are {label} is "
        "what the model said. Above it the model says too little, and below it too much."
    )
    calibration = Lines("calibration", "Calibration", "probability given", "share found", kept)
    sections = [Section(f"Finding {label}", ranking, plots)]
    if rows:
        sections.append(Section("Choosing a threshold", [choosing], tables=[Table(head, rows)]))
    sections.append(Section("Are its probabilities right?", [trusting], [calibration]))
    return sections


def _line(label: str, start: float, end: float, width: float) -> Curve:
    return Curve(label, [0, width], [start, end], style="dotted")


def _labels(labels: dict[str, list[float]]) -> Section:
    rows = []
    for name, (held, given, both) in sorted(labels.items(), key=lambda item: -item[1][0]):
        recall = both / held if held else math.nan
        precision = both / given if given else math.nan
        rows.append([name, percent(held), percent(recall), percent(precision)])
    sentence = (
        "Recall is the share of a label's rows that the model gives that label. Precision is the "
        "share that is right, of the rows that it gives the label."
    )
    table = Table(("label", "of the test rows", "recall", "precision"), rows, shown=12)
    return Section("Each label", [sentence], tables=[table])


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
    return Section("Where it errs", [sentence], [plot])


def _columns(rises: dict[str, float], summary: Summary) -> Section:
    most = max(*rises.values(), 1e-300)
    rows = [(name, Cell(number(rise), max(rise, 0) / most)) for name, rise in rises.items()]
    sentence = (
        f"How much the {loss_name(summary)} rises when each site shuffles one column among its "
        "test rows. It shows what the model relies on, not what causes what. Columns that say the "
        "same share their credit, and one that varies only between sites gets none."
    )
    return Section(
        "Which columns matter", [sentence], tables=[Table(("column", "rise"), rows, shown=12)]
    )
