"""The ServerApp and ClientApp that Flower's simulation runtime runs.

Under `--engine flower` they play the launcher's job. Under a bare `flwr run` they play the
experiment file that the run config names, or else the demo.
"""

import json
import logging
import os
import shutil
from functools import cache
from pathlib import Path
from typing import Any

from flwr.app import Context
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from ray import cloudpickle

from fedboost.client.disk import DiskStore
from fedboost.client.handlers import Handlers
from fedboost.config import Experiment
from fedboost.data.client_data import ClientData, as_client
from fedboost.data.holdout import hold_out
from fedboost.errors import FedBoostError
from fedboost.report.terminal import print_summary
from fedboost.server.conduct import conduct
from fedboost.server.experiment import orders_for, resolve, strategy_for
from fedboost.server.result import summary_of
from fedboost.sims import demo
from fedboost.sims.flower_engine import JOB_VARIABLE, STORES, Job
from fedboost.sims.population import Cast
from fedboost.sims.simulation import cast_for
from fedboost.strategies.faults import log

DEMO_ROUNDS = 50  # Flower's runtime does a few rounds a second

server = ServerApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    log.setLevel(logging.INFO)
    if JOB_VARIABLE in os.environ:
        _play_job(_job(), grid)
        return
    log.addHandler(logging.StreamHandler())
    experiment = _experiment(context)
    run = conduct(strategy_for(experiment), grid, orders_for(experiment))
    shutil.rmtree(experiment.out / STORES, ignore_errors=True)
    print_summary(summary_of(run), experiment.out.absolute())


def _play_job(job: Job, grid: Grid) -> None:
    with job.events.open("a", buffering=1) as events:

        def tell(**event: Any) -> None:
            events.write(json.dumps(event) + "\n")

        class Relay(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                tell(log=record.getMessage(), level=record.levelno)

        tell(started=True)
        log.addHandler(Relay())
        try:
            conduct(job.strategy, grid, job.orders, lambda done: tell(round=done))
        except Exception as error:
            tell(error=str(error) if isinstance(error, FedBoostError | OSError) else repr(error))
            raise
        tell(finished=True)


@cache
def _job() -> Job:
    job: Job = cloudpickle.loads(Path(os.environ[JOB_VARIABLE]).read_bytes())
    job.cast.install()
    return job


def _experiment(context: Context) -> Experiment:
    file, out = context.run_config.get("experiment"), context.run_config.get("out")
    flags: dict[str, Any] = {"out": out or f"runs/flower-{context.run_id}", "engine": "flower"}
    if file:
        return resolve(Path(str(file)), flags)
    return resolve(None, flags | demo.SETTINGS | {"rounds": DEMO_ROUNDS})


@cache
def _cast(experiment: Experiment | None, nodes: int) -> tuple[Cast, list[str]]:
    if experiment is None:
        cast = _job().cast
    elif experiment.loader == demo.SETTINGS["loader"]:  # the demo suits any number of nodes
        cast = Cast(
            {
                name: hold_out(as_client(name, rows), experiment.test_fraction, experiment.seed)
                for name, rows in demo.clients(nodes).items()
            }
        )
    else:
        cast = cast_for(experiment)[0]
    if len(cast.clients) != nodes:
        raise FedBoostError(f"the data has {len(cast.clients)} clients; set num-supernodes to that")
    return cast, sorted(cast.clients)


def _cast_of(context: Context) -> tuple[Cast, list[str]]:
    experiment = None if JOB_VARIABLE in os.environ else _experiment(context)
    return _cast(experiment, int(context.node_config["num-partitions"]))


class _Nodes(Handlers):
    """A simulated node knows only its partition, so its rows and its store follow from that."""

    def __init__(self) -> None:
        super().__init__(self._rows, None)
        self.store = DiskStore(self.open_site, self._folder)

    def models_for(self, context: Context) -> Any:
        return _cast_of(context)[0].models

    def _rows(self, context: Context) -> ClientData:
        cast, names = _cast_of(context)
        return cast.clients[names[int(context.node_config["partition-id"])]]

    def _folder(self, context: Context) -> Path:
        stores = _job().stores if JOB_VARIABLE in os.environ else _experiment(context).out / STORES
        return stores / str(context.node_config["partition-id"])

    def __reduce__(self) -> tuple[Any, ...]:
        """Ray sends the app with every message; a worker keeps one, with its scores."""
        return _nodes, ()


@cache
def _nodes() -> _Nodes:
    return _Nodes()


client = _nodes().attach(ClientApp())
