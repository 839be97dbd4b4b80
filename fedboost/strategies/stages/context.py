"""What the stages of a run are given, and what each leaves for the next."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flwr.serverapp import Grid

from fedboost.base.config import Learning, Running
from fedboost.models.pool import Pool
from fedboost.runs.folder import Beginning, RunFolder
from fedboost.runs.validation import Validation
from fedboost.strategies.federation.federation import Federation
from fedboost.strategies.federation.roll_call import Roll
from fedboost.strategies.stages.evaluation import Evaluation
from fedboost.strategies.stages.inheritance import Earlier
from fedboost.strategies.stages.resuming import Resumption, pool_digest
from fedboost.strategies.stages.state import Progress, RunState
from fedboost.strategies.stages.weighing import Weighing


@dataclass(frozen=True)
class RunOptions:
    """All that a run needs beside its strategy and its grid."""

    running: Running
    settings: dict[str, Any]  # the whole experiment, as its TOML file has it
    out: Path | None = None
    overwrite: bool = False
    resume: bool = False
    start_from: Path | None = None
    dropout: float = 0.0
    notes: Sequence[str] = ()  # on the data, which the user has been told already
    warnings: Sequence[str] = ()  # likewise


@dataclass
class RunContext:
    """One pass through the stages."""

    grid: Grid
    settings: Learning
    given: Pool
    by_domain: bool  # whether the strategy is AFLBoost
    options: RunOptions
    hold_rounds: Callable[[Weighing], None]  # the strategy's loop over its rounds
    # `Strategy.start` wants only test metrics, and returns the weights even if it gets none.
    wants_report: bool = False
    folder: RunFolder | None = None
    former: Resumption | None = None  # the run in that folder, if it is being resumed
    progress: Progress | None = None

    # The stages fill these in, in this order.
    earlier: Earlier | None = field(init=False, default=None)  # the run that this starts from
    federation: Federation = field(init=False)
    roll: Roll = field(init=False)
    run: RunState = field(init=False)
    validation: Validation | None = field(init=False, default=None)
    weighing: Weighing = field(init=False)
    evaluation: Evaluation = field(init=False)

    @property
    def beginning(self) -> Beginning:
        """What `setup.json` holds."""
        given = pool_digest(self.given)
        return Beginning(
            format=2, settings=self.options.settings, given=given, setup=self.run.setup
        )

    def take_folder(self, departed: Collection[str]) -> None:
        """Replace what is in the run's folder, and begin to write checkpoints there.

        A stage calls this once nothing can be refused any more, so that a refusal loses nothing.
        """
        if self.former:
            self.former.refuse_absences(self.roll, departed)
        elif self.folder and not self.run.folder:
            self.folder.begin(self.beginning, self.run.pool)
        self.run.folder = self.folder
        self.run.checkpoint()
