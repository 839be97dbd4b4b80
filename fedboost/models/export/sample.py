"""The columns of an export, as a file of rows spells them and as the product reads them."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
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

MISSING, OTHER = -1, 2**40  # in place of a category's hash
UNSEEN = "(a category that no model has seen)"
SECONDS_A_DAY = 86_400

Rows = Mapping[str, Any]  # by column, as the export takes them: doubles, or texts


@dataclass(frozen=True)
class Field:
    """A column as the export takes it. Inside, a category is its hash, and a date is in days."""

    column: Column
    written: Any  # each row of the file: text for a category
    replaced: Mapping[float, float]  # numbers that are read as others, or as missing
    spellings: Mapping[str, int]  # each way to write a category, with its hash
    read_as: Mapping[str, str]  # the texts that the file or a setting has, and what each becomes

    @property
    def is_category(self) -> bool:
        return self.column.kind == "category"

    @cached_property
    def categories(self) -> dict[int, str]:
        """Each hash's value."""
        return {self.spellings[text]: value for text, value in self.read_as.items() if value}

    def raw(self, numbers: Floats) -> Any:
        """From its values inside, to those that a model which takes raw columns gets."""
        if not self.is_category:
            return pd.Series(numbers)
        known = self.categories | {OTHER: UNSEEN}
        return pd.Series([known.get(number) for number in numbers.tolist()], dtype=object)


@dataclass(frozen=True)
class Sample:
    model: Ensemble
    reading: Reading
    inputs: Inputs  # the file's rows
    notes: tuple[str, ...]
    fields: tuple[Field, ...] = ()  # the columns that some predictor reads

    @property
    def schema(self) -> Schema:
        return self.model.schema

    def place(self, name: str) -> int:
        return [column_key(each.column.name) for each in self.fields].index(column_key(name))

    def read(self, rows: Rows) -> Inputs:
        """What the product makes of the export's inputs. A column that is left out is missing."""
        count, required = len(next(iter(rows.values()))), self.model.required_columns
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
    schema, required = model.schema, model.required_columns
    cells = read_new_cells(schema, path, reading, required)
    unmapped = replace(cells, columns=dict(cells.columns))
    if not len(frame := model.read(cells, reading).dropna(how="all")):
        raise FedBoostError(f"{path} has no rows to check an export on")
    sample = Sample(model, reading, _inputs(schema, frame), tuple(cells.notes))
    named, fields = named_categories(model.pool), []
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
    """Those that the settings read otherwise than they stand, and what they are mapped to."""
    marks = [mark.strip() for mark in reading.missing]
    entries = entries_for(name, cells, reading)
    olds = [way for old in entries for way in (old, *other_spellings(old, reading))]
    news = [new for new, _ in entries.values()]
    return ["", *marks, *map(str.lower, marks), *map(str.upper, marks), *olds, *news]


def _of_numbers(sample: Sample, column: Column, special: list[str]) -> Field:
    """The product reads each number that the settings name, which shows what they do to it."""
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
        replaced |= {old: new} if new != old else {}
    return Field(column, _encoded(sample.inputs, column), replaced, {}, {})


def _of_categories(sample: Sample, column: Column, written: Any, special: list[str]) -> Field:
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
    return pd.to_timedelta(np.rint(values * SECONDS_A_DAY), "s").as_unit("s") + pd.Timestamp(
        0
    ).as_unit("s")


def _inputs(schema: Schema, frame: pd.DataFrame) -> Inputs:
    return Inputs(schema, arrange(frame if schema.named else frame.to_numpy(), schema))


def _encoded(inputs: Inputs, column: Column) -> Floats:
    return inputs.encoded(((column.name, column.kind),))[:, 0]
