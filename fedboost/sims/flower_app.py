"""The ServerApp and ClientApp that Flower's simulation runtime runs.

Under engines `flower` and `sites` they play the launcher's job. Under a bare `flwr run` they play
the experiment file that the run config names, or else the demo.
"""

import json
import logging
import os
import shutil
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedboost.base.config import Experiment
from fedboost.base.errors import FedBoostError
from fedboost.base.log import log
from fedboost.base.run_files import STORES
from fedboost.client.disk import DiskStore
from fedboost.client.handlers import serving
from fedboost.data.client_data import ClientData, as_client
from fedboost.data.holdout import hold_out
from fedboost.protocol.messages import Parcel
from fedboost.protocol.site.shelf import SimulatedShelf
from fedboost.protocol.site.view import Site
from fedboost.runs.report.terminal import print_summary
from fedboost.runs.result import records_of
from fedboost.server.choice import as_stored
from fedboost.server.experiment import resolve
from fedboost.server.preparation import options_for, strategy_for
from fedboost.server.run import run_on_grid
from fedboost.sims import demo
from fedboost.sims.launch import EVENTS, JOB, Job
from fedboost.sims.population import SimulatedClients
from fedboost.sims.simulation import backbones_of, previewed, simulated_clients
from fedboost.sims.supervisor import SCRATCH_VARIABLE
from fedboost.strategies.stages.state import JOINT

DEMO_ROUNDS = 50  # Flower's runtime does a few rounds a second

server = ServerApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    log.setLevel(logging.INFO)
    if SCRATCH_VARIABLE in os.environ:
        _play_job(_job(), grid)
        return
    log.addHandler(logging.StreamHandler())
    experiment = as_stored(_experiment(context))
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    if experiment.loader != demo.SETTINGS["loader"]:  # its clients depend on the number of nodes
        experiment, notes, warnings = previewed(experiment, *simulated_clients(experiment))
    options = options_for(experiment, notes, warnings)

    def tell_round(stage: str, done: int) -> None:
        if done and stage == JOINT:
            log.info("[JOINT ROUND %d]", done)
        elif done:
            log.info("[ROUND %d/%d]", done, experiment.rounds)

    run = run_on_grid(strategy_for(experiment), grid, options, tell_round)
    shutil.rmtree(experiment.out / STORES, ignore_errors=True)
    print_summary(records_of(run)[0], experiment.out.absolute())


def _play_job(job: Job, grid: Grid) -> None:
    """Run the launcher's job, and tell the launcher of it in lines of JSON."""
    with Path(os.environ[SCRATCH_VARIABLE], EVENTS).open("a", buffering=1) as events:

        def tell(**event: Any) -> None:
            events.write(json.dumps(event) + "\n")

        class EventWriter(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                tell(log=record.getMessage(), level=record.levelno)

        tell(started=True)
        log.addHandler(EventWriter())
        try:
            run_on_grid(
                job.strategy, grid, job.options, lambda stage, done: tell(stage=stage, round=done)
            )
        except Exception as error:
            tell(error=str(error) if isinstance(error, FedBoostError | OSError) else repr(error))
            raise
        tell(finished=True)


@cache
def _job() -> Job:
    job: Job = cloudpickle.loads(Path(os.environ[SCRATCH_VARIABLE], JOB).read_bytes())
    job.simulated.install()
    return job


def _experiment(context: Context) -> Experiment:
    file = context.run_config.get("experiment")
    out = context.run_config.get("out")
    flags: dict[str, Any] = {"out": out or f"runs/flower-{context.run_id}", "engine": "flower"}
    if file:
        return resolve(Path(str(file)), flags)
    return resolve(None, flags | demo.SETTINGS | {"rounds": DEMO_ROUNDS})


@cache
def _store(experiment: Experiment | None, nodes: int) -> DiskStore:
    """Return the store of the simulated nodes.

    A simulated node knows only its partition, so its rows and its folder follow from that.
    """
    if experiment is None:
        simulated = _job().simulated
    elif experiment.loader == demo.SETTINGS["loader"]:  # the demo suits any number of nodes
        simulated = SimulatedClients(
            {
                name: hold_out(as_client(name, rows), experiment.test_fraction, experiment.seed)
                for name, rows in demo.clients(nodes).items()
            }
        )
    else:
        simulated = simulated_clients(experiment)[0]
    if len(simulated.clients) != nodes:
        raise FedBoostError(
            f"the data has {len(simulated.clients)} clients; set num-supernodes to that"
        )
    names = sorted(simulated.clients)
    folder = _job().stores if experiment is None else experiment.out / STORES

    def load(context: Context) -> ClientData:
        return simulated.clients[names[int(context.node_config["partition-id"])]]

    shelf = SimulatedShelf(simulated.backbones if experiment is None else backbones_of(experiment))
    return DiskStore(load, simulated.models, folder, simulated_shelf=shelf)


def open_site(context: Context, parcel: Parcel) -> Site:
    """Open the site that a message is for.

    Ray sends the app with every message, but this function by its name, so a worker keeps its
    scores.
    """
    experiment = None if SCRATCH_VARIABLE in os.environ else _experiment(context)
    return _store(experiment, int(context.node_config["num-partitions"])).open(context, parcel)


client = serving(open_site)
