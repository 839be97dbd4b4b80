"""Clients from a flwr-datasets partitioner over local data. Needs the `datasets` extra.

Run it from this folder: fedboost run --loader partitioner:wineries --out run
"""

from datasets import Dataset
from flwr_datasets.partitioner import DirichletPartitioner
from sklearn.datasets import load_wine

from fedboost import from_partitioner


def wineries():
    partitioner = DirichletPartitioner(num_partitions=4, partition_by="target", alpha=2.0, seed=0)
    # Unlike datasets.load_dataset, from_pandas contacts no host.
    partitioner.dataset = Dataset.from_pandas(load_wine(as_frame=True).frame)
    return from_partitioner(partitioner, target="target")


if __name__ == "__main__":
    for name, client in wineries().items():
        print(f"{name}: {len(client.y)} rows")
