"""The engines side by side with pfl-research and a bare NumPy loop: `python -m benchmarks.engines`.

All do the same work, and a run fails unless all reach the bare loop's weights. pfl-research is
installed from PyPI into an environment of its own, which later runs reuse.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import venv
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks.speed.measure import ROOT, print_header, print_machine, print_row, run_trial, spread
from benchmarks.speed.work import Work

ENGINES = ("bare", "local", "ray", "pfl", "flower")
PEER = "pfl==0.6.0"
PEER_HOME = ROOT / "build" / "pfl"
TOLERANCE = 1e-6


@dataclass(frozen=True)
class Case:
    what: str
    work: Work
    fewer_rounds: dict  # for engines that would take too long
    repeats: int = 3
    repeats_on_flower: int = 1  # it takes minutes to meet 2,500 nodes


CASES = {
    "light": Case(
        "warm: clients return, and their scores are kept",
        Work(clients=100, rows=50, models="small", predictors=100, rounds=420, untimed=20),
        {"flower": 30},
        repeats=7,  # a trial lasts seconds, so a busy spell can spoil one
        repeats_on_flower=3,
    ),
    "cold": Case(
        "every update loads its client and scores its predictors; only the models are loaded",
        Work(clients=2_500, rows=20, models="small", predictors=100, rounds=42, untimed=2),
        {"pfl": 8, "flower": 5},
    ),
    "heavy": Case(
        "as cold, but scoring dominates",
        Work(clients=2_500, rows=500, models="forests", predictors=40, rounds=9, untimed=1),
        {"pfl": 3, "flower": 3},
    ),
}


def peer_python():
    """The peer gets this environment's versions of the libraries that do the arithmetic."""
    python, record = PEER_HOME / "bin" / "python", PEER_HOME / "installed"
    shared = ("numpy", "scipy", "scikit-learn", "psutil")
    wanted = [PEER, *(f"{name}=={version(name)}" for name in shared)]
    if not record.exists() or record.read_text().split() != wanted:
        venv.create(PEER_HOME, clear=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
        record.write_text("\n".join(wanted))
    return python


def run_case(case, repeats, folder):
    """`repeats` is by engine. Engines take turns, so that a busy spell does not fall on one."""

    @cache
    def expected(work):
        return np.array(run_trial("bare", work, folder).result["weights"])

    trials, errors = defaultdict(list), defaultdict(float)
    for repeat in range(max(repeats.values())):
        for engine in (engine for engine in repeats if repeat < repeats[engine]):
            work = replace(case.work, rounds=case.fewer_rounds.get(engine, case.work.rounds))
            python = peer_python() if engine == "pfl" else sys.executable
            trial = run_trial(engine, work, folder, python)
            error = np.abs(trial.result["weights"] - expected(work)).max()
            if not error <= TOLERANCE:
                raise SystemExit(f"{engine}'s weights are {error:.1e} from the bare loop's")
            errors[engine] = max(errors[engine], error)
            trials[engine].append(trial)
    return trials, errors


def two_at_once(work, folder):
    """What two bare loops do together. Cores that share hardware give less than twice one's."""
    copies = [Path(tempfile.mkdtemp(dir=folder)) for _ in range(2)]
    for copy in copies:
        shutil.copy(folder / work.pool_name, copy)
    with ThreadPoolExecutor(2) as threads:
        trials = threads.map(lambda copy: run_trial("bare", work, copy), copies)
        return sum(trial.updates_a_second for trial in trials)


def report(trials, errors):
    print_header(
        "engine", "updates a second", "first round ends, s", "peak memory, MB", "weights differ by"
    )
    for engine, own in trials.items():
        print_row(
            engine,
            spread(trial.updates_a_second for trial in own),
            spread((trial.ends[0] for trial in own), 1),
            spread(trial.usage.memory / 1e6 for trial in own),
            f"{errors[engine]:.0e}",
        )
    speeds = {
        engine: statistics.median(trial.updates_a_second for trial in own)
        for engine, own in trials.items()
    }
    pairs = ("bare", "local"), ("local", "pfl"), ("local", "flower"), ("ray", "flower")
    ratios = [
        f"{one}/{other} {speeds[one] / speeds[other]:.2f}"
        for one, other in (*pairs, ("ray", "local"))
        if one in speeds and other in speeds
    ]
    print("\nRatios of speed:", ", ".join(ratios), flush=True)
    if {"bare", "local"} <= trials.keys():
        bare, local = (statistics.median(t.ends[0] for t in trials[e]) for e in ("bare", "local"))
        print(f"Time to the first round, local/bare: {local / bare:.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--repeats", type=int, help="default: each case's own")
    parser.add_argument("--install", action="store_true", help="only install pfl-research")
    options = parser.parse_args()
    if "pfl" in options.engines:
        peer_python()
    if options.install:
        return
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.cases:
            case = CASES[name]
            print(f"\n{name} ({case.what})\n{case.work}\nfewer rounds: {case.fewer_rounds}")
            repeats = dict.fromkeys(options.engines, options.repeats or case.repeats)
            if "flower" in repeats:
                repeats["flower"] = min(repeats["flower"], case.repeats_on_flower)
            report(*run_case(case, repeats, Path(folder)))
            if name == "heavy":
                both = two_at_once(case.work, Path(folder))
                print(f"Two bare loops at once: {both:,.0f} updates a second")


if __name__ == "__main__":
    main()
