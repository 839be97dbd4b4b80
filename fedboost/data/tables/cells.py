"""A table whose columns have names but no kinds yet. Every format is read into this."""

import datetime
import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedboost.base.config import Reading
from fedboost.base.errors import FedBoostError, listing
from fedboost.data.tables.faults import CellError
from fedboost.data.tables.header import all_words
from fedboost.data.values import column_key

LEFT_OUT = "left out"  # begins each note on cells that are not used
UNSAVED = "\0formula"  # stands for a workbook's formula that has no saved value
NO_HEADER = "If the file has no header, --no-header names its columns x0, x1, ..."
STACKED = (
    "A line with one cell may be a title. If the file stacks a table for each site, put the titles "
    "in a column for --client, or save a file for each site"
)
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


@dataclass(frozen=True)
class ReadRequest:
    """What a format's reader is asked for."""

    path: Path
    reading: Reading
    names: Collection[str] = ()  # of columns that the header should hold
    every_row: bool = False  # whether a row of empty cells counts
    target: Collection[str] = ()  # names that the target's column may have


@dataclass
class Cells:
    """Columns of text, or of numbers where the format stores numbers."""

    path: Path
    lines: NDArray[np.int64]  # each row's place in the file
    unit: str  # what a place is called: "line" or "row"
    columns: dict[str, pa.Array] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)  # each once, in order
    origin: str = ""  # which part of the file was read, for messages
    implied: dict[str, str] = field(default_factory=dict)  # the format's own columns for roles
    repeated: dict[str, int] = field(default_factory=dict)  # how many columns share a name
    header_line: int = 0  # of a delimited file or a sheet
    separator: str = ""
    typed_text: set[str] = field(default_factory=set)  # columns that the format types as text
    ticks: dict[str, int] = field(default_factory=dict)  # durations: the file's units a second
    sparse: bool = False  # whether an absent column is 0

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
            count = self.repeated.get(first or name, 1)
            while self.match(name) is not None:
                count += 1
                name = f"{written} ({count})"
            if first is not None:
                self.repeated[first] = count
                self.note(f"another column named {written!r} is read as {name!r}")
            self._names[column_key(name)] = name
            self.columns[name] = column
        return self

    def keep(self, names: Iterable[str]) -> None:
        """Forget all other columns."""
        for name in set(self.columns).difference(map(self.match, list(names))):
            del self.columns[name], self._names[column_key(name)]

    def match(self, name: str) -> str | None:
        """Return the file's own spelling of a column's name, or None if it lacks the column."""
        return self._names.get(column_key(name))

    def find(self, name: str, flag: str) -> str:
        """Return the spelling of a column that `flag` names. It must be there, and only once."""
        found = self.match(name)
        if found is None:
            raise FedBoostError(
                f"{self.path}: no column {name!r} for {flag}{self.origin}. {self.contents()}"
            )
        if found in self.repeated:
            raise FedBoostError(
                f"{self.path}: several columns are named {found!r}, so {flag} is ambiguous; "
                "rename one"
            )
        return found

    def contents(self) -> str:
        """List the columns for a message on one that is missing, with the likely cause."""
        names = f"Its columns are {listing(self.columns, 30)}"
        if len(self.columns) == 1 and self.unit == "line":
            return f"{names} (see --separator and --header-row)"
        recurring = sum(
            bool(pc.any(pc.equal(column.cast(pa.large_string()), name)).as_py())
            for name, column in self.columns.items()
        )
        looks_like_data = 2 * recurring > len(self.columns) or not all_words(self.columns)
        if self.header_line and looks_like_data:
            return f"{names}, but {self.unit} {self.header_line} looks like data. {NO_HEADER}"
        return names

    def note(self, sentence: str) -> None:
        self.notes[f"{self.path.name}: {sentence}."] = None

    def fault(self, row: int, column: str, problem: str, stray: bool = False) -> CellError:
        """Return an error that says where a bad cell is."""
        place = f"{self.unit} {self.lines[row]}, column {column!r}"
        filled = sum(cells[row].as_py() not in ("", None) for cells in self.columns.values())
        may_be_title = self.header_line and filled == 1 and len(self.columns) > 2
        hint = f". {STACKED}" if may_be_title else ""
        return CellError([f"{self.path}, {place}: {problem}{hint}"], stray)


def spell(value: object) -> str:
    """Write a typed value, of a workbook or of JSON, as text that can be read only one way."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return f"{text}0" if _LIKE_THOUSANDS.fullmatch(text) else text
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, sort_keys=True, default=str)
    return str(value).removesuffix(" 00:00:00")  # a workbook has no date without a time
