"""Clients that come from the user's own function."""

from collections.abc import Mapping
from typing import Any

from fedboost.base.config import Columns
from fedboost.base.errors import FedBoostError
from fedboost.base.plugins import import_named
from fedboost.data.client_data import ClientData, GivenClients
from fedboost.data.holdout import hold_out
from fedboost.data.names import numbered
from fedboost.data.persons import with_persons
from fedboost.data.rows import is_private


class LoadedClients(GivenClients):
    """What a loader returns, with test rows cut off each client as it is read.

    Another process calls the loader again, so its Mapping need not be picklable.
    """

    def __init__(self, loader: str, settings: Columns) -> None:
        super().__init__(_load(loader))
        self._loader = loader
        self._settings = settings

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedClients, (self._loader, self._settings)

    def __getitem__(self, name: str) -> ClientData:
        try:
            client = super().__getitem__(name)
        except (KeyError, FedBoostError):
            raise
        except Exception as error:
            raise FedBoostError(f"{self._loader}: client {name!r} raised {error!r}") from error
        settings = self._settings
        if not is_private(settings):
            client = with_persons(client, settings.person)
        return hold_out(client, settings.test_fraction, settings.seed)


def _load(loader: str) -> Mapping[Any, Any]:
    function = import_named(loader)
    if not callable(function):
        raise FedBoostError(f"--loader {loader} is not a function; write module:function")
    try:
        clients = numbered(function())
    except Exception as error:
        raise FedBoostError(f"--loader {loader} raised {error!r}") from error
    if not isinstance(clients, Mapping):
        raise FedBoostError(
            f"--loader {loader} must return a Mapping from names to (X, y), or a list of (X, y), "
            f"not {type(clients).__name__}"
        )
    if not clients:
        raise FedBoostError(f"--loader {loader} returned no clients")
    return clients
