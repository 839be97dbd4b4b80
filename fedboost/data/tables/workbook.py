"""Excel workbooks."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from fedboost.data.tables.cells import UNSAVED, Cells, ReadRequest, spell
from fedboost.data.tables.tabulate import Row, tabulate
from fedboost.data.tables.unpack import check_shape, opening, read_archive
from fedboost.data.values import column_key
from fedboost.errors import FedBoostError, listing

# openpyxl gives such a cell as empty. With t="str", empty text is the formula's saved value.
_UNSAVED = re.compile(
    rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(request: ReadRequest) -> Cells:
    path, reading = request.path, request.reading
    import openpyxl  # slow to import, and most runs never need it

    with opening(path, "an Excel workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which are not read
        book = openpyxl.load_workbook(read_archive(path), read_only=True, data_only=True)
        with closing(book):
            sheet = _choose(path, book.worksheets, reading.sheet)
            others = [repr(other.title) for other in book.worksheets if other is not sheet]
            choice = f"; --sheet picks another: {listing(others)}" if others else ""
            try:
                cells = tabulate(request, _rows(path, sheet), "row")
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
    from openpyxl.utils import coordinate_to_tuple

    with sheet._get_source() as source:
        unsaved = {coordinate_to_tuple(cell.decode()) for cell in _UNSAVED.findall(source.read())}
    sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table off
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        check_shape(path, number, len(values) or 100)  # empty rows take time too
        yield (
            number,
            [
                UNSAVED if value is None and (number, place) in unsaved else spell(value)
                for place, value in enumerate(values, 1)
            ],
        )
