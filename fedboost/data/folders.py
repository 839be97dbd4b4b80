"""Folders of data: a file per client, or a partitioned data set such as `client=zurich/`."""

import os
import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from fedboost.base.config import Columns
from fedboost.base.errors import FedBoostError, listing
from fedboost.data.client_data import ClientData, LazyClients
from fedboost.data.populations import identified, one_client
from fedboost.data.rows import (
    PLAIN_TEXT,
    Rows,
    join_names,
    read_rows,
    stack,
    wants_text,
    without_idle_maps,
)
from fedboost.data.tables.faults import Faults
from fedboost.data.tables.formats import READERS, REFUSED, NoRowsError
from fedboost.data.tables.unpack import opening, suffix_of
from fedboost.data.values import row_hashes

# Hidden files, Office's lock files, what Spark, macOS and Windows leave, and documentation.
_CLUTTER = re.compile(
    r"\.|~\$|(_SUCCESS|_(common_)?metadata|_temporary|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini)$"
    r"|(read[ _-]?me|licen[cs]e)(\.|$)",
    re.IGNORECASE,
)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class FolderClients(LazyClients):
    """Clients that are read from their own file or subfolder each time they are asked for."""

    _names: list[str]  # sorted, which takes far less memory than a dict

    def __init__(self, root: Path, entries: Sequence[tuple[str, str]], settings: Columns) -> None:
        """`entries` are each client's name, and its path from `root`."""
        self._root = root
        self._settings = settings
        ordered = sorted(entries)
        super().__init__([name for name, _ in ordered])
        self._paths = [path for _, path in ordered]
        for place, name in enumerate(self._names[1:]):
            if name == self._names[place]:
                both = " and ".join(self._paths[place : place + 2])
                raise FedBoostError(f"{root}: {both} would both be client {name!r}; remove one")

    def open(self, name: str) -> tuple[ClientData, list[str]]:
        """A client, and the notes on reading it."""
        if name not in self:
            raise KeyError(name)
        entry = self._paths[bisect_left(self._names, name)]
        path = self._root / entry
        settings = self._settings
        if not path.is_dir():
            rows, notes = read_rows(path, settings)
            return one_client(name, identified(rows, settings), settings), notes
        keys = _constants(Path(entry))
        without_keys = settings.model_copy(update={"drop": (*settings.drop, *keys)})
        rows, notes = read_files(path, without_keys, None, keys)
        client = one_client(name, identified(rows, settings), settings)
        return client, [f"{entry}/{note}" for note in notes]

    def __getitem__(self, name: str) -> ClientData:
        return self.open(name)[0]

    def __contains__(self, name: object) -> bool:
        place = bisect_left(self._names, str(name))
        return self._names[place : place + 1] == [name]


def client_files(folder: Path, settings: Columns) -> tuple[list[tuple[str, str]], list[str]]:
    """Each data file's client and name, and a note on what else the folder holds."""
    files: list[str] = []
    others: list[str] = []
    for entry in _entries(folder):
        (files if _is_data(entry, settings) else others).append(entry.name)
    if not files:
        found = f"; it holds {listing(sorted(others))}" if others else ""
        raise FedBoostError(f"{folder}: no data files in this folder{found}")
    notes = [f"Not read, as they are not data files: {listing(sorted(others))}."] if others else []
    kept = _without_copies(folder, files, settings)
    if copies := sorted({*files} - {*kept}):
        notes.append(f"Not read, as they are copies in another format: {listing(copies)}.")
    return [(_stem(name), name) for name in kept], notes


def partition_keys(folder: Path) -> list[str]:
    """The columns that a data set's folders stand for, outermost first."""
    for entry in _entries(folder):
        if "=" in entry.name and entry.is_dir():
            return [unquote(entry.name.partition("=")[0]), *partition_keys(Path(entry.path))]
    return []


def client_folders(folder: Path, keys: Sequence[str]) -> list[tuple[str, str]]:
    """Each client's name and subfolder, when the outermost `keys` name the clients."""
    return [(join_names(values), path) for values, path in _partitions(folder, keys)]


def read_files(
    folder: Path, settings: Columns, client: Sequence[str] | None, constants: Mapping[str, str]
) -> tuple[Rows, list[str]]:
    """All the files of a folder and of its `column=value` subfolders, as one table."""
    parts = []
    notes = []
    faults = Faults()
    for path in _files(folder, settings):
        given = {**constants, **_constants(path.parent.relative_to(folder))}
        with faults.noting(), suppress(NoRowsError):  # Spark writes parts with no rows
            rows, remarks = read_rows(path, settings, client, given)
            parts.append(rows)
            notes += remarks
    faults.raise_any()
    if not parts:
        raise FedBoostError(f"{folder}: no rows of data in this folder")
    return stack(parts), without_idle_maps(notes, settings, len(parts))


def _without_copies(folder: Path, files: Sequence[str], settings: Columns) -> list[str]:
    """Of files that differ only in their format, one; unless their rows differ, or may."""
    by_stem = defaultdict(list)
    for file in sorted(files):
        by_stem[_stem(file)].append(file)
    kept = []
    for alike in by_stem.values():
        readable = [file for file in alike if suffix_of(Path(file)) not in REFUSED] or alike
        if readable[1:] and not wants_text(settings):
            tables = (read_rows(folder / file, settings)[0] for file in readable)
            with suppress(FedBoostError):
                if len({np.sort(row_hashes(each.X, each.y)).tobytes() for each in tables}) == 1:
                    readable = readable[:1]
        kept += readable
    return kept


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    with opening(folder, "a folder"), os.scandir(folder) as entries:
        yield from (entry for entry in entries if not _CLUTTER.match(entry.name))


def _is_data(entry: os.DirEntry[str], settings: Columns) -> bool:
    """A table in a format that is refused counts too: its client must not just go missing."""
    suffix = suffix_of(Path(entry.name))
    known = suffix in READERS or suffix in REFUSED
    return not entry.is_dir() and (known or (wants_text(settings) and suffix in PLAIN_TEXT))


def _files(folder: Path, settings: Columns) -> Iterator[Path]:
    entries = sorted(_entries(folder), key=lambda entry: entry.name)
    files = [entry.name for entry in entries if _is_data(entry, settings)]
    kept = set(_without_copies(folder, files, settings))
    for entry in entries:
        if entry.name in kept:
            yield Path(entry.path)
        elif "=" in entry.name and entry.is_dir():
            yield from _files(Path(entry.path), settings)


def _partitions(folder: Path, keys: Sequence[str]) -> Iterator[tuple[list[str], str]]:
    for entry in _entries(folder):
        key, value = _key_and_value(entry.name)
        if key != keys[0] or not entry.is_dir():
            raise FedBoostError(f"{entry.path}: not a {keys[0]}=... folder, as the others are")
        if not value:
            raise FedBoostError(f"{entry.path}: its rows have no {key!r}, and so no client")
        if len(keys) == 1:
            yield [value], entry.name
        else:
            for values, path in _partitions(Path(entry.path), keys[1:]):
                yield [value, *values], f"{entry.name}/{path}"


def _constants(folders: Path) -> dict[str, str]:
    return dict(map(_key_and_value, folders.parts))


def _key_and_value(folder: str) -> tuple[str, str]:
    key, _, value = folder.partition("=")
    return unquote(key), "" if value == _HIVE_NULL else unicodedata.normalize("NFC", unquote(value))


def _stem(file: str) -> str:
    """`St. Mary` for `St. Mary.csv.gz`."""
    name = re.sub(r"(?i)(\.snappy|\.zstd)?(\.[^.]*)?(\.gz)?$", "", file, count=1)
    return unicodedata.normalize("NFC", name)
