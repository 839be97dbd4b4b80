"""JSON Lines, and a JSON array of the same objects."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedboost.base.errors import FedBoostError
from fedboost.data.tables.cells import Cells, ReadRequest, spell
from fedboost.data.tables.unpack import check_shape, lines_of, opening, read_text
from fedboost.data.values import column_key

_LEAF_KEYS = (r'"users"\s*:\s*\[', r'"user_data"\s*:\s*\{')


def read_records(request: ReadRequest) -> Cells:
    path = request.path
    text = read_text(path, request.reading.encoding)
    is_array = text.lstrip().startswith("[")
    is_leaf = not is_array and all(re.search(key, text) for key in _LEAF_KEYS)
    unit = "row" if is_array or is_leaf else "line"
    with opening(path, "LEAF's JSON" if is_leaf else "JSON"):
        if is_array or is_leaf:
            whole = _parse(path, text)
            records: Iterable[tuple[int, object]] = enumerate(_leaf(whole) if is_leaf else whole, 1)
        else:
            records = (
                (number, _parse(path, line.rstrip(), number))
                for number, line in enumerate(lines_of(text), 1)
                if line.strip() and not line.startswith("```")
            )
        cells = _gather(path, records, unit)
    if is_leaf:
        cells.implied = {"--target": "y", "--client": "client"}
    return cells


def _gather(path: Path, records: Iterable[tuple[int, object]], unit: str) -> Cells:
    """Turn numbered records into columns. A key that a record lacks gives an empty cell."""
    lines: list[int] = []
    spellings: dict[str, str] = {}  # by column_key: records may spell a key differently
    columns: dict[str, list[str]] = {}
    for line, record in records:
        if not isinstance(record, dict):
            raise FedBoostError(f'{path}, {unit} {line}: not an object such as {{"age": 63}}')
        for key, value in record.items():
            name = key if key in columns else spellings.setdefault(column_key(key), key)
            column = columns.setdefault(name, [])
            if len(column) > len(lines):  # two keys of one record differ only in spelling
                column = columns.setdefault(key, [])
            column += [""] * (len(lines) - len(column)) + [spell(value)]
        lines.append(line)
        check_shape(path, len(lines), len(columns))
    if len(lines) == 1 and columns and all(each[0][:1] in ("[", "{") for each in columns.values()):
        raise FedBoostError(
            f"{path}: one object that holds a whole table. Each row must be one object, "
            'as pandas writes with orient="records"'
        )
    return Cells(path, np.array(lines, np.int64), unit).add(
        (name, pa.array(column + [""] * (len(lines) - len(column)), pa.large_string()))
        for name, column in columns.items()
    )


def _leaf(benchmark: Any) -> Iterator[dict[str, object]]:
    """Yield the rows of LEAF's federated benchmarks: each user's `x` and `y`."""
    for user, data in benchmark["user_data"].items():
        for x, y in zip(data["x"], data["y"], strict=True):
            values = enumerate(x if isinstance(x, list) else [x])
            yield {"client": user, "y": y} | {f"x{place}": value for place, value in values}


def _parse(path: Path, text: str, line: int | None = None) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise FedBoostError(
            f"{path}, line {line or error.lineno}, character {error.colno}: not valid JSON "
            f"({error.msg}). Each row must be one object, on a line of its own or in an array"
        ) from None
