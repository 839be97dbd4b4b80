"""Whether sites gain by joining: python -m benchmarks.sites DATA_FOLDER

Each figure is a mean test loss over seeds, from `fedboost run --method exact` with its defaults.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import pandas as pd

from fedboost.server.experiment import resolve
from fedboost.sims.simulation import run_experiment

SEEDS = {"heart": 20, "adult": 5, "parkinsons": 3}


def flags(name, data, scratch, seed):
    if name == "heart":
        return {"data": data / "heart", "target": "num>0"}
    if name == "parkinsons":
        columns = {"target": "total_UPDRS", "client": "subject#", "drop": "motor_UPDRS"}
        return {"data": data / "parkinsons.csv.gz", **columns}
    sample = pd.read_csv(data / "adult.csv.gz").sample(3000, random_state=seed)
    sample.to_csv(scratch / "adult.csv", index=False)
    return {"data": scratch / "adult.csv", "target": "income", "client": "occupation"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds heart/, adult.csv.gz and parkinsons.csv.gz")
    parser.add_argument("--tasks", nargs="+", choices=SEEDS, default=list(SEEDS))
    arguments = parser.parse_args()
    for name in arguments.tasks:
        losses, verdicts = [], Counter()
        for seed in range(SEEDS[name]):
            with tempfile.TemporaryDirectory() as scratch:
                settings = flags(name, arguments.data, Path(scratch), seed)
                settings |= {"method": "exact", "seed": seed, "out": Path(scratch, "run")}
                sites = run_experiment(resolve(None, settings)).summary["sites"]
            # Only sites with a model of their own can be compared with staying alone.
            table = pd.DataFrame(sites).dropna(subset="alone")
            rows = table["test_rows"]
            losses.append(rows @ table[["alone", "shared", "personal"]] / rows.sum())
            verdicts.update(site["verdict"] for site in sites)
        mean = pd.DataFrame(losses).mean()
        change = mean["personal"] / mean["alone"] - 1
        print(f"{name}: {mean.round(4).to_dict()}; own weights against alone {change:+.2%}")
        print(f"  verdicts over {SEEDS[name]} seeds: {dict(verdicts)}", flush=True)


if __name__ == "__main__":
    main()
