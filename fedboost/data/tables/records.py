"""JSON Lines, and a JSON array of the same objects."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from fedboost.data.tables.cells import Cells, spell
from fedboost.data.tables.delimited import LINE
from fedboost.data.tables.request import Request
from fedboost.data.tables.unpack import check_shape, opening, read_text
from fedboost.data.values import column_key
from fedboost.errors import FedBoostError

_LEAF_KEYS = (r'"users"\s*:\s*\[', r'"user_data"\s*:\s*\{')


def read_records(request: Request) -> Cells:
    path, reading = request.path, request.reading
    text = read_text(path, reading.encoding)
    is_array = text.lstrip().startswith("[")
    is_leaf = not is_array and all(re.search(key, text) for key in _LEAF_KEYS)
    unit = "row" if is_array or is_leaf else "line"
    lines: list[int] = []
    spellings: dict[str, str] = {}  # by column_key: records may spell a key differently
    names: dict[str, str] = {}
    columns: dict[str, list[str]] = {}
    with opening(path, "LEAF's JSON" if is_leaf else "JSON"):
        records = (_leaf if is_leaf else _array if is_array else _lines)(path, text)
        for line, record in records:
            if not isinstance(record, dict):
                raise FedBoostError(f'{path}, {unit} {line}: not an object such as {{"age": 63}}')
            for key, value in record.items():
                if key not in names:
                    names[key] = spellings.setdefault(column_key(key), key)
                column = columns.setdefault(names[key], [])
                if len(column) > len(lines):  # two keys of one record differ only in spelling
                    names[key] = key
                    column = columns.setdefault(key, [])
                column += [""] * (len(lines) - len(column))
                column.append(spell(value))
            lines.append(line)
            check_shape(path, len(lines), len(columns))
        cells = Cells(path, np.array(lines, np.int64), unit).add(
            (name, pa.array(column + [""] * (len(lines) - len(column)), pa.large_string()))
            for name, column in columns.items()
        )
    if len(lines) == 1 and columns and all(each[0][:1] in ("[", "{") for each in columns.values()):
        raise FedBoostError(
            f"{path}: one object that holds a whole table. Each row must be one object, "
            'as pandas writes with orient="records"'
        )
    if is_leaf:
        cells.implied = {"--target": "y", "--client": "client"}
    return cells


def _leaf(path: Path, text: str) -> Iterator[tuple[int, object]]:
    """The rows of LEAF's federated benchmarks: each user's `x` and `y`."""
    rows = (
        {"client": user, "y": y} | {f"x{place}": value for place, value in enumerate(values)}
        for user, data in json.loads(text)["user_data"].items()
        for x, y in zip(data["x"], data["y"], strict=True)
        for values in [x if isinstance(x, list) else [x]]
    )
    return enumerate(rows, 1)


def _array(path: Path, text: str) -> Iterator[tuple[int, object]]:
    try:
        return enumerate(json.loads(text), 1)
    except json.JSONDecodeError as error:
        raise _invalid(path, error.lineno, error) from None


def _lines(path: Path, text: str) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(LINE.finditer(text), 1):
        if line[0].strip() and not line[0].startswith("```"):
            try:
                yield number, json.loads(line[0].rstrip())
            except json.JSONDecodeError as error:
                raise _invalid(path, number, error) from None


def _invalid(path: Path, line: int, error: json.JSONDecodeError) -> FedBoostError:
    return FedBoostError(
        f"{path}, line {line}, character {error.colno}: not valid JSON ({error.msg}). "
        "Each row must be one object, on a line of its own or in an array"
    )
