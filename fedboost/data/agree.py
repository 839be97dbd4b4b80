"""Merging the clients' descriptions into one schema."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple, get_args

from fedboost.base.config import Notation, TaskName
from fedboost.base.errors import FedBoostError, listing
from fedboost.core.tasks import TASKS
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

TELLING_ROWS = 20  # with fewer, all of a client's values may differ by chance
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|uuid|index|row|key|no|nr|number|#)\W*$)|[a-z]I[dD]$")
_NOTATIONS: tuple[Notation, ...] = get_args(Notation)


class ColumnCounts(NamedTuple):
    """What decides a column's use. Each adds up over clients."""

    present: int  # values
    varying: int  # clients with more than one value
    repeating: int  # clients whose values are no counter
    telling_present: int  # at clients with `TELLING_ROWS` values or more
    telling_distinct: int
    terse: int  # such clients whose values are no prose
    identifying: int  # clients at which it names persons or records


Totals = tuple[int, dict[str, list[int]]]  # all rows; and by `column_key`, the sum of `counts_of`


def agree(
    descriptions: Sequence[Description],
    task: TaskName | None = None,
    vocabulary: int = 10_000,
    pool_labels: Iterable[Label] = (),
    pool_text: Iterable[str] = (),
    totals: Totals | None = None,
) -> Schema:
    """`pool_labels` are the labels or symbols that given predictors know; they are added.

    `pool_text` are the columns that they take as text. `totals` take the place of the
    descriptions' own counts.
    """
    described = [description for description in descriptions if description.rows]
    if not described:
        raise FedBoostError("no client has a row to train on")
    first = described[0]
    for other in described:
        if (other.form, other.named) != (first.form, first.named):
            raise FedBoostError(
                f"clients {first.name!r} and {other.name!r} hold different kinds of data: "
                f"{_form(first)} and {_form(other)}"
            )
    task = task or _guess(described)
    if first.form not in TASKS[task].forms:
        raise FedBoostError(f"the task is {task}, but the clients hold {_form(first)}")

    counts: Counter[str] = Counter()
    for description in described:
        counts.update(description.counts)
    facts: dict[str, Any] = {"named": first.named}
    facts["columns"] = _columns(described, set(map(column_key, pool_text)), totals)
    if all(description.sparse for description in described):  # then none need have every index
        facts["sparse"] = True
        facts["columns"].sort(key=lambda column: (len(column.name), column.name))
    if task == "classification":
        facts["labels"] = _labels(described, pool_labels)
    elif task == "regression":
        facts["low"], facts["high"] = _clipping_range(described)
    elif task == "text":
        # A word met once stays unknown, so that models learn how often unknown words come.
        repeated = Counter({word: count for word, count in counts.items() if count > 1})
        facts["vocabulary"] = sorted(commonest(repeated, vocabulary))
        if not repeated:
            raise FedBoostError("no word occurs twice in the text; are its words separated?")
    elif first.form == "symbols":
        facts["vocabulary"] = sorted({*counts, *map(str, pool_labels)})
        facts["symbol_count"] = len(facts["vocabulary"])
    return Schema(task=task, **facts)


def _form(description: Description) -> str:
    columns = "named columns" if description.named else "unnamed columns"
    return {
        "labelled": f"a table of {columns} with a target",
        "unlabelled": f"a table of {columns} without a target",
        "text": "lines of text",
        "symbols": "symbols without features",
    }[description.form]


def _guess(described: Sequence[Description]) -> TaskName:
    if described[0].form != "labelled":
        return "text" if described[0].form == "text" else "density"
    if any(description.range is None for description in described):
        return "classification"
    if any(description.labels is None for description in described):
        return "regression"
    distinct = {label for description in described for label in description.labels or ()}
    return "classification" if len(distinct) <= MOST_LABELS_GUESSED else "regression"


def _labels(described: Sequence[Description], pool_labels: Iterable[Label]) -> list[Label]:
    found: dict[str, Label] = {}
    key = code_key if any(twin_codes(each.labels or ()) for each in described) else value_key
    for description in described:
        if description.labels is None and description.range is not None:
            raise FedBoostError(
                f"the target is many different numbers at client {description.name!r}, so it "
                "cannot be labels; look for a word among the targets, or give --task regression"
            )
        for label in description.labels or ():
            found.setdefault(key(label), label)
        if description.labels is None or len(found) > MOST_LABELS:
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


def _clipping_range(described: Sequence[Description]) -> tuple[float, float]:
    """The targets' range, widened by its span on each side. One wild regressor ruins any method.

    It is not widened past zero: counts, prices and durations are never negative.
    """
    ends: list[float] = []
    for description in described:
        if description.range is None:
            raise FedBoostError(
                f"regression needs numbers, but client {description.name!r} has text as its target"
            )
        ends += description.range
    least, greatest = min(ends), max(ends)
    low, high = least - (greatest - least), greatest + (greatest - least)
    return max(low, 0.0) if least >= 0 else low, min(high, 0.0) if greatest <= 0 else high


def by_column(described: Sequence[Description]) -> dict[str, list[ColumnSummary]]:
    held: dict[str, list[ColumnSummary]] = defaultdict(list)
    for description in described:
        for summary in description.columns:
            held[column_key(summary.name)].append(summary)
    return held


def _columns(
    described: Sequence[Description], text: set[str], totals: Totals | None
) -> list[Column]:
    first, held = described[0], by_column(described)
    for other in described:
        if not first.named and len(other.columns) != len(first.columns):
            raise FedBoostError(
                f"client {first.name!r} has {len(first.columns)} columns and "
                f"client {other.name!r} has {len(other.columns)}"
            )
    sparse = all(description.sparse for description in described)
    if held and not sparse and all(len(each) < len(described) for each in held.values()):
        raise FedBoostError(f"no column is common to all clients; they have {listing(held)}")
    rows, counts = totals or (
        sum(description.rows for description in described),
        {key: [*map(sum, zip(*map(counts_of, each), strict=True))] for key, each in held.items()},
    )
    return [_column(each, counts[key], rows, sparse, key in text) for key, each in held.items()]


def unfit_columns(described: Sequence[Description]) -> dict[str, str]:
    """By `column_key`, the columns of identifiers or of free text, and which of those each is."""
    found, rows = {}, sum(description.rows for description in described)
    for key, summaries in by_column(described).items():
        totals = [sum(each) for each in zip(*map(counts_of, summaries), strict=True)]
        reason = _column(summaries, totals, rows, False, False).set_aside
        if reason in (IDENTIFIERS, FREE_TEXT):
            found[key] = reason
    return found


def counts_of(summary: ColumnSummary) -> list[int]:
    """A client's `ColumnCounts`, and then a 1 for its notation."""
    filled, telling = bool(summary.kind), summary.present >= TELLING_ROWS
    counts = ColumnCounts(
        present=summary.present,
        varying=summary.distinct > 1,
        repeating=filled and not summary.counter,
        telling_present=telling * summary.present,
        telling_distinct=telling * summary.distinct,
        terse=telling and not summary.prose,
        identifying=summary.identifier,
    )
    return [*map(int, counts), *(int(filled and summary.notation == n) for n in _NOTATIONS)]


def _column(
    summaries: list[ColumnSummary], totals: list[int], rows: int, sparse: bool, is_text: bool
) -> Column:
    name, filled = summaries[0].name, [summary for summary in summaries if summary.kind]
    counts, shown = ColumnCounts(*totals[: -len(_NOTATIONS)]), totals[-len(_NOTATIONS) :]
    kinds = {summary.kind for summary in filled if summary.kind} or {"number"}
    is_text &= kinds != {"number"}  # those have lost their spelling, which vetting points out
    kind: Kind = kinds.pop() if len(kinds) == 1 and not is_text else "category"
    gaps = counts.present < rows
    notation = "verbatim" if is_text else common_notation(compress(_NOTATIONS, shown))
    facts: dict[str, Any] = {"set_aside": _useless(name, kind, counts, gaps)}
    if kind == "category":
        notation = notation if notation in TEXTUAL else "text"
        key = 0 if notation == "verbatim" else 1
        telling = [] if facts["set_aside"] == IDENTIFIERS else filled
        facts["known"] = sorted({hashes[key] for each in telling for hashes in each.categories})
        facts["unlisted"] = (counts.present - sum(each.listed for each in telling)) / rows
    return Column(name=name, kind=kind, gaps=gaps and not sparse, notation=notation, **facts)


def _useless(name: str, kind: Kind, counts: ColumnCounts, gaps: bool) -> str | None:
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
