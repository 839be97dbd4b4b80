"""The target: a column, or a comparison such as `num>0`."""

import operator
import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedboost.base.errors import FedBoostError
from fedboost.core.families import target_type_of
from fedboost.data.tables.cells import Cells
from fedboost.data.tables.columns import ColumnReader
from fedboost.data.tables.dates import order_of, parse_dates
from fedboost.data.tables.numbers import readings
from fedboost.data.values import code_key, column_key, twin_codes, value_key

OPERATORS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
}
_SIGN = re.compile("|".join(OPERATORS))


def possible_columns(target: str) -> list[str]:
    """Return the names that the target's column may have, since a name may itself hold a sign."""
    return [target, *(target[: sign.start()] for sign in _SIGN.finditer(target))]


def admits(allowed: str, target: str) -> bool:
    """Return whether allowing one target allows another.

    A column admits itself and any comparison on it. A comparison admits itself alone.
    """
    if _SIGN.search(allowed):
        return "".join(allowed.split()) == "".join(target.split())
    return column_key(allowed) in map(column_key, possible_columns(target))


def target_parts(cells: Cells, target: str, flag: str = "--target") -> tuple[str, str, str]:
    """Return the target's column and, if it is a comparison, its sign and its operand."""
    options = possible_columns(target)
    written = next(filter(cells.match, options), options[min(1, len(options) - 1)])
    name = cells.find(written, flag)
    sign = _SIGN.match(target, len(written))
    if sign is None:
        return name, "", ""
    return name, sign[0], target[sign.end() :].strip().strip("'\"")


def read_target(
    reader: ColumnReader, target: str, task: str | None
) -> tuple[str, NDArray[Any], NDArray[np.bool_]]:
    """Return the target's column, its values, and which rows have one."""
    name, sign, operand = target_parts(reader.cells, target)
    if sign:
        return name, *_compare(reader, name, sign, operand)

    target_type = target_type_of(task)
    if target_type == "symbols":
        values = reader.read_names(name)
    elif target_type == "numbers":
        values = reader.read(name, "number")
    else:
        values = reader.read_typed(name, is_target=True, lenient=target_type == "labels")
    if values.dtype.kind == "M":
        values = reader.read_labels(name)
    present = ~np.asarray(pd.isna(values))
    if values.dtype.kind != "f":
        return name, np.asarray(values, dtype=object), present
    are_truths = target_type != "numbers" and reader.holds_truths(name)
    return name, values == 1 if are_truths else values, present


def _compare(
    reader: ColumnReader, name: str, sign: str, operand: str
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return each row's outcome of the comparison, and which rows have a value to compare."""
    compare = OPERATORS[sign]
    ordered = compare not in (operator.eq, operator.ne)
    numbers = readings(operand)
    moment = parse_dates([operand], reader.reading.dates or order_of([operand]))[0]
    if numbers:
        values = reader.read(name, "number" if ordered else None, lenient=True)
        if values.dtype.kind == "f":
            number = numbers.get(reader.reading.decimal or ".", next(iter(numbers.values())))
            return compare(values, number), ~np.isnan(values)
    elif not np.isnat(moment):
        values = reader.read(name, "date")
        return compare(values, moment), ~np.isnat(values)
    elif ordered or not operand:
        raise FedBoostError(f"--target: {name}{sign} needs a number or a date, not {operand!r}")
    codes, labels = pd.factorize(reader.read(name, "category"))
    key = code_key if twin_codes(labels) else value_key
    outcomes = [compare(key(label), key(operand)) for label in labels]
    return np.array([*outcomes, False])[codes], codes >= 0
