"""The ServerApp of a real deployment. Its run config holds the experiment, as JSON."""

import json
import logging
import time

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedboost.base.errors import FedBoostError
from fedboost.base.log import log
from fedboost.server.experiment import resolve
from fedboost.server.preparation import options_for, strategy_for
from fedboost.server.run import run_on_grid
from fedboost.strategies.stages.state import JOINT, Progress

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())
    if "settings" not in context.run_config:
        raise FedBoostError("the run config must give the experiment, as JSON, under `settings`")
    experiment = resolve(None, json.loads(str(context.run_config["settings"])))
    run_on_grid(strategy_for(experiment), grid, options_for(experiment), _stopwatch())


def _stopwatch() -> Progress:
    """Return a callback that logs how long the set-up takes, and then each round."""
    started = time.monotonic()
    first = True

    def lap(stage: str, done: int) -> None:
        nonlocal started, first
        now = time.monotonic()
        if first or not done:
            name = "Set-up"
        elif stage == JOINT:
            name = f"Joint round {done}"
        else:
            name = f"Round {done}"
        log.info("%s took %.2f s.", name, now - started)
        started = now
        first = False

    return lap
