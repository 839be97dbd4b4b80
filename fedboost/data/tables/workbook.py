"""Workbooks of Excel and of OpenDocument."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from fedboost.base.errors import FedBoostError, listing
from fedboost.data.tables.cells import UNSAVED, Cells, ReadRequest, spell
from fedboost.data.tables.tabulate import Row, tabulate
from fedboost.data.tables.unpack import check_shape, opening, read_archive, read_bytes, suffix_of
from fedboost.data.values import column_key

# openpyxl gives such a cell as empty. With t="str", empty text is the formula's saved value.
_UNSAVED = re.compile(
    rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(request: ReadRequest) -> Cells:
    import openpyxl  # slow to import, and most runs never need it

    path = request.path
    with opening(path, "an Excel workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which are not read
        book = openpyxl.load_workbook(read_archive(path), read_only=True, data_only=True)
        with closing(book):
            sheets = {sheet.title: sheet.sheet_state == "visible" for sheet in book.worksheets}
            return _read_sheet(request, sheets, lambda title: _rows(path, book[title]))


def read_other_workbook(request: ReadRequest) -> Cells:
    """Read Excel's older and binary formats, and OpenDocument's."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    def rows(title: str) -> Iterator[Row]:
        sheet = book.get_sheet_by_name(title)
        check_shape(path, sheet.total_height, sheet.total_width)
        for number, values in enumerate(sheet.to_python(skip_empty_area=False), 1):
            yield number, [*map(spell, values)]

    path = request.path
    with opening(path, "a workbook; if it is text, name it .csv"):
        is_zipped = suffix_of(path) != ".xls"
        content = read_archive(path) if is_zipped else io.BytesIO(read_bytes(path))
        book = CalamineWorkbook.from_filelike(content)
        sheets = {
            sheet.name: sheet.visible == SheetVisibleEnum.Visible
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet
        }
        return _read_sheet(request, sheets, rows)


def _read_sheet(
    request: ReadRequest, sheets: dict[str, bool], rows: Callable[[str], Iterator[Row]]
) -> Cells:
    """Read the chosen sheet. `sheets` says of each title whether its sheet is visible."""
    title = _choose(request.path, sheets, request.reading.sheet)
    others = [repr(other) for other in sheets if other != title]
    choice = f"; --sheet picks another: {listing(others)}" if others else ""
    try:
        cells = tabulate(request, rows(title), "row")
    except FedBoostError as error:
        raise FedBoostError(f"{error} (sheet {title!r}{choice})") from None
    cells.note(f"read sheet {title!r}{choice}")
    cells.origin = f" on sheet {title!r}{choice}"
    return cells


def _choose(path: Path, sheets: dict[str, bool], name: str | None) -> str:
    """Return the title of the sheet that is named, or else of the first visible one."""
    if name is None:
        return next(filter(sheets.get, sheets), next(iter(sheets)))
    matches = [title for title in sheets if title == name]
    matches += [title for title in sheets if column_key(title) == column_key(name)]
    if not matches:
        titles = listing(map(repr, sheets), 30)
        raise FedBoostError(f"{path}: no sheet {name!r} for --sheet. Its sheets are {titles}")
    return matches[0]


def _rows(path: Path, sheet: Any) -> Iterator[Row]:
    from openpyxl.utils import coordinate_to_tuple

    # openpyxl has no public way to a sheet's XML. `tests/test_internals.py` watches this one.
    with sheet._get_source() as source:
        unsaved = {coordinate_to_tuple(cell.decode()) for cell in _UNSAVED.findall(source.read())}
    sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table off
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        check_shape(path, number, len(values) or 100)  # empty rows take time too
        cells = [
            UNSAVED if value is None and (number, place) in unsaved else spell(value)
            for place, value in enumerate(values, 1)
        ]
        yield number, cells
