"""What a run on real sites is by default: joint models, under secure sums."""

from collections.abc import Collection
from typing import Any

from fedboost.base.config import Experiment
from fedboost.base.plugins import import_named
from fedboost.base.run_files import POOL
from fedboost.models.pool import Pool
from fedboost.models.pool_folder import read_saved
from fedboost.models.vetting import pool_task
from fedboost.protocol.privacy.masks import FEWEST_SITES, MOST_SITES
from fedboost.server.choice import OF_SAMPLING, changed, is_on_table
from fedboost.strategies.methods import method_named
from fedboost.strategies.stages.inheritance import public_part


def opts_out(experiment: Experiment) -> bool:
    return "secure" in experiment.model_fields_set and not experiment.secure


def obstacle(
    experiment: Experiment, sites: Collection[str], pool: Pool | None = None
) -> str | None:
    """Why the run cannot be made of masked sums alone. A `pool` stands for the experiment's."""
    given = _given(experiment) if pool is None else pool
    if not FEWEST_SITES <= len(sites) <= MOST_SITES:
        return f"secure sums are among {FEWEST_SITES} to {MOST_SITES} sites, not {len(sites):,}"
    if not is_on_table(experiment, pool_task(given)):
        return "text and densities need the sites' own words or symbols"
    if _samples(experiment):
        return "the sampled methods need each site's own reply"
    if experiment.contributors or not (len(given) or _can_be_joint(experiment)):
        return "the sites would contribute models, which are no sums"
    if experiment.strategy == "aflboost" and not experiment.domain:
        return "without --domain, AFLBoost needs each site's own loss"
    for name, packed in given.items():
        if packed.header.fitted_at() & set(sites):
            return f"the predictor {name!r} was fitted at one of the sites"
    return None


def secured(experiment: Experiment) -> Experiment:
    """With secure sums; and with joint models, unless it has a pool to weigh."""
    changes: dict[str, Any] = {"secure": True}
    if not len(_given(experiment)):
        changes["joint"] = True
    return changed(experiment, changes)


def contributes(experiment: Experiment) -> bool:
    """Whether the sites may be asked for models."""
    if experiment.secure or experiment.contributors is not None:
        return bool(experiment.contributors)
    if experiment.joint:
        return experiment.strategy == "aflboost"
    return bool(experiment.models) or not (experiment.pool or experiment.point_masses)


def _given(experiment: Experiment) -> Pool:
    for plugin in experiment.plugin:
        import_named(plugin)
    earlier = experiment.start_from / POOL if experiment.start_from else None
    public = public_part(Pool(read_saved(earlier))) if earlier and earlier.exists() else Pool()
    pools = [public, *map(Pool.load, experiment.pool)]
    return Pool({name: packed for pool in pools for name, packed in pool.items()})


def _samples(experiment: Experiment) -> bool:
    named, usual = experiment.model_fields_set, Experiment()
    if experiment.clients_per_round not in (usual.clients_per_round, 0, None):
        return True
    if "method" in named:
        return _is_sampled(experiment.method)
    return bool(named & {*OF_SAMPLING} - {"clients_per_round"})


def _is_sampled(method: str) -> bool:
    needs = method_named(method).needs
    return needs.single_replies or not needs.all_clients


def _can_be_joint(experiment: Experiment) -> bool:
    declined = "joint" in experiment.model_fields_set and not experiment.joint
    return not (declined or experiment.loss or experiment.cross_fit is False)
