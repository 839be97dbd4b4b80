"""Language modelling: a mixture of n-gram models, on a text table that the user names."""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from rich.filesize import decimal

from fedboost.base.config import Settings
from fedboost.data.text import vocabulary_of
from fedboost.runs.report.console import Table
from fedboost.runs.report.numbers import counted, number
from fedboost.runs.report.plots import Curve, Lines
from fedboost.server.experiment import resolve
from fedboost.studies.compare.mixtures import boosted
from fedboost.studies.compare.split import Attempt, Split
from fedboost.studies.reproduce.appendix_d import ADAPTIVE, UNIFORM, UNSAMPLED, WEIGHTED
from fedboost.studies.reproduce.findings import Claim, Findings

_SHARED = {"vocabulary", "contributors", "budget", "clients_per_round", "rounds"}


class Language(Settings):
    vocabulary: PositiveInt
    contributors: NonNegativeInt
    budget: PositiveInt
    clients_per_round: PositiveInt
    step_sizes: list[PositiveFloat] = Field(min_length=1)
    l1: NonNegativeFloat
    rounds: PositiveInt


def language(design: Language, source: dict[str, Any]) -> Findings:
    """Run each method on the text that the flags in `source` name, and judge the claims."""
    shared = design.model_dump(include=_SHARED) | {"cross_fit": False}
    split = Split(resolve(None, source | shared), {})

    def published(step: float, name: str) -> Attempt:
        return boosted(split, f"{step:g}", method="paper", step_size=step, **samplings[name])

    samplings: dict[str, dict[str, Any]] = {
        UNIFORM: {"sampling": "uniform"},
        WEIGHTED: {"sampling": "weighted", "l1": design.l1},
        UNSAMPLED: {"sampling": "none"},
    }
    attempts = {name: split.tuned(name, design.step_sizes, [name], published) for name in samplings}
    attempts[ADAPTIVE] = boosted(split, method="adaptive", cache=0)
    attempts["method exact"] = boosted(split, method="exact")
    table = pd.DataFrame(
        {"method": name, "round": at.rounds, "bytes": at.bytes, "test_loss": at.test_loss}
        for name, attempt in attempts.items()
        for at in attempt.marks
    )
    words = split.test_rows
    outside = vocabulary_of(split.plan.data.vocabulary).is_unknown(words.inputs.X)
    unknown = float(np.average(outside, weights=words.counts))
    table = table.assign(perplexity=np.exp(table["test_loss"]), unknown_share=unknown)
    caveat = f"{unknown:.1%} of the test words are outside the vocabulary, and count as one word"
    runs = {str(name): run for name, run in table.groupby("method", sort=False)}
    ends = {name: run["perplexity"].iloc[-1] for name, run in runs.items()}
    start = table["perplexity"].iloc[0]
    claims = [
        Claim(
            f"on text, {WEIGHTED} ends below {rival}",
            bool(ends[WEIGHTED] < level),
            f"Test perplexity is {number(ends[WEIGHTED])} against {number(level)}; {caveat}",
        )
        for rival, level in ((UNIFORM, ends[UNIFORM]), ("uniform weights", start))
    ]
    rows = [
        (name, number(ends[name]), decimal(run["bytes"].iloc[-1]), attempts[name].setting)
        for name, run in runs.items()
    ]
    method = (
        f"{counted(len(split.sites), 'client')} and {counted(len(split.pool), 'n-gram model')}. "
        "The claim on sampling is Appendix D's, tried on text; no number here can be set beside "
        "the paper's. Perplexity is on held-out lines, measured outside the protocol."
    )
    plots = [_figure(runs, against, start) for against in ("round", "bytes")]
    results = Table(("", "perplexity", "bytes", "step size"), rows, f"{caveat}.")
    return Findings("Language modelling", method, claims, table, plots, results)


def _figure(runs: dict[str, pd.DataFrame], against: str, start: float) -> Lines:
    curves = [Curve(name, run[against], run["perplexity"]) for name, run in runs.items()]
    plural = f"{against.removesuffix('s')}s"
    return Lines(
        f"language-{plural}",
        f"Perplexity against {plural}",
        against,
        "test perplexity",
        curves,
        {"uniform weights": start},
        x_scale="bytes" if against == "bytes" else "linear",
    )
