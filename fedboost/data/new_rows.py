"""Reading new rows as a model's training rows were read."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from fedboost.base.config import Columns, Reading, checked
from fedboost.base.errors import FedBoostError, listing
from fedboost.data.declared import DeclaredColumn
from fedboost.data.provenance import Provenance
from fedboost.data.rows import matches_nothing
from fedboost.data.schema import Column, Schema
from fedboost.data.tables.cells import Cells, ReadRequest
from fedboost.data.tables.columns import ColumnReader
from fedboost.data.tables.faults import Faults
from fedboost.data.tables.formats import read_cells
from fedboost.data.tables.unpack import read_bytes
from fedboost.data.target import possible_columns
from fedboost.data.values import column_key, respelled

_LAYOUT = ("separator", "sheet", "header_row")


def reading_for(schema: Schema, path: Path | None, flags: Mapping[str, Any]) -> Reading:
    """The model's settings for this file, or for a DataFrame. Flags win, and add to its `map`."""
    trained = schema.reading or Reading()
    kept = {"categorical", "stray_as_missing"}
    kept |= {"missing"} if schema.reading else set()
    if not any(column.notation for column in schema.columns) or path is None:
        kept |= {"decimal", "dates"}
    settings = trained.model_dump(include=kept)
    settings["header"] = trained.header or "header_row" in flags or path is None
    if schema.missing is not None:
        settings["missing"] = schema.missing
    if path and trained.encoding and not _is_unicode(read_bytes(path)):
        settings["encoding"] = trained.encoding
    return checked(Reading, settings | dict(flags) | {"map": trained.map + flags.get("map", ())})


def read_new_cells(schema: Schema, path: Path, reading: Reading, names: Collection[str]) -> Cells:
    """The training file's separator, sheet and header row are used if they give these columns."""
    request = ReadRequest(path, reading, names, True, possible_columns(schema.target or ""))
    layout = {key: getattr(reading, key) or getattr(schema.reading, key, None) for key in _LAYOUT}
    if len(names) == 1 and reading.header:  # in a file of one column, a comma is a decimal mark
        layout["separator"] = layout["separator"] or ";"
    if (alike := reading.model_copy(update=layout)) != reading:
        with suppress(FedBoostError):
            cells = read_cells(replace(request, reading=alike))
            if all(map(cells.match, names)) or (not reading.header and len(cells.columns) > 1):
                return cells
    return read_cells(request)


def read_features(
    schema: Schema,
    cells: Cells,
    reading: Reading,
    required: Collection[str],
    is_known: Callable[[str, str], bool] = lambda column, text: False,
) -> pd.DataFrame:
    """The `required` columns, under the schema's names.

    These are the steps from cells to a model's inputs, for a file, a DataFrame and an export alike.
    """
    cells = _by_place(schema, cells, reading)
    needed = [each for each in schema.columns if each.name in required or not schema.named]
    if lacking := [each.name for each in needed if not cells.match(each.name)]:
        raise FedBoostError(
            f"{cells.path} lacks these columns: {listing(lacking)}. {cells.contents()}"
        )
    trained = {column_key(each.name): each.notation for each in needed if each.notation}
    reader = ColumnReader(cells, reading, trained, is_known)
    columns = {}
    faults = Faults()
    for entry in reader.unmatched:
        if entry not in (schema.reading or Reading()).map:
            cells.note(matches_nothing(entry))
    for column in needed:
        with faults.noting():
            columns[column.name] = _read_column(reader, column, schema.named)
    faults.raise_any()
    frame = pd.DataFrame(columns, index=pd.RangeIndex(len(cells.lines)))
    frame.attrs["fedboost"] = Provenance(settings=Columns(**reading.part(Reading)))
    return frame


def _read_column(reader: ColumnReader, column: Column, named: bool) -> Any:
    cells = reader.cells
    name = cells.match(column.name) or column.name
    values = reader.read(name, column.kind if column.notation or named else None)
    if column.kind == "category" and column.notation in (None, "by value") and named:
        return respelled(values)
    if column.range:
        return DeclaredColumn(kind=column.kind, range=column.range).within(values, reader.reading)
    if name in cells.ticks and column.notation is None:
        return (values * cells.ticks[name]).round()  # such a model learned the file's units
    return values


def as_read_at_site(schema: Schema, X: Any) -> Schema:
    """The schema of a site's own model: it reads new rows as the site read `X`."""
    origin = Provenance.of(X)
    columns = []
    for column in schema.columns:
        own = origin.notations.get(column_key(column.name), "plain")
        columns.append(column.model_copy(update={"notation": column.notation or own}))
    settings = origin.settings.model_dump(by_alias=True) if origin.settings else {}
    return schema.read_with(settings).model_copy(update={"columns": tuple(columns)})


def _by_place(schema: Schema, cells: Cells, reading: Reading) -> Cells:
    """Give the model's names to a file that has just its columns, if the file's own say nothing."""
    names = [column.name for column in schema.columns]
    nameless = not (schema.named or all(map(cells.match, names)))
    if len(cells.columns) == len(names) and (nameless or not (reading.header or cells.header_line)):
        return replace(cells, columns=dict(zip(names, cells.columns.values(), strict=True)))
    if nameless:
        raise FedBoostError(
            f"{cells.path} has {len(cells.columns)} columns, "
            f"but the model takes {len(names)}, by position"
        )
    return cells


def _is_unicode(content: bytes) -> bool:
    """Whether it is UTF-8, which text in another encoding hardly ever is by chance."""
    return b"\0" not in content and content.decode(errors="ignore").encode() == content
