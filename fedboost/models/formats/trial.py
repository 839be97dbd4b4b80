"""Trying a given model on the data's columns, before round 1 and with no site's rows."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fedboost.base.errors import FedBoostError, listing
from fedboost.data.inputs import Inputs
from fedboost.data.schema import Column, Schema
from fedboost.data.values import column_key
from fedboost.models.outputs import column_places, outputs, sparse_places


class Trial:
    """The checks from which each format makes its `vet`.

    Making one raises if the data lacks a column that the model takes. `text_columns` are the
    model's names for those that it takes as text; `only_text` says that it takes all of them so.
    """

    def __init__(
        self, model: Any, schema: Schema, text_columns: Iterable[str], only_text: bool = False
    ) -> None:
        self.schema = schema
        self.columns = _columns_taken(model, schema)
        self.gaps = [column.name for column in self.columns if column.gaps]
        self._unwanted_text: list[str] = []
        self._unwanted_numbers: list[str] = []

        as_text = set(text_columns)
        own_names = getattr(model, "feature_names_in_", [column.name for column in self.columns])
        for column, own_name in zip(self.columns, own_names, strict=True):
            takes_text = only_text or own_name in as_text
            if takes_text and column.kind == "number":
                self._unwanted_numbers.append(column.name)
            elif not takes_text and column.kind != "number":
                self._unwanted_text.append(column.name)

    @property
    def has_only_numbers(self) -> bool:
        return all(column.kind == "number" for column in self.columns)

    def refuse_text(self, except_at: Collection[int] = ()) -> None:
        """Raise if a column holds text that the model does not take as text."""
        allowed = {self.columns[place].name for place in except_at}
        if names := [name for name in self._unwanted_text if name not in allowed]:
            raise FedBoostError(f"it takes numbers only, but these hold text: {listing(names)}")

    def remarks(self) -> Iterator[str]:
        if names := self._unwanted_numbers:
            yield f"These columns hold numbers, but a model was fitted on text: {listing(names)}"

    def score(self, model: Any, takes_any_value: bool = False) -> None:
        """Score a row of ones, and then one with the data's gaps.

        An encoder that has never met a 1 may refuse the first, which shows nothing about real
        rows. That passes, unless the model `takes_any_value`.
        """
        try:
            self._score_row(model, [1.0] * len(self.schema.columns))
        except FedBoostError:
            raise
        except TypeError:
            if not self._unwanted_numbers:
                raise
            names = listing(self._unwanted_numbers)
            raise FedBoostError(f"it takes text, but these hold numbers: {names}") from None
        except ValueError:
            if takes_any_value:
                raise
            return
        if not self.gaps:
            return
        try:
            self._score_row(model, [np.nan if each.gaps else 1.0 for each in self.schema.columns])
        except ValueError:
            raise FedBoostError(
                f"it cannot take missing values, which occur in {listing(self.gaps)}; "
                "put it in a pipeline after an imputer"
            ) from None

    def _score_row(self, model: Any, row: list[float]) -> None:
        table = pd.DataFrame([row], columns=[column.name for column in self.schema.columns])
        outputs(model, None, Inputs(self.schema, table if self.schema.named else table.to_numpy()))


def _columns_taken(model: Any, schema: Schema) -> list[Column]:
    """Return the schema's columns that a model takes, in the model's order."""
    names = getattr(model, "feature_names_in_", None)
    open_ended = getattr(model, "open_ended", ())
    if open_ended and not _has_each(names or (), schema):
        raise FedBoostError(
            f"its inputs {listing(open_ended)} have no fixed length, so nothing shows which "
            "columns each takes; export it with a fixed length"
        )
    if names is not None and schema.named:
        return [schema.columns[place] for place in column_places(names, schema)]
    width = len(schema.columns)
    takes = getattr(model, "n_features_in_", width if names is None else len(names))
    if takes != width and sparse_places(model, schema) is None:
        columns = listing(column.name for column in schema.columns)
        raise FedBoostError(f"it takes {takes} features, but the data has {width}: {columns}")
    return list(schema.columns)


def _has_each(names: Sequence[str], schema: Schema) -> bool:
    """Say whether the data has one column for each of a model's inputs."""
    if not schema.named:
        return len(names) == len(schema.columns)
    held = {column_key(column.name) for column in schema.columns}
    return bool(names) and held.issuperset(map(column_key, names))
