"""What one client holds."""

from dataclasses import dataclass, replace
from typing import Any

from fedboost.errors import FedBoostError


@dataclass(frozen=True)
class ClientData:
    """One client's rows. They never leave it.

    Parameters
    ----------
    name : str
        Unique among the clients, and the same in every run.
    X : DataFrame or array of shape (rows, features), sequence of str, or None
        Features; lines of text for next-word prediction; None for a density over symbols.
    y : array of shape (rows,), optional
        Labels, numbers or symbols. None for text, and for a density over `X`.
    domain : str or array of shape (rows,), optional
        The domain of the client or of each row. By default the client is its own domain.
    test : tuple, optional
        Rows for the final evaluation alone: `(X, y)` or `(X, y, domain)`.
    """

    name: str
    X: Any
    y: Any = None
    domain: Any = None
    test: tuple[Any, ...] | None = None


def as_client(name: str, value: object) -> ClientData:
    """Read an entry of a Mapping of clients: `ClientData`, `(X, y)` or `(X, y, domain)`."""
    if isinstance(value, ClientData):
        return value if value.name == name else replace(value, name=name)
    if isinstance(value, tuple | list) and len(value) in (2, 3):
        return ClientData(name, *value)
    raise FedBoostError(
        f"client {name!r} must be (X, y), (X, y, domain) or ClientData, not {type(value).__name__}"
    )
