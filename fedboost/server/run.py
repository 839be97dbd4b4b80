"""A whole run on the server, on any grid, from top to bottom."""

import time
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flwr.app import ArrayRecord
from flwr.serverapp import Grid

from fedboost.base.config import Running, as_begun
from fedboost.base.errors import FedBoostError
from fedboost.base.log import log
from fedboost.models.pool import Pool
from fedboost.runs.folder import Beginning, RunFolder
from fedboost.runs.result import Run, write_results
from fedboost.server.summarise import finished_run
from fedboost.strategies.boost import FedBoost, given_pool, hand_over
from fedboost.strategies.federation.federation import Federation
from fedboost.strategies.federation.roll_call import Roster, call_roll
from fedboost.strategies.federation.secure import SecureFederation, federation_for
from fedboost.strategies.stages.agreement import announce, task_of
from fedboost.strategies.stages.evaluation import check_budget, evaluate
from fedboost.strategies.stages.inheritance import Earlier
from fedboost.strategies.stages.joining import is_due
from fedboost.strategies.stages.opening import open_run
from fedboost.strategies.stages.private_joining import joining_for
from fedboost.strategies.stages.resuming import Resumption, RowsChanged, pool_digest
from fedboost.strategies.stages.secret_agreement import agree_again
from fedboost.strategies.stages.secret_evaluation import evaluate_in_secret
from fedboost.strategies.stages.state import JOINT, WEIGHING, Progress, RunState
from fedboost.strategies.stages.weighing import Weighing, check_cap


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


def run_on_grid(
    strategy: FedBoost, grid: Grid, options: RunOptions, progress: Progress | None = None
) -> Run:
    started, running = time.monotonic(), options.running
    settings, given = strategy.settings, given_pool(strategy)
    folder = None if options.out is None else RunFolder(options.out)
    with folder.claimed(options.overwrite, options.resume) if folder else nullcontext():
        if settings.epsilon and running.prune_tolerance is not None:
            raise FedBoostError("prune-tolerance needs exact losses; under epsilon, use keep")
        former = earlier = None
        if folder and options.resume and folder.resumable:
            former = Resumption(folder, options.settings, given)
            begun = as_begun(folder.beginning().settings, options.settings)
            options = replace(options, settings=begun)
            if settings.epsilon and folder.finished:
                log.info("The run has finished, and its ε is spent.")
                return Run.load(folder.path)
        elif options.start_from:
            earlier = Earlier.load(options.start_from, options.settings)

        # Agree on the schema, and gather the predictors.
        session = former.session if former else None
        federation = federation_for(grid, settings, running.timeout, options.dropout, session)
        task = task_of(settings, given, earlier)
        roster = call_roll(federation, settings, task, former.clients if former else ())
        run = _resumed(former, federation, roster, given) if former else None
        if former and run is None:
            log.warning("The run begins again, since a person's rows now stay together.")
            former = None
            earlier = (
                Earlier.load(options.start_from, options.settings) if options.start_from else None
            )
            federation = federation_for(grid, settings, running.timeout, options.dropout, None)
            roster = call_roll(federation, settings, task, ())
        if run is None:
            run = open_run(federation, roster, settings, given, task, strategy.by_domain, earlier)

        # Only once nothing can be refused does the run replace what is in its folder.
        def begin(departed: Collection[str]) -> None:
            if former:
                former.refuse_absences(roster, departed)
            elif folder and not run.folder:
                folder.begin(beginning, run.pool)
            run.folder = folder
            run.checkpoint()

        beginning = Beginning(
            format=2, settings=options.settings, given=pool_digest(given), setup=run.setup
        )
        run.progress = progress
        announce(settings, run.setup, [*options.notes, *options.warnings])

        # Fit the joint models.
        if is_due(settings, run):
            check_cap(settings.domain_cap, len(run.setup.domains))
            joining = joining_for(federation, run, settings)
            if former:
                log.info("Resuming after joint round %d.", run.joint_rounds)
                begin(joining.departed)
            if progress:
                progress(JOINT, run.joint_rounds)
            joining.survey()
            begin(joining.departed)
            joining.fit()

        weighing = Weighing(federation, run, settings, roster.names, earlier)
        check_budget(weighing, running)
        begin(weighing.departed)
        hand_over(strategy, weighing)
        if former:
            log.info("Resuming after round %d.", len(run.history))
        if progress:
            progress(WEIGHING, len(run.history))

        # Weigh them.
        result = strategy.start(grid, ArrayRecord(), running.rounds, running.timeout)
        run.checkpoint()
        if result.arrays["weights"].numpy().tolist() != weighing.solution().weights.tolist():
            raise FedBoostError(
                f"{type(strategy).__name__} changes the weights that aggregate_train returns, "
                "but a run saves and tests the method's own; call the strategy's start instead"
            )

        # Evaluate, and write.
        evaluation = (evaluate_in_secret if settings.secure else evaluate)(weighing, running)
        seconds = time.monotonic() - started
        finished = finished_run(
            weighing, evaluation, beginning, options.notes, options.warnings, seconds
        )
        if folder:
            folder.reopen(options.settings)
            write_results(finished, folder.path)
        return finished


def _resumed(
    former: Resumption, federation: Federation, roster: Roster, given: Pool
) -> RunState | None:
    """None if it must be done again, because its rows are no longer split as they were."""
    try:
        run = former.state(federation, roster)
        if isinstance(federation, SecureFederation):
            agree_again(federation, [*roster.names], run, given)
    except RowsChanged:
        if former.may_be_split_anew and (
            any(each.grouped for each in roster.descriptions)
            or isinstance(federation, SecureFederation)
        ):
            return None
        raise
    return run
