"""How a site writes each column, roughly: the size of its numbers, its codes and its placeholders.

A habit is coarse on purpose, since it may leave the site. It rests on many rows, and holds no
value but a placeholder from a fixed list. The target's placeholder alone may rest on one row.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fedboost.core.arrays import Flags, Floats
from fedboost.core.families import target_type_of
from fedboost.data.client_data import ClientData
from fedboost.data.client_rows import ClientRows, Hashes
from fedboost.data.describe import FEWEST_HOLDERS, has_names
from fedboost.data.identifiers import identifiers_of
from fedboost.data.schema import CODE_BUCKETS, SIZES, TARGET, Habit
from fedboost.data.values import category_hash, column_key, value_key

STEPS = 4  # of size, to a doubling
SMALLEST = -16 * STEPS  # the step that is size 0
FEWEST_VALUES = 20  # that show a column's size
FEWEST_CODED = 40  # values that show its codes
MOST_CODES = 10  # a column with more distinct numbers is a measure
MAIN_SHARE = 0.2  # of the values, that a main code has
LEAST_ZEROS = 0.02  # of the values, for zeros to count
FAR = 2.25  # interquartile ranges above the upper quartile, on a log scale
_NINES = 99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999
PLACEHOLDERS = (*_NINES, *(-each for each in _NINES), 777, 888, 998, 8888, 9998, -9, -1)


def guessed_target(task: str | None, schema: object) -> bool:
    """Return whether nobody has said what the target's values are: as labels, or in a schema."""
    return target_type_of(task) != "labels" and not schema


def is_image(rows: ClientRows) -> bool:
    """Return whether each row has several axes, so that its values are no columns to compare."""
    return rows.tensors is not None and np.shape(rows.tensors) != rows.X.shape


def habits_of(client: ClientData, of_target: bool = True) -> dict[str, Habit]:
    """By `column_key`, of the training rows. A placeholder in the target counts in any row."""
    rows = ClientRows.training(client)
    if rows.X is None or rows.is_text or is_image(rows):
        return {}
    found = column_habits(rows.X, rows.persons)
    if rows.y is not None and of_target:
        trained, tested = (_numbers(each.y) for each in (rows, ClientRows.test(client)))
        if trained is not None:
            measured = _of_measure(trained, rows.persons) if _is_measure(trained) else Habit()
            every = trained if tested is None else np.concatenate([trained, tested])
            found[TARGET] = measured.model_copy(
                update={"placeholder": _placeholder(every, None, 1)}
            )
    return {key: habit for key, habit in found.items() if habit != Habit()}


def column_habits(X: Any, persons: Hashes | None = None) -> dict[str, Habit]:
    if len(X) < FEWEST_VALUES:
        return {}
    return {column_key(name): _habit(column, persons) for name, column in _columns(X)}


def _columns(X: Any) -> Iterator[tuple[str, "pd.Series[Any]"]]:
    named = has_names(X)
    identifiers = identifiers_of(X)
    for place, (name, column) in enumerate(pd.DataFrame(X).infer_objects().items()):
        if name not in identifiers and column.dtype.kind != "M":
            yield str(name) if named else f"x{place}", column


def _habit(column: "pd.Series[Any]", persons: Hashes | None) -> Habit:
    filled = column.notna().to_numpy()
    values = column[filled]
    persons = None if persons is None else persons[filled]
    numbers = _numbers(values)
    if numbers is not None and _is_measure(numbers):
        return _of_measure(numbers, persons)
    if numbers is not None and not numbers.any():
        is_telling = _holders(numbers == 0, persons) >= FEWEST_VALUES
        return Habit(zeros="apart" if is_telling else None)
    places, codes = pd.factorize(values)
    if len(codes) > MOST_CODES or _holders(np.ones(len(values), bool), persons) < FEWEST_CODED:
        return Habit()
    held = set()
    main = set()
    for place, code in enumerate(codes):
        rows = places == place
        if _holders(rows, persons) >= FEWEST_HOLDERS:
            bucket = category_hash(value_key(code)) % CODE_BUCKETS
            held.add(bucket)
            if rows.mean() >= MAIN_SHARE:
                main.add(bucket)
    return Habit(
        codes=tuple(sorted(held)),
        main_codes=tuple(sorted(main)),
        placeholder=None if numbers is None else _placeholder(numbers, persons),
    )


def _numbers(values: Any) -> Floats | None:
    """Return a column as numbers, if it holds those. Of times and events, return the times."""
    values = pd.Series(values[:, 0] if np.ndim(values) == 2 else values).infer_objects()
    return values.to_numpy(float) if values.dtype.kind in "iuf" else None


def _is_measure(numbers: Floats) -> bool:
    return len(pd.unique(numbers)) > MOST_CODES


def _of_measure(numbers: Floats, persons: Hashes | None) -> Habit:
    placeholder = _placeholder(numbers, persons)
    zeros = numbers == 0
    sized = np.isfinite(numbers) & ~zeros & (numbers != placeholder)
    if _holders(sized, persons) < FEWEST_VALUES:
        return Habit(placeholder=placeholder)
    lower, middle, upper = np.percentile(np.abs(numbers[sized]), [25, 50, 75])
    size = round(STEPS * np.log2(middle)) - SMALLEST
    has_zeros = _holders(zeros, persons) >= FEWEST_HOLDERS and zeros.mean() >= LEAST_ZEROS
    apart = numbers[sized].min() > (upper - lower) / 4 and len(pd.unique(numbers)) > FEWEST_VALUES
    where_zeros: Any = "apart" if apart else "among the rest"
    return Habit(
        size=size if 0 <= size < SIZES else None,
        spread=min(round(STEPS * (np.log2(upper) - np.log2(lower))), SIZES),
        zeros=where_zeros if has_zeros else None,
        placeholder=placeholder,
    )


def _placeholder(
    numbers: Floats, persons: Hashes | None, least: int = FEWEST_HOLDERS
) -> float | None:
    """A usual stand-in for a missing value, if it lies far from all the other values."""
    finite = np.isfinite(numbers)
    for end in (numbers[finite].max(), numbers[finite].min()) if finite.any() else ():
        if end not in PLACEHOLDERS:
            continue
        rest = numbers[finite & ~np.isin(numbers, PLACEHOLDERS)]
        needed = FEWEST_HOLDERS if end == -1 else least
        if _holders(numbers == end, persons) >= needed and _lies_apart(end, rest):
            return float(end)
    return None


def _lies_apart(value: float, rest: Floats) -> bool:
    if len(rest) < FEWEST_HOLDERS or rest.min() == rest.max():
        return False
    if value < 0 and _is_measure(rest) and (rest.min() > 0 if value == -1 else rest.min() >= 0):
        return True
    if _is_measure(rest) and np.median(rest) == 0:  # amounts that most lack have a long tail
        return False
    gap = max(value - rest.max(), rest.min() - value)
    if abs(value) < min(_NINES) or gap <= np.ptp(np.percentile(rest, [0.5, 99.5])):
        return False
    # In a long tail, as of incomes, a large value is no surprise.
    lower, upper = np.log(np.percentile(np.abs(rest[rest != 0]), [25, 75]))
    return bool(np.log(abs(value)) > upper + FAR * (upper - lower))


def _holders(rows: Flags, persons: Hashes | None) -> int:
    return int(rows.sum()) if persons is None else len(np.unique(persons[rows]))
