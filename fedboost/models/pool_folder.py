"""A pool on disk: a file for each model, and `pool.json` for their names, order and origins."""

import hashlib
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from fedboost.base.errors import FedBoostError, listing
from fedboost.base.files import check_format, reading, write_atomically
from fedboost.base.log import log
from fedboost.data.schema import Record
from fedboost.models.archive import MOST_BYTES
from fedboost.models.formats import FORMATS, format_named
from fedboost.models.formats.base import Format
from fedboost.models.formats.versions import warn_of_mismatches
from fedboost.models.header import Header, Part
from fedboost.models.large import hub
from fedboost.models.large.parts import Place, path_of, places_of, remember
from fedboost.models.packed import Packed
from fedboost.models.predictors.neural.causal import CausalModel
from fedboost.models.predictors.neural.sources import from_folder, is_model_folder

MANIFEST = "pool.json"
FORMAT = 2  # 1 had no parts
PART = "part-"  # begins the name of a part's file, which its digest ends

# Suffixes of model files that are refused with advice, unless a format knows the file.
_PICKLES = {".pkl", ".pickle", ".joblib", ".sav", ".dill", ".p"}
_OTHER_LIBRARIES = {".pt", ".pth", ".h5", ".keras", ".safetensors", ".model"}
_BOOSTERS = {".ubj", ".bst", ".cbm"}
_PICKLE_START = b"\x80"
_START_BYTES = 64  # by which a format may know its files


class _Entry(Record):
    name: str
    file: str
    header: Header
    sha256: str | None = None  # of the file; the first pools were saved without
    needs: dict[str, str] | None = None

    def path_in(self, folder: Path) -> Path:
        return folder / Path(self.file).name

    def has_digest(self, sha256: str) -> bool:
        return self.sha256 in (None, sha256)


class _PoolList(Record):
    format: Literal[1, 2]
    predictors: list[_Entry]
    places: dict[str, Place] = Field(default_factory=dict)  # of the parts that were not copied


def write_folder(folder: Path, predictors: dict[str, Packed], copied: Sequence[Part]) -> None:
    """Save predictors with some of their parts. Of the others, only the places are saved."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FedBoostError(f"{folder} exists already; a pool is saved into a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    entries = []
    for place, (name, packed) in enumerate(predictors.items()):
        stem = re.sub(r"[^A-Za-z0-9]+", "-", name)[:60].strip("-")
        file = f"{place:04}-{stem}.{packed.header.format}"
        (folder / file).write_bytes(packed.body)
        entry = _Entry(
            name=name,
            file=file,
            header=packed.header,
            sha256=hashlib.sha256(packed.body).hexdigest(),
            needs=packed.needs or None,
        )
        entries.append(entry)
    for part in copied:
        shutil.copyfile(path_of(part), folder / f"{PART}{part.sha256}")
    inside = {part.sha256 for part in copied}
    parts = (part for entry in entries for part in entry.header.parts if part.sha256 not in inside)
    manifest = _PoolList(format=FORMAT, predictors=entries, places=places_of(parts))
    write_atomically(folder / MANIFEST, manifest.model_dump_json(indent=1, exclude_defaults=True))


def read_folder(folder: Path) -> dict[str, Packed]:
    """Read the models that were saved in a folder, and any model files that were put there.

    A warning names the files that are passed over. A single model file will do for a folder.
    """
    if str(folder).startswith(hub.PREFIX):
        name = folder.as_posix().removeprefix(hub.PREFIX)
        downloaded = hub.download(name)
        with reading(folder, "language model"):
            return {name: _packed_causal(from_folder(downloaded, may_download=True))}
    if not folder.exists():
        raise FedBoostError(f"{folder}: no such pool")
    if is_model_folder(folder):
        source = hub.source_of(folder.absolute())
        return {source.partition("@")[0] if source else folder.resolve().name: _read_model(folder)}
    if not folder.is_dir():
        return {folder.stem: _read_model(folder)}
    entries = _read_manifest(folder / MANIFEST) if (folder / MANIFEST).exists() else []
    predictors = _read_entries(folder, entries)

    listed = {MANIFEST, *(entry.file for entry in entries)}
    companions = tuple(ending for row in FORMATS.values() for ending in row.companions)
    unread = []
    for path in sorted(path for path in folder.iterdir() if path.name not in listed):
        if is_model_folder(path):
            predictors[path.name] = _read_model(path)
        elif _is_model_file(path):
            name = path.name if path.stem in predictors else path.stem
            predictors[name] = _read_model(path)
        elif not (path.name.lower().endswith(companions) or path.name.startswith(PART)):
            unread.append(repr(path.name))
    if unread:
        log.warning(
            f"Not read in {folder}: {listing(unread, len(unread))}. A pool takes one folder's "
            f"{_files_taken()}; export other libraries' models to ONNX."
        )
    if not predictors:
        raise FedBoostError(
            f"{folder} holds no model and no {MANIFEST}; a pool takes {_files_taken()}"
        )
    return predictors


def read_saved(folder: Path) -> dict[str, Packed]:
    """Read only the models that were saved in a folder, whatever was put beside them since."""
    return _read_entries(folder, _read_manifest(folder / MANIFEST))


def saved_files(folder: Path) -> list[Path]:
    """Return the files that are still as they were saved in a folder, with their list last."""
    manifest = folder / MANIFEST
    if not manifest.exists():
        return []
    entries = {entry.path_in(folder): entry for entry in _read_manifest(manifest)}
    intact = [
        path
        for path, entry in entries.items()
        if path.is_file() and entry.has_digest(_file_digest(path))
    ]
    return [*intact, manifest]


def _read_manifest(path: Path) -> list[_Entry]:
    with reading(path, "list of a pool"):
        listed = _PoolList.model_validate(check_format(path.read_bytes(), FORMAT))
        for entry in listed.predictors:
            format_named(entry.header.format)
        for copy in path.absolute().parent.glob(f"{PART}*"):
            remember({copy.name.removeprefix(PART): Place(path=str(copy))})
        remember(listed.places)
        return listed.predictors


def _read_entries(folder: Path, entries: list[_Entry]) -> dict[str, Packed]:
    warn_of_mismatches({entry.name: entry.needs or {} for entry in entries})
    return {entry.name: _read_entry(folder, entry) for entry in entries}


def _read_entry(folder: Path, entry: _Entry) -> Packed:
    path = entry.path_in(folder)
    with reading(path, "model file"):
        _check_size(path)
        body = path.read_bytes()
        if not entry.has_digest(hashlib.sha256(body).hexdigest()):
            raise FedBoostError(
                f"it is damaged, or is not the file that was saved as {entry.name!r}; put that "
                "one back. A new model goes in a file of another name"
            )
        return Packed(entry.header.to_line() + body, entry.needs or {})


def _is_model_file(path: Path) -> bool:
    """Say whether a file in a pool's folder is meant as a model, even one that is refused."""
    if path.name.startswith("."):
        return False
    suffix = path.suffix.lower()
    readable = {each for row in FORMATS.values() for each in row.suffixes}
    if suffix in readable:
        return True
    if any(path.with_suffix(each).exists() for each in readable):
        return False  # it has been converted
    if suffix in _PICKLES | _OTHER_LIBRARIES | _BOOSTERS:
        return True
    return path.is_file() and _format_by_start(_start_of(path)) is not None


def _read_model(path: Path) -> Packed:
    if path.is_dir() and is_model_folder(path):
        with reading(path, "language model"):
            return _packed_causal(from_folder(path))
    with reading(path, "model file"):
        _check_size(path)
        row = _format_of_file(path)
        packed = Packed.of(*row.read_file(path))
        row.check_header(packed.header)
        _ = packed.model  # so that a damaged file is named as a file
        return packed


def _packed_causal(model: CausalModel) -> Packed:
    return Packed.of(*FORMATS["causal"].pack(model))


def _format_of_file(path: Path) -> Format:
    """Return a file's format by how it begins, or else by its suffix. Skops is the last resort."""
    start = _start_of(path)
    if found := _format_by_start(start):
        return found
    suffix = path.suffix.lower()
    is_pickle = start.startswith(_PICKLE_START)
    for row in FORMATS.values():
        if suffix in row.suffixes and not is_pickle:
            return row

    if suffix in _OTHER_LIBRARIES:
        raise FedBoostError(
            "this is another library's own format; export the model to ONNX, or give a PyTorch "
            "module to a Pool in Python"
        )
    if is_pickle or suffix in _PICKLES:
        target = path.with_suffix(".skops")
        raise FedBoostError(
            "this is a pickle, which runs code on loading. If you trust it, convert it:\n"
            "    import joblib, skops.io\n"
            f"    skops.io.dump(joblib.load({str(path)!r}), {str(target)!r})"
        )
    if suffix in _BOOSTERS | {".json", ".txt"}:
        raise FedBoostError(
            "it is not a model as today's XGBoost, LightGBM or CatBoost write one by "
            "save_model. A dump cannot be loaded, nor can XGBoost's old binary format"
        )
    return FORMATS["skops"]


def _format_by_start(start: bytes) -> Format | None:
    return next((row for row in FORMATS.values() if row.recognises_file(start)), None)


def _files_taken() -> str:
    """Describe the files that a pool takes, with the longest phrase last."""
    *others, last = sorted((row.files for row in FORMATS.values() if row.files), key=len)
    return f"{', '.join(others)}, and {last}"


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_START_BYTES)


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _check_size(path: Path) -> None:
    size = path.stat().st_size
    if size > MOST_BYTES:
        raise FedBoostError(f"it is {size / 1e6:,.0f} MB; the limit is {MOST_BYTES / 1e6:,.0f}")
