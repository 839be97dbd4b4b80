"""What a client tells the server of its training rows, so that a schema can be agreed."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import issparse

from fedboost.base.config import Notation
from fedboost.base.errors import FedBoostError
from fedboost.core.families import Form, target_type_of
from fedboost.data.client_data import ClientData
from fedboost.data.client_rows import ClientRows, Hashes
from fedboost.data.counting import whole_numbers
from fedboost.data.identifiers import declared_categories, identifies
from fedboost.data.provenance import Provenance
from fedboost.data.schema import Habit, Kind, Label, Record, Tensor
from fedboost.data.tensors import layout_of
from fedboost.data.text import words, written_words
from fedboost.data.values import (
    as_category,
    by_distinct,
    category_hash,
    code_key,
    column_key,
    look_key,
    rounded_outwards,
    twin_codes,
    value_key,
)

MOST_ASKED = 10_000  # clients: of a larger population, only a sample is described
SAMPLE = 1_000
MOST_LABELS = 1_000
MOST_LABELS_GUESSED = 20  # a target with more distinct whole numbers is taken for regression
MOST_SYMBOLS = 1_000_000
FEWEST_HOLDERS = 5  # a category, or a real site's word, that fewer persons hold is never listed
MOST_CATEGORIES_LISTED = 200

Spelling = tuple[int, int, int]  # hashes of a category's `code_key`, `value_key` and `look_key`


class ColumnSummary(Record):
    name: str
    kind: Kind | None = None  # None: every value is missing
    present: int = 0
    distinct: int = 0
    prose: bool = False  # several words a value
    counter: bool = False  # whole numbers that never repeat
    identifier: bool = False  # it names persons or records, so none of its values is listed
    notation: Notation | None = None
    categories: tuple[Spelling, ...] = ()  # the common ones
    listed: int = 0  # rows that hold one of those
    test_categories: tuple[Spelling, ...] = ()  # those that are common only in the test rows


class Description(Record):
    """A record of one client's rows.

    No feature's value is in it but as a hash. Sizes count rows, or words for text.
    """

    name: str
    digest: str
    rows: int
    test_rows: int
    fitting_rows: int  # the half that is set apart if it contributes
    sizes: dict[str, float]  # by domain
    fitting_sizes: dict[str, float]  # that half's part of `sizes`
    form: Form
    named: bool = False
    columns: tuple[ColumnSummary, ...] = ()
    tensors: tuple[Tensor, ...] = ()  # in the place of columns
    labels: tuple[Label, ...] | None = None  # None: too many, or not whole numbers
    label_rows: tuple[int, ...] = ()  # of each, if there are at most two
    range: tuple[float, float] | None = None  # None: the target is not numeric
    wholes: tuple[int, ...] = ()  # its `whole_numbers`, if the run may take them for counts
    counts: dict[str, int] = {}  # of its commonest words, or of its symbols
    sparse: bool = False  # whether a column that it lacks is 0, rather than missing
    test_labels: dict[str, int] = {}  # test rows, by each label that its training rows lack
    copies: int = 0  # test rows that equal one of its training rows
    weighted: bool = False
    persons: int | None = None  # in its training rows, if they are told apart
    person: tuple[str, ...] = ()  # the column that names them, or those that their rows share
    grouped: bool = False  # whether some rows stay together, as a person's or a group's
    known_persons: int = 0  # test rows of persons who have training rows too
    habits: dict[str, Habit] = {}  # by `column_key`; `data.habits` finds them
    # Only if asked for: by domain, each label with its size and its part of `fitting_sizes`.
    by_label: dict[str, list[tuple[Label, float, float]]] = {}


def describe(
    client: ClientData,
    task: str | None = None,
    seed: int = 0,
    vocabulary: int = 10_000,
    discreet: bool = False,
    keeps_shape: bool = False,
    may_be_counts: bool = False,
) -> Description:
    """Describe a client's rows.

    If `discreet`, the result has no rare word, no exact range, and no category of the test rows.
    With a `vocabulary` of 0 it has no word at all. If it `keeps_shape`, images and token ids are
    not taken for columns.
    """
    part = ClientRows.training(client)
    test = None if client.test is None else ClientRows.test(client)
    per_row = part.counts
    facts: dict[str, Any]
    if part.is_text and not vocabulary:
        per_row = per_row * [len(written_words(line)) for line in part.X]
        facts = {"form": "text"}
    elif part.is_text:
        lines = [words(line) for line in part.X]
        per_row = per_row * [len(line) for line in lines]
        counts = Counter(word for line in lines for word in line)
        if discreet:
            counts = _shared_words(counts, lines, part.persons)
        facts = {"form": "text", "counts": commonest(counts, vocabulary)}
    elif part.y is not None and part.X is None:
        symbols = dict.fromkeys(sorted(set(symbol_names(part.y))), 1)
        if len(symbols) > MOST_SYMBOLS:
            raise FedBoostError(f"client {client.name!r} has over {MOST_SYMBOLS:,} symbols")
        facts = {"form": "symbols", "counts": symbols}
    else:
        facts = {"form": "unlabelled"} if part.y is None else _target_facts(part.y, task)
        if may_be_counts and part.y is not None and len(part):
            facts["wholes"] = whole_numbers(part.y)
        if discreet and facts.get("range"):
            facts["range"] = rounded_outwards(*facts["range"])
        is_sparse = Provenance.of(part.X).sparse or issparse(client.X)
        facts |= {"named": has_names(part.X), "sparse": is_sparse}
        if keeps_shape and part.tensors is not None:
            facts["tensors"] = layout_of(part.tensors)
        else:
            facts["columns"] = _summaries(client.name, part, None if discreet else test)
        if test:
            apart = part.persons is not None and test.persons is not None
            facts["copies"] = 0 if apart else int(np.isin(test.hashes, part.hashes).sum())
            facts["test_labels"] = _test_labels(test, facts.get("labels"), task)
    if part.persons is not None:
        facts |= {"persons": len(np.unique(part.persons)), "person": Provenance.of(part.X).person}
        if test and test.persons is not None:
            facts["known_persons"] = int(np.isin(test.persons, part.persons).sum())
    fitting_half = part.fitting_half(seed)
    domains, places = np.unique(part.domains, return_inverse=True)
    sizes, fitting = (
        dict(zip(domains.tolist(), np.bincount(places, weights).tolist(), strict=True))
        for weights in (per_row, per_row * fitting_half)
    )
    return Description(
        name=client.name,
        digest=part.full_digest,
        weighted=any(rows is not None and rows.weights is not None for rows in (part, test)),
        grouped=part.groups is not None,
        rows=len(part),
        test_rows=len(test or ()),
        fitting_rows=int(fitting_half.sum()),
        sizes=sizes,
        fitting_sizes=fitting,
        **facts,
    )


def has_rare_labels(client: ClientData) -> bool:
    """Return whether it has many labels of few rows each, which no schema declares as public."""
    settings = Provenance.of(client.X).settings
    if client.y is None or (settings and settings.schema) or ClientRows.training(client).is_timed:
        return False
    parts = [
        np.asarray(rows.y, object)
        for rows in (ClientRows.training(client), ClientRows.test(client))
    ]
    targets = np.concatenate(parts)
    return len(pd.unique(targets)) > max(MOST_LABELS_GUESSED, len(targets) / FEWEST_HOLDERS)


def _shared_words(
    counts: Counter[str], lines: list[list[str]], persons: Hashes | None
) -> Counter[str]:
    """Keep the words that enough persons use. Without persons, each line is taken for one."""
    writers = range(len(lines)) if persons is None else persons.tolist()
    uses = {(word, writer) for line, writer in zip(lines, writers, strict=True) for word in line}
    holders = Counter(word for word, _ in uses)
    return Counter({word: n for word, n in counts.items() if holders[word] >= FEWEST_HOLDERS})


def sizes_by_label(client: ClientData, seed: int) -> dict[str, list[tuple[Label, float, float]]]:
    """Return a description's `by_label`."""
    part = ClientRows.training(client)
    found = defaultdict(list)
    sizes = pd.DataFrame({"all": part.counts, "fitting": part.counts * part.fitting_half(seed)})
    sums: Any = sizes.groupby([part.domains, np.asarray(part.y)], sort=False).sum()
    for (domain, label), size, fitting in sums.itertuples():
        found[domain].append((plain_label(label), size, fitting))
    return found


def commonest(counts: Counter[str], most: int) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:most])


def symbol_names(symbols: NDArray[Any]) -> NDArray[Any]:
    """Return symbols as text; numbers are written by value."""
    return by_distinct(as_category, symbols, "", object)


def has_names(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) and not pd.api.types.is_integer_dtype(X.columns)


def plain_label(value: Any) -> Label:
    """Return a label as JSON holds it, with whole numbers as integers."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, bool | int | float) else str(value)


def _target_facts(y: NDArray[Any], task: str | None) -> dict[str, Any]:
    """Return the fields of a description that are about its target."""
    if y.ndim == 2:  # the ends of a range would be single rows' times
        return {"form": "timed"}
    distinct = pd.unique(y)
    distinct = pd.Series(distinct).infer_objects().to_numpy() if y.dtype.kind == "O" else distinct
    numeric = distinct.dtype.kind in "biuf" and len(distinct) > 0
    if target_type_of(task) == "labels" or (task is None and not numeric):
        listed = len(distinct) <= MOST_LABELS
    else:
        listed = task is None and len(distinct) <= MOST_LABELS_GUESSED and not (distinct % 1).any()
    labels = sorted(distinct, key=lambda label: str(plain_label(label))) if listed else []
    return {
        "form": "labelled",
        "labels": [*map(plain_label, labels)] if listed else None,
        "label_rows": [np.count_nonzero(y == label) for label in labels if len(labels) <= 2],
        "range": (float(distinct.min()), float(distinct.max())) if numeric else None,
    }


def _test_labels(test: ClientRows, labels: list[Label] | None, task: str | None) -> dict[str, int]:
    """Count the test rows of each label that the training rows lack.

    They are listed only where a training target of the same values would be.
    """
    if labels is None or test.y is None or _target_facts(test.y, task)["labels"] is None:
        return {}
    own = set(map(code_key, labels))
    counts = pd.Series(test.y).value_counts().items()
    return {str(plain_label(label)): count for label, count in counts if code_key(label) not in own}


def _summaries(client: str, part: ClientRows, test: ClientRows | None) -> list[ColumnSummary]:
    X = part.X
    if not has_names(X):
        columns = (column for _, column in X.items()) if isinstance(X, pd.DataFrame) else X.T
        return [_summary(f"x{at}", column, part.persons) for at, column in enumerate(columns)]
    repeated = [key for key, count in Counter(map(column_key, X.columns)).items() if count > 1]
    if repeated:
        raise FedBoostError(f"client {client!r} has two columns named {repeated[0]!r}")
    origin = Provenance.of(X)
    categories = declared_categories(X)
    test = test if test and has_names(test.X) else None
    tested = {column_key(name): name for name in test.X.columns} if test else {}
    summaries = []
    for name in dict.fromkeys([*(name for name in origin.order if name in X.columns), *X.columns]):
        key = column_key(name)
        notation = origin.notations.get(key)
        summary = _summary(
            str(name),
            X[name],
            part.persons,
            notation,
            key in categories,
            key == column_key(origin.person_column),
        )
        is_listed = (summary.kind == "category" or not len(X)) and not summary.identifier
        if test and key in tested and is_listed:
            in_test = _summary(
                str(name), test.X[tested[key]], test.persons, None, key in categories
            )
            others = set(in_test.categories).difference(summary.categories)
            summary = summary.model_copy(update={"test_categories": tuple(sorted(others))})
        summaries.append(summary)
    return summaries


def _summary(
    name: str,
    column: Any,
    persons: Hashes | None,
    notation: Notation | None = None,
    is_category: bool = False,
    is_person: bool = False,
) -> ColumnSummary:
    if column.dtype == object:
        column = pd.Series(column).infer_objects()
    filled = ~np.asarray(pd.isna(column))
    present = column[filled]
    if not len(present):
        return ColumnSummary(name=name)
    distinct = pd.unique(present)
    facts: dict[str, Any] = {"name": name, "present": len(present), "distinct": len(distinct)}
    facts["notation"] = notation
    facts["identifier"] = is_person or identifies(name, present, is_category) is not None
    if column.dtype.kind == "M":
        return ColumnSummary(kind="date", **facts)
    if column.dtype.kind in "biuf":
        counter = len(distinct) == len(present) and bool((np.round(distinct) == distinct).all())
        return ColumnSummary(kind="number", counter=counter, **facts)
    spaces = np.mean([str(value).count(" ") for value in distinct])
    if not facts["identifier"]:
        holders = None if persons is None else persons[filled]
        facts["categories"], facts["listed"] = _common(present, holders)
    if notation is None and twin_codes(distinct):
        facts["notation"] = "verbatim"
    return ColumnSummary(kind="category", prose=bool(spaces >= 2), **facts)


def _common(column: Any, persons: Hashes | None) -> tuple[list[Spelling], int]:
    """Return the categories that enough persons share, and how many rows hold them."""
    if len(column) < FEWEST_HOLDERS or column.dtype.kind not in "OU":
        return [], 0
    values = column.tolist()
    rows = holders = Counter(values)
    if persons is not None:
        holders = Counter(value for value, _ in set(zip(values, persons.tolist(), strict=True)))
    shared = Counter({str(v): n for v, n in rows.items() if holders[v] >= FEWEST_HOLDERS})
    common = commonest(shared, MOST_CATEGORIES_LISTED)
    keys = [map(key, common) for key in (code_key, value_key, look_key)]
    hashes = zip(*(map(category_hash, each) for each in keys), strict=True)
    return sorted(hashes), sum(common.values())
