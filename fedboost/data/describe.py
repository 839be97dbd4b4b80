"""What a client tells the server of its training rows, so that a schema can be agreed."""

from collections import Counter
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedboost.config import Task
from fedboost.data.client_data import ClientData
from fedboost.data.part import Part
from fedboost.data.schema import Kind, Label, Record
from fedboost.data.text import words
from fedboost.data.values import column_key, value_key
from fedboost.errors import FedBoostError

MOST_ASKED = 10_000  # clients: of a larger population, only a sample is described
SAMPLE = 1_000
MOST_LABELS = 1_000
MOST_LABELS_GUESSED = 20  # a target with more distinct whole numbers is taken for regression
MOST_SYMBOLS = 1_000_000


class ColumnSummary(Record):
    name: str
    kind: Kind | None = None  # None: every value is missing
    present: int = 0
    distinct: int = 0
    prose: bool = False  # several words a value
    counter: bool = False  # whole numbers that never repeat


class Description(Record):
    """No feature's value is in it. Sizes count rows, or words for text."""

    name: str
    digest: str
    rows: int
    test_rows: int
    fitting_rows: int  # the half that is set apart if it contributes
    sizes: dict[str, float]  # by domain
    fitting_sizes: dict[str, float]  # that half's part of `sizes`
    form: Literal["labelled", "unlabelled", "text", "symbols"]
    named: bool = False
    columns: tuple[ColumnSummary, ...] = ()
    labels: tuple[Label, ...] | None = None  # None: too many, or not whole numbers
    range: tuple[float, float] | None = None  # None: the target is not numeric
    counts: dict[str, int] = {}  # of its commonest words, or of its symbols


def describe(
    client: ClientData, task: Task | None = None, seed: int = 0, vocabulary: int = 10_000
) -> Description:
    part = Part.training(client)
    per_row = np.ones(len(part))
    facts: dict[str, Any]
    if part.is_text:
        lines = [words(line) for line in part.X]
        per_row = np.array([len(line) for line in lines], float)
        counts = Counter(word for line in lines for word in line)
        facts = {"form": "text", "counts": commonest(counts, vocabulary)}
    elif part.y is not None and part.X is None:
        symbols = dict.fromkeys(sorted(set(symbol_names(part.y))), 1)
        if len(symbols) > MOST_SYMBOLS:
            raise FedBoostError(f"client {client.name!r} has over {MOST_SYMBOLS:,} symbols")
        facts = {"form": "symbols", "counts": symbols}
    else:
        facts = {"form": "unlabelled"} if part.y is None else _target_facts(part.y, task)
        facts |= {"named": has_names(part.X), "columns": _summaries(client.name, part.X)}
    fitting_half = part.fitting_half(seed)
    domains, places = np.unique(part.domains, return_inverse=True)
    sizes, fitting = (
        dict(zip(domains.tolist(), np.bincount(places, weights).tolist(), strict=True))
        for weights in (per_row, per_row * fitting_half)
    )
    return Description(
        name=client.name,
        digest=part.digest,
        rows=len(part),
        test_rows=0 if client.test is None else len(Part.test(client)),
        fitting_rows=int(fitting_half.sum()),
        sizes=sizes,
        fitting_sizes=fitting,
        **facts,
    )


def commonest(counts: Counter[str], most: int) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:most])


def symbol_names(symbols: NDArray[Any]) -> NDArray[Any]:
    """Symbols as text; numbers are written by value."""
    codes, distinct = pd.factorize(symbols)
    names = [name if isinstance(name, str) else value_key(name) for name in distinct.tolist()]
    return np.asarray(np.array(names, object)[codes])


def has_names(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) and not pd.api.types.is_integer_dtype(X.columns)


def plain_label(value: Any) -> Label:
    """A label as JSON holds it, with whole numbers as integers."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, bool | int | float) else str(value)


def _target_facts(y: NDArray[Any], task: Task | None) -> dict[str, Any]:
    distinct = pd.unique(y)
    distinct = pd.Series(distinct).infer_objects().to_numpy() if y.dtype.kind == "O" else distinct
    numeric = distinct.dtype.kind in "biuf" and len(distinct) > 0
    if task == "classification" or (task is None and not numeric):
        listed = len(distinct) <= MOST_LABELS
    else:
        listed = task is None and len(distinct) <= MOST_LABELS_GUESSED and not (distinct % 1).any()
    return {
        "form": "labelled",
        "labels": sorted(map(plain_label, distinct), key=str) if listed else None,
        "range": (float(distinct.min()), float(distinct.max())) if numeric else None,
    }


def _summaries(client: str, X: Any) -> list[ColumnSummary]:
    if not has_names(X):
        columns = (column for _, column in X.items()) if isinstance(X, pd.DataFrame) else X.T
        return [_summary(f"x{place}", column) for place, column in enumerate(columns)]
    repeated = [key for key, count in Counter(map(column_key, X.columns)).items() if count > 1]
    if repeated:
        raise FedBoostError(f"client {client!r} has two columns named {repeated[0]!r}")
    order = [name for name in X.attrs.get("file_order", ()) if name in X.columns]
    return [_summary(str(name), X[name]) for name in dict.fromkeys([*order, *X.columns])]


def _summary(name: str, column: Any) -> ColumnSummary:
    if column.dtype == object:
        column = pd.Series(column).infer_objects()
    present = column[~pd.isna(column)]
    if not len(present):
        return ColumnSummary(name=name)
    distinct = pd.unique(present)
    counts: dict[str, Any] = {"name": name, "present": len(present), "distinct": len(distinct)}
    if column.dtype.kind == "M":
        return ColumnSummary(kind="date", **counts)
    if column.dtype.kind in "biuf":
        counter = len(distinct) == len(present) and bool((np.round(distinct) == distinct).all())
        return ColumnSummary(kind="number", counter=counter, **counts)
    spaces = np.mean([str(value).count(" ") for value in distinct])
    return ColumnSummary(kind="category", prose=bool(spaces >= 2), **counts)
