"""From rows of text, as in a delimited file or a sheet, to named columns."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from fedboost.base.errors import FedBoostError
from fedboost.data.tables.cells import LEFT_OUT, NO_HEADER, STACKED, UNSAVED, Cells, ReadRequest
from fedboost.data.tables.header import find_header, joined_header
from fedboost.data.tables.numbers import readings
from fedboost.data.tables.unpack import check_shape

Row = tuple[int, list[str]]  # its number in the file, and its cells

_ROWS_SEARCHED = 100
_CELLS_A_BATCH = 100_000
_BY_PLACE = re.compile(r"x\d+")
_FRACTION = re.compile(r"\s*-?\d*[.,]\d+\s*")
_TOTAL = re.compile(r"((grand )?totals?|totale?|totaal|sum|summe|suma|gesamt):?", re.IGNORECASE)


def tabulate(request: ReadRequest, rows: Iterable[Row], unit: str) -> Cells:
    """Find the header, and gather the rows below it. A sheet's rows may end early."""
    path = request.path
    blanks: list[Row] = []

    def filled() -> Iterator[Row]:
        for row in rows:
            if any(map(str.strip, row[1])):
                yield row
            elif request.every_row:
                blanks.append(row)

    has_rows_above, (header_line, header), body = _split(request, filled(), unit)
    ahead = list(islice(body, _ROWS_SEARCHED))
    body = chain(ahead, body)
    has_row_names = unit == "line" and _start_with_row_names(ahead, len(header))
    if has_row_names:
        body = ((line, row[1:]) for line, row in body)
    names = [name.strip() for name in header]
    while not names[-1]:
        names.pop()
    width = len(names)

    lines: list[int] = []
    echoes: list[int] = []  # the lines that repeat the header
    batches: list[list[pa.Array]] = []
    while batch := list(islice(body, _CELLS_A_BATCH // width + 100)):
        echoes += [line for line, row in batch if row == header and width > 1]
        batch = [(line, row) for line, row in batch if row != header or width == 1]
        for line, row in batch:
            if len(row) < width and unit == "row":
                row += [""] * (width - len(row))
            elif len(row) < width or any(map(str.strip, row[width:])):
                raise FedBoostError(_ragged(path, unit, line, len(row), header_line, width))
        lines += [line for line, _ in batch]
        check_shape(path, len(lines), width)
        if batch:
            columns = islice(zip(*(row for _, row in batch), strict=False), width)
            batches.append([pa.array(column, pa.large_string()) for column in columns])
    arrays = [pa.concat_arrays(parts) for parts in zip(*batches, strict=True)]

    cells = Cells(path, np.array(lines, np.int64), unit, header_line=header_line)
    if has_rows_above:
        cells.note(f"the column names are on {unit} {header_line}; what is above is not read")
    if has_row_names:
        cells.note(f"{LEFT_OUT} each row's first cell, a name such as R's write.table gives it")
    if echoes:
        cells.note(f"{LEFT_OUT} {len(echoes):,} repeats of the header, from {unit} {echoes[0]}")
        cells.note("if they part the tables of different sites, add a column for --client")
    if _ends_in_totals(arrays):
        cells.note(f"{LEFT_OUT} the totals on {unit} {lines[-1]}")
        cells.lines = cells.lines[:-1]
        arrays = [array[:-1] for array in arrays]
    empty = [pa.array([], pa.large_string())] * width
    cells.add(_named(cells, names, arrays or empty))
    labelled = any(map(cells.match, request.target))
    last = max(lines, default=0)

    def counts(line: int, row: list[str]) -> bool:
        """Say whether an empty row counts. Beside a target, those of a spreadsheet do not."""
        if unit == "line" and len(row) > 1:
            return line < last or not labelled
        return line < last and (width == 1 or (unit == "row" and not labelled))

    if places := [line for line, row in blanks if line > header_line and counts(line, row)]:
        _add_empty_rows(cells, places)
    return cells


def _start_with_row_names(rows: list[Row], width: int) -> bool:
    """Say whether each row has one cell more than the header, and the first ones all differ."""
    firsts = {row[0] for _, row in rows}
    are_names = len(firsts) == len(rows) > 1 and not any(map(_FRACTION.fullmatch, firsts))
    are_longer = all(len(row) == width + 1 and row[-1].strip() for _, row in rows)
    return width > 1 and are_longer and are_names


def _add_empty_rows(cells: Cells, lines: list[int]) -> None:
    cells.note(f"{len(lines):,} of the rows hold only empty cells, from {cells.unit} {lines[0]}")
    count = len(cells.lines)
    all_lines = np.append(cells.lines, lines)
    check_shape(cells.path, len(all_lines), len(cells.columns))
    order = np.argsort(all_lines)
    places = pa.array(order, mask=order >= count)
    cells.lines = all_lines[order]
    cells.columns = {name: each.take(places).fill_null("") for name, each in cells.columns.items()}


def _split(request: ReadRequest, rows: Iterator[Row], unit: str) -> tuple[bool, Row, Iterator[Row]]:
    """Return whether rows were passed over unasked, the header, and the rows below it."""
    path = request.path
    header_row = request.reading.header_row
    if header_row is not None and not request.reading.header:
        raise FedBoostError("--header-row and --no-header cannot be used together")
    if header_row is not None:
        header = next((row for row in rows if row[0] >= header_row), None)
        if header is None or header[0] != header_row:
            raise FedBoostError(f"{path}, {unit} {header_row}: empty, but --header-row names it")
        check_shape(path, 1, len(header[1]))
        return False, header, rows
    first = list(islice(rows, _ROWS_SEARCHED))
    if not first:
        raise FedBoostError(f"{path}: the table is empty")
    check_shape(path, 1, max(len(row) for _, row in first))
    texts = [[cell.strip() for cell in row] for _, row in first]
    if not request.reading.header and not all(map(_BY_PLACE.fullmatch, texts[0])):
        width = len(texts[0]) if unit == "line" else max(map(len, texts))
        return False, (0, [f"x{place}" for place in range(width)]), chain(first, rows)
    place = find_header(texts, request.names)
    if place is None:
        raise FedBoostError(
            f"{path}: {unit} {first[0][0]} looks like data, not like column names. {NO_HEADER}; "
            "or point to the header with --header-row"
        )
    for top in (max(place - 1, 0), place):
        if names := joined_header(texts[top : top + 3]):
            return top > 0, (first[top][0], names), chain(first[top + 2 :], rows)
    return place > 0, first[place], chain(first[place + 1 :], rows)


def _ragged(path: Path, unit: str, line: int, count: int, header_line: int, width: int) -> str:
    """Return the message for a row with too many cells, or too few."""
    hint = "--header-row" if unit == "row" else "its quotes, --separator and --header-row"
    if count == 1 < width:
        hint += f". {STACKED}"
    first = f"the header on {unit} {header_line}" if header_line else f"the first {unit}"
    return (
        f"{path}, {unit} {line}: too {'many' if count > width else 'few'} cells, {count} where "
        f"{first} has {width}. Check {hint}"
    )


def _ends_in_totals(columns: list[pa.Array]) -> bool:
    """Say whether the last row is called a total, and holds the sum of a column or nothing else."""
    last = [column[-1].as_py().strip().replace(UNSAVED, "") for column in columns]
    if not any(map(_TOTAL.fullmatch, last)) or len(columns[0]) < 3:
        return False
    for column, cell in zip(columns, last, strict=True):
        for mark, total in readings(cell).items():
            parts = [readings(text.strip()).get(mark, 0) for text in column[:-1].to_pylist()]
            if total and math.isclose(total, math.fsum(parts), rel_tol=1e-4):
                return True
    return len(last) > 2 and sum(map(bool, last)) == 1


def _named(
    cells: Cells, names: list[str], columns: list[pa.Array]
) -> Iterator[tuple[str, pa.Array]]:
    """Name the nameless columns, but for empty ones and the row numbers that pandas and R write."""
    for place, (name, column) in enumerate(zip(names, columns, strict=True), 1):
        if name:
            yield name, column
            continue
        texts = [text.strip() for text in column.to_pylist()]
        if place == 1 and texts and all(map(str.isdigit, texts)) and len(set(texts)) == len(texts):
            cells.note(f"{LEFT_OUT} the first column, which has no name and numbers the rows")
        elif any(texts):
            cells.note(f"column {place} has no name, and is read as 'column {place}'")
            yield f"column {place}", column
