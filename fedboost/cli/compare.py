"""`fedboost compare`: the product's methods and the baselines, on the same split."""

from pathlib import Path
from typing import Any

import click

from fedboost.base.config import Experiment
from fedboost.cli.options import PATH, flags, given
from fedboost.studies.compare.settings import FIXED, comparable


@click.command()
@click.argument("experiment", type=PATH, required=False)
@click.option(
    "--seeds", type=click.IntRange(1), default=3, help="How many, from --seed on. Default: 3."
)
@click.option("--out", type=PATH, default="comparison", help="Folder. Default: comparison.")
@click.option("--overwrite", is_flag=True, help="Replace a comparison that is in the folder.")
@flags(Experiment, without=FIXED)
def compare(experiment: Path | None, seeds: int, out: Path, overwrite: bool, **values: Any) -> None:
    """Set the methods against baselines, on one split and with one count of bytes."""
    from fedboost.cli.progress import progress_bar
    from fedboost.runs.report.console import show
    from fedboost.studies.compare import write_up
    from fedboost.studies.compare.contenders import run_comparison
    from fedboost.studies.output import quiet_log, refuse_if_taken

    settings = comparable(experiment, given(values), out)
    refuse_if_taken(out, (write_up.RESULTS, write_up.CURVES), overwrite)
    with quiet_log(), progress_bar() as bar:
        task = bar.add_task("Starting", total=seeds)

        def announce(seed: int, doing: str) -> None:
            bar.update(task, description=f"Seed {seed}: {doing}", completed=seed - settings.seed)

        comparison = run_comparison(settings, seeds, announce)
    write_up.write_comparison(comparison, settings)
    show([write_up.table(comparison), *write_up.verdict(comparison), f"Folder: {out}"])
