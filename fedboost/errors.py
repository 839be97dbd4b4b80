"""The one exception that the product raises on purpose."""

from collections.abc import Iterable


class FedBoostError(ValueError):
    """A problem that the user can mend. The message names the cause."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
