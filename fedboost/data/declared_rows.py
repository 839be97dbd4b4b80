"""A file's cells under a schema. What does not fit is noted where the file is, and is no error."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from fedboost.base.config import Columns, Reading
from fedboost.base.errors import FedBoostError
from fedboost.core.families import target_type_of
from fedboost.data.declared import Declared, DeclaredColumn, moments, numbers, read_declared
from fedboost.data.provenance import Provenance
from fedboost.data.tables.columns import ColumnReader
from fedboost.data.tables.dates import depends_on_order, order_of
from fedboost.data.tables.numbers import readings
from fedboost.data.target import OPERATORS, target_parts
from fedboost.data.values import by_distinct, value_key


def declared_for(settings: Columns) -> Declared:
    """The schema of `settings`, if it agrees with the rest of them."""
    assert settings.schema is not None
    declared = read_declared(settings.schema)
    named = settings.target
    target_type = declared.agreed().family.target_type
    if settings.text or target_type_of(settings.task) not in (None, target_type):
        raise FedBoostError(f"{settings.schema} declares a task of {declared.agreed().task}")
    if not (target := declared.target.name or named):
        raise FedBoostError(f"{settings.schema}: give the target's name there, or with --target")
    if named and "".join(named.split()).casefold() != "".join(target.split()).casefold():
        raise FedBoostError(f"{settings.schema} declares the target {target!r}, not {named!r}")
    return declared


def declared_inputs(
    reader: ColumnReader, settings: Columns, owners: list[str], private: bool
) -> tuple[dict[str, Any], Provenance, NDArray[Any], NDArray[np.bool_]]:
    """The features, their origin, y, and which rows have a target.

    Under ε, when the run is `private`, the person's column stays among the features.
    """
    declared = declared_for(settings)
    cells = reader.cells
    columns = {}
    name, y = _target(reader, declared, settings)
    aside = {name, *owners, *map(cells.match, [*settings.drop, settings.person or ""])} - {None}
    for each, column in declared.columns.items():
        if (own := cells.match(each)) in aside:
            raise FedBoostError(f"{settings.schema}: {each!r} is no feature; take it out")
        if own is None:
            cells.note(f"no column {each!r}, which the schema declares")
            continue
        texts = reader.read(cells.find(each, "--schema"), "category")
        columns[each] = column.within(texts, _as_written(reader, own))
        _note_misfits(reader, each, column, texts, columns[each])
    if settings.person and private:
        columns[settings.person] = reader.read(cells.find(settings.person, "--person"), "text")
        if nameless := int((columns[settings.person] == "").sum()):
            cells.note(f"{nameless:,} rows have no {settings.person!r}, so ε leaves them out")
    origin = Provenance(sparse=cells.sparse, settings=settings)
    return columns, origin, y, ~pd.isna(y)


def _as_written(reader: ColumnReader, name: str) -> Reading:
    """A column that its format stores as numbers has a decimal point, whatever the text has."""
    if pa.types.is_floating(reader.cells.columns[reader.cells.match(name) or name].type):
        return reader.reading.model_copy(update={"decimal": "."})
    return reader.reading


def _target(reader: ColumnReader, declared: Declared, settings: Columns) -> tuple[str, Any]:
    name, sign, operand = target_parts(reader.cells, declared.target.name or str(settings.target))
    values = texts = reader.read(name, "category")
    if sign:
        wanted: Any = numbers([operand], settings.decimal)[0]
        moment = moments([operand], settings.dates)[0]
        if not np.isnan(wanted):
            values = numbers(texts, _as_written(reader, name).decimal)
        elif not np.isnat(moment):
            wanted = moment
            values = moments(texts, settings.dates)
        else:
            values = by_distinct(value_key, texts, "", object)
            wanted = value_key(operand)
        unknown = pd.isna(texts) | pd.isna(values)
        values = np.where(unknown, None, OPERATORS[sign](values, wanted))
    y = declared.target.within(values, _as_written(reader, name))
    if strays := int((pd.isna(y) & ~pd.isna(texts)).sum()):
        example = np.asarray(texts)[pd.isna(y) & ~pd.isna(texts)][0]
        reader.cells.note(f"{strays:,} targets lie outside the schema, such as {example!r}")
    return name, y


def _note_misfits(
    reader: ColumnReader, name: str, column: DeclaredColumn, texts: Any, values: Any
) -> None:
    note = reader.cells.note
    how = _as_written(reader, name)
    distinct = texts.dropna().unique().tolist()
    lost = pd.isna(values) & ~pd.isna(texts)
    if lost.any():
        example = texts[lost][0][:40]
        note(f"column {name!r}: {lost.sum():,} cells, such as {example!r}, count as missing")
    if column.kind == "number":
        found = [readings(text) for text in distinct]
        comma = any("," in text for text in distinct) or reader.cells.separator == ";"
        if comma and not how.decimal and any(len(set(each.values())) > 1 for each in found):
            note(f"column {name!r} is read with a decimal point; if that is wrong, set `decimal`")
        read = numbers(texts, how.decimal)
        if clipped := int((~np.isnan(read) & (read != values)).sum()):
            note(f"column {name!r}: {clipped:,} numbers are clipped to its range")
    either_way = column.kind == "date" and any(map(depends_on_order, distinct))
    if either_way and not how.dates and order_of(distinct) != "day-first":
        note(f"column {name!r} is read with the day first; if that is wrong, set `dates`")
