"""Federated learning of ensemble weights on Flower: FedBoost and AFLBoost.

The names in `__all__` are the public interface. Each is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedboost.base.errors import FedBoostError as FedBoostError
    from fedboost.cli.notebook import compare as compare
    from fedboost.cli.notebook import run as run
    from fedboost.client.handlers import client_app as client_app
    from fedboost.core.losses import Loss as Loss
    from fedboost.data.client_data import ClientData as ClientData
    from fedboost.data.flower_datasets import from_partitioner as from_partitioner
    from fedboost.models.ensemble import load as load
    from fedboost.models.pool import Pool as Pool
    from fedboost.models.predictors.categorical import Categorical as Categorical
    from fedboost.models.predictors.custom import Predictor as Predictor
    from fedboost.models.predictors.custom import register as register
    from fedboost.runs.result import Run as Run
    from fedboost.sims.simulation import simulate as simulate
    from fedboost.strategies.boost import AFLBoost as AFLBoost
    from fedboost.strategies.boost import FedBoost as FedBoost

_HOMES = {
    "AFLBoost": "strategies.boost",
    "Categorical": "models.predictors.categorical",
    "ClientData": "data.client_data",
    "FedBoost": "strategies.boost",
    "FedBoostError": "base.errors",
    "Loss": "core.losses",
    "Pool": "models.pool",
    "Predictor": "models.predictors.custom",
    "Run": "runs.result",
    "client_app": "client.handlers",
    "compare": "cli.notebook",
    "from_partitioner": "data.flower_datasets",
    "load": "models.ensemble",
    "register": "models.predictors.custom",
    "run": "cli.notebook",
    "simulate": "sims.simulation",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("fedboost")
    if name not in _HOMES:
        raise AttributeError(f"module 'fedboost' has no attribute {name!r}")
    with import_module("fedboost.base.garbage").rare_collections():
        return getattr(import_module(f"fedboost.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
