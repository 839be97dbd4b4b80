"""Lemmas 1 and 2: what is learned when any distribution can be, beside the closed forms."""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat, PositiveInt

from fedboost.base.config import Settings
from fedboost.core.arrays import Floats
from fedboost.core.sampling import generator
from fedboost.runs.report.console import Table
from fedboost.runs.report.numbers import number
from fedboost.runs.report.plots import Bars
from fedboost.strategies.boost import AFLBoost, FedBoost
from fedboost.studies.reproduce.densities import Densities, divergence
from fedboost.studies.reproduce.findings import Claim, Findings

CLOSED = "closed form"
_LEMMAS = {
    FedBoost: (1, "the best distribution mixes the domains' own by their shares of the data"),
    AFLBoost: (2, "the minimax distribution is a mixture of the domains' own"),
}
_METHOD = (
    "The loss is the KL divergence from a domain's distribution. Lemma 2's mixture comes from the "
    "Blahut-Arimoto algorithm, since its minimax value is the capacity of the channel whose rows "
    "are the domains' distributions. Distances are in total variation."
)


class Lemmas(Settings):
    symbols: int = Field(ge=2)
    sizes: list[PositiveInt] = Field(min_length=2)
    rounds: PositiveInt
    step_size: PositiveFloat
    tolerance: PositiveFloat


def lemmas(design: Lemmas) -> Findings:
    """Learn each lemma's distribution, and judge how near it is to the closed form."""
    rng = generator(0, "lemmas")
    counts = rng.multinomial(
        design.sizes, rng.dirichlet(np.ones(design.symbols), len(design.sizes))
    )
    domains = counts / counts.sum(axis=1, keepdims=True)
    problem = Densities(counts, np.eye(design.symbols), divergence=True)
    mixing = {FedBoost: counts.sum(axis=1) / counts.sum(), AFLBoost: blahut_arimoto(domains)}
    steps = {"step_size": design.step_size, "domain_step_size": design.step_size}
    methods: dict[str, dict[str, Any]] = {
        "paper": {"sampling": "none", "clients_per_round": None, **steps},
        "exact": {"tolerance": 1e-6},
    }
    claims = []
    plots = []
    tables = []
    rows = []
    losses = {}
    for kind, (lemma, statement) in _LEMMAS.items():
        found = {CLOSED: mixing[kind] @ domains}
        for method, settings in methods.items():
            found[method] = problem.final(kind, design.rounds, method=method, **settings)
        distances = {name: np.abs(each - found[CLOSED]).sum() / 2 for name, each in found.items()}
        claims.append(
            Claim(
                f"Lemma {lemma}: {statement}",
                bool(max(distances.values()) <= design.tolerance),
                f"{kind.__name__} ends {distances['paper']:.2g} from it with method paper and "
                f"{distances['exact']:.2g} with exact; {design.tolerance:g} is allowed",
            )
        )
        table = pd.DataFrame(found).rename_axis("symbol")
        title = f"Lemma {lemma}: {kind.__name__}'s distribution"
        plots.append(Bars(f"lemma-{lemma}", title, "probability", table.rename("symbol {}".format)))
        tidy = table.reset_index().melt("symbol", var_name="method", value_name="probability")
        tables.append(tidy.assign(lemma=lemma)[["lemma", "method", "symbol", "probability"]])
        for name, each in found.items():
            by_domain = divergence(domains, each)
            mean = mixing[FedBoost] @ by_domain
            rows.append([f"{kind.__name__}, {name}", number(mean), number(by_domain.max())])
        losses[kind.__name__] = divergence(domains, found["paper"])

    capacity = divergence(domains, mixing[AFLBoost] @ domains).max()
    claims.append(
        Claim(
            "AFLBoost serves the worst domain better than FedBoost does",
            bool(losses["AFLBoost"].max() < losses["FedBoost"].max()),
            f"With method paper its loss there is {number(losses['AFLBoost'].max())} against "
            f"{number(losses['FedBoost'].max())}; the least possible is {number(capacity)}",
        )
    )
    by_size = pd.DataFrame(losses, [f"{size:,} draws" for size in design.sizes])
    plots.append(Bars("lemma-2-domains", "Each domain's loss", "KL divergence", by_size))
    results = Table(("", "mean loss", "worst domain"), rows)
    return Findings(
        "Lemmas 1 and 2: closed forms", _METHOD, claims, pd.concat(tables), plots, results
    )


def blahut_arimoto(channel: Floats, tolerance: float = 1e-10, most_steps: int = 100_000) -> Floats:
    """Return the distribution over a channel's rows that attains its capacity."""
    inputs = np.full(len(channel), 1 / len(channel))
    for _ in range(most_steps):
        gains = divergence(channel, inputs @ channel)
        if gains.max() - inputs @ gains <= tolerance:  # the capacity lies between the two
            break
        inputs = inputs * np.exp(gains) / (inputs @ np.exp(gains))
    return inputs
