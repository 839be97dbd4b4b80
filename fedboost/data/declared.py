"""A schema file: what the sites declare to be public, and rows brought within it.

Each cell is read by itself and the declaration alone, so no row changes how another is read.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from datetime import date, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import ConfigDict, ValidationError, model_validator

from fedboost.base.config import Reading
from fedboost.base.errors import FedBoostError
from fedboost.base.files import read_toml, reading
from fedboost.data.client_data import ClientData
from fedboost.data.client_rows import ClientRows
from fedboost.data.describe import MOST_LABELS, has_names
from fedboost.data.provenance import Provenance
from fedboost.data.schema import Column, Kind, Label, Record, Schema
from fedboost.data.tables.dates import parse_dates
from fedboost.data.tables.numbers import readings
from fedboost.data.values import (
    TRUTH,
    as_category,
    by_distinct,
    category_hash,
    code_key,
    column_key,
    person_hashes,
    person_key,
    twin_codes,
    value_key,
)

FORMAT = 1
LARGEST = 1e100


class Declaration(Record):
    model_config = ConfigDict(extra="forbid")


class DeclaredColumn(Declaration):
    kind: Kind
    range: tuple[float, float] | None = None  # for dates, in days since 1970
    categories: tuple[str, ...] = ()
    gaps: bool = False  # whether a model must be able to take a missing value

    @model_validator(mode="before")
    @classmethod
    def _as_written(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            raise ValueError("write it as { range = [0, 100] } or { categories = ['a', 'b'] }")
        ends = values.get("range")
        listed = values.get("categories")
        values = {"kind": "category" if "categories" in values else "number", **values}
        if isinstance(ends, list) and ends and all(isinstance(end, date) for end in ends):
            values |= {"kind": "date", "range": days(np.array([str(end) for end in ends])).tolist()}
        if isinstance(listed, list):
            values["categories"] = [as_category(each) for each in listed]
        return values

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.kind == "category":
            if self.range or not self.categories:
                raise ValueError("a column of categories lists them, and has no range")
            _refuse_repeats(self.categories, _key_for(self.categories))
        elif self.categories or not self.range:
            raise ValueError(f"a column of {self.kind}s has a range, and no categories")
        _check_range(self.range)
        return self

    def within(self, values: Any, how: Reading) -> Any:
        """Numbers and dates are clipped. What is unreadable or undeclared counts as missing."""
        if self.range is None:
            return pd.array(_matched(values, self.categories), "str")
        if self.kind == "number":
            return numbers(values, how.decimal).clip(*self.range)
        ends = (np.array(self.range) * 86_400).astype("datetime64[s]")
        return moments(values, how.dates).clip(*ends)


class DeclaredTarget(Declaration):
    name: str | None = None  # a column, or a comparison such as `num>0`
    labels: tuple[Label, ...] = ()
    range: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.range) == bool(self.labels) or len(self.labels) == 1:
            raise ValueError("give either its labels, two or more, or its range")
        if len(self.labels) > MOST_LABELS:
            raise ValueError(f"it has over {MOST_LABELS:,} labels, which is the limit")
        _refuse_repeats(self.labels, _key_for(self.labels))
        _check_range(self.range)
        return self

    @property
    def ordered_labels(self) -> list[Label]:
        if any(isinstance(label, str) for label in self.labels):
            return sorted(map(str, self.labels))
        return sorted(self.labels, key=float)

    def within(self, values: Any, how: Reading) -> NDArray[Any]:
        if self.range:
            return numbers(values, how.decimal).clip(*self.range)
        return _matched(values, self.ordered_labels)


class Declared(Declaration):
    target: DeclaredTarget
    columns: dict[str, DeclaredColumn]

    @model_validator(mode="after")
    def _has_columns(self) -> Self:
        if not self.columns:
            raise ValueError("it declares no column")
        _refuse_repeats((*self.columns, self.target.name or ""), column_key)
        return self

    def text(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    def covers(self, other: "Declared") -> bool:
        return self.target == other.target and all(
            self.columns.get(name) == column for name, column in other.columns.items()
        )

    def agreed(self) -> Schema:
        columns = []
        for name, each in self.columns.items():
            key = _key_for(each.categories)
            facts: dict[str, Any] = {"known": sorted(map(category_hash, map(key, each.categories)))}
            if each.categories:
                facts["notation"] = "verbatim" if key is code_key else "text"
            columns.append(
                Column(name=name, kind=each.kind, gaps=each.gaps, range=each.range, **facts)
            )
        low, high = self.target.range or (0.0, 0.0)
        return Schema(
            task="regression" if self.target.range else "classification",
            columns=tuple(columns),
            named=True,
            labels=tuple(self.target.ordered_labels),
            low=low,
            high=high,
        )

    def with_ranges(self, schema: Schema) -> Schema:
        """For the schema of a plan, which leaves them out."""
        columns = tuple(
            each.model_copy(update={"range": self.columns[each.name].range})
            for each in schema.columns
        )
        return schema.model_copy(update={"columns": columns})

    def restricted(self, client: ClientData) -> ClientData:
        train, test = map(self.restrict, (ClientRows.training(client), ClientRows.test(client)))
        return train.as_client(client.name, test)

    def restrict(self, rows: ClientRows, person: str | None = None) -> ClientRows:
        """The declared columns, and that of `person`. A row without a declared target goes.

        So does one that names no person, since nobody can tell whose other rows it belongs with.
        """
        if rows.X is None or rows.y is None or rows.is_text:
            raise FedBoostError("a schema is for a table with a target")
        if rows.is_timed:
            raise FedBoostError("a schema cannot declare times to an event, or task survival")
        X = rows.X
        origin = Provenance.of(rows.X)
        how = Reading()
        if not has_names(X):
            if X.shape[1] != len(self.columns):
                raise FedBoostError(f"X has {X.shape[1]} columns, the schema {len(self.columns)}")
            X = pd.DataFrame(np.asarray(X), columns=list(self.columns))
        held = {column_key(name): column for name, column in X.items()}
        absent = np.full(len(X), origin.absent)
        columns = {
            name: each.within(held.get(column_key(name), absent), how)
            for name, each in self.columns.items()
        }
        if column_key(person) in map(column_key, self.columns):
            raise FedBoostError(f"{person!r} names the person, so take it out of the schema")
        if person and column_key(person) not in held:
            raise FedBoostError(f"there is no column {person!r} for --person")
        table = pd.DataFrame(columns | ({person: held[column_key(person)].array} if person else {}))
        table.attrs = X.attrs
        y = self.target.within(rows.y, how)
        usable = ~pd.isna(y)
        if not person:
            return replace(rows, X=table, y=y).take(usable)
        usable &= by_distinct(person_key, table[person], "", object) != ""
        rows = replace(rows, X=table, y=y).take(usable)
        persons = person_hashes(rows.X[person], rows.X, rows.y)
        return replace(rows, persons=persons, groups=persons)


def read_declared(path: Path) -> Declared:
    with reading(path, "schema file"):
        try:
            return Declared.model_validate(read_toml(path.expanduser(), FORMAT))
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            what = {"extra_forbidden": "unknown key", "missing": "it is missing"}.get(
                problem["type"], problem["msg"].removeprefix("Value error, ")
            )
            raise FedBoostError(f"{where}: {what}".removeprefix(": ")) from None


@lru_cache(maxsize=4)
def declared_in(text: str) -> Declared:
    """From the JSON that a plan holds."""
    return Declared.model_validate_json(text)


def numbers(values: Any, decimal: str | None) -> NDArray[np.float64]:
    """A text that is two numbers, as 1,234 is, goes by `decimal`, or else by the decimal point."""

    def number(value: object) -> float:
        text = str(value).strip().lower()
        found = readings(TRUTH.get(text, text))
        return found.get(decimal or ".", next(iter(found.values()), np.nan))

    values = np.asarray(values)
    if values.dtype.kind in "biuf":
        return np.where(np.isfinite(values), values, np.nan).astype(float)
    return by_distinct(number, values.astype(object), np.nan, float)


def moments(values: Any, order: str | None) -> NDArray[np.datetime64]:
    codes, distinct = pd.factorize(pd.Series(values))
    texts = [each.isoformat() if isinstance(each, datetime) else str(each) for each in distinct]
    return np.asarray(np.append(parse_dates(texts, order), np.datetime64("NaT"))[codes])


def days(values: Any) -> NDArray[np.float64]:
    return np.asarray((moments(values, None) - np.datetime64(0, "s")) / np.timedelta64(1, "D"))


def _matched(values: Any, declared: Any) -> NDArray[Any]:
    key = _key_for(declared)
    spelled = {key(each): each for each in declared}
    return by_distinct(lambda value: spelled.get(key(value)), np.asarray(values), None, object)


def _key_for(declared: Any) -> Callable[[object], str]:
    return code_key if twin_codes(declared) else value_key


def _refuse_repeats(values: Any, key: Callable[[object], str]) -> None:
    counts = Counter(map(key, values))
    if repeated := [value for value in values if counts[key(value)] > 1]:
        raise ValueError(f"{repeated[-1]!r} is there twice")


def _check_range(ends: tuple[float, float] | None) -> None:
    if ends and not -LARGEST < ends[0] < ends[1] < LARGEST:
        raise ValueError("a range is [least, greatest], of two different, finite values")
