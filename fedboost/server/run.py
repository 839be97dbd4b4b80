"""A whole run on the server, on any grid: its folder, its stages and its results."""

import time
from contextlib import nullcontext
from dataclasses import replace

from flwr.serverapp import Grid

from fedboost.base.errors import FedBoostError
from fedboost.base.log import log
from fedboost.base.migrations import as_begun
from fedboost.runs.folder import RunFolder
from fedboost.runs.result import Run, write_results
from fedboost.server.summarise import finished_run
from fedboost.strategies.boost import FedBoost, given_pool, whole_run_context
from fedboost.strategies.stages.context import RunOptions
from fedboost.strategies.stages.resuming import Resumption
from fedboost.strategies.stages.sequence import STAGES, go_through
from fedboost.strategies.stages.state import Progress


def run_on_grid(
    strategy: FedBoost, grid: Grid, options: RunOptions, progress: Progress | None = None
) -> Run:
    """Take a strategy through all stages, and write the run's folder if it has one."""
    started = time.monotonic()
    is_private = strategy.settings.mode.spends_epsilon
    if is_private and options.running.prune_tolerance is not None:
        raise FedBoostError("prune-tolerance needs exact losses; under epsilon, use keep")
    folder = None if options.out is None else RunFolder(options.out)
    with folder.claimed(options.overwrite, options.resume) if folder else nullcontext():
        former = None
        if folder and options.resume and folder.resumable:
            former = Resumption(folder, options.settings, given_pool(strategy))
            begun = as_begun(folder.beginning().settings, options.settings)
            options = replace(options, settings=begun)
        if folder and options.resume and is_private and folder.finished:
            log.info("The run has finished, and its ε is spent.")
            return Run.load(folder.path)

        if strategy.settings.mode.client_terms:
            if options.dropout:
                raise FedBoostError("dropout follows the seed, which would show who is in a cohort")
            options = replace(options, notes=(), warnings=())  # they were read from the rows

        context = whole_run_context(strategy, grid, options)
        context.folder = folder
        context.former = former
        context.progress = progress
        go_through(STAGES, context)

        run = finished_run(context, seconds=time.monotonic() - started)
        if folder:
            folder.reopen(options.settings)
            write_results(run, folder.path)
        return run
