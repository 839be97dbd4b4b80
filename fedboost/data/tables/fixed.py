"""Reading a table with nothing guessed, so that no row bears on how another is read.

Differential privacy needs that. The settings alone give the encoding, the separator and the
header's place, and a row that does not fit is left out and never an error.
"""

import csv
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedboost.data.tables.arrays import read_parquet
from fedboost.data.tables.cells import LEFT_OUT, UNSAVED, Cells, ReadRequest
from fedboost.data.tables.delimited import read_delimited, separator_named
from fedboost.data.tables.formats import READERS, REFUSED
from fedboost.data.tables.tabulate import Row
from fedboost.data.tables.unpack import MOST_CELL_CHARACTERS, lines_of, read_bytes, suffix_of
from fedboost.data.tables.workbook import read_workbook
from fedboost.data.values import column_key
from fedboost.errors import FedBoostError

MISFITS = "that are no whole row"  # in the note on such lines


def read_fixed(request: ReadRequest) -> Cells:
    """The columns of `request.names` that the file has."""
    suffix = suffix_of(request.path)
    reader = None if suffix in REFUSED else READERS.get(suffix, read_delimited)
    if reader is read_delimited:
        return _tabulate(request, _lines(request), "line")
    if reader is read_workbook:
        return read_workbook(request, _tabulate)
    if reader is not read_parquet:
        raise FedBoostError(
            f"{request.path}: under max-epsilon a site reads only CSV and other delimited text, "
            "Excel and Parquet; save it as one of those"
        )
    cells = read_parquet(request)
    cells.repeated.clear()  # of two columns with one name the first counts, whatever they hold
    for name, column in cells.columns.items():
        if pa.types.is_large_string(column.type):
            cells.columns[name] = pc.replace_substring(column, "\0", "")
    return cells


def _lines(request: ReadRequest) -> Iterator[Row]:
    """Each line by itself, so that a stray quotation mark cannot take in the next."""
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


def _tabulate(request: ReadRequest, rows: Iterable[Row], unit: str) -> Cells:
    reading, rows = request.reading, iter(rows)
    header_line, width = (reading.header_row or 1) if reading.header else 0, None
    if reading.header:
        header = next((row for number, row in rows if number == header_line), [])
        names = [name.strip() for name in header]
        width = max((place for place, name in enumerate(names, 1) if name), default=0)
        places = {column_key(name): place for place, name in reversed(list(enumerate(names)))}
    else:
        keys = map(column_key, request.names)
        places = {key: int(key[1:]) for key in keys if key[:1] == "x" and key[1:].isdecimal()}
    wanted = {name: places[key] for name in request.names if (key := column_key(name)) in places}

    lines, misfits, kept = list[int](), list[int](), list[list[str]]()
    for number, row in rows:
        if not any(map(str.strip, row)):
            continue
        is_short = unit == "line" and len(row) < (width or 2)
        if is_short or (width is not None and any(map(str.strip, row[width:]))):
            misfits.append(number)
            continue
        lines.append(number)
        kept.append(
            [row[at].replace(UNSAVED, "") if at < len(row) else "" for at in wanted.values()]
        )

    cells = Cells(request.path, np.array(lines, np.int64), unit)
    for at, name in enumerate(wanted):
        if not cells.match(name):
            cells.add([(name, pa.array([row[at] for row in kept], pa.large_string()))])
    if misfits:
        cells.note(f"{LEFT_OUT} {len(misfits):,} {unit}s {MISFITS}, from {unit} {misfits[0]}")
    return cells
