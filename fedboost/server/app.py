"""The ServerApp of a real deployment. Its run config holds the experiment, as JSON."""

import json
import logging

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedboost.server.conduct import conduct
from fedboost.server.experiment import orders_for, resolve, strategy_for
from fedboost.strategies.faults import log

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())
    experiment = resolve(None, json.loads(str(context.run_config["settings"])))
    orders = orders_for(experiment)
    conduct(strategy_for(experiment), grid, orders, lambda done: log.info("Round %d done.", done))
