"""Time and memory at ten times the columns, labels or domains: `python -m benchmarks.growth`.

Each case is a process of its own, which makes its rows and then runs, tests and predicts. Time is
the processor's, for that work alone. Memory is the process's peak, libraries included.
"""

import argparse
import json
import resource
import subprocess
import sys
import time

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier

from benchmarks.speed.measure import print_header, print_machine, print_row
from fedboost import AFLBoost, FedBoost, simulate


def federated(X, y, *domain):
    """Two clients, and their last fifths as test rows."""
    owners, tested = np.arange(len(y)) % 2, np.arange(len(y)) >= 0.8 * len(y)
    return [
        {f"site-{at}": [each[part & (owners == at)] for each in (X, y, *domain)] for at in (0, 1)}
        for part in (~tested, tested)
    ]


def columns(count, rng):
    X = pd.DataFrame(rng.normal(size=(1_000, count))).add_prefix("x")
    return FedBoost(method="exact"), X, (X["x0"] > 0).to_numpy()


def labels(count, rng):
    X, y = rng.normal(size=(250_000, 2)), rng.integers(count, size=250_000)
    pool = [DummyClassifier().fit(X[:rows], y[:rows]) for rows in (20_000, 30_000)]
    return FedBoost(pool, method="exact"), X, y


def domains(count, rng):
    X = rng.normal(size=(200_000, 2))
    y = X[:, 0] + rng.logistic(size=len(X)) > 0
    return AFLBoost(method="exact"), X, y, rng.integers(count, size=len(X))


CASES = {"columns": (columns, 2_000), "labels": (labels, 1_000), "domains": (domains, 5_000)}


def measure(name, count):
    strategy, X, *rest = CASES[name][0](count, np.random.default_rng(0))
    clients, test = federated(X, *rest)
    started = time.process_time()
    run = simulate(strategy, clients, 20, test=test)
    run.ensemble.predict(X[:1_000])
    assert run.summary["test"] and not run.summary["faults"]
    return time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", nargs=2, help=argparse.SUPPRESS)
    if case := parser.parse_args().case:
        print(json.dumps(measure(case[0], int(case[1]))))
        return
    print_machine()
    print_header("grows", "from, to", "seconds", "peak memory, MB", "time", "memory")
    for name, (_, most) in CASES.items():
        command = [sys.executable, "-m", "benchmarks.growth", "--case", name]
        small, large = (
            json.loads(subprocess.check_output([*command, str(count)], stderr=subprocess.DEVNULL))
            for count in (most // 10, most)
        )
        figures = f"{small[0]:.1f}, {large[0]:.1f}", f"{small[1]:,.0f}, {large[1]:,.0f}"
        ratios = (f"× {after / before:.1f}" for before, after in zip(small, large, strict=True))
        print_row(name, f"{most // 10:,}, {most:,}", *figures, *ratios)


if __name__ == "__main__":
    main()
