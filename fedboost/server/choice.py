"""Choosing a run's mode, where its settings leave that open.

A run on a table fits joint models, unless a setting or the data speaks against them. A deployment
is secure or it is refused, and engine `sites` rehearses it as secure wherever it can. A run that is
resumed stays what it was. Each function returns settings in which the choice has been made.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from fedboost.base.config import ALL, Experiment, checked
from fedboost.base.errors import FedBoostError
from fedboost.base.log import log
from fedboost.base.plugins import import_named
from fedboost.base.run_files import POOL
from fedboost.core.families import family_of
from fedboost.data.check import CheckedData
from fedboost.data.client_data import TEST_SET, ClientData
from fedboost.data.client_rows import ClientRows
from fedboost.models.joint import limits
from fedboost.models.pool import Pool
from fedboost.models.pool_folder import read_saved
from fedboost.models.vetting import needs_written_words, pool_task
from fedboost.protocol.privacy.masks import FEWEST_SITES, MOST_SITES, check_roster
from fedboost.runs.folder import RunFolder
from fedboost.strategies.boost import FedBoost, given_pool, unstarted
from fedboost.strategies.methods import method_named
from fedboost.strategies.stages.inheritance import public_part
from fedboost.strategies.stages.joining import refuse_joint

# Whoever names one of these asks for sampled rounds, or for a pool to be weighed.
_OF_SAMPLING = "clients_per_round", "sampling", "cache", "ledger"
_OF_A_POOL = "pool", "start_from", "method", "contributors", "loss"
_NO_TABLE = "densities, and text with a vocabulary, need the sites' own words or symbols"


# Joint models, or not


def chosen(experiment: Experiment, data: CheckedData | None = None) -> Experiment:
    """Choose joint models, unless something speaks against them, and log which it is."""
    if experiment.mode.client_terms:
        return experiment
    is_open = "joint" not in experiment.model_fields_set
    against = _setting_against_joint(experiment) or _unsuited(experiment, data) if is_open else None
    if is_open and not against:
        experiment = _changed(experiment, {"joint": True})
        log.info("The sites fit joint models. --no-joint weighs models that each fits alone.")
    elif experiment.joint:
        log.info("The sites fit joint models.")
    else:
        since = f", since {against}" if against else ""
        log.info("Method %s weighs a pool, with no joint models%s.", experiment.method, since)
    return experiment


def is_on_table(experiment: Experiment, task: str | None = None) -> bool:
    """Return whether the run learns a table's target, as far as the settings show."""
    is_density = experiment.point_masses or experiment.divergence
    known = experiment.task or task
    return not (experiment.text or is_density or (known and not family_of(known).supervised))


def contributes(experiment: Experiment) -> bool:
    """Return whether the sites may be asked for models."""
    if experiment.secure or experiment.contributors is not None:
        return bool(experiment.contributors)
    if experiment.joint:
        return experiment.strategy == "aflboost"
    return bool(experiment.models) or not (experiment.pool or experiment.point_masses)


def _setting_against_joint(experiment: Experiment) -> str | None:
    """Name the setting that asks for another way. A secure run has none but to weigh a pool."""
    named = {
        key for key in experiment.model_fields_set if getattr(experiment, key) not in (None, ())
    }
    telling = ("pool", "loss") if experiment.secure else (*_OF_A_POOL, *_OF_SAMPLING)
    for key in telling:
        if key in named:
            return f"--{key.replace('_', '-')} is given"
    if experiment.cross_fit is False:
        return "--no-cross-fit is given"
    if "budget" in named and experiment.byte_budget is None and not experiment.secure:
        return "the budget counts predictors"
    return None


def _unsuited(experiment: Experiment, data: CheckedData | None) -> str | None:
    """Say why joint models do not suit the data or the budget, if they do not."""
    if not is_on_table(experiment, data.schema.task if data else None):
        return "those are for a table with a target"
    if experiment.secure:  # which is refused, with its cause, if joint models cannot be had
        return None
    budget = experiment.byte_budget
    if budget and budget < 2 * limits.LEAST_BYTES:
        return "the budget is too small for those"
    if data is None:
        return None
    schema = data.schema.across_sites()
    rows = sum(site.description.rows for site in data.sites)
    terms = sum(len(each.known) + 1 + each.gaps for each in schema.columns if not each.set_aside)
    try:
        refuse_joint(schema, data.clients)
        limits.refuse_beyond(rows, limits.MOST_ROWS, "rows")
        limits.refuse_beyond(terms * len(schema.labels), limits.MOST_WEIGHTS, "linear weights")
    except FedBoostError as error:
        return str(error)
    return None


# Secure, or not


def secure_unless_flagged(experiment: Experiment, flags: Mapping[str, Any]) -> Experiment:
    """Let only a flag opt out of secure sums: a simulation's file says `secure = false` anyway."""
    return experiment.model_copy(update={"secure": True}) if flags["secure"] is None else experiment


def for_deployment(experiment: Experiment, sites: list[str], has_stock_nodes: bool) -> Experiment:
    """Make a deployment secure. One that cannot be is refused, unless it opts out."""
    if "secure" in experiment.model_fields_set and not experiment.secure:
        return chosen(experiment)
    reason = _obstacle(experiment, sites)
    if has_stock_nodes:
        reason = "a stock node runs the server's code"
    if reason and experiment.mode.terms:
        raise FedBoostError(f"epsilon needs a secure run, and this cannot be one: {reason}")
    if reason:
        raise FedBoostError(
            f"this run cannot be secure: {reason}. With --no-secure it runs all the same, and "
            "the server sees each site's own replies, which can show single rows"
        )
    experiment = _secured(experiment)
    check_roster(len(sites), experiment.colluding)
    return experiment


def rehearsed(experiment: Experiment, clients: Mapping[str, ClientData]) -> Experiment:
    """Make a rehearsal secure wherever a deployment could be."""
    if "secure" in experiment.model_fields_set:
        return experiment
    if reason := _obstacle_in_rows(clients) or _obstacle(experiment, list(clients)):
        log.info("The rehearsal is not secure: %s. A deployment would need --no-secure.", reason)
        return experiment
    log.info("The rehearsal is secure, as a deployment would be; --no-secure changes that.")
    return _secured(experiment)


def rehearsed_strategy(
    strategy: FedBoost, clients: Mapping[str, ClientData], resumed: Path | None
) -> FedBoost:
    """Return the same strategy, under masks if it can do with sums alone."""
    settings = strategy.settings
    if "secure" in settings.model_fields_set:
        return strategy
    named = {key: getattr(settings, key) for key in (*settings.model_fields_set, "method")}
    named |= {"joint": settings.joint, "strategy": "aflboost" if strategy.by_domain else "fedboost"}
    experiment = checked(Experiment, named)
    pool = given_pool(strategy)
    is_possible = not (_obstacle_in_rows(clients) or _obstacle(experiment, list(clients), pool))
    secure = _stored_mode(resumed).get("secure", is_possible)
    strategy = unstarted(strategy)
    strategy.settings = settings.model_copy(update={"secure": secure})
    return strategy


def _secured(experiment: Experiment) -> Experiment:
    """Turn on secure sums; and joint models too, unless there is a pool to weigh."""
    changes = {"secure": True}
    if not len(_given(experiment)):
        changes["joint"] = True
    return _changed(experiment, changes)


def _obstacle(
    experiment: Experiment, sites: Collection[str], pool: Pool | None = None
) -> str | None:
    """Say why the run cannot be made of masked sums alone. A `pool` stands for the experiment's."""
    given = _given(experiment) if pool is None else pool
    if experiment.mode.client_terms:
        return "with unit client, the server is trusted with each reply"
    if not FEWEST_SITES <= len(sites) <= MOST_SITES:
        return f"secure sums are among {FEWEST_SITES} to {MOST_SITES} sites, not {len(sites):,}"
    has_no_vocabulary = len(given) and (needs_written_words(given) or not experiment.vocabulary)
    if not (is_on_table(experiment, pool_task(given)) or has_no_vocabulary):
        return _NO_TABLE
    if _needs_single_replies(experiment, bool(len(given))):
        return "these sampled rounds need each site's own reply"
    if experiment.contributors or not (len(given) or _can_be_joint(experiment)):
        return "the sites would contribute models, which are no sums"
    if experiment.strategy == "aflboost" and not experiment.domain:
        return "without --domain, AFLBoost needs each site's own loss"
    for name, packed in given.items():
        if packed.header.fitted_at() & set(sites):
            return f"the predictor {name!r} was fitted at one of the sites"
    return None


def _obstacle_in_rows(clients: Mapping[str, ClientData]) -> str | None:
    """Say why the run cannot be secure, where only the clients' rows show it."""
    first = next(iter(clients.values()))
    if first.X is None or (first.y is None and not ClientRows.training(first).is_text):
        return _NO_TABLE
    if TEST_SET in clients:
        return "the test rows belong to no site"
    return None


def _given(experiment: Experiment) -> Pool:
    """Load the experiment's pool, with the public part of the run that it starts from."""
    for plugin in experiment.plugin:
        import_named(plugin)
    pools = [Pool.load(path) for path in experiment.pool]
    if experiment.start_from and (experiment.start_from / POOL).exists():
        pools.insert(0, public_part(Pool(read_saved(experiment.start_from / POOL))))
    return Pool({name: packed for pool in pools for name, packed in pool.items()})


def _needs_single_replies(experiment: Experiment, has_pool: bool) -> bool:
    named = experiment.model_fields_set
    if experiment.clients_per_round not in (Experiment().clients_per_round, 0, None):
        return True
    if "method" not in named:
        return any(key in named for key in _OF_SAMPLING if key != "clients_per_round")
    if experiment.method == "adaptive":
        return not (has_pool and experiment.cache == ALL and experiment.ledger)
    needs = method_named(experiment.method).needs
    return needs.single_replies or not needs.all_clients


def _can_be_joint(experiment: Experiment) -> bool:
    declined = "joint" in experiment.model_fields_set and not experiment.joint
    return not (declined or experiment.loss or experiment.cross_fit is False)


# Resuming


def as_stored(experiment: Experiment) -> Experiment:
    """Give a run that is resumed the mode that it began with, unless its settings name another."""
    stored = _stored_mode(experiment.out if experiment.resume else None)
    unnamed = {key: stored[key] for key in stored.keys() - experiment.model_fields_set}
    return _changed(experiment, unnamed) if unnamed else experiment


def _stored_mode(folder: Path | None) -> dict[str, Any]:
    if folder is None or not RunFolder(folder).resumable:
        return {}
    settings = RunFolder(folder).beginning().settings
    defaults = Experiment()
    return {key: settings.get(key, getattr(defaults, key)) for key in ("secure", "joint", "method")}


def _changed(experiment: Experiment, changes: Mapping[str, Any]) -> Experiment:
    named = {key: getattr(experiment, key) for key in experiment.model_fields_set}
    return checked(Experiment, {**named, **changes})
