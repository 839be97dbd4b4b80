"""Clients that come from the user's own code."""

import importlib
import sys
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from fedboost.data.client_data import ClientData, as_client
from fedboost.data.holdout import hold_out
from fedboost.data.partition import client_name
from fedboost.data.rows import feature_frame
from fedboost.errors import FedBoostError, listing


def import_named(reference: str) -> Any:
    """Import `module:function`, or just `module`. The working directory is searched too."""
    module, _, attribute = (part.strip() for part in reference.partition(":"))
    if not all(part.isidentifier() for part in module.split(".")) or module.endswith(".py"):
        raise FedBoostError(
            f"{reference!r} is not module:function; for load() in my/data.py, write my.data:load"
        )
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        found = importlib.import_module(module)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise FedBoostError(
                f"{reference}: no module {module!r} is installed or in {Path.cwd()}"
            ) from None
        raise FedBoostError(f"{reference}: importing it raised {error!r}") from error
    try:
        return reduce(getattr, attribute.split("."), found) if attribute else found
    except AttributeError:
        raise FedBoostError(f"{reference}: module {module!r} has no {attribute!r}") from None


class LoadedClients(Mapping[str, ClientData]):
    """What a loader returns, with test rows cut off each client as it is read.

    Another process calls the loader again, so its Mapping need not be picklable.
    """

    def __init__(self, loader: str, fraction: float, seed: int) -> None:
        self._loader, self._fraction, self._seed = loader, fraction, seed
        self._clients = _load(loader)
        # Names are text. A Mapping keyed by numbers needs a table from one to the other.
        numbered = not isinstance(next(iter(self._clients)), str)
        self._keys = {str(key): key for key in self._clients} if numbered else None

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedClients, (self._loader, self._fraction, self._seed)

    def __getitem__(self, name: str) -> ClientData:
        try:
            value = self._clients[name if self._keys is None else self._keys[name]]
        except (KeyError, FedBoostError):
            raise
        except Exception as error:
            raise FedBoostError(f"{self._loader}: client {name!r} raised {error!r}") from error
        return hold_out(as_client(name, value), self._fraction, self._seed)

    def __contains__(self, name: object) -> bool:
        return name in (self._clients if self._keys is None else self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._clients if self._keys is None else self._keys)

    def __len__(self) -> int:
        return len(self._clients)


def _load(loader: str) -> Mapping[Any, Any]:
    function = import_named(loader)
    if not callable(function):
        raise FedBoostError(f"--loader {loader} is not a function; write module:function")
    try:
        clients = function()
    except Exception as error:
        raise FedBoostError(f"--loader {loader} raised {error!r}") from error
    if not isinstance(clients, Mapping):
        raise FedBoostError(
            f"--loader {loader} must return a Mapping from names to (X, y), "
            f"not {type(clients).__name__}"
        )
    if not clients:
        raise FedBoostError(f"--loader {loader} returned no clients")
    return clients


def from_partitioner(
    partitioner: Any, target: str, *, drop: tuple[str, ...] = (), domain: str | None = None
) -> Mapping[str, ClientData]:
    """The partitions of a `flwr-datasets` partitioner as clients, each loaded when asked for.

    Parameters
    ----------
    partitioner : flwr_datasets.partitioner.Partitioner
        With your own `datasets.Dataset` assigned to its `dataset`.
    target : str
        The column to predict. Every other column is a feature, but for those in `drop`.
    domain : str, optional
        The column that names each row's domain.
    """
    if not partitioner.is_dataset_assigned():
        raise FedBoostError("the partitioner has no data; assign a Dataset to partitioner.dataset")
    columns = partitioner.dataset.column_names
    for name in (target, *drop, *([domain] if domain else [])):
        if name not in columns:
            raise FedBoostError(f"the dataset has no column {name!r}, only {listing(columns, 30)}")
    return _Partitions(partitioner, target, drop, domain)


class _Partitions(Mapping[str, ClientData]):
    def __init__(
        self, partitioner: Any, target: str, drop: tuple[str, ...], domain: str | None
    ) -> None:
        self._partitioner, self._target, self._drop, self._domain = (
            partitioner,
            target,
            drop,
            domain,
        )
        count = partitioner.num_partitions
        self._places = {client_name(place, count): place for place in range(count)}

    def __getitem__(self, name: str) -> ClientData:
        frame = self._partitioner.load_partition(self._places[name]).to_pandas()
        features = frame.drop(columns=[self._target, *self._drop])
        X = feature_frame(dict(features.items()), len(frame))
        domain = frame[self._domain].astype(str).to_numpy() if self._domain else None
        return ClientData(name, X, frame[self._target].to_numpy(), domain)

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
