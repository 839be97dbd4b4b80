"""Running a strategy on simulated clients."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedboost.base.config import (
    Engine,
    Experiment,
    Running,
    Simulating,
    anchored,
    checked,
    size_in_bytes,
)
from fedboost.base.errors import FedBoostError
from fedboost.base.garbage import rare_collections
from fedboost.base.log import log
from fedboost.base.offline import stay_offline
from fedboost.base.plugins import import_named
from fedboost.base.run_files import POOL
from fedboost.data.describe import MOST_ASKED
from fedboost.models.large.hub import folder_named
from fedboost.models.pool import Pool
from fedboost.models.pool_folder import read_saved
from fedboost.runs.folder import RunFolder
from fedboost.runs.result import Run
from fedboost.server.choice import as_stored, chosen, is_on_table, rehearsed, rehearsed_strategy
from fedboost.server.experiment import as_toml
from fedboost.server.preparation import options_for, strategy_for
from fedboost.server.run import run_on_grid
from fedboost.sims.grid import LocalGrid, SimulatedGrid
from fedboost.sims.guards import keyring
from fedboost.sims.population import Population, SimulatedClients
from fedboost.sims.tuning import one_thread
from fedboost.strategies.boost import AFLBoost, FedBoost
from fedboost.strategies.stages.agreement import given_text
from fedboost.strategies.stages.context import RunOptions
from fedboost.strategies.stages.state import Progress

if TYPE_CHECKING:
    from fedboost.protocol.site.recipes import Chooser


class _Options(Simulating, Running):
    pass


def simulate(
    strategy: FedBoost,
    clients: Mapping[Any, Any] | Sequence[Any],
    rounds: int = 500,
    engine: Engine = "local",
    *,
    test: Any = None,
    models: "Chooser | None" = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    start_from: str | PathLike[str] | None = None,
    **settings: Any,
) -> Run:
    """Run a strategy on simulated clients.

    Parameters
    ----------
    strategy : FedBoost or AFLBoost
    clients : Mapping or Sequence
        From each client's name to `(X, y)`, `(X, y, domain)` or `ClientData`; in a Sequence, each
        is named by its number. It is read lazily, and no test rows are cut from it.
    rounds : int
        The most rounds. Method `exact` stops as soon as it has proven its result.
    engine : {"local", "ray", "flower", "sites"}
    test : Mapping or tuple, optional
        Test rows by client, or one `(X, y)` for all.
    models : callable, optional
        Takes the task's name and returns the unfitted estimators, by name, that clients fit.
    out : path, optional
        A run folder to write, with checkpoints; `overwrite` and `resume` apply to it.
    start_from : path, optional
        The folder of an earlier run, whose pool and weights are the starting point.
    **settings
        Other running and simulating settings of the reference, such as `keep` or `workers`.
    """
    if not isinstance(strategy, FedBoost):
        raise FedBoostError("the strategy must be a FedBoost or an AFLBoost")
    options = checked(_Options, settings | {"rounds": rounds, "engine": engine})
    # Under epsilon, `person` names the unit that is protected, and each site sees to that itself.
    person = None if strategy.settings.mode.terms else strategy.settings.person
    population = Population(clients, test, person)
    if len(population) > MOST_ASKED and test is not None and not isinstance(test, Mapping):
        raise FedBoostError(f"with over {MOST_ASKED:,} clients, give the test rows by client")
    name = "aflboost" if isinstance(strategy, AFLBoost) else "fedboost"
    if engine == "sites":
        strategy = rehearsed_strategy(strategy, population, Path(out) if out and resume else None)
    run_options = RunOptions(
        running=options,
        settings={"strategy": name} | as_toml(strategy.settings) | as_toml(options),
        out=None if out is None else Path(out).absolute(),
        overwrite=overwrite,
        resume=resume,
        start_from=None if start_from is None else Path(start_from).absolute(),
        dropout=options.dropout,
    )
    return _run(strategy, SimulatedClients(population, models), run_options, options)


def run_experiment(
    experiment: Experiment,
    progress: Progress | None = None,
    unrecorded: Collection[str] = (),
    saved: bool = True,
) -> Run:
    """Do what `fedboost run` does. The `unrecorded` keys name files that will not last."""
    if saved:
        with RunFolder(experiment.out).claimed(experiment.overwrite, experiment.resume):
            pass  # refuse a folder that is taken before reading any data
    experiment = as_stored(experiment)
    strategy_for(experiment)  # and likewise refuse what the settings show
    simulated, notes = simulated_clients(experiment)
    if experiment.engine == "sites":
        experiment = rehearsed(experiment, simulated.clients)
    experiment, notes, warnings = previewed(experiment, simulated, notes)
    strategy = strategy_for(experiment)
    options = options_for(experiment.model_copy(update=dict.fromkeys(unrecorded)), notes, warnings)
    if not saved:
        options = replace(options, out=None)
    return _run(strategy, simulated, options, experiment, progress)


def previewed(
    experiment: Experiment, simulated: SimulatedClients, notes: tuple[str, ...]
) -> tuple[Experiment, tuple[str, ...], tuple[str, ...]]:
    """Log what `fedboost check` finds, and choose the way to learn.

    Return the experiment with that choice, its notes and its warnings.
    """
    from fedboost.data.check import NO_PERSONS, preview

    is_table = is_on_table(experiment) and not _holds_images(experiment, simulated)
    may_look = is_table and not experiment.mode.client_terms
    data = preview(experiment, simulated.clients) if may_look else None
    warnings = data.warnings if data else ()
    persons = data.persons if data else ()
    for warning in warnings:
        log.warning("Warning: %s", warning)
    for note in (*notes, *persons):
        log.info("%s", note)
    notes += tuple(each for each in persons if each != NO_PERSONS)
    return chosen(experiment, data), notes, warnings


def _holds_images(experiment: Experiment, simulated: SimulatedClients) -> bool:
    """Return whether a loader gives a pool images, whose pixels are no columns to remark on."""
    from fedboost.data.client_rows import ClientRows
    from fedboost.data.habits import is_image

    if not (experiment.loader and experiment.pool):
        return False
    return is_image(ClientRows.training(next(iter(simulated.clients.values()))))


def simulated_clients(experiment: Experiment) -> tuple[SimulatedClients, tuple[str, ...]]:
    """Return the experiment's clients, and notes on how they were read."""
    from fedboost.data.sources import open_clients  # `simulate` reads no file

    for plugin in experiment.plugin:
        import_named(plugin)
    earlier = [Pool(read_saved(experiment.start_from / POOL))] if experiment.start_from else []
    source = open_clients(experiment, given_text([*map(Pool.load, experiment.pool), *earlier]))
    models = import_named(experiment.models) if experiment.models else None
    if experiment.models and not callable(models):
        raise FedBoostError(
            f"--models {experiment.models} is not a function; write module:function"
        )
    return SimulatedClients(source.clients, models), source.notes


def _run(
    strategy: FedBoost,
    simulated: SimulatedClients,
    run_options: RunOptions,
    options: Simulating,
    progress: Progress | None = None,
) -> Run:
    if options.ray_address and options.engine != "ray":
        raise FedBoostError(f"ray-address is for engine ray, not {options.engine}")
    if strategy.settings.mode.only_sums and options.engine == "flower":
        raise FedBoostError("engine flower has no secure runs; use engine local, ray or sites")
    if options.engine in ("ray", "flower"):
        need_ray(f"engine {options.engine}", "use engine local")
    simulated = replace(simulated, backbones=backbones_of(options))
    if options.engine in ("flower", "sites"):
        return _launch(strategy, simulated, run_options, options, progress)
    if run_options.running.timeout != Running().timeout:
        log.warning(
            "timeout does not apply to engine %s, which awaits every client.", options.engine
        )
    with ExitStack() as stack:
        if strategy.settings.mode.only_sums:
            ring = keyring(simulated.clients, run_options.out, remote=bool(options.ray_address))
            simulated = replace(simulated, keyring=stack.enter_context(ring))
        with one_thread(), rare_collections(), _grid(simulated, options) as grid:
            return run_on_grid(strategy, grid, run_options, progress)


def backbones_of(options: Simulating) -> tuple[Path, ...]:
    """Return the folders of the large models that the simulated clients have already."""
    return tuple(folder_named(anchored(entry)) for entry in options.backbones)


def _launch(
    strategy: FedBoost,
    simulated: SimulatedClients,
    run_options: RunOptions,
    options: Simulating,
    progress: Progress | None,
) -> Run:
    from fedboost.sims.launch import launched
    from fedboost.sims.sites_engine import MOST_SITES, run_on_sites

    stay_offline()
    if options.engine == "flower":
        from fedboost.sims.flower_engine import run_on_flower

        with launched(strategy, simulated, run_options, progress) as launch:
            return run_on_flower(launch, len(simulated.clients), options.workers)
    if len(simulated.clients) > MOST_SITES:
        raise FedBoostError(
            f"engine sites starts a process for each client, and at most {MOST_SITES}, "
            f"not {len(simulated.clients):,}; use engine local or ray"
        )
    with launched(strategy, replace(simulated, clients={}), run_options, progress) as launch:
        return run_on_sites(launch, simulated, strategy)


def need_ray(user: str, otherwise: str) -> None:
    """Raise if Ray is not installed, saying what needs it and what to do `otherwise`."""
    try:
        import_module("ray")
    except ImportError:
        raise FedBoostError(
            f"{user} needs Ray, which is not installed; `pip install ray`, with another Python "
            f"if Ray has no build for this one, or {otherwise}"
        ) from None


def _grid(
    simulated: SimulatedClients, options: Simulating
) -> AbstractContextManager[SimulatedGrid]:
    memory = size_in_bytes(options.store_memory)
    if options.engine == "local":
        return nullcontext(LocalGrid(simulated, memory))
    from fedboost.sims.ray_grid import ray_grid

    return ray_grid(simulated, memory, options.workers, options.ray_address)
