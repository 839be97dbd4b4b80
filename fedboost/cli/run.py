"""`fedboost run` and `fedboost demo`: notes and a progress bar, then the result."""

from pathlib import Path
from typing import Any

from fedboost.cli.progress import progress_bar
from fedboost.runs.report.terminal import print_summary
from fedboost.runs.result import records_of
from fedboost.server.experiment import resolve
from fedboost.sims.simulation import run_experiment
from fedboost.strategies.stages.state import JOINT


def run_and_show(file: Path | None, flags: dict[str, Any]) -> None:
    """Run an experiment behind a progress bar, and print its summary."""
    experiment = resolve(file, flags)
    with progress_bar() as bar:
        task = bar.add_task("Setting up", total=None)
        joint = bar.add_task("Joint rounds", total=None, visible=False)

        def advance(stage: str, done: int) -> None:
            """Move the stage's bar. That of the joint rounds has no total, since none is known."""
            bar.update(joint, visible=stage == JOINT, completed=done)
            if stage == JOINT:
                bar.update(task, visible=False)
                return
            name = "Rounds" if done < experiment.rounds else "Evaluating"
            bar.update(
                task, visible=True, description=name, completed=done, total=experiment.rounds
            )

        run = run_experiment(experiment, advance)
    print_summary(records_of(run)[0], experiment.out)
