"""Joint models: python -m benchmarks.joint DATA_FOLDER --parts quality cost rows

quality  Test loss on seven tables, against tuned LightGBM on pooled rows and staying alone.
cost     A whole run on Adult, against XGBoost's own federated training of five models.
rows     A whole run on a generated table, and on ten times its rows.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks import federated_xgboost
from benchmarks.rows import FEDBOOST, write_table
from benchmarks.speed.measure import measured, print_header, print_machine, print_row
from fedboost import Run
from fedboost.data.client_rows import ClientRows
from fedboost.data.inputs import Batch, conform
from fedboost.runs.report.numbers import number
from fedboost.server.experiment import resolve
from fedboost.sims import demo
from fedboost.sims.simulation import run_experiment, simulated_clients
from fedboost.studies.compare.boosters import CodedRows
from fedboost.studies.compare.pooled import tuned_lightgbm
from fedboost.studies.output import quiet_log

TABLES = {
    "hospitals": {"data": "heart", "target": "num>0"},
    "adult": {"data": "adult.csv.gz", "target": "income", "client": "occupation"},
    "flights": {"data": "flights.csv.gz", "target": "late", "client": "carrier"},
    "ames": {"data": "ames.csv.gz", "target": "log_price", "client": "Neighborhood"},
    "beijing": {"data": "beijing.csv.gz", "target": "PM2.5", "client": "station", "drop": "date"},
    "digits": {"loader": demo.SETTINGS["loader"]},
    "parkinsons": {"data": "parkinsons.csv.gz", "target": "total_UPDRS", "client": "subject#"}
    | {"drop": "motor_UPDRS"},
}
SEEDS = dict.fromkeys(TABLES, 3) | {"hospitals": 20}


def settings_of(name, data):
    return {key: data / value if key == "data" else value for key, value in TABLES[name].items()}


def pooled_rows(experiment, schema):
    """The run's own split: its training rows as numbers, each row's site, and its test rows."""
    clients = [client for _, client in sorted(simulated_clients(experiment)[0].clients.items())]
    training = [ClientRows.training(client) for client in clients]
    test = Batch.joined([conform(ClientRows.test(client), schema) for client in clients])
    sites = np.repeat(np.arange(len(clients)), [len(part) for part in training])
    return CodedRows(schema, training), sites, test


def loss_of(predicted, table, test):
    scores = table.scores(predicted, test.y)
    return np.mean(-np.log(scores) if table.labels else (scores - test.y) ** 2)


def traffic(summary):
    """Rounds in all, and a site's mean megabytes both ways, from set-up to evaluation."""
    stages = [summary, summary["joint"]]
    sent = sum(stage["bytes_down"] + stage["bytes_up"] for stage in stages)
    sent += sum(summary["setup_bytes"].values()) + sum(summary["evaluation_bytes"].values())
    return sum(stage["rounds"] for stage in stages), sent / summary["clients"] / 1e6


def one_seed(settings, seed):
    with tempfile.TemporaryDirectory() as scratch, quiet_log():
        experiment = resolve(None, settings | {"joint": True, "seed": seed, "out": scratch})
        run = run_experiment(experiment)
    summary, (table, _, test) = run.summary, pooled_rows(experiment, run.ensemble.schema)
    shared = summary["test"]["ensemble"]
    if shared["rows"] != len(test):
        raise SystemExit(f"the run has {shared['rows']:,} test rows, and LightGBM {len(test):,}")
    predicted = tuned_lightgbm(table, seed).predict(table.coded(test))
    figures = {"pooled": loss_of(predicted, table, test), "shared": shared["loss"]}
    if table.labels > 2:
        figures["pooled accuracy"] = np.mean(predicted.argmax(axis=1) == test.y)
        figures["accuracy"] = shared["accuracy"]
    # Only sites with a model of their own can stay alone.
    sites = pd.DataFrame(summary["sites"]).dropna(subset="alone")
    for key in ("alone", "personal"):
        figures[key] = np.average(sites[key], weights=sites["test_rows"])
    figures["rounds"], figures["megabytes"] = traffic(summary)
    return figures


def quality(arguments):
    print_header(
        *("table", "seeds", "pooled LightGBM", "shared model", "against pooled", "alone"),
        *("sites' own models", "against alone", "rounds", "MB a site"),
    )
    accuracies = []
    for name in arguments.tables:
        settings, seeds = settings_of(name, arguments.data), arguments.seeds or SEEDS[name]
        mean = pd.DataFrame(one_seed(settings, seed) for seed in range(seeds)).mean()
        cells = []
        for rival, ours in (mean[["pooled", "shared"]], mean[["alone", "personal"]]):
            cells += [number(rival), number(ours), f"{ours / rival - 1:+.1%}"]
        print_row(name, seeds, *cells, f"{mean['rounds']:.0f}", f"{mean['megabytes']:.1f}")
        if "accuracy" in mean:
            accuracies.append(
                f"\nAccuracy on {name}: shared model {mean['accuracy']:.1%}, "
                f"pooled LightGBM {mean['pooled accuracy']:.1%}"
            )
    print(*accuracies)


def timed_run(settings, out):
    flags = [word for key, value in settings.items() for word in (f"--{key}", value)]
    return measured([*FEDBOOST, "run", "--joint", *flags, "--out", out]), Run.load(out)


def cost(arguments):
    def report(name, loss, rounds, megabytes, usage):
        used = f"{usage.memory / 1e6:,.0f}", f"{usage.seconds:.1f}"
        print_row(name, number(loss), f"{rounds:,}", f"{megabytes:.1f}", *used)

    print_header("Adult", "test loss", "rounds", "MB a site", "peak memory, MB", "seconds")
    settings, models = settings_of("adult", arguments.data), federated_xgboost.MODELS
    with tempfile.TemporaryDirectory() as scratch:
        usage, run = timed_run(settings, (folder := Path(scratch)) / "run")
        loss = run.summary["test"]["ensemble"]["loss"]
        report("fedboost run --joint", loss, *traffic(run.summary), usage)

        table, sites, test = pooled_rows(resolve(None, settings), run.ensemble.schema)
        rows = {"X": table.X, "y": table.y, "test": table.coded(test), "sites": sites}
        folds = np.random.default_rng(0).integers(models, size=len(sites))
        np.savez(folder / "rows.npz", **rows, folds=folds, categorical=table.categorical)
        peer = [sys.executable, "-m", federated_xgboost.__name__, folder]
        measured([*peer, "--count"])
        counts, usage = json.loads((folder / "counts.json").read_text()), measured(peer)
        loss = loss_of(expit(np.load(folder / "margins.npy")), table, test)
    rounds, megabytes = models * counts["exchanges"], models * (counts["up"] + counts["down"]) / 1e6
    report(f"XGBoost, {models} models", loss, rounds, megabytes, usage)
    print(
        "\nXGBoost is given its rows as arrays, and fedboost reads the file and writes a report. "
        f"XGBoost's rounds and bytes are {models} times those of one model at one site, counted "
        "in a run of their own; the bytes include gRPC's framing."
    )


def rows(arguments):
    print_header("rows", "joint rounds", "kB a site a round", "seconds", "peak memory, MB")
    figures = []
    with tempfile.TemporaryDirectory() as scratch:
        for count in (arguments.rows, 10 * arguments.rows):
            write_table(table := Path(scratch, f"{count}.csv"), count)
            settings = {"data": table, "target": "outcome", "client": "site"}
            usage, run = timed_run(settings, Path(scratch, f"run-{count}"))
            joint, clients = run.summary["joint"], run.summary["clients"]
            sent = (joint["bytes_down"] + joint["bytes_up"]) / joint["rounds"] / clients
            figures.append([usage.seconds, sent])
            used = f"{usage.seconds:.1f}", f"{usage.memory / 1e6:,.0f}"
            print_row(f"{count:,}", joint["rounds"], f"{sent / 1e3:.1f}", *used)
    time, sent = np.divide(figures[1], figures[0])
    print(f"\nTen times the rows: {time:.1f} times the time, {sent:.2f} times the bytes a round")


PARTS = {"quality": quality, "cost": cost, "rows": rows}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="see docs/reference/measurements.md")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--seeds", type=int, help="for each table; 20 for the hospitals, else 3")
    parser.add_argument("--rows", type=int, default=50_000, help="of the smaller generated table")
    arguments = parser.parse_args()
    arguments.data = arguments.data.absolute()
    if "cost" in arguments.parts:
        federated_xgboost.refuse_unless_ready()
    print_machine()
    for part in arguments.parts:
        PARTS[part](arguments)


if __name__ == "__main__":
    main()
