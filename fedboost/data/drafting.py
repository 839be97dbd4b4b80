"""Drafting a schema file from rows."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedboost.base.errors import FedBoostError
from fedboost.base.files import reading
from fedboost.data.client_rows import ClientRows
from fedboost.data.declared import FORMAT, moments, numbers
from fedboost.data.describe import FEWEST_HOLDERS, commonest
from fedboost.data.inputs import conform
from fedboost.data.schema import Column, Schema
from fedboost.data.values import as_category, code_key, column_key, rounded_outwards, value_key

MOST_CATEGORIES = 255  # as many as a joint model tells apart
CAUTION = (
    "This draft was made from private rows. Review it before you share it: a run takes all of it "
    "for public, and nothing protects it. Put in each range and list what you would have written "
    "without the rows. Then delete the comment at its top, which keeps it out of a deployment."
)
_MARK = f"# {CAUTION.partition('. ')[0]}"


def refuse_draft(path: Path) -> None:
    """Raise if nobody has said that the schema may be taken for public."""
    with reading(path, "schema file"):
        if _MARK in path.read_text(encoding="utf-8-sig"):
            raise FedBoostError(
                "it is still a draft, made from private rows. Review each range and list, and then "
                "delete the comment at its top"
            )


def draft(
    schema: Schema, parts: Sequence[ClientRows], target: str | None, person: str | None
) -> str:
    """Return the text of a schema file. Ranges are rounded outwards, rare categories left out."""
    if not schema.family.supervised:
        raise FedBoostError(f"a schema is for a table with a target, not for {schema.task}")
    if schema.family.target_type == "times":
        raise FedBoostError("a schema cannot declare times to an event")
    batches = [conform(part, schema) for part in parts]
    persons = pd.concat(
        pd.Series(np.arange(len(each)) if each.persons is None else each.persons).map(
            f"{at} {{}}".format
        )
        for at, each in enumerate(batches)
    )
    lines = [*(f"# {part}." for part in CAUTION[:-1].split(". ")), f"format = {FORMAT}", ""]
    lines += ["[target]", *([f"name = {_toml(target)}"] if target else [])]
    if schema.labels:
        lines.append(f"labels = {_toml(schema.labels)}")
    else:
        lines.append(f"range = {_rounded(np.concatenate([np.asarray(b.y) for b in batches]))}")
    lines += ["", "[columns]"]
    for column in schema.across_sites().columns:
        values = pd.concat([pd.Series(batch.inputs.column(column.name)) for batch in batches])
        values.index = pd.Index(persons)
        reason = "the person" if column_key(column.name) == column_key(person) else column.set_aside
        facts = None if reason else _facts(column, values.dropna())
        if facts:
            gaps = ", gaps = true" if column.gaps else ""
            lines.append(f'{_toml(column.name)} = {{ kind = "{column.kind}", {facts}{gaps} }}')
        else:
            lines.append(f"# Left out, as {reason or 'too varied'}: {_toml(column.name)}")
    return "\n".join(lines) + "\n"


def _facts(column: Column, values: Any) -> str | None:
    """Return a column's range or categories as TOML. `values` are indexed by their persons."""
    if column.kind == "number":
        return f"range = {_rounded(numbers(values, None))}"
    if column.kind == "date":
        years = pd.DatetimeIndex(moments(values, None)).year
        return f"range = [{years.min():04}-01-01, {years.max() + 1:04}-01-01]"
    key = code_key if column.notation == "verbatim" else value_key
    spelled = {key(value): as_category(value) for value in values.unique()}
    holders = Counter(name for _, name in set(values.map(key).map(spelled).items()))
    common = [
        n for n, count in commonest(holders, MOST_CATEGORIES).items() if count >= FEWEST_HOLDERS
    ]
    return f"categories = {_toml(sorted(common))}" if common else None


def _rounded(values: Any) -> str:
    low, high = rounded_outwards(float(np.nanmin(values)), float(np.nanmax(values)))
    return f"[{low:.15g}, {high:.15g}]"


def _toml(value: Any) -> str:
    """Write a text or a list on one line. JSON's are TOML's too."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
