"""A table whose columns have names but no kinds yet. Every format is read into this."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedboost.data.values import column_key
from fedboost.errors import FedBoostError, listing

LEFT_OUT = "left out"  # begins each note on cells that are not used
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


@dataclass
class Cells:
    """Columns of text, or of numbers where the format stores numbers."""

    path: Path
    lines: NDArray[np.int64]  # each row's place in the file
    unit: str  # what a place is called: "line" or "row"
    columns: dict[str, pa.Array] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    origin: str = ""  # which part of the file was read, for messages
    implied: dict[str, str] = field(default_factory=dict)  # the format's own target and client
    repeated: set[str] = field(default_factory=set)  # names that several columns share

    @cached_property
    def _names(self) -> dict[str, str]:
        return {column_key(name): name for name in self.columns}

    def add(self, named_columns: Iterable[tuple[str, pa.Array]]) -> "Cells":
        """Add columns. A repeated name is numbered, unless its column is a mere copy."""
        for written, column in named_columns:
            name = written = " ".join(written.split())
            first = self.match(name)
            if first is not None and self.columns[first].equals(column):
                self.note(f"column {name!r} appears twice with the same values; read once")
                continue
            count = 1
            while self.match(name) is not None:
                count += 1
                name = f"{written} ({count})"
            if first is not None:
                self.repeated.add(first)
                self.note(f"another column named {written!r} is read as {name!r}")
            self._names[column_key(name)] = name
            self.columns[name] = column
        return self

    def match(self, name: str) -> str | None:
        """The file's own spelling of a column's name."""
        return self._names.get(column_key(name))

    def find(self, name: str, flag: str) -> str:
        """Like `match`, for a column that `flag` names and that must be there, once."""
        found = self.match(name)
        if found is None:
            unsplit = len(self.columns) == 1 and self.unit == "line"
            hint = " (see --separator and --header-row)" if unsplit else ""
            raise FedBoostError(
                f"{self.path}: no column {name!r} for {flag}{self.origin}. "
                f"Its columns are {listing(self.columns, 30)}{hint}"
            )
        if found in self.repeated:
            raise FedBoostError(
                f"{self.path}: several columns are named {found!r}, so {flag} is ambiguous; "
                "rename one"
            )
        return found

    def note(self, sentence: str) -> None:
        if (note := f"{self.path.name}: {sentence}.") not in self.notes:
            self.notes.append(note)

    def fault(self, row: int, column: str, problem: str) -> FedBoostError:
        place = f"{self.unit} {self.lines[row]}, column {column!r}"
        return FedBoostError(f"{self.path}, {place}: {problem}")


def spell(value: object) -> str:
    """Write a typed value, of a workbook or of JSON, as text that can be read only one way."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return f"{text}0" if _LIKE_THOUSANDS.fullmatch(text) else text
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, sort_keys=True, default=str)
    return str(value).removesuffix(" 00:00:00")  # a workbook has no date without a time
