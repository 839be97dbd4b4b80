"""The columns of an export, as a file of rows spells them and as the product reads them."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedboost.base.config import Reading
from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats
from fedboost.data.declared import days
from fedboost.data.inputs import Inputs, arrange
from fedboost.data.new_rows import read_new_cells
from fedboost.data.schema import Column, Schema
from fedboost.data.tables.cells import Cells
from fedboost.data.tables.frames import frame_cells
from fedboost.data.tables.numbers import readings
from fedboost.data.tables.respelling import entries_for, other_spellings
from fedboost.data.values import column_key, value_key
from fedboost.models.categories import named_categories
from fedboost.models.ensemble import Ensemble
from fedboost.models.export.layout import Field, Layout

SECONDS_A_DAY = 86_400

Rows = Mapping[str, Any]  # by column, as the export takes them: doubles, or texts


@dataclass(frozen=True)
class Sample(Layout):
    """A layout, with the model and the settings by which the product reads further rows."""

    model: Ensemble
    reading: Reading
    notes: tuple[str, ...]

    def read(self, rows: Rows) -> Inputs:
        """Return what the product makes of the export's inputs. A column left out is missing."""
        count = len(next(iter(rows.values())))
        required = self.model.required_columns
        frame = pd.DataFrame(
            {
                column.name: _typed(column, rows.get(column.name, np.full(count, np.nan)))
                for column in self.schema.columns
                if column.name in required or not self.schema.named
            }
        )
        reading = self.reading.model_copy(update={"header": True})
        return _inputs(self.schema, self.model.read(frame_cells(frame, "made-up rows"), reading))


def read_sample(model: Ensemble, path: Path, reading: Reading) -> Sample:
    """Learn the export's columns from a file of rows like those that it is to score."""
    schema = model.schema
    required = model.required_columns
    cells = read_new_cells(schema, path, reading, required)
    unmapped = replace(cells, columns=dict(cells.columns))
    frame = model.read(cells, reading).dropna(how="all")
    if not len(frame):
        raise FedBoostError(f"{path} has no rows to check an export on")
    inputs = _inputs(schema, frame)
    sample = Sample(inputs, fields=(), model=model, reading=reading, notes=tuple(cells.notes))
    named = named_categories(model.pool)
    fields = []
    for place, column in enumerate(schema.columns):
        if column.name not in required:
            continue
        name = unmapped.match(column.name) or list(unmapped.columns)[place]
        special = _special_cells(name, unmapped, reading)
        if column.kind == "category":
            text = unmapped.columns[name].cast("large_string").fill_null("")
            written = np.array(text.to_pylist(), object)[frame.index]
            listed = sorted(named[column_key(column.name)])
            fields.append(_of_categories(sample, column, written, [*special, *listed]))
        else:
            fields.append(_of_numbers(sample, column, special))
    return replace(sample, fields=tuple(fields))


def _special_cells(name: str, cells: Cells, reading: Reading) -> list[str]:
    """Return the texts that the settings read otherwise than they stand, and what they become."""
    marks = [mark.strip() for mark in reading.missing]
    entries = entries_for(name, cells, reading)
    olds = [way for old in entries for way in (old, *other_spellings(old, reading))]
    news = [new for new, _ in entries.values()]
    return ["", *marks, *map(str.lower, marks), *map(str.upper, marks), *olds, *news]


def _of_numbers(sample: Sample, column: Column, special: list[str]) -> Field:
    """Return a field of numbers or dates, by seeing how the product reads each `special` one."""
    if column.kind == "date":
        given = days(np.array(special, object))
    else:
        given = np.array([number for text in special for number in readings(text).values()])
    replaced: dict[float, float] = {}
    for old in np.unique(given[~np.isnan(given)]).tolist():
        try:
            new = _encoded(sample.read({column.name: np.array([old])}), column).item()
        except FedBoostError:  # it is mapped to a word, which the product refuses
            continue
        if new != old:
            replaced[old] = new
    return Field(column, _encoded(sample.inputs, column), replaced, {}, {})


def _of_categories(sample: Sample, column: Column, written: Any, special: list[str]) -> Field:
    """Return a field of categories, by seeing how the product reads each spelling."""
    met = [*dict.fromkeys([*written, *special])]
    ways = [way for text in met for way in _usual_spellings(text)]
    texts = np.array([*dict.fromkeys([*met, *ways])], object)
    inputs = sample.read({column.name: texts})
    values = ("" if pd.isna(value) else str(value) for value in inputs.column(column.name))
    spellings = dict(zip(texts, _encoded(inputs, column).astype(int).tolist(), strict=True))
    return Field(column, written, {}, spellings, dict(zip(met, values, strict=False)))


def _usual_spellings(text: str) -> list[str]:
    key = value_key(text)
    forms = [unicodedata.normalize(form, text.strip()) for form in ("NFC", "NFD")]
    ways = [*forms, *(f" {each}" for each in forms), key]
    return [*ways, f"{key}.0"] if key.lstrip("-").isdigit() else ways


def _typed(column: Column, values: Any) -> Any:
    if column.kind != "date":
        return values
    since_1970 = pd.to_timedelta(np.rint(values * SECONDS_A_DAY), "s").as_unit("s")
    return since_1970 + pd.Timestamp(0).as_unit("s")


def _inputs(schema: Schema, frame: pd.DataFrame) -> Inputs:
    return Inputs(schema, arrange(frame if schema.named else frame.to_numpy(), schema))


def _encoded(inputs: Inputs, column: Column) -> Floats:
    return inputs.encoded(((column.name, column.kind),))[:, 0]
