"""Reading a table with nothing guessed, so that no row bears on how another is read.

Differential privacy needs that. The settings alone give the encoding, the separator and the
header's place, and a row that does not fit is left out and never an error.
"""

import csv
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedboost.base.errors import FedBoostError
from fedboost.data.tables.arrays import parquet_table, read_parquet, typed_cells
from fedboost.data.tables.cells import LEFT_OUT, Cells, ReadRequest
from fedboost.data.tables.delimited import read_delimited, separator_named
from fedboost.data.tables.formats import READERS, REFUSED
from fedboost.data.tables.tabulate import Row
from fedboost.data.tables.unpack import MOST_CELL_CHARACTERS, lines_of, read_bytes, suffix_of
from fedboost.data.values import column_key

MISFITS = "that are no whole row"  # in the note on such lines
LONGEST_CELL = 500  # characters. The rest is cut off, so that no cell takes long to read
_YEARS = np.array(["0001-01-02", "9999-12-30"], "datetime64[s]")


def read_fixed(request: ReadRequest) -> Cells:
    """Read the columns of `request.names` that the file has."""
    return fixed_reader(request.path)(request)


def fixed_reader(path: Path) -> Callable[[ReadRequest], Cells]:
    """Return the reader for delimited text or for Parquet, and refuse any other file.

    In the other formats, workbooks among them, one bad cell can spoil the whole file.
    """
    suffix = suffix_of(path)
    usual = None if suffix in REFUSED else READERS.get(suffix, read_delimited)
    if usual is read_delimited:
        return _read_lines
    if usual is read_parquet:
        return _read_parquet
    raise FedBoostError(
        f"{path}: under epsilon a site reads only CSV, other delimited text and Parquet; "
        "save it as one of those"
    )


def _read_parquet(request: ReadRequest) -> Cells:
    table = parquet_table(request.path)
    places = _places(table.column_names, request)
    columns = [_harmless(table.column(place)) for place in places.values()]
    return typed_cells(request.path, pa.table(columns, list(places)))


def _harmless(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return the column without the values that could make a conversion of all of it fail."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    kind = column.type
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        return pa.nulls(len(column), pa.large_string())
    if "string" in str(kind) or "binary" in str(kind):
        cells = (cell or b"" for cell in column.cast(pa.large_binary()).to_pylist())
        texts = (cell.decode(errors="replace").replace("\0", "") for cell in cells)
        return pa.array((text[:LONGEST_CELL] for text in texts), pa.large_string())
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        moments = column.to_numpy().astype("datetime64[s]")
        return pc.if_else((_YEARS[0] <= moments) & (moments <= _YEARS[1]), column, None)
    return column


def _places(header: list[str], request: ReadRequest) -> dict[str, int]:
    """Return the place of each column that is asked for. Of two with one name, the first counts."""
    places = {column_key(name): place for place, name in reversed(list(enumerate(header)))}
    asked = {column_key(name): name for name in request.names}
    return {name: places[key] for key, name in asked.items() if key in places}


def _lines(request: ReadRequest) -> Iterator[Row]:
    """Parse each line by itself, so that a stray quotation mark cannot take in the next."""
    reading = request.reading
    separator = separator_named(reading.separator) or ","
    try:
        text = read_bytes(request.path).decode(reading.encoding or "utf-8", errors="replace")
    except LookupError:
        raise FedBoostError(f"encoding: {reading.encoding!r} is not a known encoding") from None
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CELL_CHARACTERS))
    for number, line in enumerate(lines_of(text.removeprefix("\ufeff").replace("\0", "")), 1):
        try:
            cells = next(
                csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True)
            )
        except csv.Error:
            cells = [line]
        yield number, cells


def _read_lines(request: ReadRequest) -> Cells:
    reading = request.reading
    rows = _lines(request)
    width = None
    if reading.header:
        header = next((row for number, row in rows if number == (reading.header_row or 1)), [])
        width = max((place for place, name in enumerate(header, 1) if name.strip()), default=0)
        places = _places(header, request)
    else:
        keys = map(column_key, request.names)
        places = {key: int(key[1:]) for key in keys if key[:1] == "x" and key[1:].isdecimal()}

    lines: list[int] = []
    misfits: list[int] = []
    kept: list[list[str]] = []
    for number, row in rows:
        if not any(map(str.strip, row)):
            continue
        is_long = width is not None and any(map(str.strip, row[width:]))
        if is_long or len(row) < (width or 2):
            misfits.append(number)
            continue
        lines.append(number)
        kept.append([row[at][:LONGEST_CELL] if at < len(row) else "" for at in places.values()])

    cells = Cells(request.path, np.array(lines, np.int64), "line")
    for at, name in enumerate(places):
        cells.add([(name, pa.array([row[at] for row in kept], pa.large_string()))])
    if misfits:
        cells.note(f"{LEFT_OUT} {len(misfits):,} lines {MISFITS}, from line {misfits[0]}")
    return cells
