"""Excel workbooks."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from fedboost.config import Reading
from fedboost.data.tables.cells import Cells, spell
from fedboost.data.tables.grid import Row, tabulate
from fedboost.data.tables.unpack import check_shape, opening, read_archive
from fedboost.data.values import column_key
from fedboost.errors import FedBoostError, listing


def read_workbook(path: Path, reading: Reading, expected: Collection[str]) -> Cells:
    import openpyxl  # slow to import, and most runs never need it

    with opening(path, "an Excel workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which are not read
        book = openpyxl.load_workbook(read_archive(path), read_only=True, data_only=True)
        with closing(book):
            sheet = _choose(path, book.worksheets, reading.sheet)
            others = [repr(other.title) for other in book.worksheets if other is not sheet]
            choice = f"; --sheet picks another: {listing(others)}" if others else ""
            try:
                cells = tabulate(path, _rows(path, sheet), "row", reading.header_row, expected)
            except FedBoostError as error:
                raise FedBoostError(f"{error} (sheet {sheet.title!r}{choice})") from None
    cells.note(f"read sheet {sheet.title!r}{choice}")
    cells.origin = f" on sheet {sheet.title!r}{choice}"
    return cells


def _choose(path: Path, sheets: list[Any], name: str | None) -> Any:
    if name is None:
        return next((sheet for sheet in sheets if sheet.sheet_state == "visible"), sheets[0])
    matches = [sheet for sheet in sheets if sheet.title == name]
    matches += [sheet for sheet in sheets if column_key(sheet.title) == column_key(name)]
    if not matches:
        titles = listing((repr(sheet.title) for sheet in sheets), 30)
        raise FedBoostError(f"{path}: no sheet {name!r} for --sheet. Its sheets are {titles}")
    return matches[0]


def _rows(path: Path, sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table off
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        check_shape(path, number, len(values) or 100)  # empty rows take time too
        yield number, ["" if value is None else spell(value) for value in values]
