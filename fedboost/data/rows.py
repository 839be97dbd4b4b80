"""A file's columns, sorted into features, target, client and domain."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from fedboost.base.config import Columns, Learning
from fedboost.base.errors import FedBoostError
from fedboost.core.families import target_type_of
from fedboost.data.client_rows import NO_DOMAIN, WEIGHTS_RULE, usable_weights
from fedboost.data.declared_rows import declared_inputs
from fedboost.data.follow_up import read_follow_up
from fedboost.data.provenance import Provenance
from fedboost.data.tables import read_lines
from fedboost.data.tables.cells import LEFT_OUT, ReadRequest
from fedboost.data.tables.columns import ColumnReader
from fedboost.data.tables.faults import CellError, Faults
from fedboost.data.tables.fixed import read_fixed
from fedboost.data.tables.formats import read_cells
from fedboost.data.tables.unpack import suffix_of
from fedboost.data.target import possible_columns, read_target, target_parts
from fedboost.data.values import as_category, column_key, person_hashes, respelled

PLAIN_TEXT = (".txt", ".text", ".md", "")
_REDCAP_COLUMN = "redcap_repeat_instrument"
_REDCAP = (
    "this is a REDCap export with repeating instruments, where a record's own fields are only on "
    "its first row; copy them to its other rows, as with groupby('record_id').ffill() in pandas"
)


@dataclass(frozen=True)
class Rows:
    """Rows and what is known of each. Every field is None or has an entry for each row."""

    X: Any = None  # a DataFrame, or an array of lines of text
    y: Any = None
    domain: Any = None
    client: Any = None
    time: Any = None  # for --test-latest
    group: Any = None  # for --test-group, or under ε for --person
    weight: Any = None
    person: Any = None  # a hash of whose each row is
    dropped: Any = None  # the columns of --drop as text, since one may name the persons

    def __len__(self) -> int:
        return len(self.y if self.X is None else self.X)

    def take(self, places: NDArray[Any] | slice) -> "Rows":
        return Rows(*(_take(getattr(self, field.name), places) for field in fields(self)))


def wants_text(settings: Columns) -> bool:
    """Return whether the settings ask for lines of text, and not for a table."""
    return settings.text is not None or target_type_of(settings.task) == "words"


def wants_symbols(settings: Columns) -> bool:
    """Return whether the settings ask for one column of symbols, with no features."""
    return settings.target is not None and target_type_of(settings.task) == "symbols"


def is_private(settings: Columns) -> bool:
    """Return whether the run is under ε, where no row may decide anything about another."""
    return isinstance(settings, Learning) and settings.mode.terms is not None


def outcome_columns(settings: Columns) -> list[str]:
    """Return the names that the columns of the target, and of any event, may have."""
    given = filter(None, [settings.target, settings.event])
    return [name for each in given for name in possible_columns(each)]


def is_prose(path: Path, settings: Columns) -> bool:
    """Whether a run on text takes the file's lines as they are."""
    return _prose(path, settings) is not None


def lacks(column: str, flag: str) -> str:
    return f"no column {column!r} for {flag}"


def matches_nothing(entry: str) -> str:
    return f"--map {entry!r} matches no cell"


def without_idle_maps(notes: Sequence[str], settings: Columns, files: int) -> list[str]:
    """A map may be meant for one file among several, so it is named only if it serves none."""
    kept = list(notes)
    for idle in map(matches_nothing, settings.map):
        others = [note for note in kept if idle not in note]
        kept = [*others, *[f"In all the files, {idle}."] * (len(kept) - len(others) == files)]
    return kept


def join_names(parts: Sequence[str]) -> str:
    """A client's name from several columns. `a/b` and `c` differ from `a` and `b/c`."""
    if len(parts) == 1:
        return parts[0]
    return "/".join(part.replace("\\", "\\\\").replace("/", "\\/") for part in parts)


def read_rows(
    path: Path,
    settings: Columns,
    client: Sequence[str] | None = None,
    constants: Mapping[str, str] | None = None,
    only: Sequence[str] | None = None,
    fixed: bool = False,
) -> tuple[Rows, list[str]]:
    """Read one file, leaving out the rows that have no target.

    Parameters
    ----------
    client : sequence of str, optional
        The columns that name each row's client. None if the whole file is one client's.
    constants : mapping, optional
        Columns that the file's folders give, as in `year=2024/`.
    only : sequence of str, optional
        Read the file as if it had no other columns. A comparison stands for its column.
    fixed : bool
        Guess nothing from the rows, as `tables.fixed` describes. It needs `only`, and a schema.
    """
    may_be_prose = wants_text(settings) and not client and only is None
    lines = _prose(path, settings) if may_be_prose else None
    if lines is not None:
        if settings.person:
            raise FedBoostError(f"{path}: --person needs a table, not plain text")
        return Rows(np.array(lines, dtype=object)), []
    named = [settings.text, settings.domain, settings.test_latest, settings.test_group]
    named += [settings.person, settings.weight, settings.exposure]
    named += [*(client or ()), *outcome_columns(settings)]
    if fixed:
        wanted = [name for each in only or () for name in possible_columns(each)]
        cells = read_fixed(ReadRequest(path, settings, wanted))
    else:
        cells = read_cells(ReadRequest(path, settings, [name for name in named if name]))
    if only is not None:
        cells.keep(next(filter(cells.match, possible_columns(name)), name) for name in only)
    cells.add(
        (name, pa.repeat(pa.scalar(value, pa.large_string()), len(cells.lines)))
        for name, value in (constants or {}).items()
        if not cells.match(name)
    )
    reader = ColumnReader(cells, settings)
    for entry in reader.unmatched:
        cells.note(matches_nothing(entry))
    for flag, names in (("--drop", settings.drop), ("--categorical", settings.categorical)):
        for name in names:
            if cells.match(name):
                continue
            if client is not None:  # only one site among others may lack the column
                cells.find(name, flag)
            if only is None:
                cells.note(lacks(name, flag))

    implied = list(filter(cells.match, [cells.implied.get("--client", "")]))
    owners = [cells.find(name, "--client") for name in client or implied]
    if client is None and implied and len(cells.columns[owners[0]].unique()) > 1:
        cells.note(f"read as one client, though it names several; --client {owners[0]} parts them")
    if cells.match(_REDCAP_COLUMN):
        cells.note(_REDCAP)
    weight = cells.match(cells.implied.get("--weight", ""))
    weight = cells.find(settings.weight, "--weight") if settings.weight else weight
    exposure = cells.find(settings.exposure, "--exposure") if settings.exposure else None
    person = cells.find(settings.person, "--person") if settings.person else None
    dropped = sorted({*filter(None, map(cells.match, settings.drop))} - {*owners})
    if settings.schema:  # what it does not declare is dropped too
        dropped = [name for name in cells.columns if name not in {*owners, weight}]
    private = fixed or is_private(settings)
    aside = {*owners, weight, exposure, person, *dropped}
    X, y, present = _inputs(reader, settings, aside, owners, private)

    def labels(name: str | None, flag: str) -> NDArray[np.object_] | None:
        return None if name is None else _labels(reader, cells.find(name, flag), owners)

    rows = Rows(
        X,
        y,
        labels(settings.domain, "--domain"),
        _client_names(reader, owners, present) if owners and client is not None else None,
        _times(reader, settings.test_latest, present) if settings.test_latest else None,
        np.asarray(X[settings.person], object)
        if person and private
        else labels(settings.test_group, "--test-group"),
        _weights(reader, weight, present) if weight else None,
        person_hashes(_texts(reader, person), X, y) if person and not fixed else None,
        _dropped(reader, dropped) if dropped and not private else None,
    )
    if exposure:
        rows = _as_rates(rows, reader, exposure, present)
    if absent := int((~present).sum()):
        count = f"{absent:,} {'row' if absent == 1 else 'rows'}"
        first = f"{cells.unit} {cells.lines[present.argmin()]}"
        what = "text" if wants_text(settings) else "a target"
        what = "a time or an event" if settings.event else what
        cells.note(f"{LEFT_OUT} {count} without {what}, from {first}")
        rows = rows.take(present)
    return rows, list(cells.notes)


def stack(parts: Sequence[Rows]) -> Rows:
    """The rows of several files. Their columns match by name."""
    if len(parts) == 1:
        return parts[0]
    return Rows(*(_stack([getattr(part, field.name) for part in parts]) for field in fields(Rows)))


def feature_frame(
    columns: Mapping[str, Any], rows: int, origin: Provenance | None = None
) -> pd.DataFrame:
    """Sort the features by name, so that their order in a file changes nothing."""
    ordered = {name: columns[name] for name in sorted(columns, key=column_key)}
    frame = pd.DataFrame(ordered, index=pd.RangeIndex(rows))
    frame.attrs["fedboost"] = replace(origin or Provenance(), order=tuple(columns))
    return frame


def _take(values: Any, places: NDArray[Any] | slice) -> Any:
    if isinstance(values, pd.DataFrame):
        return values.iloc[places].reset_index(drop=True)
    return None if values is None else values[places]


def _prose(path: Path, settings: Columns) -> list[str] | None:
    """A text file's lines, unless it is a table whose header names the `--text` column."""
    if suffix_of(path) not in PLAIN_TEXT:
        return None
    lines = read_lines(path, settings)
    names = [column_key(name.strip('"')) for name in re.split(r"[,;\t|]", "".join(lines[:1]))]
    return (
        None if settings.text and len(names) > 1 and column_key(settings.text) in names else lines
    )


def _texts(reader: ColumnReader, name: str) -> NDArray[np.object_]:
    """A column as it is written, with nothing in the place of a missing value."""
    texts = pd.Series(reader.read(name, "text"), dtype=object)
    return texts.mask(texts.isin(reader.reading.missing), "").to_numpy(object)


def _dropped(reader: ColumnReader, names: Sequence[str]) -> pd.DataFrame:
    columns = {}
    for name in names:
        with suppress(CellError):  # that may be why it is dropped
            columns[name] = _texts(reader, name)
    return feature_frame(columns, len(reader.cells.lines))


def _inputs(
    reader: ColumnReader,
    settings: Columns,
    aside: set[str | None],
    owners: list[str],
    private: bool,
) -> tuple[Any, Any, NDArray[np.bool_]]:
    """Return X, y, and which rows are usable."""
    cells = reader.cells
    if settings.schema:
        declared, origin, values, usable = declared_inputs(reader, settings, owners, private)
        return feature_frame(declared, len(usable), origin), values, usable
    if wants_text(settings):
        if settings.text is None:
            raise FedBoostError(f"{cells.path}: name its text with --text. {cells.contents()}")
        lines = np.asarray(reader.read(cells.find(settings.text, "--text"), "text"), dtype=object)
        return lines, None, lines != ""

    target = settings.target or cells.implied.get("--target")
    of_symbols = target_type_of(settings.task) == "symbols"
    if target is None and not of_symbols:
        raise FedBoostError(
            f"{cells.path}: name what to predict with --target or --text. {cells.contents()}"
        )
    y: Any = None
    name = None
    present = np.ones(len(cells.lines), bool)
    faults = Faults()
    if target is not None:
        name = target_parts(cells, target)[0]
        if settings.event:
            aside = {*aside, target_parts(cells, settings.event, "--event")[0]}
        with faults.noting():
            if settings.event:
                y, present = read_follow_up(reader, target, settings.event)
            else:
                _, y, present = read_target(reader, target, settings.task)
        if name in owners:
            raise FedBoostError(f"column {name!r} cannot be both --target and --client")
        if name == cells.match(settings.person or ""):
            raise FedBoostError(f"column {name!r} cannot be both --target and --person")
        if of_symbols:
            faults.raise_any()
            return None, y.astype(str).astype(object) if y.dtype == bool else y, present
    features = [column for column in cells.columns if column != name and column not in aside]
    columns = {}
    for column in features:
        with faults.noting():
            columns[column] = reader.read_typed(column)
    faults.raise_any()
    origin = Provenance((), reader.notations, frozenset(reader.digits), cells.sparse, settings)
    return feature_frame(columns, len(present), origin), y, present


def _labels(reader: ColumnReader, name: str, owners: list[str]) -> NDArray[np.object_]:
    """A column's values as names, spelled the same whatever the file's format."""
    if name in owners:
        return np.asarray(reader.read(name, "text"), dtype=object)
    return np.asarray(reader.read_labels(name).fillna(NO_DOMAIN), dtype=object)


def _client_names(
    reader: ColumnReader, owners: list[str], present: NDArray[np.bool_]
) -> NDArray[np.object_]:
    columns = [reader.read(name, "text") for name in owners]
    nameless = np.logical_and.reduce([np.asarray(column == "") for column in columns]) & present
    if nameless.any():
        remedy = "fill it in; if only the first row of a group names it, copy it down to the rest"
        remedy = _REDCAP if reader.cells.match(_REDCAP_COLUMN) else remedy
        problem = f"empty, so the row has no client: {remedy}"
        raise reader.cells.fault(int(nameless.argmax()), owners[0], problem)
    codes, distinct = pd.MultiIndex.from_arrays(columns).factorize()
    for name, column in zip(owners, columns, strict=True):
        reader.note_lookalikes(name, column.unique())
    return np.array([join_names(parts) for parts in distinct], dtype=object).take(codes)


def _times(reader: ColumnReader, column: str, present: NDArray[np.bool_]) -> NDArray[Any]:
    name = reader.cells.find(column, "--test-latest")
    times = reader.read(name)
    unknown = np.asarray(pd.isna(times)) if times.dtype.kind in "fM" else present
    if (unknown & present).any():
        problem = "--test-latest needs a number or a date in every row"
        raise reader.cells.fault(int((unknown & present).argmax()), name, problem)
    return np.asarray(times)


def _weights(reader: ColumnReader, name: str, present: NDArray[np.bool_]) -> NDArray[Any]:
    weights = np.asarray(reader.read(name, "number"))
    wrong = present & ~usable_weights(weights)
    if wrong.any():
        raise reader.cells.fault(int(wrong.argmax()), name, f"a weight must be {WEIGHTS_RULE}")
    return weights


def _as_rates(rows: Rows, reader: ColumnReader, name: str, present: NDArray[np.bool_]) -> Rows:
    """Divide each count by its exposure, and weigh its row by that, as `families.counts` says."""
    exposures = np.asarray(reader.read(name, "number"))
    is_empty = exposures == 0
    problems = {
        f"an exposure must be {WEIGHTS_RULE}": ~usable_weights(exposures),
        "the exposure is 0, but the count is not": is_empty & (rows.y != 0),
    }
    for problem, wrong in problems.items():
        if (wrong & present).any():
            raise reader.cells.fault(int((wrong & present).argmax()), name, problem)
    weights = exposures if rows.weight is None else exposures * rows.weight
    return replace(rows, y=rows.y / np.where(is_empty, 1, exposures), weight=weights)


def _stack(parts: list[Any]) -> Any:
    if any(part is None for part in parts):
        return None
    if isinstance(parts[0], np.ndarray) and parts[0].ndim == 2:
        return np.concatenate(parts)
    if not isinstance(parts[0], pd.DataFrame):
        return _stack_column([pd.Series(part) for part in parts]).to_numpy()
    names: dict[str, str] = {}
    for part in parts:
        for name in Provenance.of(part).order:
            names.setdefault(column_key(name), name)
    origin = Provenance.joined([Provenance.of(part) for part in parts])
    keyed = [
        part.rename(columns=column_key).reindex(columns=list(names), fill_value=origin.absent)
        for part in parts
    ]
    columns = {name: _stack_column([part[key] for part in keyed]) for key, name in names.items()}
    return feature_frame(columns, sum(map(len, parts)), origin)


def _stack_column(parts: "list[pd.Series[Any]]") -> "pd.Series[Any]":
    """Join a column's parts. Where their kinds differ, it becomes categories."""
    kinds = {part.dtype for part in parts if part.notna().any()} or {parts[0].dtype}
    if len(kinds) > 1:
        parts = [pd.Series(respelled(part, as_category)) for part in parts]
    kind: Any = kinds.pop() if len(kinds) == 1 else "str"
    return pd.concat([part.astype(kind) for part in parts], ignore_index=True)
