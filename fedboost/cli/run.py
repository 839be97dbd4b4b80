"""`fedboost run` and `fedboost demo`: notes and a progress bar, then the result."""

from pathlib import Path
from typing import Any

from fedboost.cli.progress import progress_bar
from fedboost.report.terminal import print_summary
from fedboost.runs.result import records_of
from fedboost.server.experiment import resolve
from fedboost.sims.simulation import run_experiment


def run_and_show(file: Path | None, flags: dict[str, Any]) -> None:
    experiment = resolve(file, flags)
    with progress_bar() as bar:
        task = bar.add_task("Setting up", total=None)

        def advance(done: int) -> None:
            stage = "Rounds" if done < experiment.rounds else "Evaluating"
            bar.update(task, description=stage, completed=done, total=experiment.rounds)

        run = run_experiment(experiment, advance)
    print_summary(records_of(run)[0], experiment.out)
