"""From an experiment's settings to its clients."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedboost.base.config import Columns, Data
from fedboost.base.errors import FedBoostError
from fedboost.core.families import family_of, target_type_of
from fedboost.data import folders
from fedboost.data.client_data import TEST_SET, ClientData
from fedboost.data.client_rows import ClientRows
from fedboost.data.describe import MOST_ASKED
from fedboost.data.loaders import LoadedClients
from fedboost.data.partition import partition
from fedboost.data.populations import TableClients, TestedClients, identified, one_client
from fedboost.data.provenance import Provenance
from fedboost.data.remarks import copied
from fedboost.data.rows import (
    Rows,
    is_private,
    lacks,
    matches_nothing,
    read_rows,
    wants_text,
    without_idle_maps,
)
from fedboost.data.tables.cells import LEFT_OUT, ReadRequest
from fedboost.data.tables.distinct import MOST_COMPARED, remark_on_lookalikes
from fedboost.data.tables.faults import Faults
from fedboost.data.tables.formats import read_cells
from fedboost.data.tables.unpack import opening
from fedboost.data.values import column_key

# A folder up to this size is read at once, so that a bad file is named before the run starts.
_MOST_FILES_AT_ONCE = 1_000
_MOST_BYTES_AT_ONCE = 200_000_000
_MOST_NOTES = 20
_ONLY_FOR_FILES = "exposure event data test test_latest test_group client partition domain drop"
_ON_DEMAND = (
    "Clients are read as they are needed. Rows without a target are left out then; "
    "`fedboost check` counts them."
)


@dataclass(frozen=True)
class OpenedClients:
    """Clients by name, and what a user should know of how they were read."""

    clients: Mapping[str, ClientData]
    notes: tuple[str, ...]
    tables: Sequence[Rows] = ()  # each file's rows, if they were all read at once


def open_clients(settings: Data, text: Iterable[str] = ()) -> OpenedClients:
    """The clients of `--data` or `--loader`, each with its test rows cut off.

    `text` are the columns that a pool takes as text.
    """
    _check_settings(settings)
    settings = settings.expecting(dict.fromkeys(map(column_key, text), "verbatim"))
    if settings.loader is not None:
        return OpenedClients(LoadedClients(settings.loader, settings), ())
    if settings.data is None:
        raise FedBoostError("name the data with --data, or a function that gives it with --loader")
    if settings.test is None:
        source = _open(settings.data, settings)
        return OpenedClients(source.clients, (*source.notes, *_spellings(source.tables)))

    whole = settings.model_copy(update={"test_fraction": 0})
    train = _open(settings.data, whole)
    if train.tables:
        origin = Provenance.joined([Provenance.of(rows.X) for rows in train.tables])
        whole = whole.expecting(origin.notations)
    shared = _is_shared(settings.test.expanduser(), settings.data.expanduser(), whole)
    test = (
        _open_shared(settings.test.expanduser(), whole) if shared else _open(settings.test, whole)
    )
    if shared and len(train.clients) >= MOST_ASKED:
        raise FedBoostError(
            f"--test: with {MOST_ASKED:,} clients or more, give test rows by client"
        )
    if not (shared or settings.client or any(name in train.clients for name in test.clients)):
        raise FedBoostError(
            f"--test: {settings.test} has no client of {settings.data}; lay it out as --data is"
        )
    clients = TestedClients(train.clients, test.clients)
    idle = [*map(matches_nothing, settings.map)]
    of_test = [note for note in test.notes if not any(each in note for each in idle)]
    notes = [*train.notes, *of_test, *_spellings([*train.tables, *test.tables])]
    if train.tables and test.tables and isinstance(test.tables[0].X, pd.DataFrame):
        notes += _copies(train.clients, clients)
    return OpenedClients(clients, tuple(dict.fromkeys(notes)))


def _copies(train: Mapping[str, ClientData], clients: TestedClients) -> Iterator[str]:
    """Each client counts the test rows that copy its own training rows, but sees no others."""
    own = {name: ClientRows.training(client).hashes for name, client in train.items()}
    tests = {name: ClientRows.test(client).hashes for name, client in clients.items()}
    others = [rows[~np.isin(rows, own.get(name, rows[:0]))] for name, rows in tests.items()]
    if copies := int(np.isin(np.concatenate(others), np.concatenate([*own.values()])).sum()):
        yield copied(copies, sum(map(len, tests.values())), "another client's training row")


def _is_shared(test: Path, data: Path, settings: Data) -> bool:
    """Whether the test rows are one file that gives them to no client."""
    if test.is_dir() or settings.partition:
        return False
    if not settings.client:
        return data.is_dir()
    return not any(
        map(read_cells(ReadRequest(test, settings, settings.client)).match, settings.client)
    )


def _open_shared(path: Path, settings: Data) -> OpenedClients:
    rows, notes = read_rows(path, settings.model_copy(update={"domain": _domain(settings)}))
    notes.append(f"{path.name}: names no client, so it is one test set for all.")
    shared = one_client(TEST_SET, identified(rows, settings), settings)
    return OpenedClients({TEST_SET: shared}, tuple(notes), [rows])


def _domain(settings: Data) -> str | None:
    """The column of domains, unless it is the clients', which a shared test set lacks."""
    is_client = column_key(settings.domain) in map(column_key, settings.client)
    return None if is_client else settings.domain


def _spellings(tables: Sequence[Rows]) -> Iterator[str]:
    """Name the categories that look alike across files, which a server sees only as hashes."""
    found: dict[str, tuple[str, dict[str, None]]] = {}
    frames: list[Any] = [rows.X for rows in tables if isinstance(rows.X, pd.DataFrame)]
    for X in frames if frames[1:] else ():
        for name, column in X.select_dtypes("str").items():
            texts = found.setdefault(column_key(name), (str(name), {}))[1]
            texts |= dict.fromkeys(column.dropna().unique()[: 2 * MOST_COMPARED])
    for name, texts in found.values():
        if remark := remark_on_lookalikes(name, texts):
            yield f"Over all the files, {remark}."


def open_site(name: str, path: Path, settings: Columns) -> tuple[ClientData, tuple[str, ...]]:
    """One site's file, as `open_clients` reads it in a folder, and the notes on reading it."""
    check_columns(settings)
    rows, notes = read_rows(path, settings)
    return one_client(name, identified(rows, settings), settings), tuple(notes)


def _open(path: Path, settings: Data) -> OpenedClients:
    path = path.expanduser()
    if not path.is_dir():
        return _split(path, *read_rows(path, settings, settings.client), settings)

    keys = folders.partition_keys(path)
    outer = keys[: len(settings.client) or 1]
    asked = list(map(column_key, settings.client))
    if keys and not settings.partition and asked in ([], list(map(column_key, outer))):
        entries = folders.client_folders(path, outer)
        return OpenedClients(
            folders.FolderClients(path.absolute(), entries, settings), (_ON_DEMAND,)
        )

    entries, notes = ([], []) if keys else folders.client_files(path, settings)
    if settings.client or settings.partition:
        rows, remarks = folders.read_files(path, settings, settings.client, {})
        return _split(path, rows, notes + remarks, settings)
    if len(entries) > _MOST_FILES_AT_ONCE or _size(path, entries) > _MOST_BYTES_AT_ONCE:
        lazy = folders.FolderClients(path.absolute(), entries, settings)
        return OpenedClients(lazy, (*notes, _ON_DEMAND))

    files = folders.FolderClients(path, entries, settings)
    clients = {}
    faults = Faults()
    for name in files:
        with faults.noting():
            clients[name], remarks = files.open(name)
            notes += remarks
    faults.raise_any()
    notes = without_idle_maps(notes, settings, len(files))
    for flag, columns in (("--drop", settings.drop), ("--categorical", settings.categorical)):
        for problem in (lacks(column, flag) for column in columns):
            if sum(problem in note for note in notes) == len(files):
                raise FedBoostError(f"{path}: {problem} in any file")
    return OpenedClients(clients, shortened(notes), [Rows(client.X) for client in clients.values()])


def _size(folder: Path, entries: list[tuple[str, str]]) -> int:
    with opening(folder, "a folder"):
        return sum((folder / file).lstat().st_size for _, file in entries)


def _split(path: Path, rows: Rows, notes: list[str], settings: Data) -> OpenedClients:
    """Share one table's rows among its clients."""
    if not len(rows):
        raise FedBoostError(f"{path}: no row has {'text' if wants_text(settings) else 'a target'}")
    rows = identified(rows, settings)
    if rows.client is None or settings.partition:
        rows = replace(rows, client=partition(rows, settings))
        how = "a Dirichlet draw" if settings.partition == "dirichlet" else "an IID draw"
        hint = "" if settings.partition else "; --client names a column of real ones"
        notes.append(f"{path.name}: split into {len(set(rows.client)):,} clients by {how}{hint}.")
    clients = TableClients(rows, settings)
    if settings.test_fraction and clients.test_rows in (0, len(rows)):
        if settings.test_group:
            raise FedBoostError(
                f"--test-group: {'all' if clients.test_rows else 'none'} of the "
                f"{len(set(rows.group))} groups of {settings.test_group!r} fell to testing; "
                "change --test-fraction or --seed"
            )
        if settings.test_latest:
            what = "persons" if settings.person else "rows"
            raise FedBoostError(
                f"--test-latest: {settings.test_latest!r} does not tell a client's {what} apart"
            )
    return OpenedClients(clients, shortened(notes), [rows])


def shortened(notes: list[str]) -> tuple[str, ...]:
    """Many files give many notes. Those on rows that were left out are all kept."""
    minor = [note for note in notes if LEFT_OUT not in note][_MOST_NOTES:]
    hidden = set(minor)
    more = [f"And {len(minor):,} more notes like these."] if minor else []
    return (*(note for note in notes if note not in hidden), *more)


def _check_settings(settings: Data) -> None:
    check_columns(settings)
    _at_most_one(settings, "client", "partition")
    _at_most_one(settings, "test", "test_latest", "test_group")
    for name in _ONLY_FOR_FILES.split():
        _at_most_one(settings, "loader", name)
    if is_private(settings):
        _at_most_one(settings, "loader", "person")


def check_columns(settings: Columns) -> None:
    _at_most_one(settings, "target", "text")
    if settings.weight and column_key(settings.weight) == column_key(settings.target):
        raise FedBoostError(f"column {settings.weight!r} cannot be both --target and --weight")
    if settings.exposure:
        _check_exposure(settings)
    if settings.event:
        _check_event(settings)
    _at_most_one(settings, "test_latest", "test_group")
    if settings.text is not None and target_type_of(settings.task) not in (None, "words"):
        raise FedBoostError(f"--text is for next-word prediction, not for --task {settings.task}")


def _check_exposure(settings: Columns) -> None:
    if not (settings.task and family_of(settings.task).takes_exposure):
        raise FedBoostError("--exposure is for --task count")
    for other in ("target", "weight"):
        if column_key(settings.exposure) == column_key(getattr(settings, other) or ""):
            raise FedBoostError(
                f"column {settings.exposure!r} cannot be both --{other} and --exposure"
            )
    _at_most_one(settings, "exposure", "schema")  # its range is that of the counts, not the rates


def _check_event(settings: Columns) -> None:
    if target_type_of(settings.task) != "times":
        raise FedBoostError(f"--event is for --task survival, not for --task {settings.task}")
    if not settings.target:
        raise FedBoostError("--event needs --target, which names the column of times")
    if settings.schema:
        raise FedBoostError("a schema cannot declare times to an event; leave out --schema")


def _at_most_one(settings: Columns, *names: str) -> None:
    given = [f"--{name.replace('_', '-')}" for name in names if getattr(settings, name)]
    if len(given) > 1:
        raise FedBoostError(f"{' and '.join(given)} cannot be used together")
