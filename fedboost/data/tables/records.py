"""JSON Lines, and a JSON array of the same objects."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from fedboost.config import Reading
from fedboost.data.tables.cells import Cells, spell
from fedboost.data.tables.delimited import LINE
from fedboost.data.tables.unpack import check_shape, opening, read_text
from fedboost.data.values import column_key
from fedboost.errors import FedBoostError


def read_records(path: Path, reading: Reading, expected: Collection[str]) -> Cells:
    text = read_text(path, reading.encoding)
    is_array = text.lstrip().startswith("[")
    unit = "row" if is_array else "line"
    lines: list[int] = []
    spellings: dict[str, str] = {}  # by column_key: records may spell a key differently
    names: dict[str, str] = {}
    columns: dict[str, list[str]] = {}
    with opening(path, "JSON"):
        for line, record in _array(path, text) if is_array else _lines(path, text):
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
        return Cells(path, np.array(lines, np.int64), unit).add(
            (name, pa.array(column + [""] * (len(lines) - len(column)), pa.large_string()))
            for name, column in columns.items()
        )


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
