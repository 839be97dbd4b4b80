"""Counts: python -m benchmarks.counts DATA_FOLDER

Test deviance of the shared model, against tuned LightGBM on the same rows in one place, and the
predicted total of the test rows over the observed one. Each is a mean over three splits.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import mean_poisson_deviance

from benchmarks.joint import pooled_rows
from benchmarks.speed.measure import print_header, print_row
from fedboost.server.experiment import resolve
from fedboost.sims.simulation import run_experiment
from fedboost.studies.compare.pooled import tuned_lightgbm
from fedboost.studies.output import quiet_log

TABLES = {
    "stays": {"target": "los", "client": "hospital"},
    "visits-by-year": {"target": "docvis", "person": "id", "partition": "iid", "clients": 5},
}


def one_split(settings, seed):
    with tempfile.TemporaryDirectory() as scratch, quiet_log():
        experiment = resolve(None, settings | {"task": "count", "seed": seed, "out": scratch})
        run = run_experiment(experiment)
    table, _, test = pooled_rows(experiment, run.ensemble.schema)
    pooled = table.scores(tuned_lightgbm(table, seed).predict(table.coded(test)), test.y)
    shared = run.ensemble.predict(test.inputs.X)
    deviances = [mean_poisson_deviance(test.y, each) for each in (pooled, shared)]
    return *deviances, pooled.sum() / test.y.sum(), shared.sum() / test.y.sum()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    print_header("table", "pooled LightGBM", "shared model", "LightGBM's total", "shared total")
    for name, settings in TABLES.items():
        splits = [one_split(settings | {"data": data / f"{name}.csv.gz"}, at) for at in range(3)]
        print_row(name, *(f"{mean:.4f}" for mean in np.mean(splits, axis=0)))
