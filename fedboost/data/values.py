"""When two names, two values or two rows count as the same."""

import hashlib
import math
import re
import unicodedata
import zlib
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedboost.data.provenance import Provenance

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_WHOLE = re.compile(r"(\d+)(\.0*)?", re.ASCII)
TRUTH = {"true": "1", "false": "0"}


@lru_cache(maxsize=2**16, typed=True)
def column_key(name: object) -> str:
    """Column names match whatever their letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", str(name))).casefold()


def value_key(value: object) -> str:
    """Numbers match by value (`1`, `1.0`, `"1"` and `True`), and text by its letters."""
    text = unicodedata.normalize("NFC", str(value)).strip()
    if not _NUMBER.fullmatch(text):
        return TRUTH.get(text.lower(), text)
    if text.isdigit():  # too many digits for a float must still tell values apart
        return text.lstrip("0") or "0"
    number = float(text)
    return str(int(number)) if math.isfinite(number) and number.is_integer() else repr(number)


def code_key(value: object) -> str:
    """Like `value_key`, but a number that is text counts as it is written: `1.10` is not `1.1`."""
    return value if isinstance(value, str) and _NUMBER.fullmatch(value) else value_key(value)


def person_key(value: object) -> str:
    """Only whole numbers match by value. As numbers, `4471e920` and `83e51207` would be one."""
    text = unicodedata.normalize("NFC", str(value)).strip()
    whole = _WHOLE.fullmatch(text)
    if whole is None:
        return text
    return whole[1].lstrip("0") or "0"


def look_key(value: object) -> str:
    """The same for values that differ only in letter case, spaces or a closing full stop."""
    text = "".join(unicodedata.normalize("NFKC", str(value)).casefold().split())
    return value_key(text.rstrip("."))


def category_hash(key: str) -> int:
    return zlib.crc32(key.encode())


def twin_codes(values: Iterable[object]) -> tuple[str, str] | None:
    """Two texts that spell one number, as `250.0` and `250.00` do."""
    seen: dict[str, str] = {}
    for text in values:
        if isinstance(text, str) and _NUMBER.fullmatch(text):
            first = seen.setdefault(value_key(text), str(text))
            if first != text:
                return first, str(text)
    return None


def lookalikes(values: Iterable[object]) -> list[list[str]]:
    """The groups of spellings that may be one value mistyped, each with its plainest first."""
    groups: dict[str, dict[str, str]] = {}
    for value in values:
        groups.setdefault(look_key(value), {}).setdefault(value_key(value), str(value))
    several = (group.values() for group in groups.values() if len(group) > 1)
    return [sorted(group, key=lambda text: (len(text), text.swapcase())) for group in several]


def one_spelling(text: str) -> str:
    """`1` for `1.0` and `True` for `TRUE`; but whole numbers keep their leading zeros."""
    if text.lower() in TRUTH:
        return text.capitalize()
    return text if text.lstrip("+-").isdigit() else value_key(text)


def as_category(value: object) -> str:
    """Text as it is, and a number by its value."""
    return value if isinstance(value, str) else value_key(value)


def rounded_outwards(low: float, high: float) -> tuple[float, float]:
    """In steps of a power of ten that is at most half of the span."""
    step = Decimal(10) ** math.floor(math.log10((high / 2 - low / 2) or abs(high) / 2 or 0.5))
    first = math.floor(Decimal(repr(low)) / step)
    last = math.ceil(Decimal(repr(high)) / step)
    return float(first * step), float(max(last, first + 1) * step)


def by_distinct(function: Any, values: Any, missing: Any, dtype: Any) -> NDArray[Any]:
    """`function` of each value, worked out once for each distinct one."""
    codes, distinct = pd.factorize(values)
    return np.asarray(np.array([*map(function, distinct.tolist()), missing], dtype)[codes])


def respelled(column: Any, spell: Any = one_spelling) -> Any:
    """A column as text, with each distinct value spelled once. What is missing stays so."""
    return pd.array(by_distinct(spell, column, None, object), "str")


def fingerprint(*parts: object) -> int:
    """64 bits that depend on the parts' text alone, in any process."""
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(errors="replace"), digest_size=8)
    return int.from_bytes(digest.digest())


def value_hashes(values: Any) -> NDArray[np.uint64]:
    """Hash each value of a column by its `value_key`; 0 for a missing one."""
    codes, distinct = pd.factorize(values)
    keys = np.array([value_key(value) for value in distinct.tolist()], dtype=object)
    hashes = pd.util.hash_array(keys, categorize=False)
    return np.asarray(np.append(hashes, np.uint64(0))[codes])


def person_hashes(persons: Any, X: Any, y: Any) -> NDArray[np.uint64]:
    """Hash each row's person by its `person_key`. A row that names none is a person of its own."""
    values = np.ravel(persons)
    if values.dtype == np.uint64:  # they are hashes already
        return values
    keys = by_distinct(person_key, values, "", object)
    hashes = np.asarray(pd.util.hash_array(keys))
    return np.where(keys == "", row_hashes(X, y), hashes) if (keys == "").any() else hashes


def row_hashes(X: Any, y: Any, owners: NDArray[np.intp] | None = None) -> NDArray[np.uint64]:
    """Hash each row by its values and its count among identical rows of the same owner.

    The order of rows and of named columns changes nothing, and neither does an empty column.
    """
    columns: list[tuple[str, Any]] = []
    if y is not None:
        targets = np.asarray(y)
        columns += zip(("", "(event)"), targets.T if targets.ndim == 2 else [targets], strict=False)
    totals = []
    if isinstance(X, pd.DataFrame):
        digits = Provenance.of(X).digits
        for name, column in X.items():
            key = column_key(name)
            columns.append((key, (column.astype(float) if key in digits else column).to_numpy()))
    elif X is not None:
        table = X if isinstance(X, np.ndarray) else np.asarray(X, dtype=object)
        table = table[:, None] if table.ndim == 1 else table
        if table.dtype.kind in "biuf":
            totals.append(_summed_numbers(table))
        else:
            columns += [(str(place), column) for place, column in enumerate(table.T)]
    if columns or not totals:
        cells = np.array([_cell_hashes(column) for _, column in columns])
        salts = np.array([[fingerprint(name)] for name, _ in columns], np.uint64)
        totals.append(_salted(cells, salts).sum(axis=0))
    total = np.sum(totals, axis=0)
    alike = total if owners is None else total + _mix(owners.astype(np.uint64), 0)
    order = np.argsort(alike, kind="stable")
    ranked = alike[order]
    repeat = np.empty(len(total), np.uint64)
    repeat[order] = np.arange(len(total)) - np.searchsorted(ranked, ranked)
    return _mix(total + repeat, 0)


def exact_row_hashes(X: Any, y: Any, owners: NDArray[np.intp] | None = None) -> NDArray[np.uint64]:
    """As `row_hashes`, but only rows that are the very same count as repeats of each other.

    Codes such as `250.0` and `250.00` hash alike. Were their rows counted together, to add one
    would change the hashes of the others.
    """
    table = pd.DataFrame(X)
    columns = [*(column for _, column in table.items()), y, *([] if owners is None else [owners])]
    codes = np.array([pd.factorize(np.asarray(column))[0] for column in columns])
    kinds = np.unique(codes, axis=1, return_inverse=True)[1]
    return row_hashes(X, y, kinds.ravel())


def tickets(hashes: NDArray[np.uint64], seed: int, purpose: str) -> NDArray[np.float64]:
    """A number in [0, 1) for each hash, uniform and independent between seeds and purposes."""
    return (_mix(hashes, fingerprint(seed, purpose)) >> np.uint64(11)) / 2.0**53


def _summed_numbers(table: NDArray[Any]) -> NDArray[np.uint64]:
    """Sum the salted cells of each row, a few rows at a time, since an image has so many."""
    salts = _salts_by_place(table.shape[1])
    blocks = np.array_split(table, table.size // 2**18 + 1)
    return np.concatenate([_salted(_cell_hashes(block), salts).sum(axis=1) for block in blocks])


@lru_cache(maxsize=8)
def _salts_by_place(count: int) -> NDArray[np.uint64]:
    return np.array([fingerprint(place) for place in range(count)], np.uint64)


def _salted(cells: NDArray[np.uint64], salts: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return np.where(cells == 0, np.uint64(0), _mix(cells, salts))


def _cell_hashes(column: NDArray[Any]) -> NDArray[np.uint64]:
    if column.dtype.kind not in "biuf":
        return value_hashes(column)
    numbers = column.astype(float) + 0.0  # adding zero turns -0.0 into 0.0
    return np.where(np.isnan(numbers), np.uint64(0), ~numbers.view(np.uint64))


def _mix(hashes: NDArray[np.uint64], salt: int | NDArray[np.uint64]) -> NDArray[np.uint64]:
    salted = hashes ^ np.asarray(salt, np.uint64)
    return np.asarray(pd.util.hash_array(salted.ravel())).reshape(salted.shape)
