"""The opening of a run's page, and the comparisons that only a researcher needs."""

from fedboost.core.losses import Loss
from fedboost.runs.report.decision import (
    LEVEL,
    against_own_rate,
    decision,
    loses_to_staying_alone,
    loss_name,
)
from fedboost.runs.report.numbers import number, percent
from fedboost.runs.report.terminal import MIXTURES, figures_of
from fedboost.runs.summary import Summary


def verdict(summary: Summary) -> list[str]:
    if not summary.test:
        return decision(summary)
    return [*decision(summary), " ".join([*_against_baseline(summary), *against_own_rate(summary)])]


def terms(summary: Summary) -> list[str]:
    """Explain what the words of the verdict and its table mean."""
    found = [
        "All figures are from test rows, which no model was fitted on.",
        Loss.meaning if summary.loss else summary.family.loss.meaning,
    ]
    if "alone" in summary.test:
        found.append(
            "Staying alone means the best that a site can do without the others. A site's own "
            "model is the shared one, tuned on its rows."
        )
    if summary.has_domain_losses:
        found.append("The worst domain is the site, or other group of rows, with the highest loss.")
    found += [figure.meaning for figure in figures_of(summary) if figure.meaning]
    if summary.diagnosis and summary.diagnosis.weighted:
        found.append("Each row counts by its weight or its exposure, in every figure.")
    return [" ".join(found)]


def against_other_mixtures(summary: Summary) -> list[str]:
    """Compare with uniform weights and with the best single predictor.

    Beating those is no merit in a model that loses to staying alone, so it gets no sentence.
    """
    if "uniform" not in summary.test or loses_to_staying_alone(summary):
        return []
    worst = summary.strategy == "aflboost" and summary.has_domain_losses
    figure = "worst_domain_loss" if worst else "loss"
    own = getattr(summary.test["ensemble"], figure)
    uniform = getattr(summary.test["uniform"], figure)
    single = getattr(summary.test["best_single"], figure)
    where = "On its worst-served domain's test rows" if worst else "On test rows"
    first = _standing(own, uniform)
    second = _standing(own, single)
    if first == second:
        then = "and"
    elif "worse" in first + second:
        then = f"but {second}"
    else:
        then = f"and {second}"
    return [
        f"{where}, the ensemble does {first} {MIXTURES['uniform']} {then} "
        f"the {MIXTURES['best_single']}. Its {loss_name(summary)} there is {number(own)}, against "
        f"{number(uniform)} and {number(single)}."
    ]


def _against_baseline(summary: Summary) -> list[str]:
    score = summary.test["ensemble"]
    about = "about " if summary.method == "private" else ""
    if summary.privacy and summary.privacy.loss_is_bound:
        return [f"The shared model's {loss_name(summary)} is under {number(score.loss)}."]
    baseline = summary.diagnosis.baseline if summary.diagnosis else None
    if baseline is None or baseline.loss is None:
        return [f"The shared model's {loss_name(summary)} is {about}{number(score.loss)}."]
    trivial = baseline.loss
    losses = f"its {loss_name(summary)} is {about}{number(score.loss)}, against {number(trivial)}."
    found = [
        f"The shared model does {_standing(score.loss, trivial)} ignoring every column: " + losses
    ]
    if baseline.accuracy is not None and score.accuracy is not None:
        found.append(
            f"It gets {about}{percent(score.accuracy)} of the rows right, where always answering "
            f"“{baseline.answer}” gets {percent(baseline.accuracy)}."
        )
        if baseline.accuracy > 0.85:
            found.append("With one label this common, accuracy says little.")
    return [" ".join(found)]


def _standing(loss: float, other: float) -> str:
    if abs(loss - other) <= LEVEL * abs(other):
        return "about as well as"
    return "better than" if loss < other else "worse than"
