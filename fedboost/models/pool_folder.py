"""A pool on disk: a file for each model, and `pool.json` for their names, order and origins."""

import hashlib
import re
from pathlib import Path
from typing import Literal

from fedboost.base.errors import FedBoostError, listing
from fedboost.base.files import check_format, reading, write_atomically
from fedboost.base.log import log
from fedboost.data.schema import Record
from fedboost.models.archive import MOST_BYTES
from fedboost.models.formats.scikit.versions import warn_of_mismatches
from fedboost.models.packed import Header, Packed
from fedboost.models.predictors import boosters

MANIFEST = "pool.json"
FORMAT = 1
_SAFE = {".skops", ".onnx"}
_PICKLES = {".pkl", ".pickle", ".joblib", ".sav", ".dill", ".p"}
_NATIVE = {".pt", ".pth", ".ubj", ".bst", ".cbm", ".h5", ".keras", ".safetensors", ".model"}
_TAKES = "skops and ONNX files, and those that XGBoost, LightGBM and CatBoost write by save_model"


class _Entry(Record):
    name: str
    file: str
    header: Header
    sha256: str | None = None  # of the file; the first pools were saved without
    needs: dict[str, str] | None = None

    def holds(self, content: bytes) -> bool:
        return self.sha256 in (None, hashlib.sha256(content).hexdigest())


class _PoolList(Record):
    format: Literal[1]
    predictors: list[_Entry]


def write_folder(folder: Path, predictors: dict[str, Packed]) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FedBoostError(f"{folder} exists already; a pool is saved into a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    entries = []
    for place, (name, packed) in enumerate(predictors.items()):
        stem = re.sub(r"[^A-Za-z0-9]+", "-", name)[:60].strip("-")
        file = f"{place:04}-{stem}.{packed.header.format}"
        (folder / file).write_bytes(packed.body)
        digest = hashlib.sha256(packed.body).hexdigest()
        needs = packed.needs or None
        entries.append(
            _Entry(name=name, file=file, header=packed.header, sha256=digest, needs=needs)
        )
    manifest = _PoolList(format=FORMAT, predictors=entries)
    write_atomically(folder / MANIFEST, manifest.model_dump_json(indent=1, exclude_defaults=True))


def read_folder(folder: Path) -> dict[str, Packed]:
    """The models that were saved in a folder, and any that were put there. The rest is named."""
    if not folder.exists():
        raise FedBoostError(f"{folder}: no such pool")
    if not folder.is_dir():
        return {folder.stem: _read_model(folder)}
    entries = _read_manifest(folder / MANIFEST) if (folder / MANIFEST).exists() else []
    predictors = _read_entries(folder, entries)
    listed, unread = {MANIFEST, *(entry.file for entry in entries)}, []
    for path in sorted(path for path in folder.iterdir() if path.name not in listed):
        converted = any(path.with_suffix(safe).exists() for safe in _SAFE)
        models = _SAFE if converted else _SAFE | _PICKLES | _NATIVE
        is_model = path.suffix.lower() in models or (not converted and _saved_by(path))
        if is_model and not path.name.startswith("."):
            predictors[path.name if path.stem in predictors else path.stem] = _read_model(path)
        elif not path.name.lower().endswith(".onnx.data"):  # read with its model
            unread.append(repr(path.name))
    if unread:
        log.warning(
            f"Not read in {folder}: {listing(unread, len(unread))}. A pool takes one folder's "
            f"{_TAKES}; export other libraries' models to ONNX."
        )
    if not predictors:
        raise FedBoostError(f"{folder} holds no model and no {MANIFEST}; a pool takes {_TAKES}")
    return predictors


def read_saved(folder: Path) -> dict[str, Packed]:
    """Only the models that were saved in a folder: a run's pool, whatever was put beside it."""
    return _read_entries(folder, _read_manifest(folder / MANIFEST))


def saved_files(folder: Path) -> list[Path]:
    """The files that are still as they were saved in a folder, with their list last."""
    if not (manifest := folder / MANIFEST).exists():
        return []
    files = {folder / Path(entry.file).name: entry for entry in _read_manifest(manifest)}
    intact = [
        path for path, entry in files.items() if path.is_file() and entry.holds(path.read_bytes())
    ]
    return [*intact, manifest]


def _read_entries(folder: Path, entries: list[_Entry]) -> dict[str, Packed]:
    warn_of_mismatches({entry.name: entry.needs or {} for entry in entries})
    return {entry.name: _read_entry(folder, entry) for entry in entries}


def _read_entry(folder: Path, entry: _Entry) -> Packed:
    with reading(path := folder / Path(entry.file).name, "model file"):
        content = _contents(path)
        if not entry.holds(content):
            raise FedBoostError(
                f"it is damaged, or is not the file that was saved as {entry.name!r}; put that "
                "one back. A new model goes in a file of another name"
            )
        return Packed(Packed.of(entry.header, content).payload, entry.needs or {})


def _read_manifest(path: Path) -> list[_Entry]:
    with reading(path, "list of a pool"):
        return _PoolList.model_validate(check_format(path.read_bytes(), FORMAT)).predictors


def _read_model(path: Path) -> Packed:
    with reading(path, "model file"):
        content, suffix = _contents(path), path.suffix.lower()
        if library := _saved_by(path):
            body = boosters.from_file(content, library).to_body()
            return Packed.of(Header(format="booster"), body)
        if suffix in _NATIVE - {".ubj", ".bst", ".cbm"}:
            raise FedBoostError("this is another library's own format; export the model to ONNX")
        if (suffix in _NATIVE or suffix in (".json", ".txt")) and not content.startswith(b"\x80"):
            raise FedBoostError(
                "it is not a model as today's XGBoost, LightGBM or CatBoost write one by "
                "save_model. A dump cannot be loaded, nor can XGBoost's old binary format"
            )
        if suffix in _PICKLES or content.startswith(b"\x80"):
            source, target = str(path), str(path.with_suffix(".skops"))
            raise FedBoostError(
                "this is a pickle, which runs code on loading. If you trust it, convert it:\n"
                "    import joblib, skops.io\n"
                f"    skops.io.dump(joblib.load({source!r}), {target!r})"
            )
        if suffix == ".onnx":
            from fedboost.models.predictors.onnx_model import in_one_piece

            packed = Packed.of(Header(format="onnx"), in_one_piece(content, path.parent))
        else:
            from fedboost.models.formats.scikit.skops_file import normalised

            body, library = normalised(content)
            packed = Packed.of(Header(format="skops", library=library), body)
        check_library(packed)
        _ = packed.model  # so that a damaged file is named as a file
        return packed


def _saved_by(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return boosters.library_that_saved(file.read(64))


def check_library(packed: Packed) -> None:
    """A model saved by another minor version of scikit-learn may fail, or be silently wrong."""
    from importlib.metadata import version

    saved = packed.header.library
    if saved and saved.split(".")[:2] != (running := version("scikit-learn")).split(".")[:2]:
        raise FedBoostError(
            f"it was saved by scikit-learn {saved}, and this is {running}; "
            "fit it again with this version, or export it to ONNX"
        )


def _contents(path: Path) -> bytes:
    if (size := path.stat().st_size) > MOST_BYTES:
        raise FedBoostError(f"it is {size / 1e6:,.0f} MB; the limit is {MOST_BYTES / 1e6:,.0f}")
    return path.read_bytes()
