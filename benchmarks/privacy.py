"""What privacy costs: python -m benchmarks.privacy DATA_FOLDER --parts cost quality weights

cost     A whole joint run with --secure, against one without.
quality  The private joint model at each ε, beside staying alone. --plot FILE draws it.
weights  The gap that private weights leave, on the pools of `benchmarks.gap`.

Schemas are drafted from the rows, and stand in for public ones. Test figures are the true ones,
which only a simulation has; the runs pay for their own noisy figures too.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w
from matplotlib.figure import Figure
from sklearn.metrics import r2_score, roc_auc_score

from benchmarks.joint import TABLES, settings_of, traffic
from benchmarks.rows import FEDBOOST
from benchmarks.speed.measure import measured, print_header, print_machine, print_row
from benchmarks.tasks import TASKS
from fedboost import FedBoost, Run, simulate
from fedboost.data.client_rows import ClientRows
from fedboost.runs.report.numbers import number
from fedboost.server.experiment import resolve
from fedboost.sims.simulation import run_experiment, simulated_clients
from fedboost.studies.central import optimum
from fedboost.studies.output import quiet_log

EPSILONS = [0.1, 0.5, 1, 4]
NAMES = {"adult": "Adult", "flights": "Flights", "beijing": "Beijing", "hospitals": "Hospitals"}
SEEDS = {"adult": 5, "flights": 3, "beijing": 3, "hospitals": 10}


def flags_of(settings):
    return [word for key, value in settings.items() for word in (f"--{key}", str(value))]


def cost(arguments, scratch):
    print_header("table", "same models", "test loss", "seconds", "MB a site")
    for name in ("hospitals", "adult"):
        line = [
            *FEDBOOST,
            "run",
            "--joint",
            "--overwrite",
            *flags_of(settings_of(name, arguments.data)),
        ]
        times = {"--no-secure": [], "--secure": []}
        for flag in [*times] * 3:
            times[flag].append(measured([*line, flag, "--out", scratch / flag]).seconds)
        runs = [Run.load(scratch / flag) for flag in times]
        bodies = [[each.payload.partition(b"\n")[2] for each in run.pool.packed] for run in runs]
        pairs = (
            [run.summary["test"]["ensemble"]["loss"] for run in runs],
            map(statistics.median, times.values()),
            [traffic(run.summary)[1] for run in runs],
        )
        cells = (f"{plain:.4g} to {secure:.4g} (×{secure / plain:.4g})" for plain, secure in pairs)
        print_row(name, bodies[0] == bodies[1], *cells)


def one_run(settings):
    with quiet_log():
        run = run_experiment(experiment := resolve(None, settings))
    test = [ClientRows.test(each) for each in simulated_clients(experiment)[0].clients.values()]
    X, y, model = pd.concat([t.X for t in test]), np.concatenate([t.y for t in test]), run.ensemble
    if model.schema.labels:
        score = roc_auc_score(y == model.classes_[1], model.predict_proba(X)[:, 1])
    else:
        score = r2_score(y, model.predict(X))
    sites = pd.DataFrame(run.summary["sites"]).dropna(subset="alone")
    losses = sites[["shared", "personal", "alone"]]
    return {"score": score, **losses.apply(np.average, weights=sites["test_rows"])}


def quality(arguments, scratch):
    print_header("table", "ε", "AUC, or R²", "range over seeds", "shared loss", "own", "alone")
    found = {}
    for name in arguments.tables:
        settings, schema = settings_of(name, arguments.data), scratch / f"{name}.toml"
        if name == "adult":  # all 14 columns, as in the published figures
            del settings["client"]
            settings |= {"partition": "iid", "clients": 10}
        measured([*FEDBOOST, "check", *flags_of(settings), "--write-schema", schema])
        settings |= {"schema": schema, "joint": True, "out": scratch / "run", "overwrite": True}
        for epsilon in arguments.epsilons:
            seeds = range(arguments.seeds or SEEDS[name])
            runs = pd.DataFrame(one_run(settings | {"epsilon": epsilon, "seed": s}) for s in seeds)
            mean = found[name, epsilon] = runs.mean()
            spread = f"{runs['score'].min():.3f} to {runs['score'].max():.3f}"
            print_row(name, epsilon, f"{mean['score']:.4f}", spread, *map(number, mean.iloc[1:]))
    if arguments.plot:
        draw(pd.DataFrame(found).T, arguments.plot)


def draw(figures, path):
    names = figures.index.unique(0)
    figure = Figure(figsize=(2.6 * len(names), 3), layout="constrained")
    for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        own = figures.loc[name]
        axes.plot(own["shared"], "o-", label="The private shared model")
        axes.plot(own["personal"], "s-", label="Each site's own model, built on it")
        axes.plot(own["alone"], "--", color="grey", label="Each site alone")
        loss = "squared error" if TABLES[name]["target"] == "PM2.5" else "log loss"
        axes.set(title=NAMES[name], xscale="log", xlabel="ε", ylabel=f"Test {loss}")
        axes.set_xticks(own.index, [f"{epsilon:g}" for epsilon in own.index])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(path, dpi=110)


def weights(arguments, scratch):
    print_header("pool", "ε", "gap left", "range over seeds")
    for name in ("adult", "parkinsons"):
        gaps = {1: [], 8: []}
        for seed in range(arguments.seeds or 3):
            task = TASKS[name](arguments.data, np.random.default_rng(seed))
            width = next(iter(task.clients.values()))[0].shape[1]
            columns = {f"x{at}": {"range": [-1000, 1000]} for at in range(width)}
            target = {"labels": [0, 1]} if name == "adult" else {"range": [0, 60]}
            schema = scratch / "schema.toml"
            schema.write_text(tomli_w.dumps({"format": 1, "target": target, "columns": columns}))
            best = optimum(task.pooled).loss
            uniform = task.pooled.objective(np.full(len(task.pool), 1 / len(task.pool)))
            for epsilon, found in gaps.items():
                strategy = FedBoost(task.pool, epsilon=epsilon, schema=schema)
                with quiet_log():
                    run = simulate(strategy, task.clients, evaluation_clients=0)
                found.append((task.pooled.objective(run.weights) - best) / (uniform - best))
        for epsilon, found in gaps.items():
            print_row(
                name, epsilon, f"{np.mean(found):.3f}", f"{min(found):.3f} to {max(found):.3f}"
            )


def main():
    parts = {part.__name__: part for part in (cost, quality, weights)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="see docs/reference/measurements.md")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--tables", nargs="+", choices=NAMES, default=list(NAMES))
    parser.add_argument("--epsilons", nargs="+", type=float, default=EPSILONS)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    arguments.data = arguments.data.absolute()
    print_machine()
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](arguments, Path(scratch))


if __name__ == "__main__":
    main()
