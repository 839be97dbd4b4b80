"""The exceptions that the product raises on purpose, and help with its messages."""

import re
from collections.abc import Iterable

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class FedBoostError(ValueError):
    """A problem that the user can mend. The message names the cause."""

    def __str__(self) -> str:
        return printable(super().__str__())


class PredictorError(FedBoostError):
    """The failure of a model of the pool. The message names it."""


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would take for instructions."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def listing(names: Iterable[object], most: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def gist(error: BaseException) -> str:
    """Return another library's error on one line."""
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]


def last_line(error: BaseException) -> str:
    """Return the reason in an error that quotes a traceback, as Ray's do."""
    lines = str(error).strip().splitlines()
    return lines[-1] if lines else type(error).__name__
