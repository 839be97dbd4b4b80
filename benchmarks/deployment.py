"""The four hospitals, each in its own container, against a simulation of the same run.

    python -m benchmarks.deployment DATA [--stand-ins] [--private]

DATA holds the folder heart/. Each case gets a fresh deployment from `fedboost deploy`, on one
host, with TLS, keys and the proxy. Times are the server's own, from its log, but for the whole
run's: from the start of the SuperLink's container to the end of the job's. The case `secure` is a
deployment's default, which no stock node can serve. The others are written with --no-secure.
"""

import argparse
import os
import re
import statistics
import tempfile
from datetime import datetime
from pathlib import Path

import numpy as np

from fedboost import Run
from tests.compose import harness
from tests.compose.private import through_faults

CASES = {
    "adaptive": ["--no-secure", "--method", "adaptive", "--budget", "6", "--rounds", "10"],
    "exact": ["--no-secure", "--method", "exact"],
    "joint": ["--no-secure", "--joint"],
    "secure": ["--secure", "--joint"],  # what a deployment is by default
}
NODES = {"fedboost site": [], "stock": ["--stock-nodes"]}
IMPOSSIBLE = "secure", "stock"


def measure(heart: Path, method: str, node: str, variables: dict[str, str]) -> str:
    flags = ["--data", heart, "--target", "num>0", *CASES[method]]
    with tempfile.TemporaryDirectory() as name:
        scratch, load = Path(name), os.getloadavg()[0]
        harness.fedboost("deploy", *flags, *NODES[node], "--out", scratch / "deployment")
        with harness.running(scratch / "deployment", variables) as deployment:
            status, log = deployment.wait()
            if status:
                raise SystemExit(log)
            start = harness.inspect(deployment.superlink)["State"]["StartedAt"]
            end = harness.inspect(deployment.job)["State"]["FinishedAt"]
        harness.fedboost("run", *flags, "--out", scratch / "simulated")
        real, simulated = Run.load(deployment.run), Run.load(scratch / "simulated")

    first, *later = map(float, re.findall(r"[Rr]ound \d+ took ([\d.]+) s", log))
    losses = [run.summary["fit"]["unpruned"] for run in (real, simulated)]
    cells = [
        method,
        node,
        f"{1 + len(later)}",
        f"{(datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds():.0f}",
        re.findall(r"Set-up took ([\d.]+) s", log)[0],
        f"{first:.1f}",
        f"{statistics.median(later):.2f} ({min(later):.2f} to {max(later):.2f})",
        f"{np.abs(real.weights - simulated.weights).max():.1e}",
        f"{abs(losses[0] - losses[1]):.1e}",
        f"{load:.1f}",
    ]
    return f"| {' | '.join(cells)} |"


def private(heart: Path, variables: dict[str, str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run, spent = through_faults(heart, "num>0", 1, Path(scratch), variables)
    print(f"The server: {run.summary['privacy']}\nIts faults: {run.summary['faults']}")
    for site, (answers, epsilon) in spent.items():
        print(f"The ledger of {site}: {answers} answers, ε = {epsilon:.5f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--method", choices=CASES, help="only this one")
    parser.add_argument("--node", choices=NODES, help="only this one")
    parser.add_argument("--stand-ins", action="store_true", help="pull no base image; make them")
    parser.add_argument("--private", action="store_true", help="instead: ε = 1, through two kills")
    arguments = parser.parse_args()
    if (arguments.method, arguments.node) == IMPOSSIBLE:
        parser.error("a stock node cannot serve a secure run")
    variables = harness.stand_ins(private=arguments.private) if arguments.stand_ins else {}
    if arguments.private:
        private(arguments.data / "heart", variables)
        return
    columns = ["method", "node", "rounds", "whole run, s", "set-up, s", "round 1, s"]
    columns += ["later rounds, s: median (range)", "most that a weight differs", "loss differs"]
    columns += ["load before"]
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    for method in [arguments.method] if arguments.method else CASES:
        for node in [arguments.node] if arguments.node else NODES:
            if (method, node) != IMPOSSIBLE:
                print(measure(arguments.data / "heart", method, node, variables), flush=True)


if __name__ == "__main__":
    main()
