"""Telling a single file that fedboost wrote from a user's file of the same name.

A command that writes one file into a user's own folder leaves nothing else there, so such a file
is known by a mark within it. The folders that fedboost fills have a list: see `manifest`.
"""

import re
from collections.abc import Iterable
from enum import Enum
from pathlib import Path

from fedboost.base.errors import FedBoostError

ZIP_HEADER = rb"PK\x03\x04.{26}"  # the name of the first entry follows
_BYTES_READ = 2**16  # at each end of a file


class Mark(Enum):
    """A pattern that every file of one kind matches, if fedboost wrote it."""

    PAGE = rb".*<footer>Made by fedboost "
    FIGURE = rb".*Made by fedboost"
    MODEL = ZIP_HEADER + rb"model\.json"
    EXPORT = rb"\x08.\x12\x08fedboost"  # the producer's name, after the version of ONNX
    PREDICTIONS = (
        rb"([^\n]*,)?(prediction(,\"?probability_[^\n]*)?|log_likelihood|survival_[^\n]*"
        rb"|perplexity,next_words(,unknown_share)?)\r?\n"
    )
    SETTINGS = rb"format = \d+\r?\n"
    STATEMENT = rb"Privacy statement of a fedboost run"
    VERDICT = rb'\{\s*"format": \d+,\s*"name":'
    SENT = rb"time,run,stage,kind,bytes,"

    def is_on(self, path: Path) -> bool:
        """Return whether this is a file that bears the mark."""
        return matches(path, self.value)


def matches(path: Path, pattern: bytes) -> bool:
    """Return whether a file matches a pattern from its start. Only its two ends are read."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_BYTES_READ)
        file.seek(max(len(head), path.stat().st_size - _BYTES_READ))
        tail = file.read()
    return bool(re.match(pattern, head + tail, re.DOTALL))


def refuse_foreign(paths: Iterable[Path], mark: Mark) -> None:
    """Raise if writing to one of these paths would lose a file that lacks the mark."""
    for path in paths:
        if is_occupied(path) and not mark.is_on(path):
            raise not_ours(path)


def is_occupied(path: Path) -> bool:
    """Return whether writing to a path would replace something. An empty file is no loss."""
    if path.is_file():
        return path.stat().st_size > 0
    return path.exists() or path.is_symlink()


def not_ours(path: Path, changed: bool = False) -> FedBoostError:
    """Return the error for a user's file that is in the way, or for ours that has `changed`."""
    since = " (it has been changed or damaged since)" if changed else ""
    return FedBoostError(
        f"{path} is not a file that fedboost wrote{since}, so it is never replaced; "
        "move it, or choose another --out"
    )
