"""Joint models on awkward tables: python -m benchmarks.awkward [--data DATA_FOLDER]

tables  On generated tables, how far the shared model gets from the trivial baseline, which is the
        mean or the labels' shares, towards tuned LightGBM on pooled rows.
alike   On ten random parts of a public table, sites' own models against the shared one.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.awkward_tables import TABLES
from benchmarks.joint import loss_of, settings_of
from benchmarks.speed.measure import print_header, print_row
from fedboost import ClientData, FedBoost, simulate
from fedboost.data.client_rows import ClientRows
from fedboost.data.inputs import conform
from fedboost.runs.report.numbers import number
from fedboost.server.experiment import resolve
from fedboost.sims.simulation import run_experiment
from fedboost.studies.compare.boosters import CodedRows
from fedboost.studies.compare.pooled import tuned_lightgbm
from fedboost.studies.output import quiet_log

SITES, TEST_ROWS, PARTS = 3, 5000, 10
ALIKE_SEEDS = {"hospitals": 20, "adult": 3}


def one_table(name, seed):
    """The test losses of the trivial baseline, LightGBM and the shared model, and its rounds."""
    draw, rows = TABLES[name]
    X, y = draw(np.random.default_rng(seed), rows + TEST_ROWS)
    y = np.asarray(y)
    sites = [ClientData(f"s{at}", X[at:rows:SITES], y[at:rows:SITES]) for at in range(SITES)]
    task = "regression" if y.dtype.kind == "f" else "classification"
    with quiet_log():
        strategy = FedBoost(joint=True, task=task, seed=seed)
        run = simulate(strategy, {site.name: site for site in sites}, evaluation_clients=0)
    schema, new = run.ensemble.schema, ClientData("new", X[rows:], y[rows:])
    table = CodedRows(schema, [ClientRows.training(site) for site in sites])
    test = conform(ClientRows.training(new), schema)
    if schema.labels:
        shares = np.bincount(table.rows.y) / rows
        # As LightGBM does for two labels, give only the second one's share.
        trivial = np.tile(shares[1:] if len(shares) == 2 else shares, (TEST_ROWS, 1))
        shared = -np.log(schema.family.scores(run.ensemble.predict_proba(new.X), test.y)).mean()
    else:
        trivial = np.zeros(TEST_ROWS)  # the table's targets are standardised
        shared = np.mean((run.ensemble.predict(new.X) - test.y) ** 2)
    pooled = tuned_lightgbm(table, seed).predict(table.coded(test))
    rivals = [loss_of(each, table, test) for each in (trivial, pooled)]
    return *rivals, shared, run.summary["joint"]["rounds"]


def tables(words, seeds):
    print_header("table", "rows", "trivial", "pooled LightGBM", "shared", "of the way", "rounds")
    for name, (_, rows) in TABLES.items():
        if not words or any(word in name for word in words):
            *losses, rounds = np.mean([one_table(name, seed) for seed in range(seeds)], axis=0)
            trivial, pooled, shared = losses
            closed = (trivial - shared) / (trivial - pooled)
            print_row(name, f"{rows:,}", *map(number, losses), f"{closed:.1%}", f"{rounds:.0f}")


def in_random_parts(settings, seed):
    """The test losses of the shared model and of the sites' own."""
    with tempfile.TemporaryDirectory() as scratch, quiet_log():
        chosen = {"partition": "iid", "clients": PARTS, "joint": True, "seed": seed, "out": scratch}
        settings = {key: value for key, value in settings.items() if key != "client"}
        summary = run_experiment(resolve(None, settings | chosen)).summary
    sites = pd.DataFrame(summary["sites"])
    own = np.average(sites["personal"], weights=sites["test_rows"])
    return summary["test"]["ensemble"]["loss"], own


def alike(data):
    print_header("in ten random parts", "seeds", "shared", "sites' own models", "against shared")
    for name, seeds in ALIKE_SEEDS.items():
        losses = [in_random_parts(settings_of(name, data), seed) for seed in range(seeds)]
        shared, own = np.mean(losses, axis=0)
        print_row(name, seeds, number(shared), number(own), f"{own / shared - 1:+.1%}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, help="see docs/reference/measurements.md")
    parser.add_argument("--tables", nargs="+", help="only those with one of these in their name")
    parser.add_argument("--seeds", type=int, default=1, help="for each generated table")
    arguments = parser.parse_args()
    if arguments.data:
        alike(arguments.data.absolute())
    else:
        tables(arguments.tables, arguments.seeds)


if __name__ == "__main__":
    main()
