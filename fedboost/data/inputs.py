"""Rows brought into line with a schema, ready for predictors to score."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedboost.core.arrays import Floats, Ints
from fedboost.data.describe import has_names, symbol_names
from fedboost.data.part import Part
from fedboost.data.schema import Kind, Label, Schema
from fedboost.data.text import vocabulary_of
from fedboost.data.values import column_key, value_key
from fedboost.errors import FedBoostError

Features = tuple[tuple[str, Kind], ...]


@dataclass
class Inputs:
    """What predictors are given.

    `X` is a DataFrame with the schema's columns, a 2-D array, windows of word numbers, or symbols.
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

    def column(self, name: str) -> Any:
        keys = [column_key(column.name) for column in self.schema.columns]
        if column_key(name) not in keys:
            raise FedBoostError(f"the data has no column {name!r}")
        place = keys.index(column_key(name))
        return self.X.iloc[:, place] if isinstance(self.X, pd.DataFrame) else self.X[:, place]

    def encoded(self, features: Features) -> Floats:
        """The features as numbers: dates in days, and categories hashed so sites need not agree."""
        if features not in self._encoded:
            table = np.empty((len(self), len(features)))
            for place, (name, kind) in enumerate(features):
                table[:, place] = _as_numbers(name, kind, self.column(name))
            table[np.isinf(table)] = np.nan
            self._encoded[features] = table
        return self._encoded[features]


@dataclass(frozen=True)
class Batch:
    """Examples to score. Repeated words and symbols are folded into `counts`.

    `y` holds the targets, or the place of each label in the schema (-1 for a label it lacks).
    `domains` holds each example's place in `domain_names`.
    """

    inputs: Inputs
    y: NDArray[Any] | None
    counts: Floats
    domains: Ints
    domain_names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.counts)

    @classmethod
    def joined(cls, several: Sequence["Batch"]) -> "Batch":
        names = sorted({name for batch in several for name in batch.domain_names})
        targets = [batch.y for batch in several if batch.y is not None]
        domains = [np.searchsorted(names, batch.domain_names)[batch.domains] for batch in several]
        return cls(
            Inputs.joined([batch.inputs for batch in several]),
            np.concatenate(targets) if targets else None,
            np.concatenate([batch.counts for batch in several]),
            np.concatenate(domains),
            tuple(names),
        )


def conform(part: Part, schema: Schema) -> Batch:
    if schema.task == "text":
        vocabulary = vocabulary_of(schema.vocabulary)
        windows, lines = vocabulary.windows(part.X)
        return _folded(Inputs(schema, windows), vocabulary.pack(windows), part.domains[lines])
    if part.X is None and part.y is not None:
        symbols = symbol_names(part.y)
        return _folded(Inputs(schema, symbols), pd.factorize(symbols, sort=True)[0], part.domains)
    y = part.y
    if y is not None:
        y = label_places(y, schema.labels) if schema.labels else y.astype(float)
    names, domains = np.unique(part.domains, return_inverse=True)
    inputs = Inputs(schema, arrange(part.X, schema))
    return Batch(inputs, y, np.ones(len(part)), domains, tuple(names.tolist()))


def arrange(X: Any, schema: Schema) -> Any:
    """Put a table's columns in the schema's order and spelling. An absent one is all missing."""
    names = [column.name for column in schema.columns]
    if schema.named and has_names(X):
        if list(X.columns) == names:
            return X
        spelling = {column_key(name): name for name in names}
        return X.rename(columns=lambda name: spelling.get(column_key(name), name)).reindex(
            columns=names
        )
    if X.shape[1] != len(names):
        raise FedBoostError(f"X has {X.shape[1]} features, but {len(names)} are expected")
    return pd.DataFrame(np.asarray(X), columns=names) if schema.named else np.asarray(X)


def label_places(values: Any, labels: Sequence[Label]) -> Ints:
    places = {value_key(label): place for place, label in enumerate(labels)}
    codes, distinct = pd.factorize(np.asarray(values))
    found = [places.get(value_key(value), -1) for value in distinct.tolist()]
    return np.asarray(np.array(found, np.int64)[codes])


def _folded(inputs: Inputs, identities: Ints, domain_of: NDArray[np.str_]) -> Batch:
    names, domains = np.unique(domain_of, return_inverse=True)
    ranks = np.unique(identities, return_inverse=True)[1]
    _, firsts, counts = np.unique(
        ranks * len(names) + domains, return_index=True, return_counts=True
    )
    return Batch(
        inputs.take(firsts), None, counts.astype(float), domains[firsts], tuple(names.tolist())
    )


def _as_numbers(name: str, kind: Kind, values: Any) -> Floats:
    if kind == "category":
        codes, distinct = pd.factorize(values)
        hashes = [zlib.crc32(value_key(value).encode()) for value in distinct.tolist()]
        return np.asarray(np.array([*hashes, -1], float)[codes])
    try:
        if kind == "date":
            moments = pd.to_datetime(pd.Series(values), utc=True)
            values = (moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
        return np.asarray(pd.Series(values).astype(float))
    except (ValueError, TypeError) as error:
        raise FedBoostError(f"column {name!r} must hold {kind}s: {error}") from None
