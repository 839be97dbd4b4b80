"""Clients that are the partitions of a `flwr-datasets` partitioner."""

from collections.abc import Mapping
from typing import Any

from fedboost.base.errors import FedBoostError, listing
from fedboost.data.client_data import ClientData, LazyClients
from fedboost.data.partition import client_name
from fedboost.data.rows import feature_frame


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


class _Partitions(LazyClients):
    def __init__(
        self, partitioner: Any, target: str, drop: tuple[str, ...], domain: str | None
    ) -> None:
        self._partitioner = partitioner
        self._target = target
        self._drop = drop
        self._domain = domain
        count = partitioner.num_partitions
        self._places = {client_name(place, count): place for place in range(count)}
        super().__init__(self._places)

    def __getitem__(self, name: str) -> ClientData:
        frame = self._partitioner.load_partition(self._places[name]).to_pandas()
        features = frame.drop(columns=[self._target, *self._drop])
        X = feature_frame(dict(features.items()), len(frame))
        domain = frame[self._domain].astype(str).to_numpy() if self._domain else None
        return ClientData(name, X, frame[self._target].to_numpy(), domain)
