"""Making one schema for all clients from the census of their data."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError, listing
from fedboost.core.families import Numbers, family_of
from fedboost.data.census import NOTATIONS, Census, ColumnCounts, Outline, Targets, by_column
from fedboost.data.counting import CELLS, looks_like_counts
from fedboost.data.describe import (
    MOST_LABELS,
    MOST_LABELS_GUESSED,
    ColumnSummary,
    Description,
    commonest,
)
from fedboost.data.provenance import TEXTUAL, common_notation
from fedboost.data.schema import FREE_TEXT, IDENTIFIERS, SITE_CONSTANT, Column, Kind, Label, Schema
from fedboost.data.values import code_key, column_key, twin_codes, value_key

_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|uuid|index|row|key|no|nr|number|#)\W*$)|[a-z]I[dD]$")


def agree(
    descriptions: Sequence[Description],
    task: str | None = None,
    vocabulary: int = 10_000,
    pool_labels: Iterable[Label] = (),
    pool_text: Iterable[str] = (),
) -> Schema:
    """Return the schema for clients that have described themselves. See `schema_from`."""
    return schema_from(Census.of(descriptions), task, vocabulary, pool_labels, pool_text)


def schema_from(
    census: Census,
    task: str | None = None,
    vocabulary: int = 10_000,
    pool_labels: Iterable[Label] = (),
    pool_text: Iterable[str] = (),
) -> Schema:
    """Return the schema that suits all clients.

    `pool_labels` are the labels or symbols that given predictors know; they are added. `pool_text`
    are the columns that those predictors take as text.
    """
    if not census.rows:
        raise FedBoostError("no client has a row to train on")
    first = census.clients[0]
    for other in census.clients:
        if _form(other) != _form(first) or other.named != first.named:
            raise FedBoostError(
                f"clients {first.name!r} and {other.name!r} hold different kinds of data: "
                f"{_form(first)} and {_form(other)}"
            )
    task = task or _guess(census)
    family = family_of(task)
    if first.form not in family.forms:
        advice = "; name the column of events with --event" if "timed" in family.forms else ""
        raise FedBoostError(f"the task is {task}, but the clients hold {_form(first)}{advice}")

    facts: dict[str, Any] = {"named": first.named, "tensors": first.tensors}
    facts["columns"] = _columns(census, set(map(column_key, pool_text)))
    if all(client.sparse for client in census.clients):  # then none need have every index
        facts["sparse"] = True
        facts["columns"].sort(key=lambda column: (len(column.name), column.name))
    if family.target_type == "labels":
        facts["labels"] = _labels(census.targets, pool_labels)
    elif isinstance(family, Numbers):
        facts["low"], facts["high"] = family.clipping_range(*_range(census.targets, task))
    elif family.target_type == "words" and vocabulary:
        # A word met once stays unknown, so that models learn how often unknown words come.
        repeated = Counter({word: count for word, count in census.words.items() if count > 1})
        facts["vocabulary"] = sorted(commonest(repeated, vocabulary))
        if not repeated:
            raise FedBoostError("no word occurs twice in the text; are its words separated?")
    elif first.form == "symbols":
        facts["vocabulary"] = sorted({*census.words, *map(str, pool_labels)})
        facts["symbol_count"] = len(facts["vocabulary"])
    return Schema(task=task, **facts)


def unfit_columns(descriptions: Sequence[Description]) -> dict[str, str]:
    """Return, by `column_key`, the columns of identifiers or of free text, and which each is."""
    census = Census.of(descriptions)
    found = {}
    for key, summaries in by_column(census.clients).items():
        column = _column(summaries, census.columns[key], census.rows, sparse=False, is_text=False)
        if column.set_aside in (IDENTIFIERS, FREE_TEXT):
            found[key] = column.set_aside
    return found


def _form(client: Outline) -> str:
    columns = "named columns" if client.named else "unnamed columns"
    if client.tensors:  # their lengths may differ, as those of padded texts do
        axes = (f"{each.name or 'X'} of {len(each.shape) + 1} axes" for each in client.tensors)
        return f"{listing(axes)}, {client.form}"
    return {
        "labelled": f"a table of {columns} with a target",
        "timed": f"a table of {columns} with times and events",
        "unlabelled": f"a table of {columns} without a target",
        "text": "lines of text",
        "symbols": "symbols without features",
    }[client.form]


def _guess(census: Census) -> str:
    """Return the task that the data most likely stands for."""
    form = census.clients[0].form
    if form == "timed":
        raise FedBoostError(
            "y must be one column; if it holds times and events, give task survival"
        )
    if form != "labelled":
        return "text" if form == "text" else "density"
    if any(targets.range is None for targets in census.targets):
        return "classification"
    distinct = {label for targets in census.targets for label in targets.labels or ()}
    are_listed = all(targets.labels is not None for targets in census.targets)
    may_be_labels = are_listed and len(distinct) <= MOST_LABELS_GUESSED
    if len(census.wholes) == CELLS and looks_like_counts(np.array(census.wholes), may_be_labels):
        return "count"
    return "classification" if may_be_labels else "regression"


def _labels(held: Sequence[Targets], pool_labels: Iterable[Label]) -> list[Label]:
    found: dict[str, Label] = {}
    key = code_key if any(twin_codes(targets.labels or ()) for targets in held) else value_key
    for targets in held:
        if targets.labels is None and targets.range is not None:
            raise FedBoostError(
                f"the target is many different numbers at {targets.holder}, so it "
                "cannot be labels; look for a word among the targets, or give --task regression"
            )
        for label in targets.labels or ():
            found.setdefault(key(label), label)
        if targets.labels is None or len(found) > MOST_LABELS:
            raise FedBoostError(f"the target has over {MOST_LABELS:,} labels, which is the limit")
    values = set(map(value_key, found))
    for label in pool_labels:
        if value_key(label) not in values:
            found.setdefault(key(label), label)
    labels = list(found.values())
    if len(labels) < 2:
        raise FedBoostError(f"every training row has the label {labels[0]!r}: nothing to learn")
    if any(isinstance(label, str) for label in labels):
        return sorted(map(str, labels))
    return sorted(labels, key=float)


def _range(held: Sequence[Targets], task: str) -> tuple[float, float]:
    """Return the least and the greatest of all clients' targets."""
    ends: list[float] = []
    for targets in held:
        if targets.range is None:
            raise FedBoostError(
                f"{task} needs numbers, but {targets.holder} has text as its target"
            )
        ends += targets.range
    return min(ends), max(ends)


def _columns(census: Census, text: set[str]) -> list[Column]:
    clients = census.clients
    first = clients[0]
    for other in clients:
        if not first.named and len(other.columns) != len(first.columns):
            raise FedBoostError(
                f"client {first.name!r} has {len(first.columns)} columns and "
                f"client {other.name!r} has {len(other.columns)}"
            )
    held = by_column(clients)
    sparse = all(client.sparse for client in clients)
    if held and not sparse and all(len(summaries) < len(clients) for summaries in held.values()):
        raise FedBoostError(f"no column is common to all clients; they have {listing(held)}")
    return [
        _column(summaries, census.columns[key], census.rows, sparse, key in text)
        for key, summaries in held.items()
    ]


def _column(
    summaries: list[ColumnSummary], totals: Sequence[int], rows: int, sparse: bool, is_text: bool
) -> Column:
    name = summaries[0].name
    filled = [summary for summary in summaries if summary.kind]
    counts = ColumnCounts(*totals[: -len(NOTATIONS)])
    notations_held = totals[-len(NOTATIONS) :]
    kinds = {summary.kind for summary in filled if summary.kind} or {"number"}
    is_text &= kinds != {"number"}  # those have lost their spelling, which vetting points out
    kind: Kind = kinds.pop() if len(kinds) == 1 and not is_text else "category"
    gaps = counts.present < rows
    notation = "verbatim" if is_text else common_notation(compress(NOTATIONS, notations_held))
    facts: dict[str, Any] = {"set_aside": _reason_to_set_aside(name, kind, counts, gaps)}
    if kind == "category":
        notation = notation if notation in TEXTUAL else "text"
        spelling = 0 if notation == "verbatim" else 1
        telling = [] if facts["set_aside"] == IDENTIFIERS else filled
        known = {hashes[spelling] for summary in telling for hashes in summary.categories}
        facts["known"] = sorted(known)
        facts["unlisted"] = (counts.present - sum(summary.listed for summary in telling)) / rows
    return Column(name=name, kind=kind, gaps=gaps and not sparse, notation=notation, **facts)


def _reason_to_set_aside(name: str, kind: Kind, counts: ColumnCounts, gaps: bool) -> str | None:
    if not counts.present:
        return "empty"
    if counts.identifying:
        return IDENTIFIERS
    if not (counts.varying or gaps):
        return SITE_CONSTANT
    if kind == "category" and counts.telling_present:
        variety = counts.telling_distinct / counts.telling_present
        if variety > 0.5 and not counts.terse:
            return FREE_TEXT
        if variety > 0.95:
            return IDENTIFIERS
    if kind == "number" and _IDENTIFIER.search(name) and not counts.repeating:
        return IDENTIFIERS
    return None
