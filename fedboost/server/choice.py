"""Whether a run fits joint models or samples a pool, where its settings leave that open."""

from pathlib import Path
from typing import Any

from fedboost.base.config import Experiment, checked
from fedboost.base.errors import FedBoostError
from fedboost.base.log import log
from fedboost.core.tasks import TASKS
from fedboost.data.check import CheckedData
from fedboost.models.joint import limits
from fedboost.runs.folder import RunFolder
from fedboost.strategies.stages.joining import refuse_joint

# Whoever names one of these asks for sampled rounds.
OF_SAMPLING = "clients_per_round", "sampling", "cache", "ledger"
_OF_A_POOL = "pool", "start_from", "method", "contributors", "loss"
_STORED = "secure", "joint", "method"


def chosen(experiment: Experiment, data: CheckedData | None = None) -> Experiment:
    """With joint models, unless something speaks against them. It says which, in one line."""
    said = "joint" in experiment.model_fields_set
    against = None if said else _named(experiment) or _unsuited(experiment, data)
    if not (said or against):
        experiment = changed(experiment, {"joint": True})
        log.info("The sites fit joint models. --no-joint weighs models that each fits alone.")
    elif experiment.joint:
        log.info("The sites fit joint models.")
    else:
        since = f", since {against}" if against else ""
        log.info("Method %s weighs a pool, with no joint models%s.", experiment.method, since)
    return experiment


def as_stored(experiment: Experiment) -> Experiment:
    """A run resumes as what it was."""
    stored = chosen_before(experiment.out if experiment.resume else None)
    unsaid = {key: stored[key] for key in stored.keys() - experiment.model_fields_set}
    return changed(experiment, unsaid) if unsaid else experiment


def chosen_before(folder: Path | None) -> dict[str, Any]:
    if folder is None or not RunFolder(folder).resumable:
        return {}
    settings, usual = RunFolder(folder).beginning().settings, Experiment()
    return {key: settings.get(key, getattr(usual, key)) for key in _STORED}


def changed(experiment: Experiment, changes: dict[str, Any]) -> Experiment:
    named = {key: getattr(experiment, key) for key in experiment.model_fields_set}
    return checked(Experiment, named | changes)


def is_on_table(experiment: Experiment, task: str | None = None) -> bool:
    """As far as the settings show."""
    is_density = experiment.point_masses or experiment.divergence
    known: Any = experiment.task or task
    return not (experiment.text or is_density or (known and not TASKS[known].supervised))


def _named(experiment: Experiment) -> str | None:
    """The setting that asks for another way. A secure run has no other, unless it has a pool."""
    named = {
        key for key in experiment.model_fields_set if getattr(experiment, key) not in (None, ())
    }
    telling = ("pool", "loss") if experiment.secure else (*_OF_A_POOL, *OF_SAMPLING)
    if key := next((key for key in telling if key in named), None):
        return f"--{key.replace('_', '-')} is given"
    if experiment.cross_fit is False:
        return "--no-cross-fit is given"
    if "budget" in named and experiment.byte_budget is None and not experiment.secure:
        return "the budget counts predictors"
    return None


def _unsuited(experiment: Experiment, data: CheckedData | None) -> str | None:
    if not is_on_table(experiment, data.schema.task if data else None):
        return "those are for a table with a target"
    if experiment.secure:  # which is refused, with its cause, if joint models cannot be had
        return None
    if (budget := experiment.byte_budget) and budget < 2 * limits.LEAST_BYTES:
        return "the budget is too small for those"
    if data is None:
        return None
    schema = data.schema.across_sites()
    terms = sum(len(each.known) + 1 + each.gaps for each in schema.columns if not each.set_aside)
    try:
        refuse_joint(schema, data.clients)
        limits.refuse_beyond(
            sum(site.description.rows for site in data.sites), limits.MOST_ROWS, "rows"
        )
        limits.refuse_beyond(terms * len(schema.labels), limits.MOST_WEIGHTS, "linear weights")
    except FedBoostError as error:
        return str(error)
    return None
