"""Engine `sites` rehearses what `fedboost deploy` would write: a secure run, wherever it can."""

from collections.abc import Mapping
from pathlib import Path

from fedboost.base.config import Experiment, checked
from fedboost.base.log import log
from fedboost.data.client_data import TEST_SET, ClientData
from fedboost.server.choice import chosen_before
from fedboost.server.protection import obstacle, secured
from fedboost.strategies.boost import FedBoost, given_pool, unstarted
from fedboost.strategies.methods import method_named


def rehearsed(experiment: Experiment, clients: Mapping[str, ClientData]) -> Experiment:
    if "secure" in experiment.model_fields_set:
        return experiment
    if reason := _unfit(clients) or obstacle(experiment, list(clients)):
        log.info("The rehearsal is not secure: %s. A deployment would need --no-secure.", reason)
        return experiment
    log.info("The rehearsal is secure, as a deployment would be; --no-secure changes that.")
    return secured(experiment)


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
    secure = chosen_before(resumed).get("secure", secure)
    strategy.settings = settings.model_copy(update={"secure": secure})
    return strategy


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
