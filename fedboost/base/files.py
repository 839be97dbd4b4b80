"""Reading and writing stored files: atomic writes, format versions and spreadsheet-safe text."""

import json
import os
import re
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedboost.base.errors import FedBoostError, gist

SCRATCH = ".fedboost-partial-"  # begins the name of a folder in which a file is being written
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=SCRATCH) as folder:
        scratch = Path(folder, path.name)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write a file so that it is never seen half written. Text is encoded as UTF-8."""
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def reading(path: Path | str, what: str) -> Iterator[None]:
    """Turn whatever goes wrong in reading a stored file into an error that names it."""
    try:
        yield
    except FedBoostError as error:
        raise FedBoostError(f"{path}: {error}") from error
    except OSError as error:
        raise FedBoostError(f"{path}: {error.strerror or error}") from error
    except Exception as error:  # each library fails on damaged bytes in ways of its own
        raise FedBoostError(f"{path} is damaged, or is not a {what} ({gist(error)})") from error


def check_format(content: bytes | str, newest: int) -> dict[str, Any]:
    """Parse a JSON document, refusing one whose `format` is of a later release."""
    document: dict[str, Any] = json.loads(content)
    check_number(document["format"], newest)
    return document


def check_number(number: object, newest: int) -> None:
    """Refuse a format's number unless this release reads it."""
    if not isinstance(number, int) or number < 1:
        raise FedBoostError(f"format must be a number such as {newest}, not {number!r}")
    if number > newest:
        raise FedBoostError(
            f"it has format {number}, and this release reads up to {newest}; upgrade fedboost"
        )


def read_toml(path: Path, newest: int) -> dict[str, Any]:
    """Parse a file that users may edit. Its `format`, if it has one, is checked and taken out."""
    document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    check_number(document.pop("format", newest), newest)
    return document


def as_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def from_cell(text: str) -> str:
    """Undo `as_cell`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
