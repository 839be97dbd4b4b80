"""`fedboost run` on a CSV at two sizes, and `fedboost --help`: `python -m benchmarks.rows`."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.speed.measure import measured, print_header, print_machine, print_row, spread

FEDBOOST = [sys.executable, "-m", "fedboost"]
CLIENTS = 20
CHUNK = 10_000


def write_table(path, rows, clients=CLIENTS):
    """Six numbers, two categories, a client and a label; 5% of one column is missing."""
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("site,a,b,c,d,e,f,ward,grade,outcome\n")
        for start in range(0, rows, CHUNK):
            count = min(CHUNK, rows - start)
            sites, wards, grades = (rng.integers(most, size=count) for most in (clients, 5, 12))
            X = rng.normal(size=(count, 6)) + sites[:, None] / clients
            ill = X[:, 0] - X[:, 1] * X[:, 2] + (wards == 0) + rng.logistic(size=count) > 0
            numbers = X.round(4).astype(str)
            numbers[rng.random(count) < 0.05, 3] = ""
            for site, row, ward, grade, label in zip(
                sites, numbers.tolist(), wards, grades, np.where(ill, "ill", "well"), strict=True
            ):
                file.write(f"site-{site},{','.join(row)},ward-{ward},grade-{grade},{label}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000, help="of the smaller table")
    smaller = parser.parse_args().rows
    print_machine()
    seconds = [measured([*FEDBOOST, "--help"]).seconds for _ in range(9)]
    print(f"\nfedboost --help: {spread(seconds, 2)} s")

    print_header("rows", "file, MB", "seconds", "peak memory, MB")
    usages = []
    with tempfile.TemporaryDirectory() as folder:
        for rows in (smaller, 10 * smaller):
            table, out = Path(folder) / f"{rows}.csv", Path(folder) / f"run-{rows}"
            write_table(table, rows)
            columns = ["--target", "outcome", "--client", "site"]
            usages.append(
                usage := measured([*FEDBOOST, "run", "--data", table, *columns, "--out", out])
            )
            size = f"{table.stat().st_size / 1e6:.0f}"
            print_row(f"{rows:,}", size, f"{usage.seconds:.1f}", f"{usage.memory / 1e6:,.0f}")
    small, large = usages
    print(
        f"\nTen times the rows: {large.seconds / small.seconds:.1f} times the time, "
        f"{large.memory / small.memory:.1f} times the memory"
    )


if __name__ == "__main__":
    main()
