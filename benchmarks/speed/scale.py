"""Cost against population, pool and rounds: `python -m benchmarks.speed.scale`."""

import argparse
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.speed.measure import print_header, print_machine, print_row, run_trial
from benchmarks.speed.work import Work

PICTURE = Path("cost-by-population.png")
POPULATIONS = {
    "local": (1_000, 10_000, 100_000, 10_000_000),
    "ray": (10_000, 10_000_000),
}
SMALL = Work(clients=100, rows=20, models="small", predictors=100, rounds=200, untimed=1)


def population(folder):
    """Whole runs with the default settings: a ledger where it fits, and a final evaluation.

    Beyond 2,000 clients no score is kept, so every update is a first meeting.
    """
    print_header(
        *("engine", "clients", "ms a round", "first round ends, s", "whole run, s"),
        *("peak memory, MB", "bytes down, up a round"),
    )
    trials = {}
    for engine, counts in POPULATIONS.items():
        for count in counts:
            work = replace(SMALL, clients=count, ledger=True, evaluation_clients=100)
            trial = trials[engine, count] = run_trial(engine, work, folder)
            print_row(
                *(engine, f"{count:,}", f"{1e3 * trial.round_seconds:.0f}", f"{trial.ends[0]:.1f}"),
                *(f"{trial.usage.seconds:.0f}", f"{trial.usage.memory / 1e6:,.0f}"),
                f"{trial.result['bytes_down']:,.0f}, {trial.result['bytes_up']:,.0f}",
            )
    draw_population(trials)


def draw_population(trials):
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(10, 3.2), layout="constrained")
    panels = {
        "A round of 100 clients (ms)": lambda trial: 1e3 * trial.round_seconds,
        "Launch to end of round 1 (s)": lambda trial: trial.ends[0],
        "Peak memory, all processes (MB)": lambda trial: trial.usage.memory / 1e6,
    }
    for axes, (title, value) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for (engine, counts), marker in zip(POPULATIONS.items(), "os", strict=True):
            values = [value(trials[engine, count]) for count in counts]
            axes.plot(counts, values, marker=marker, label=engine)
        axes.set(xscale="log", xlabel="Clients in the population")
        axes.set_ylim(0, 1.15 * max(map(value, trials.values())))
        axes.set_title(title, fontsize=11)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.minorticks_off()
        axes.grid(axis="y", alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(title="engine", frameon=False, loc="lower right")
    figure.savefig(PICTURE, dpi=110)


def pool(folder):
    """Predictors of one size, so that bytes compare. A ledger costs cohort × pool a round."""
    print_header("case", "predictors", "ms a round", "ratio", "bytes down, up a round")
    planes = replace(SMALL, models="planes")
    cases = {
        "warm": replace(planes, rounds=200, untimed=100),
        "warm, with a ledger": replace(planes, rounds=150, untimed=100, ledger=True),
        "cold": replace(planes, clients=20_000, rounds=30, untimed=10),
    }
    for name, work in cases.items():
        smallest = None
        for predictors in (1_000, 10_000):
            trial = run_trial("local", replace(work, predictors=predictors), folder)
            smallest = smallest or trial.round_seconds
            print_row(
                *(name, f"{predictors:,}", f"{1e3 * trial.round_seconds:.1f}"),
                f"{trial.round_seconds / smallest:.2f}",
                f"{trial.result['bytes_down']:,.0f}, {trial.result['bytes_up']:,.0f}",
            )


def rounds(folder):
    """Resident memory after rounds 500 and 5,000, with the history that has piled up between."""
    print_header("clients", "MB at round 500", "MB at round 5,000", "MB of history between")
    for count in (100, 1_000_000):
        work = Work(count, 20, "planes", 20, rounds=5_000, untimed=500, cohort=10, budget=8)
        trial = run_trial("local", work, folder)
        history = trial.result["history_bytes"] * (1 - work.untimed / work.rounds)
        print_row(f"{count:,}", *(f"{size / 1e6:.1f}" for size in (*trial.resident, history)))


def server(folder):
    """The server's own part of an update: drawing, addressing, checking and stepping."""
    print_header("cohort", "server's µs an update")
    for cohort, count in ((100, 31), (10_000, 3)):
        work = Work(100_000, 20, "planes", 100, rounds=count, untimed=1, cohort=cohort)
        seconds = run_trial("local", work, folder).result["server_seconds"][work.untimed :]
        print_row(f"{cohort:,}", f"{1e6 * statistics.mean(seconds) / cohort:.0f}")


def main():
    parts = {part.__name__: part for part in (population, pool, rounds, server)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    names = parser.parse_args().parts
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
