"""Rows brought into line with a schema, ready for predictors to score."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats, Ints
from fedboost.core.families import OpenText, Supervised
from fedboost.data.client_rows import ClientRows, Hashes
from fedboost.data.describe import has_names, symbol_names
from fedboost.data.provenance import Provenance
from fedboost.data.schema import Column, Kind, Label, Schema
from fedboost.data.tensors import one_a_row
from fedboost.data.text import located_words, vocabulary_of
from fedboost.data.values import (
    as_category,
    by_distinct,
    category_hash,
    code_key,
    column_key,
    one_spelling,
    respelled,
    twin_codes,
    value_key,
)

Features = tuple[tuple[str, Kind], ...]


@dataclass
class Inputs:
    """What predictors are given.

    `X` is a DataFrame with the schema's columns, a 2-D array, windows of word numbers, symbols,
    `located_words`, or tensors as `one_a_row` gives them.
    """

    schema: Schema
    X: Any
    _encoded: dict[Features, Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.X)

    @classmethod
    def joined(cls, several: Sequence["Inputs"]) -> "Inputs":
        filled = [inputs for inputs in several if len(inputs)] or several[:1]
        tables = [inputs.X for inputs in filled]
        if len(tables) == 1:
            return filled[0]
        if isinstance(tables[0], pd.DataFrame):
            return cls(several[0].schema, pd.concat(tables, ignore_index=True))
        return cls(several[0].schema, np.concatenate(tables))

    def take(self, rows: NDArray[Any]) -> "Inputs":
        X = self.X.iloc[rows] if isinstance(self.X, pd.DataFrame) else self.X[rows]
        return Inputs(self.schema, X, {key: table[rows] for key, table in self._encoded.items()})

    @cached_property
    def _places(self) -> dict[str, int]:
        return {column_key(column.name): at for at, column in enumerate(self.schema.columns)}

    def _place(self, name: str) -> int:
        if column_key(name) not in self._places:
            raise FedBoostError(f"the data has no column {name!r}")
        return self._places[column_key(name)]

    def column(self, name: str) -> Any:
        place = self._place(name)
        return self.X.iloc[:, place] if isinstance(self.X, pd.DataFrame) else self.X[:, place]

    def encoded(self, features: Features) -> Floats:
        """Return the features as numbers: dates in days, and categories as their hashes."""
        if features not in self._encoded:
            table = np.empty((len(self), len(features)))
            sources = np.array([self._place(name) for name, _ in features], int)
            frame = pd.DataFrame(self.X, copy=False)
            ready = np.array([dtype == np.float64 for dtype in frame.dtypes], bool)[sources]
            ready &= np.array([kind == "number" for _, kind in features], bool)
            table[:, ready] = frame.iloc[:, sources[ready]]
            for place in np.flatnonzero(~ready):
                name, kind = features[place]
                if kind == "category":
                    column = self.schema.columns[sources[place]]
                    table[:, place] = category_hashes(self.column(name), column)
                else:
                    table[:, place] = _as_numbers(name, kind, self.column(name))
            table[np.isinf(table)] = np.nan
            self._encoded[features] = table
        return self._encoded[features]


@dataclass(frozen=True)
class Batch:
    """Examples to score. `counts` holds rows' weights, and the repeats of words and symbols.

    `y` holds the targets, or the place of each label in the schema (-1 for a label it lacks).
    `domains` holds each example's place in `domain_names`.
    """

    inputs: Inputs
    y: NDArray[Any] | None
    counts: Floats
    domains: Ints
    domain_names: tuple[str, ...]
    persons: Hashes | None = None  # as in `ClientRows`
    groups: Hashes | None = None

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def weights(self) -> Floats | None:
        """Of a table's rows, unless each counts once."""
        return None if (self.counts == 1).all() else self.counts

    @classmethod
    def joined(cls, several: Sequence["Batch"]) -> "Batch":
        names = sorted({name for batch in several for name in batch.domain_names})
        targets = [batch.y for batch in several if batch.y is not None]
        domains = [np.searchsorted(names, batch.domain_names)[batch.domains] for batch in several]
        persons = [batch.persons for batch in several if batch.persons is not None]
        groups = [batch.groups for batch in several if batch.groups is not None]
        return cls(
            Inputs.joined([batch.inputs for batch in several]),
            np.concatenate(targets) if targets else None,
            np.concatenate([batch.counts for batch in several]),
            np.concatenate(domains),
            tuple(names),
            np.concatenate(persons) if len(persons) == len(several) else None,
            np.concatenate(groups) if len(groups) == len(several) else None,
        )


def conform(part: ClientRows, schema: Schema) -> Batch:
    """Bring a client's rows into line with the schema, or raise if a target does not suit it."""
    family = schema.family
    if isinstance(family, OpenText):
        located, lines = located_words(part.X)
        names, domains = np.unique(part.domains[lines], return_inverse=True)
        groups = None if part.groups is None else part.groups[lines]
        inputs = Inputs(schema, located)
        return Batch(inputs, None, part.counts[lines], domains, tuple(names.tolist()), None, groups)
    if family.target_type == "words":
        vocabulary = vocabulary_of(schema.vocabulary)
        windows, lines = vocabulary.windows(part.X)
        return _folded(Inputs(schema, windows), vocabulary.pack(windows), part.take(lines))
    if part.X is None and part.y is not None:
        symbols = symbol_names(part.y)
        return _folded(Inputs(schema, symbols), pd.factorize(symbols, sort=True)[0], part)
    y = part.y
    if y is not None:
        y = label_places(y, schema.labels) if family.target_type == "labels" else y.astype(float)
        if isinstance(family, Supervised):
            family.check_targets(y)
    names, domains = np.unique(part.domains, return_inverse=True)
    if schema.tensors:
        inputs = Inputs(
            schema, one_a_row(np.asarray(part.X) if part.tensors is None else part.tensors)
        )
    else:
        inputs = Inputs(schema, arrange(part.X, schema))
    return Batch(inputs, y, part.counts, domains, tuple(names.tolist()), part.persons, part.groups)


def arrange(X: Any, schema: Schema) -> Any:
    """Put a table's columns in the schema's order and spelling. An absent one is all missing."""
    names = [column.name for column in schema.columns]
    if schema.named and has_names(X):
        origin = Provenance.of(X)
        if list(X.columns) != names:
            spelling = {column_key(name): name for name in names}
            X = X.rename(columns=lambda name: spelling.get(column_key(name), name))
            X = X.reindex(columns=names, fill_value=origin.absent)
        changed = dict(_retyped(X, schema, origin))
        return pd.DataFrame(dict(X.items()) | changed, index=X.index) if changed else X
    if X.shape[1] != len(names):
        raise FedBoostError(f"X has {X.shape[1]} features, but {len(names)} are expected")
    return pd.DataFrame(np.asarray(X), columns=names) if schema.named else np.asarray(X)


def _retyped(X: pd.DataFrame, schema: Schema, origin: Provenance) -> Iterator[tuple[str, Any]]:
    """Yield the columns that the clients together read otherwise than this one's file alone."""
    for column in schema.columns:
        name = column.name
        key = column_key(name)
        if column.notation == "verbatim":
            if X[name].dtype.kind != "O":
                yield name, respelled(X[name], as_category)
        elif column.kind == "number" and key in origin.digits:
            yield name, X[name].astype(float)
        elif origin.notations.get(key) == "by value":
            yield name, respelled(X[name], lambda value: one_spelling(as_category(value)))


def label_places(values: Any, labels: Sequence[Label]) -> Ints:
    """Return each value's place among the labels, or -1."""
    key = code_key if twin_codes(labels) else value_key
    places = {key(label): place for place, label in enumerate(labels)}
    return by_distinct(lambda value: places.get(key(value), -1), np.asarray(values), -1, np.int64)


def _folded(inputs: Inputs, identities: Ints, part: ClientRows) -> Batch:
    """Merge the examples of a domain that have the same identity, and add up their counts."""
    names, domains = np.unique(part.domains, return_inverse=True)
    ranks = np.unique(identities, return_inverse=True)[1]
    if part.groups is not None:  # repeats are merged only within a group
        distinct, groups = np.unique(part.groups, return_inverse=True)
        ranks = ranks * len(distinct) + groups
    _, firsts, places = np.unique(
        ranks * len(names) + domains, return_index=True, return_inverse=True
    )
    counts = np.bincount(places, part.counts).astype(float)
    held = None if part.groups is None else part.groups[firsts]
    return Batch(
        inputs.take(firsts), None, counts, domains[firsts], tuple(names.tolist()), None, held
    )


def category_hashes(values: Any, column: Column) -> Floats:
    """Return each category's hash, and -1 for a missing one."""
    key = code_key if column.notation == "verbatim" else value_key
    return by_distinct(lambda value: category_hash(key(value)), values, -1, float)


def _as_numbers(name: str, kind: Kind, values: Any) -> Floats:
    try:
        if kind == "date":
            moments = pd.to_datetime(pd.Series(values), utc=True)
            values = (moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
        return np.asarray(pd.Series(values).astype(float))
    except (ValueError, TypeError) as error:
        raise FedBoostError(f"column {name!r} must hold {kind}s: {error}") from None
