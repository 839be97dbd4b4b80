"""What a joint run costs beside pooling the rows: python -m benchmarks.pooling DATA_FOLDER

time   A whole `fedboost run` on Adult, from the file to the report, against LightGBM's five-fold
       cross-validation of the same training rows, which it is handed as arrays.
cores  The wall time of that run, and of one on a generated table, with two threads against one.
sites  A thousand sites on engine ray, whose models must be those of engine local.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.joint import pooled_rows, settings_of
from benchmarks.rows import FEDBOOST, write_table
from benchmarks.speed.measure import measured, print_header, print_machine, print_row, spread
from fedboost import Run
from fedboost.server.experiment import resolve
from fedboost.studies.compare.pooled import cross_validated

REPEATS = 3


def whole_run(settings, out, threads, **environment):
    flags = [str(word) for key, value in settings.items() for word in (f"--{key}", value)]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)} | environment
    return measured([*FEDBOOST, "run", *flags, "--out", out, "--overwrite"], environment)


def processor_time(data, scratch):
    settings, out = settings_of("adult", data), scratch / "run"
    kernels = {"NUMBA_CACHE_DIR": str(scratch / "kernels")}
    first = whole_run(settings, out, 1, **kernels).processor
    table, _, _ = pooled_rows(resolve(None, settings), Run.load(out).ensemble.schema)
    ours, theirs = [], []
    for _ in range(REPEATS):
        ours.append(whole_run(settings, out, 1, **kernels).processor)
        started = time.process_time()
        cross_validated(table, seed=0)
        theirs.append(time.process_time() - started)
    unit = statistics.median(theirs)
    print_header("Adult, on one thread", "processor seconds", "over LightGBM's")
    print_row("LightGBM's cross-validation", spread(theirs, 1), "")
    print_row("a whole run", spread(ours, 1), f"{statistics.median(ours) / unit:.1f}")
    print_row("the first, which compiles the kernels", f"{first:.1f}", f"{first / unit:.1f}")


def cores(data, scratch):
    write_table(scratch / "rows.csv", 500_000)
    generated = {"data": scratch / "rows.csv", "target": "outcome", "client": "site"}
    print_header("table", "seconds on one thread", "on two", "two over one")
    for name, settings in {"Adult": settings_of("adult", data), "500,000 rows": generated}.items():
        repeats = range(REPEATS if name == "Adult" else 1)
        one, two = (
            statistics.median(whole_run(settings, scratch / "run", count).seconds for _ in repeats)
            for count in (1, 2)
        )
        print_row(name, f"{one:.1f}", f"{two:.1f}", f"{two / one:.2f}")


def sites(data, scratch):
    write_table(scratch / "sites.csv", 40_000, clients=1_000)
    settings = {"data": scratch / "sites.csv", "target": "outcome", "client": "site"}
    print_header("1,000 sites", "seconds", "peak memory, MB")
    models = []
    for engine in "local", "ray":
        usage = whole_run(settings | {"engine": engine}, scratch / engine, 2)
        print_row(engine, f"{usage.seconds:.0f}", f"{usage.memory / 1e6:,.0f}")
        run = Run.load(scratch / engine)
        joint = [packed.payload for packed in run.pool.packed]
        models.append((joint, run.weights.tobytes(), run.summary["sites"]))
    if models[0] != models[1]:
        raise SystemExit("the engines gave different models")
    print("\nThe joint models, their weights and every site's test figures are the same.")


if __name__ == "__main__":
    parts = {"time": processor_time, "cores": cores, "sites": sites}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    print_machine()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](arguments.data.absolute(), Path(scratch))
