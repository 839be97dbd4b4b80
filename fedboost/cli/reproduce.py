"""`fedboost reproduce`: the paper's experiments, and whether its claims held."""

from pathlib import Path
from typing import Any

import click

from fedboost.base.config import Experiment, Reading
from fedboost.cli.options import PATH, flags, given

_NAMES_THE_TEXT = {"data", "text", "client", "pool", *Reading.model_fields}
_NAMES_THE_TEXT -= {"decimal", "dates", "categorical", "map"}


@click.command()
@click.argument("experiments", nargs=-1)
@click.option("--out", type=PATH, default="reproduction", help="Folder. Default: reproduction.")
@click.option("--quick", is_flag=True, help="Run fewer rounds and seeds, for a first look.")
@click.option("--overwrite", is_flag=True, help="Replace results that are in the folder.")
@flags(Experiment, without=Experiment.model_fields.keys() - _NAMES_THE_TEXT)
def reproduce(
    experiments: tuple[str, ...], out: Path, quick: bool, overwrite: bool, **values: Any
) -> None:
    """Run the paper's experiments, and say whether its claims held.

    EXPERIMENTS are appendix-d, theorems, lemmas and language, or edited copies of their TOML
    files. The default is all; language runs only if --data and --text name a text table.
    """
    from fedboost.cli.progress import progress_bar
    from fedboost.runs.report.console import show
    from fedboost.studies.output import quiet_log, refuse_if_taken
    from fedboost.studies.reproduce import programme

    source = given(values)
    plans = programme.plans_for(experiments, source, quick)
    files = [programme.CLAIMS, *(name for plan in plans for name in plan.files)]
    refuse_if_taken(out, files, overwrite, inputs=map(Path, experiments))
    done: list[programme.Done] = []
    for plan in plans:
        with quiet_log(), progress_bar() as bar:
            bar.add_task(f"Running {plan.name}", total=len(plans), completed=len(done))
            findings = plan.run(source)
        show([findings.title, findings.table, *map(str, findings.claims), plan.provenance, ""])
        done.append((plan, findings))
        programme.write_up(done, out)
    skipped = [] if experiments or source else ["For language modelling, give --data and --text."]
    show([programme.tally(done), *skipped, f"Folder: {out}"])
