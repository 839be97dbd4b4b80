"""What one client holds, and Mappings of clients that build each only when asked for it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fedboost.base.errors import FedBoostError
from fedboost.data.names import numbers_of

TEST_SET = "(test)"  # the client that holds test rows which belong to no client


@dataclass(frozen=True)
class ClientData:
    """One client's rows. They never leave it.

    Parameters
    ----------
    name : str
        Unique among the clients, and the same in every run.
    X : DataFrame or array of shape (rows, features), sequence of str, or None
        Features; lines of text for next-word prediction; None for a density over symbols.
        Images and token ids are an array of any shape, or a dict of such arrays.
    y : array of shape (rows,), optional
        Labels, numbers or symbols. None for text, and for a density over `X`.
    domain : str or array of shape (rows,), optional
        The domain of the client or of each row. By default the client is its own domain.
    test : tuple, optional
        Rows for the final evaluation alone: `(X, y)`, or that followed by as many as are needed of
        `domain`, `weight`, `person` and `group`.
    weight : array of shape (rows,), optional
        How much each row counts: 2 is as a repeated row, and 0 as none.
    person : array of shape (rows,), optional
        Whose each row is. A person's rows stay together in splits, folds and intervals, and count
        once in least counts. By default the persons are looked for in the columns of `X`.
    group : array of shape (rows,), optional
        Larger groups of rows that stay together, in the place of persons.
    """

    name: str
    X: Any
    y: Any = None
    domain: Any = None
    test: tuple[Any, ...] | None = None
    weight: Any = None
    person: Any = None
    group: Any = None


def as_test(X: Any, y: Any, domain: Any, *beside: Any) -> tuple[Any, ...]:
    """`beside` are the weights, the persons and the groups. Those at the end may be left out."""
    while beside and beside[-1] is None:
        beside = beside[:-1]
    return X, y, domain, *beside


def rows_to_test(client: ClientData) -> tuple[Any, ...]:
    """A client's training rows, in the form of another's `test`."""
    return as_test(client.X, client.y, client.domain, client.weight, client.person, client.group)


def as_client(name: str, value: object) -> ClientData:
    """Read an entry of a Mapping of clients: `ClientData`, `(X, y)` or `(X, y, domain)`."""
    if isinstance(value, ClientData):
        return value if value.name == name else replace(value, name=name)
    if isinstance(value, tuple | list) and len(value) in (2, 3):
        return ClientData(name, *value)
    raise FedBoostError(
        f"client {name!r} must be (X, y), (X, y, domain) or ClientData, not {type(value).__name__}"
    )


class LazyClients(Mapping[str, ClientData]):
    """Answers all else from the names, where `Mapping` would build a client to see if it exists."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class GivenClients(LazyClients):
    """A user's Mapping, with names as text. They are listed only if some are not text already."""

    def __init__(self, clients: Mapping[Any, Any]) -> None:
        self._clients = clients
        self._keys = {}
        self.numbers = numbers_of(clients)
        if not self.numbers and any(type(key) is not str for key in clients):
            self._keys = {str(key): key for key in clients}
            if len(self._keys) < len(clients):
                raise FedBoostError(
                    "two clients have names that are the same as text, such as 7 and '7'"
                )
        super().__init__(self._keys or clients)

    def __getitem__(self, name: str) -> ClientData:
        return as_client(name, self._clients[self._keys[name] if self._keys else name])
