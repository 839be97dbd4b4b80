"""From an experiment's settings to a strategy and the options of its run."""

from fedboost.config import Experiment, Learning, Running
from fedboost.plugins import import_named
from fedboost.predictors.pool import Pool
from fedboost.server.experiment import as_toml
from fedboost.server.run import RunOptions
from fedboost.stages.agreement import CONTRIBUTORS
from fedboost.strategies.boost import AFLBoost, FedBoost


def strategy_for(experiment: Experiment) -> FedBoost:
    for plugin in experiment.plugin:
        import_named(plugin)
    pool = sum(map(Pool.load, experiment.pool), Pool())
    settings = experiment.part(Learning)
    at_home = experiment.secure or (experiment.joint and experiment.strategy != "aflboost")
    if experiment.models and experiment.contributors is None and not at_home:
        settings["contributors"] = CONTRIBUTORS
    kind = AFLBoost if experiment.strategy == "aflboost" else FedBoost
    return kind(pool or None, **settings)


def options_for(
    experiment: Experiment, notes: tuple[str, ...] = (), warnings: tuple[str, ...] = ()
) -> RunOptions:
    return RunOptions(
        running=Running(**experiment.part(Running)),
        settings=as_toml(experiment),
        out=experiment.out.expanduser().absolute(),
        overwrite=experiment.overwrite,
        resume=experiment.resume,
        start_from=experiment.start_from,
        dropout=experiment.dropout,
        notes=notes,
        warnings=warnings,
    )
