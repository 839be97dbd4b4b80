"""The columns that an export takes, and what stands for their values inside its graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from fedboost.core.arrays import Floats
from fedboost.data.inputs import Inputs
from fedboost.data.schema import Column, Schema
from fedboost.data.values import column_key

MISSING = -1  # in place of a category's hash, for a gap
OTHER = 2**40  # and for a category that no predictor tells apart
UNSEEN = "(a category that no model has seen)"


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
        """Turn its values inside into those that a model which takes raw columns gets."""
        if not self.is_category:
            return pd.Series(numbers)
        known = self.categories | {OTHER: UNSEEN}
        return pd.Series([known.get(number) for number in numbers.tolist()], dtype=object)


@dataclass(frozen=True)
class Layout:
    """What a format needs to know in order to put a predictor into the graph."""

    inputs: Inputs  # the rows of the user's file
    fields: tuple[Field, ...]  # the columns that some predictor reads

    @property
    def schema(self) -> Schema:
        return self.inputs.schema

    def place(self, name: str) -> int:
        """Return where a column is among the fields."""
        return [column_key(each.column.name) for each in self.fields].index(column_key(name))
