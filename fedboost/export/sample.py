"""The rows that an export is modelled on: they spell its categories, and it is checked on them."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedboost.config import Reading
from fedboost.core.arrays import Floats
from fedboost.data.inputs import Inputs, arrange
from fedboost.data.new_rows import read_features, read_new_cells
from fedboost.data.schema import Column, Schema
from fedboost.data.tables.numbers import readings
from fedboost.data.values import column_key, value_key
from fedboost.errors import FedBoostError
from fedboost.predictors.ensemble import Ensemble

MISSING, OTHER = -1, 2**40  # in place of a category's hash


@dataclass(frozen=True)
class Field:
    """A column as the export takes it. Inside, a category is its hash, and a date is in days."""

    column: Column
    written: Any  # each row's cell: text for a category
    numbers: Floats  # each row's value inside
    values: Any  # and as a model that takes raw columns gets it
    markers: tuple[str, ...]  # of a missing value

    @property
    def is_category(self) -> bool:
        return self.column.kind == "category"

    @cached_property
    def spellings(self) -> dict[str, int]:
        """Each way to write a category, with its hash."""
        met = dict(zip(self.written, self.numbers.astype(int).tolist(), strict=True))
        found = dict.fromkeys(self.markers, MISSING)
        for text, code in met.items():
            ways = [text.strip(), f" {text.strip()}"]
            if self.column.notation != "verbatim":
                key = value_key(text)
                ways += [key, f"{key}.0"] if key.lstrip("-").isdigit() else [key]
            found |= dict.fromkeys(ways, code)
        return found | met

    @cached_property
    def categories(self) -> dict[int, Any]:
        """Each hash's value."""
        return dict(zip(self.numbers.astype(int).tolist(), self.values, strict=True))

    def raw(self, numbers: Floats) -> Any:
        """The reverse of `numbers`."""
        if not self.is_category:
            return pd.Series(numbers)
        known = self.categories | {OTHER: "(a category that no model has seen)"}
        return pd.Series([known.get(number) for number in numbers.tolist()], dtype=object)


@dataclass(frozen=True)
class Sample:
    inputs: Inputs
    fields: tuple[Field, ...]  # the columns that some predictor reads
    missing_numbers: tuple[float, ...]  # such as -999
    notes: tuple[str, ...]

    @property
    def schema(self) -> Schema:
        return self.inputs.schema

    def place(self, name: str) -> int:
        return [column_key(each.column.name) for each in self.fields].index(column_key(name))


def read_sample(model: Ensemble, path: Path, reading: Reading) -> Sample:
    schema, required = model.schema, model.required_columns
    cells = read_new_cells(schema, path, reading, required)
    unmapped = replace(cells, columns=dict(cells.columns))
    frame = read_features(schema, cells, reading, set(required))
    if not len(frame := frame.dropna(how="all")):
        raise FedBoostError(f"{path} has no rows to check an export on")
    inputs = Inputs(schema, arrange(frame if schema.named else frame.to_numpy(), schema))
    marks = [mark.strip() for mark in reading.missing]
    markers = ("", "nan", *marks, *map(str.lower, marks), *map(str.upper, marks))
    fields = []
    for place, column in enumerate(schema.columns):
        if column.name in required:
            written = numbers = inputs.encoded(((column.name, column.kind),))[:, 0]
            if column.kind == "category":
                name = unmapped.match(column.name) or list(unmapped.columns)[place]
                text = unmapped.columns[name].cast("large_string").fill_null("")
                written = np.array(text.to_pylist(), object)[frame.index]
            fields.append(Field(column, written, numbers, inputs.column(column.name), markers))
    missing = {number for mark in marks for number in readings(mark).values()}
    return Sample(inputs, tuple(fields), tuple(sorted(missing)), tuple(cells.notes))
