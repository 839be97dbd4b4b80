"""Tables as people save them. One table gives one frame, whatever its format."""

import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fedboost.config import Reading
from fedboost.data.tables.columns import Typist
from fedboost.data.tables.formats import read_cells
from fedboost.data.tables.unpack import read_text
from fedboost.data.values import column_key

__all__ = ["Table", "read_lines", "read_table"]


@dataclass(frozen=True)
class Table:
    """A file's rows in their order, indexed by line, and what a user should know of the reading."""

    path: Path
    frame: pd.DataFrame
    notes: tuple[str, ...]


def read_table(
    path: Path,
    reading: Reading,
    *,
    as_text: Collection[str] = (),
    kinds: Mapping[str, str] | None = None,
) -> Table:
    """Read delimited text, a workbook, Parquet, JSON Lines or NPZ.

    Parameters
    ----------
    as_text : collection of str
        Columns that stay text, in which nothing is missing: `007`, `7` and `NA` all differ.
    kinds : mapping, optional
        "number", "category" or "date" by column name. Other columns then stay text. Without it,
        each column becomes floats, dates or text, by what it holds.
    """
    wanted = {**(kinds or {}), **dict.fromkeys(as_text, "text")}
    cells = read_cells(path, reading, wanted)
    typist = Typist(cells, reading)
    by_key = {column_key(name): kind for name, kind in wanted.items()}
    otherwise = None if kinds is None else "text"
    columns = {
        name: typist.read(name, by_key.get(column_key(name), otherwise)) for name in cells.columns
    }
    frame = pd.DataFrame(columns, index=pd.Index(cells.lines, name=cells.unit))
    return Table(path, frame, tuple(cells.notes))


def read_lines(path: Path, reading: Reading) -> list[str]:
    """The lines of a plain text file, with single spaces between words and no empty ones."""
    text = unicodedata.normalize("NFC", read_text(path, reading.encoding))
    return [" ".join(words) for words in map(str.split, text.splitlines()) if words]
