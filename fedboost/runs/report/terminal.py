"""A finished run in a few lines."""

import math
from collections.abc import Mapping
from pathlib import Path

from rich.filesize import decimal

from fedboost.base.errors import listing
from fedboost.core.tasks import TASKS
from fedboost.runs.report.console import Table, show
from fedboost.runs.report.decision import against_own_rate, beats_own_rate, decision, own_rate
from fedboost.runs.report.numbers import counted, number
from fedboost.runs.report.privacy import headline
from fedboost.runs.summary import Privacy, Summary

CLEAR_COUNT = 3  # deviations of its noise that a count must pass, to be shown
MIXTURES = {
    "ensemble": "ensemble",
    "uniform": "uniform weights",
    "best_single": "best single predictor",
    "personal": "each site's own model",
    "alone": "each site alone",
}
METRICS = {
    "loss": "test loss",
    "worst_domain_loss": "worst domain",
    "accuracy": "accuracy",
    "auc": "AUC",
    "auc_within_sites": "within sites",
    "rmse": "RMSE",
    "perplexity": "perplexity",
    "unknown_share": "unknown share",
}


def print_summary(summary: Summary, folder: Path) -> None:
    heading = f"{rows_in_words(summary)}, {summary.clients:,} clients, "
    heading += counted(summary.predictors, "predictor")
    if summary.rounds or not summary.privacy:
        heading += f", {summary.rounds:,} rounds of {summary.method}"
    answers = decision(summary) if summary.sites or "alone" in summary.test else []
    answers += [] if beats_own_rate(summary) else against_own_rate(summary)
    if summary.warnings:
        warned = "warnings" if summary.warnings[1:] else "warning"
        answers.append(f"Read the {warned} above before you rely on these figures.")
    show([heading, *scores(summary), *answers, *findings(summary), f"Run folder: {folder}"])


def rows_in_words(summary: Summary) -> str:
    """Under ε the count is noisy, and is of the unit that is protected."""
    unit, noise = _unit(summary), summary.privacy.test_noise if summary.privacy else None
    if summary.method == "private" and summary.rows <= CLEAR_COUNT * (noise or math.inf):
        return f"too few {unit}s to count through the noise" if noise else f"{unit}s not counted"
    return f"{'about ' * summary.rows_estimated}{counted(summary.rows, unit)}"


def _unit(summary: Summary) -> str:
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
    if privacy.loss_cap and summary.task == "regression":
        sentence += f" No row's error counts for more than {math.sqrt(privacy.loss_cap):,.4g}."
    return sentence


def findings(summary: Summary) -> list[str]:
    """Sentences on the proof, the saved model, the traffic and the faults."""
    lines, privacy = [], summary.privacy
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
    if (model := summary.model).predictors < summary.predictors:
        cost = "" if not model.cost else f"; fitting loss changed by {model.cost:+.2g}"
        lines.append(
            f"The saved model keeps {model.predictors:,} of {summary.predictors:,} predictors "
            f"({decimal(model.size)}){cost}."
        )
    if (joint := summary.joint) and joint.rounds:
        each = (joint.bytes_down + joint.bytes_up) // summary.clients
        lines.append(f"The joint models took {joint.rounds:,} rounds, and {decimal(each)} a site.")
    traffic = f"Sent {decimal(summary.bytes_down)} and received {decimal(summary.bytes_up)}"
    whole = f"sending the whole pool each time would take {decimal(summary.bytes_whole_pool)}"
    if not (joint or privacy):
        lines.append(f"{traffic} in the rounds; {whole}.")
    elif summary.rounds:
        lines.append(f"{traffic} to weigh the pool.")
    for kind in dict.fromkeys(fault.kind for fault in summary.faults):
        names = [fault.client for fault in summary.faults if fault.kind == kind]
        lines.append(f"Clients with faults ({kind}): {listing(names)}.")
    return lines


def scores(summary: Summary, labels: Mapping[str, str] = MIXTURES) -> list[Table]:
    if not summary.test:
        return []
    shown = [key for key in METRICS if getattr(summary.test["ensemble"], key) is not None]
    if not summary.domains:  # a secure run knows of none
        shown.remove("worst_domain_loss")
    bounds = ("loss", "rmse") if summary.privacy and summary.privacy.loss_is_bound else ()
    rows = [
        [
            label,
            *(
                "under " * (key in bounds) + number(getattr(summary.test[name], key))
                for key in shown
            ),
        ]
        for name, label in labels.items()
        if name in summary.test
    ]
    if rate := summary.test.get("site_rate"):
        rows.append([own_rate(summary), *(number(getattr(rate, key)) for key in shown)])
    if summary.diagnosis and (trivial := summary.diagnosis.baseline).loss is not None:
        known = {"loss": trivial.loss, "accuracy": trivial.accuracy, "auc": 0.5}
        known["auc_within_sites"] = 0.5
        known["rmse"] = math.sqrt(trivial.loss)
        rows.append(["ignoring every column", *(number(known.get(key)) for key in shown)])
    unit = "person" if _unit(summary) == "person" else TASKS[summary.task].example
    about = "about " * (summary.method == "private")
    caption = (
        f"On {about}{counted(summary.test['ensemble'].rows, f'test {unit}')} at "
        f"{counted(summary.evaluated_clients, 'client')}"
    )
    if persons := summary.test["ensemble"].persons:
        caption += f", from {persons:,} persons or groups"
    if unknown := summary.test["ensemble"].unknown_share:
        caption += f"; the {unknown:.1%} outside the vocabulary all count as one word"
    caption += f", by the {summary.loss}" if summary.loss else ""
    return [Table(["", *(METRICS[key] for key in shown)], rows, caption)]
