"""Appendix D: uniform against weighted sampling on a power law, as the budget varies."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from fedboost.base.config import Settings
from fedboost.base.errors import listing
from fedboost.core.sampling import generator
from fedboost.runs.report.console import Table
from fedboost.runs.report.numbers import mean_and_deviation, number
from fedboost.runs.report.plots import Curve, Lines
from fedboost.strategies.boost import FedBoost
from fedboost.studies.reproduce.densities import Densities, divergence
from fedboost.studies.reproduce.findings import Claim, Findings

UNIFORM = "uniform sampling"
WEIGHTED = "weighted sampling with ℓ1"
ADAPTIVE = "method adaptive"
UNSAMPLED = "method paper, no sampling"
_FIGURES = {UNIFORM: "uniform", WEIGHTED: "weighted", ADAPTIVE: "adaptive"}


class AppendixD(Settings):
    symbols: int = Field(ge=2)
    step_size: PositiveFloat
    exponent: NonNegativeFloat
    clients: PositiveInt
    draws: PositiveInt
    clients_per_round: PositiveInt
    budgets: list[PositiveInt] = Field(min_length=1)
    l1: NonNegativeFloat
    rounds: PositiveInt
    seeds: PositiveInt


def appendix_d(design: AppendixD) -> Findings:
    """Run both samplings at every budget and seed, and judge the paper's claim."""
    table = pd.DataFrame(row for seed in range(design.seeds) for row in _measure(design, seed))
    ends = table[table["round"] == design.rounds].groupby(["method", "budget"])["excess_loss"]
    means = ends.mean()
    budgets = sorted(set(design.budgets))
    misses = [each for each in budgets if not means[WEIGHTED, each] < means[UNIFORM, each]]
    evidence = "; ".join(
        f"C = {each}: {number(means[WEIGHTED, each])} against {number(means[UNIFORM, each])}"
        for each in budgets
    )
    failed = f"It did not at C = {listing(misses)}. " if misses else ""
    claim = Claim(
        "weighted sampling ends below uniform sampling at every C",
        not misses,
        f"{failed}Excess loss at {evidence}",
    )
    rows = [
        [str(each), *(mean_and_deviation(ends.get_group((name, each))) for name in _FIGURES)]
        for each in budgets
    ]
    caption = (
        f"Excess loss after {design.rounds:,} rounds. Uniform weights have "
        f"{number(table[table['round'] == 0]['excess_loss'].mean())}, and method paper with "
        f"no sampling ends at {number(means[UNSAMPLED, design.symbols])}."
    )
    method = (
        "The pool is a point mass on each symbol, so the best weights are the symbols' pooled "
        "frequencies. Excess loss is the log loss of the averaged weights above theirs, measured "
        "outside the protocol. Both samplings are method paper's, and no client keeps anything. "
        "Bands are the range over seeds."
    )
    plots = [_figure(table, name, budgets) for name in _FIGURES]
    results = Table(("C", *_FIGURES), rows, caption)
    return Findings("Appendix D: a power law", method, [claim], table, plots, results)


def _measure(design: AppendixD, seed: int) -> Iterator[dict[str, Any]]:
    """Yield a row with the excess loss of each of one seed's runs, at each marked round."""
    law = np.arange(1, design.symbols + 1) ** -design.exponent
    counts = generator(seed, "power law").multinomial(design.draws, law / law.sum(), design.clients)
    problem = Densities(counts, np.eye(design.symbols))
    frequencies = counts.sum(axis=0) / counts.sum()
    paper = {"method": "paper", "step_size": design.step_size}
    runs: dict[tuple[str, int], dict[str, Any]] = {}
    runs[UNSAMPLED, design.symbols] = paper | {"sampling": "none"}
    for budget in design.budgets:
        runs[UNIFORM, budget] = paper | {"sampling": "uniform"}
        runs[WEIGHTED, budget] = paper | {"sampling": "weighted", "l1": design.l1}
        runs[ADAPTIVE, budget] = {"method": "adaptive", "cache": 0}
    for (name, budget), settings in runs.items():
        settings |= {"budget": budget, "clients_per_round": design.clients_per_round, "seed": seed}
        for done, weights in problem.learn(FedBoost, design.rounds, **settings).items():
            run = {"method": name, "budget": budget, "seed": seed, "round": done}
            yield run | {"excess_loss": float(divergence(frequencies, weights))}


def _figure(table: pd.DataFrame, name: str, budgets: list[int]) -> Lines:
    def curve(label: str, rows: pd.DataFrame) -> Curve:
        return Curve.over(label, [run for _, run in rows.groupby("seed")], "round", "excess_loss")

    own = table[table["method"] == name]
    curves = [curve(f"C = {each}", own[own["budget"] == each]) for each in budgets]
    curves.append(replace(curve(UNSAMPLED, table[table["method"] == UNSAMPLED]), style="dashed"))
    title = name[0].upper() + name[1:]
    return Lines(f"appendix-d-{_FIGURES[name]}", title, "round", "excess log loss", curves)
