"""`fedboost sweep`: a run for every combination of some settings' values."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from fedboost.base.config import Experiment
from fedboost.base.errors import FedBoostError
from fedboost.cli.options import PATH, Command, flags, given

_AXES = {
    "strategy": "fedboost,aflboost",
    "method": "adaptive,exact",
    "budget": "8,32,2MB",
    "seed": "0,1,2",
}


def _axis(name: str) -> Callable[[Command], Command]:
    text = f"Values to try, as in {_AXES[name]}. Repeatable."
    return click.option(f"--{name}", multiple=True, metavar="LIST", help=text)


@click.command()
@click.argument("experiment", type=PATH, required=False)
@_axis("strategy")
@_axis("method")
@_axis("budget")
@_axis("seed")
@click.option(
    "--vary", multiple=True, metavar="KEY=LIST", help="Any other setting, as in cache=0,all."
)
@click.option("--out", type=PATH, default="sweep", help="Folder. Default: sweep.")
@click.option("--overwrite", is_flag=True, help="Discard the folder's runs, and start again.")
@flags(Experiment, without={*_AXES, "engine", "sites", "out", "overwrite", "resume"})
def sweep(experiment: Path | None, out: Path, overwrite: bool, **values: Any) -> None:
    """Run every combination, in parallel on Ray. The same command carries on where it stopped."""
    from fedboost.cli.progress import progress_bar
    from fedboost.runs.report.console import show
    from fedboost.runs.report.overlay import results
    from fedboost.runs.report.record import StoredRun
    from fedboost.studies.sweep import TABLE, Sweep

    axes = {
        axis: [value.strip() for typed in values.pop(axis) for value in typed.split(",")]
        for axis in _AXES
    }
    for typed in values.pop("vary"):
        key, sign, listed = typed.partition("=")
        tried = [value.strip() for value in listed.split(",")]
        if not (sign and all(tried)):
            raise FedBoostError(f"--vary takes KEY=LIST, as in cache=0,all, not {typed!r}")
        axes.setdefault(key.strip().lstrip("-").replace("_", "-"), []).extend(tried)
    grid = Sweep.of(experiment, given(values), axes, out)
    with progress_bar() as bar:
        task = bar.add_task("Runs", total=len(grid.runs))
        try:
            table = grid.carry_out(overwrite, lambda done: bar.update(task, completed=done))
        except KeyboardInterrupt:
            click.echo("Interrupted. The same command carries on, less any --overwrite.", err=True)
            raise SystemExit(130) from None
    failed = table[table["error"] != ""]
    finished = [StoredRun.load(out / folder) for folder in table.drop(failed.index)["folder"]]
    if finished:
        show([results(finished)])
    show([f"Table: {out / TABLE}"])
    if len(failed):
        folder, error = failed[["folder", "error"]].iloc[0]
        raise FedBoostError(f"{len(failed):,} of {len(table):,} runs failed. {folder}: {error}")
