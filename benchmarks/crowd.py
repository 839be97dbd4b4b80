"""Hiding whole clients: python -m benchmarks.crowd DATA_FOLDER [--parts PART ...] [--plot FILE]

gap    The gap left at ε = 1 and δ = 10⁻⁶, with 32 predictors a message, after 500 rounds.
curve  The same against ε, for three populations.
audit  A lower bound on ε from planted clients, with the noise as it is and with a tenth of it.

A client is 20 examples from one of a task's groups, which is chosen by its size. The first two
parts use the product's method, clipping, sampling and noise, but send no messages, and work out a
whole cohort's replies at once from scores that are known. The audit is a whole run.
"""

import argparse
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.audit import GUESSES, lower_bound
from benchmarks.speed.measure import print_header, print_row
from benchmarks.tasks import TASKS
from fedboost import Categorical, FedBoost, simulate
from fedboost.base.config import Learning
from fedboost.core.losses import LOG_LOSS, SQUARED_LOSS, Examples
from fedboost.core.problem import Problem
from fedboost.protocol.privacy import noise
from fedboost.protocol.queries.hidden import UnitVector, on_average
from fedboost.protocol.query import Total
from fedboost.runs.report import plots
from fedboost.strategies.federation.central import CentralAggregator
from fedboost.strategies.methods.hidden import Hidden
from fedboost.studies.central import Pooled, optimum
from fedboost.studies.output import quiet_log

DELTA = 1e-6
ROUNDS = 500
EXAMPLES = 20
COHORTS = {1_000_000: 1_000, 100_000: 100, 10_000: 100}  # by population
CANARIES = 400


class Crowd:
    """A task's pooled scores, and the examples that each client of any population holds."""

    def __init__(self, pooled, groups):
        """`groups` lists each group's examples, as places in `pooled`, with their repeats."""
        self.pooled = pooled
        self.places = np.concatenate(groups)
        self.sizes = np.repeat([len(each) for each in groups], [len(each) for each in groups])
        self.starts = np.repeat(np.cumsum([0, *map(len, groups[:-1])]), list(map(len, groups)))
        self.best = optimum(pooled, 1e-4).loss

    @classmethod
    def of(cls, name, data):
        if name == "treebank":
            scores = np.exp(pd.read_csv(data / "treebank-valid.csv.gz").to_numpy().T)
            count = scores.shape[1]
            pooled = Pooled(scores, np.ones(count), np.zeros(count, int))
            return cls(pooled, np.array_split(np.arange(count), 100))
        task = TASKS[name](data, np.random.default_rng(0))
        if name != "shakespeare":
            ends = np.cumsum(np.bincount(task.pooled.domains))
            return cls(task.pooled, np.split(np.arange(ends[-1]), ends[:-1]))
        said = [words for _, words in task.clients.values()]
        known = np.unique(np.concatenate(said))
        return cls(task.pooled, [np.searchsorted(known, words) for words in said])

    def population(self, count, rng):
        anchors = rng.integers(len(self.places), size=count)
        within = rng.integers(self.sizes[anchors, None], size=(count, EXAMPLES), dtype=np.int32)
        return self.places.astype(np.int32)[self.starts[anchors, None] + within]

    def gap(self, population, epsilon, seed):
        pooled = self.pooled
        held = self.population(population, np.random.default_rng(seed))
        cohort = COHORTS[population]
        settings = Learning(epsilon=epsilon, delta=DELTA, unit="client", clients_per_round=cohort)
        aggregator = CentralAggregator(settings)
        aggregator.open_accounts(population, ROUNDS)
        deviation = aggregator.added_noise
        count = len(pooled.scores)
        method = Hidden(Problem(count, population, cohort, 32, seed, noise=deviation), settings)
        uniform = np.full(count, 1 / count)
        state = method.start(uniform)
        loss = LOG_LOSS if pooled.targets is None else SQUARED_LOSS
        for number in range(1, ROUNDS + 1):
            request = method.ask(state, number)
            (query,) = request.queries
            rows = held[aggregator.round_cohort(request.draw.clients, population)].ravel()
            targets = None if pooled.targets is None else pooled.targets[rows]
            clients = np.arange(len(rows)) // EXAMPLES
            examples = Examples.of(loss, np.ones(len(rows)), clients, targets)
            scores = pooled.scores[request.draw.picks[0]][:, rows]
            replies = on_average(*query.clipped(examples, scores)[:2])
            total = aggregator.total(None, {"": query}, dict(enumerate(map(UnitVector, replies))))
            method.update(state, number, request, Total(total, cohort))
        found = pooled.objective(method.solution(state).weights)
        return (found - self.best) / (pooled.objective(uniform) - self.best)


def gap(arguments):
    print_header("task", "a million, 1,000 a round", "100,000, 100 a round")
    for name in arguments.tasks:
        crowd = Crowd.of(name, arguments.data)
        means = (np.mean([crowd.gap(n, 1, seed) for seed in range(3)]) for n in list(COHORTS)[:2])
        print_row(name, *(f"{mean:.4f}" for mean in means))


def curve(arguments):
    epsilons = [0.25, 1, 4]
    curves = []
    for name, style in zip(arguments.tasks, ("solid", "dashed"), strict=False):
        crowd = Crowd.of(name, arguments.data)
        for population in COHORTS:
            gaps = [np.mean([crowd.gap(population, e, seed) for seed in (0, 1)]) for e in epsilons]
            print_row(name, population, *np.round(gaps, 4))
            label = f"{name.capitalize()}, {population:,}"
            curves.append(plots.Curve(label, epsilons, gaps, style=style))
    title = "The gap left, by task and number of clients"
    plot = plots.Lines("crowd", title, "ε", "remaining gap", curves, {}, "log", "log")
    plots.figure_of(plot).savefig(arguments.plot, dpi=150)


def right_guesses(weakening):
    """Plant clients that each hold one symbol, or nothing, and guess which from the noisy sums."""
    present = np.random.default_rng().random(CANARIES) < 0.5
    clients = [(None, np.full(int(holds), at)) for at, holds in enumerate(present)]
    pool = [Categorical({symbol: 1}) for symbol in range(CANARIES)]
    seen, update, noised = [], Hidden.update, noise.noised

    def watched(method, state, number, request, answer):
        seen.append(-answer.sums[0, :CANARIES])  # a canary's gradient points away from its symbol
        return update(method, state, number, request, answer)

    with (
        patch.object(Hidden, "update", watched),
        patch.object(noise, "noised", lambda total, size: noised(total, size // weakening)),
    ):
        strategy = FedBoost(pool, CANARIES, CANARIES // 4, epsilon=1, delta=DELTA, unit="client")
        simulate(strategy, clients, 20, evaluation_clients=0)
    ranked = present[np.argsort(np.sum(seen, axis=0))]
    return int((~ranked[: GUESSES // 2]).sum() + ranked[-GUESSES // 2 :].sum())


def audit(arguments):
    print_header("noise", "ε claimed", f"right of {GUESSES}", "ε is at least, with 95% confidence")
    for name, weakening in (("as it is", 1), ("a tenth", 10)):
        right = right_guesses(weakening)
        print_row(name, 1, right, f"{lower_bound(right, CANARIES, DELTA):.2f}")


PARTS = {"gap": gap, "curve": curve, "audit": audit}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--tasks", nargs="+", default=["adult", "parkinsons", "shakespeare", "treebank"]
    )
    parser.add_argument("--plot", type=Path, default=Path("crowd.png"))
    given = parser.parse_args()
    with quiet_log():
        for part in given.parts:
            PARTS[part](given)
