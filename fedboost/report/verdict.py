"""What a run found, in plain words."""

from fedboost.errors import listing
from fedboost.report.numbers import number
from fedboost.report.terminal import MIXTURES, findings
from fedboost.summary import Summary
from fedboost.tasks import TASKS

LEVEL = 0.001  # losses that are within this share of each other are called level


def verdict(summary: Summary) -> list[str]:
    losers = [site.name for site in summary.sites if site.verdict == "loses"]
    warning = [f"These sites do better alone: {listing(losers)}."] if losers else []
    return [*_on_test_rows(summary), *warning, *findings(summary)]


def loss_name(summary: Summary) -> str:
    return TASKS[summary.task].loss.name


def _on_test_rows(summary: Summary) -> list[str]:
    if summary.method == "private":
        return _under_noise(summary)
    if not summary.test:
        return [
            "No test rows were scored, so this run does not show how well the ensemble predicts."
        ]
    worst = summary.strategy == "aflboost"
    losses = {
        name: score.worst_domain_loss if worst else score.loss
        for name, score in summary.test.items()
    }
    where = "On its worst-served domain's test rows" if worst else "On test rows"
    # Only if every site has a model of its own are these losses on the same rows.
    compared = "alone" in losses and summary.test["alone"].rows == summary.test["personal"].rows
    uniform, single = (_standing(losses["ensemble"], losses[k]) for k in ("uniform", "best_single"))
    second = (
        "and"
        if uniform == single
        else f"{'but' if 'worse' in uniform + single else 'and'} {single}"
    )
    sentences = [
        f"{where}, the ensemble does {uniform} {MIXTURES['uniform']} {second} "
        f"the {MIXTURES['best_single']}.",
        f"Its {loss_name(summary)} there is {number(losses['ensemble'])}, against "
        f"{number(losses['uniform'])} and {number(losses['best_single'])}. Lower is better.",
    ]
    if compared and summary.joint:
        shared, own = (_standing(losses[k], losses["alone"]) for k in ("ensemble", "personal"))
        return [
            f"{where}, the sites' own models do {own} staying alone, and the shared model "
            f"{'does too' if shared == own else f'does {shared} that'}.",
            f"Their {loss_name(summary)} there is {number(losses['personal'])} and "
            f"{number(losses['ensemble'])}, against {number(losses['alone'])}. Lower is better.",
        ]
    if compared:
        sentences.append(
            f"With models of their own the sites have {number(losses['personal'])}, and so do "
            f"{_standing(losses['personal'], losses['alone'])} staying alone "
            f"({number(losses['alone'])})."
        )
    return sentences


def _under_noise(summary: Summary) -> list[str]:
    sentences = ["Each site finds in its own store whether it gains by joining."]
    if score := summary.test.get("ensemble"):
        loss = f"{loss_name(summary)} is about {number(score.loss)}"
        sentences.insert(0, f"On test rows, the shared model's {loss}. Lower is better.")
    return sentences


def _standing(loss: float, other: float) -> str:
    if abs(loss - other) <= LEVEL * abs(other):
        return "about as well as"
    return "better than" if loss < other else "worse than"
