"""How near each method comes to the best weights: python -m benchmarks.gap DATA_FOLDER

The gap left is (L(weights) - L*) / (L(uniform) - L*) on the rows that weigh the pool, with L* from
the central solver. Runs have C = 32 and 500 rounds of 10 clients, and score each model only once.
"""

import argparse
import logging
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from flwr.app import ArrayRecord

from benchmarks.tasks import TASKS
from fedboost import AFLBoost, FedBoost, simulate
from fedboost.sims.population import Population, SimulatedClients
from fedboost.sims.tuning import one_thread
from fedboost.studies.central import optimum
from fedboost.studies.replay import ReplayGrid

PARTS = ("adaptive", "forgetful", "seldom", "exact", "paper", "bytes", "dropout", "pruning", "cost")
SAME_GAP = 0.02
PAPER_STEPS = (0.001, 0.01, 0.1, 1.0, 10.0)


class Trial:
    """One task, one seed and one strategy. Each part yields (what was measured, its value)."""

    def __init__(self, task, grid, seed, worst):
        self.task, self.grid, self.worst = task, grid, worst
        self.strategy = partial(AFLBoost if worst else FedBoost, task.pool, seed=seed)
        self.pooled = replace(task.pooled, cap=1.0) if worst else task.pooled
        self.uniform = np.full(len(task.pool), 1 / len(task.pool))
        self.start, best = self.pooled.objective(self.uniform), optimum(self.pooled)
        self.best = best.loss
        assert self.gap(best.lower_bound) > -1e-4, "the central solver has not converged"

    def gap(self, loss):
        return (loss - self.best) / (self.start - self.best)

    def run(self, rounds=500, running=None, **settings):
        run = simulate(self.strategy(**settings), self.task.clients, rounds, **running or {})
        return run, self.gap(self.pooled.objective(run.weights))

    def replay(self, rounds=500, note=None, **settings):
        """The gap at the end, and the megabytes that had travelled after each round."""
        strategy = self.strategy(**settings)
        result = strategy.start(self.grid, ArrayRecord(), rounds, evaluate_fn=note)
        sent = [m["bytes-down"] + m["bytes-up"] for m in result.train_metrics_clientapp.values()]
        return self.gap_of(result.arrays), np.cumsum(sent) / 1e6

    def gap_of(self, arrays):
        return self.gap(self.pooled.objective(arrays["weights"].numpy()))

    def both(self, label, **settings):
        gap, sent = self.replay(**settings)
        yield label, gap
        yield f"{label}: MB", sent[-1]

    def adaptive(self):
        yield from self.both("adaptive")
        yield "adaptive, no ledger", self.replay(ledger=False)[0]
        if not self.worst:
            yield "adaptive, C = 8", self.replay(budget=8)[0]

    def forgetful(self):
        yield from self.both("cache 0", cache=0)
        yield "cache 0, no ledger", self.replay(cache=0, ledger=False)[0]

    def seldom(self):
        """One client a round, so that each waits ten times as long."""
        for cache in ("all", 0):
            yield f"one a round, cache {cache}", self.replay(clients_per_round=1, cache=cache)[0]

    def paper(self):
        """Steps are per unit of loss, so that one grid serves every task."""
        unit = 1 if self.pooled.targets is None else 1 / self.start
        for sampling, step in product(("uniform", "weighted"), PAPER_STEPS):
            steps = {"step_size": step * unit, "domain_step_size": 0.01 * unit}
            yield (
                f"paper|{sampling} {step}",
                self.replay(method="paper", sampling=sampling, **steps)[0],
            )

    def exact(self):
        delivery = -(-len(self.task.pool) // 32)
        run, gap = self.run(delivery + 100, {"evaluation_clients": 0}, method="exact")
        gaps = self.gap(run.history["best_loss"].to_numpy()[delivery - 1 :])
        aim = 0.01 if self.worst else 0.001
        reached = np.flatnonzero(gaps <= aim)
        yield f"exact: rounds after delivery to {aim}", reached[0] if len(reached) else np.inf
        yield "exact: rounds after delivery in all", len(gaps) - 1
        yield "exact: gap at the end", gap
        if self.pooled.targets is None and not self.worst:
            yield "federated EM: rounds to 0.001", self._em_rounds()

    def bytes(self):
        budget = f"{max(32 * np.mean(self.task.pool.sizes), 2.5 * max(self.task.pool.sizes)):.0f}B"
        if not self.worst and self.task.clients["000"][0] is not None:
            yield "adaptive, bytes of 32 mean predictors", self.replay(budget=budget)[0]
            yield "cache 0, bytes", self.replay(budget=budget, cache=0)[0]

    def dropout(self):
        if not self.worst:
            yield "adaptive, 30% of replies dropped", self.run(running={"dropout": 0.3})[1]

    def pruning(self):
        if self.worst or self.pooled.targets is not None:
            return
        for label, tolerance in (("by default", None), ("to 0.0001", 1e-4)):
            run, _ = self.run(method="exact", running={"prune_tolerance": tolerance})
            kept = dict(zip(run.ensemble.pool.names, run.ensemble.weights, strict=True))
            pruned = np.array([kept.get(name, 0) for name in run.pool.names])
            cost = self.pooled.objective(pruned) - self.pooled.objective(run.weights)
            yield f"pruned {label}: predictors", len(kept)
            yield f"pruned {label}: cost in nats", cost

    def cost(self):
        """Rounds and bytes until the gap is first at most 0.02, if it is within 1,000 rounds."""
        if self.worst:
            return
        unit = 1 if self.pooled.targets is None else 1 / self.start
        for label, settings in {
            "exact": {"method": "exact"},
            "adaptive": {},
            "adaptive, no ledger": {"ledger": False},
            "cache 0": {"cache": 0},
            "cache 0, no ledger": {"cache": 0, "ledger": False},
            **({"em": {"method": "em"}} if self.pooled.targets is None else {}),
            "paper": {"method": "paper", "step_size": 0.01 * unit},
        }.items():
            gaps = []
            sent = self.replay(1000, lambda _, w, to=gaps: to.append(self.gap_of(w)), **settings)[1]
            reached = np.flatnonzero(np.array(gaps[1:]) <= SAME_GAP)
            yield f"{label}: rounds to {SAME_GAP}", reached[0] + 1 if len(reached) else np.inf
            yield f"{label}: MB to {SAME_GAP}", sent[reached[0]] if len(reached) else np.inf

    def _em_rounds(self):
        """A round of federated EM sums every client's statistics, so it is a step of plain EM."""
        scores, shares = self.pooled.scores, self.pooled.counts / self.pooled.counts.sum()
        weights = self.uniform
        for rounds in range(3000):
            mixed = weights @ scores
            if self.gap(-shares @ np.log(mixed)) <= 0.001:
                return rounds
            weights = weights * (scores @ (shares / mixed))
        return np.inf


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds adult, parkinsons and shakespeare.csv.gz")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:4])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    one_thread()
    logging.getLogger("fedboost").setLevel(logging.ERROR)
    for name in arguments.tasks:
        rows = []
        for seed in arguments.seeds:
            task = TASKS[name](arguments.data, np.random.default_rng(seed))
            grid = ReplayGrid(SimulatedClients(Population(task.clients)))
            for worst in (False, True) if task.pooled.domains.any() else (False,):
                trial, strategy = (
                    Trial(task, grid, seed, worst),
                    "AFLBoost" if worst else "FedBoost",
                )
                for part in arguments.parts:
                    rows += [(strategy, *found, seed) for found in getattr(trial, part)()]
        print(f"\n{name}\n{_table(rows).to_string(float_format='{:.4g}'.format)}", flush=True)


def _table(rows):
    """A column a seed, and their mean. Of `paper`'s settings, only the best in hindsight stays."""
    table = pd.DataFrame(rows, columns=["strategy", "measure", "value", "seed"])
    table = table.pivot(index=["strategy", "measure"], columns="seed", values="value")
    table["mean"] = table.mean(axis=1)
    paper = table[table.index.get_level_values("measure").str.startswith("paper|")]
    return table.drop(paper.index.difference(paper.groupby("strategy")["mean"].idxmin()))


if __name__ == "__main__":
    main()
