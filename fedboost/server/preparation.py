"""From an experiment's settings to a strategy and the options of its run."""

import csv
import re
from collections.abc import Sequence

from fedboost.base.config import Experiment, Learning, Running
from fedboost.base.plugins import import_named
from fedboost.models.pool import Pool
from fedboost.server.experiment import as_toml
from fedboost.strategies.boost import AFLBoost, FedBoost
from fedboost.strategies.stages.census.described import CONTRIBUTORS
from fedboost.strategies.stages.context import RunOptions

_WHOLE = re.compile(r"0|-?[1-9]\d{0,14}")


def strategy_for(experiment: Experiment) -> FedBoost:
    """Return the experiment's strategy, having imported its plugins and loaded its pools."""
    for plugin in experiment.plugin:
        import_named(plugin)
    pool = _labelled(sum(map(Pool.load, experiment.pool), Pool()), experiment.pool_labels)
    settings = experiment.part(Learning)
    mode = experiment.mode
    models_stay_at_sites = mode.only_sums or (mode.joint and experiment.strategy != "aflboost")
    if experiment.models and experiment.contributors is None and not models_stay_at_sites:
        settings["contributors"] = CONTRIBUTORS
    kind = AFLBoost if experiment.strategy == "aflboost" else FedBoost
    return kind(pool or None, **settings)


def _labelled(pool: Pool, entries: Sequence[str]) -> Pool:
    """Return the pool with these labels named. An entry for one model wins over one for all."""
    by_model: dict[str | None, list[str | int]] = {}
    for entry in entries:
        name, _, rest = entry.partition("=")
        own, listed = (name, rest) if name in pool.names else (None, entry)
        texts = next(csv.reader([listed], skipinitialspace=True), [])
        by_model[own] = [int(text) if _WHOLE.fullmatch(text) else text for text in texts]
    pool = Pool(pool, {name: labels for name, labels in by_model.items() if name})
    return Pool(pool, by_model.get(None, ()))


def options_for(
    experiment: Experiment, notes: tuple[str, ...] = (), warnings: tuple[str, ...] = ()
) -> RunOptions:
    """Return the options of the experiment's run, with the notes and warnings on its data."""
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
