"""Engine `sites` rehearses what `fedboost deploy` would write: a secure run, wherever it can."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedboost.config import Experiment, checked
from fedboost.data.client_data import TEST_SET, ClientData
from fedboost.log import log
from fedboost.methods import method_named
from fedboost.runs.folder import RunFolder
from fedboost.server.protection import changed, obstacle, opts_out, secured, unsecured
from fedboost.strategies.boost import FedBoost, given_pool, unstarted

_CHOSEN = ("secure", "joint", "method")


def rehearsed(experiment: Experiment, clients: Mapping[str, ClientData]) -> Experiment:
    if stored := _chosen_before(experiment.out if experiment.resume else None):
        unsaid = {key: stored[key] for key in stored.keys() - experiment.model_fields_set}
        return changed(experiment, unsaid)
    if experiment.secure:
        return experiment
    on_table = _on_table(clients)
    if not opts_out(experiment):
        if not (reason := _unfit(clients) or obstacle(experiment, list(clients))):
            log.info("The rehearsal is secure, as a deployment would be; --no-secure changes that.")
            return secured(experiment)
        log.info("The rehearsal is not secure: %s. A deployment would need --no-secure.", reason)
    return unsecured(experiment) if on_table else experiment


def rehearsed_strategy(
    strategy: FedBoost, clients: Mapping[str, ClientData], resumed: Path | None
) -> FedBoost:
    """The same strategy, under masks if it asks for nothing but sums."""
    settings, pool = strategy.settings, given_pool(strategy)
    if "secure" in settings.model_fields_set or not method_named(settings.method).needs.all_clients:
        return strategy
    said = {key: getattr(settings, key) for key in settings.model_fields_set} | {
        "joint": settings.joint,
        "strategy": "aflboost" if strategy.by_domain else "fedboost",
    }
    experiment = checked(Experiment, said)
    secure = not (_unfit(clients) or obstacle(experiment, list(clients), pool))
    strategy = unstarted(strategy)
    secure = _chosen_before(resumed).get("secure", secure)
    strategy.settings = settings.model_copy(update={"secure": secure})
    return strategy


def _chosen_before(folder: Path | None) -> dict[str, Any]:
    """A run resumes as what it was."""
    if folder is None or not RunFolder(folder).resumable:
        return {}
    settings, usual = RunFolder(folder).beginning().settings, Experiment()
    return {key: settings.get(key, getattr(usual, key)) for key in _CHOSEN}


def _on_table(clients: Mapping[str, ClientData]) -> bool:
    first = next(iter(clients.values()))
    return first.X is not None and first.y is not None


def _unfit(clients: Mapping[str, ClientData]) -> str | None:
    """What only the clients' rows show."""
    if not _on_table(clients):
        return "text and densities need the sites' own words or symbols"
    if TEST_SET in clients:
        return "the test rows belong to no site"
    return None
