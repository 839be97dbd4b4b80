"""Theorems 2 and 3: the excess loss of method `paper` against rounds and budget."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt

from fedboost.base.config import Settings
from fedboost.base.errors import listing
from fedboost.core.arrays import Floats
from fedboost.core.sampling import generator
from fedboost.runs.report.console import Table
from fedboost.runs.report.numbers import number
from fedboost.runs.report.plots import Curve, Lines
from fedboost.strategies.boost import AFLBoost, FedBoost
from fedboost.studies.central import optimum
from fedboost.studies.reproduce.densities import Densities, fitted_power
from fedboost.studies.reproduce.findings import Claim, Findings

THEOREMS = {2: FedBoost, 3: AFLBoost}
_METHOD = (
    "Excess loss is that of the averaged weights above a central solver's optimum: the mean loss "
    "for FedBoost, the worst domain's for AFLBoost. Against T there is no sampling, and the bound "
    "is the proof's last inequality at the steps that minimise it. Against C the bound's constant "
    "is not known, so its 1/C shape is drawn through the smallest budget, on top of the excess "
    "loss with no sampling."
)


class Theorems(Settings):
    symbols: int = Field(ge=2)
    predictors: int = Field(ge=2)
    smoothing: float = Field(gt=0, lt=1)
    clients: int = Field(ge=2)
    draws: PositiveInt
    horizons: set[PositiveInt] = Field(min_length=2)
    budgets: set[PositiveInt] = Field(min_length=2)
    rounds: PositiveInt
    seeds: PositiveInt


def theorems(design: Theorems) -> Findings:
    """Measure the excess loss against rounds and budget, and judge each theorem's bound."""
    rng = generator(0, "theorems")
    flat = np.full(design.symbols, 0.5)
    predictors = (1 - design.smoothing) * rng.dirichlet(flat, design.predictors)
    predictors += design.smoothing / design.symbols
    truths = rng.dirichlet(np.full(design.predictors, 0.1), design.clients) @ predictors
    problem = Densities(rng.multinomial(design.draws, truths), predictors)
    trials = [_Trial(theorem, problem, design) for theorem in THEOREMS]
    parts = [part for trial in trials for part in (trial.by_rounds(), trial.by_budget())]
    table = pd.concat([part.measurements for part in parts]).astype({"budget": "Int64"})
    rows = [(part.plot.title, part.shape, part.power, part.fitted_to) for part in parts]
    results = Table(("", "bound's power", "fitted power", "fitted to"), rows, prose=True)
    claims = [part.claim for part in parts]
    plots = [part.plot for part in parts]
    return Findings("Theorems 2 and 3: convergence", _METHOD, claims, table, plots, results)


@dataclass(frozen=True)
class _Bound:
    claim: Claim
    measurements: pd.DataFrame
    plot: Lines
    shape: str
    power: str
    fitted_to: str


def power_of_sampling(budgets: list[int], added: Floats, predictors: int) -> tuple[str, str]:
    """Return the power of C that fits what sampling adds, and in words what it was fitted to.

    A budget that holds the pool adds next to nothing, which no power fits.
    """
    pairs = zip(budgets, added.tolist(), strict=True)
    adding = {budget: more for budget, more in pairs if budget < predictors and more > 0}
    if len(adding) < 2:
        return "none", "too few budgets"
    power = fitted_power(list(adding), list(adding.values()))
    return f"{power:.2f}", f"what sampling adds, C ≤ {max(adding)}"


class _Trial:
    """The runs that put one theorem to the test.

    Under the entropy map σ = 1, and no point is further than log(dimension) from the start.
    """

    def __init__(self, theorem: int, problem: Densities, design: Theorems) -> None:
        self._theorem = theorem
        self._problem = problem
        self._design = design
        self._kind = THEOREMS[theorem]
        self._pooled = problem.pooled(worst=self._kind is AFLBoost)
        self._best = optimum(self._pooled).loss
        counts = problem.counts
        pool = problem.predictors
        held = counts if self._kind is AFLBoost else counts.sum(axis=0, keepdims=True)
        truths = held / held.sum(axis=1, keepdims=True)
        # Each player's radius B and the most G that an entry of its gradient can be. A mixture
        # gives a symbol no less than the least predictor does, and loses no more than the worst.
        steepest = (truths @ (pool / pool.min(axis=0)).T).max()
        self._players = {"step_size": (np.log(len(pool)), steepest)}
        if self._kind is AFLBoost:
            highest = (-truths @ np.log(pool).T).max()
            self._players["domain_step_size"] = (np.log(len(truths)), highest)

    def by_rounds(self) -> _Bound:
        horizons = sorted(self._design.horizons)
        excess = [self._excess(rounds, sampling="none") for rounds in horizons]
        bounds = [self._bound(rounds) for rounds in horizons]
        uniform = np.full(self._design.predictors, 1 / self._design.predictors)
        idle = self._pooled.objective(uniform) - self._best
        loose = ". The bound is loose: uniform weights meet it too" if idle <= bounds[-1] else ""
        claim = Claim(
            f"Theorem {self._theorem}: with no sampling, excess loss is under the 1/√T bound",
            bool(np.less_equal(excess, bounds).all()),
            f"It is at most {np.divide(excess, bounds).max():.1%} of the bound; at T = "
            f"{horizons[-1]:,}, {number(excess[-1])} against {number(bounds[-1])}{loose}",
        )
        curves = [
            Curve("measured", horizons, excess),
            Curve("bound, ∝ 1/√T", horizons, bounds, style="dashed"),
        ]
        table = self._table(rounds=horizons, budget=None, seed=0, excess_loss=excess, bound=bounds)
        plot = self._plot("rounds", "T", curves)
        power = f"{fitted_power(horizons, excess):.2f}"
        return _Bound(claim, table, plot, "-0.5", power, "the excess loss")

    def by_budget(self) -> _Bound:
        design = self._design
        budgets = sorted(design.budgets)
        runs = np.array(
            [
                [self._excess(design.rounds, budget=budget, seed=seed) for budget in budgets]
                for seed in range(design.seeds)
            ]
        )
        excess = runs.mean(axis=0)
        floor = self._excess(design.rounds, sampling="none")
        shape = floor + max(excess[0] - floor, 0) * budgets[0] / np.array(budgets)
        is_above = excess > shape + 1e-12
        above = [budget for budget, over in zip(budgets, is_above, strict=True) if over]
        evidence = [f"It is above that shape at C = {listing(above)}"] if above else []
        evidence.append(
            f"Excess loss goes from {number(excess[0])} at C = {budgets[0]} to "
            f"{number(excess[-1])} at C = {budgets[-1]}, and is {number(floor)} with no sampling"
        )
        bound = self._bound(design.rounds)
        if excess.max() <= bound:
            evidence.append(
                f"The bound itself stands: its 1/√T term alone, {number(bound)}, is above them all"
            )
        claim = Claim(
            f"Theorem {self._theorem}'s shape: what sampling adds falls at least as fast as 1/C",
            not above,
            ". ".join(evidence),
        )
        curves = [
            Curve("measured", budgets, excess, (runs.min(axis=0), runs.max(axis=0))),
            Curve("no sampling + 1/C shape", budgets, shape, style="dashed"),
        ]
        table = pd.concat(
            self._table(rounds=design.rounds, budget=budgets, seed=seed, excess_loss=run)
            for seed, run in enumerate(runs)
        )
        fit = power_of_sampling(budgets, excess - floor, design.predictors)
        return _Bound(claim, table, self._plot("budget", "C", curves), "-1", *fit)

    def _bound(self, rounds: int) -> float:
        return float(sum(G * np.sqrt(2 * B / rounds) for B, G in self._players.values()))

    def _excess(self, rounds: int, **settings: Any) -> float:
        """Return the excess loss at the steps that minimise the bound.

        B/(ηT) + ηG²/2 is least at η = √(2B/T)/G.
        """
        steps = {key: np.sqrt(2 * B / rounds) / G for key, (B, G) in self._players.items()}
        settings |= steps | {"method": "paper", "clients_per_round": None}
        weights = self._problem.final(self._kind, rounds, **settings)
        return self._pooled.objective(weights) - self._best

    def _table(self, **columns: Any) -> pd.DataFrame:
        return pd.DataFrame({"theorem": self._theorem} | columns)

    def _plot(self, against: str, symbol: str, curves: list[Curve]) -> Lines:
        name = f"theorem-{self._theorem}-{against}"
        title = f"Theorem {self._theorem}: {self._kind.__name__} against {symbol}"
        label = f"{against}, {symbol}"
        return Lines(name, title, label, "excess loss", curves, x_scale="log", y_scale="log")
