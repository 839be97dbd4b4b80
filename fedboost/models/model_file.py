"""A model in one file: a zip of `model.json` and each predictor as it travelled.

Of a large model's parts it holds only the places, unless they are small and have no other home.
"""

from pathlib import Path
from typing import Literal
from zipfile import ZipFile

import numpy as np
from pydantic import Field

from fedboost.base.errors import FedBoostError
from fedboost.base.files import check_format, reading, write_atomically
from fedboost.base.run_files import MODEL, PARTS
from fedboost.core.arrays import Floats
from fedboost.data.schema import Record, Schema
from fedboost.models.archive import MOST_BYTES, open_archive, zipped
from fedboost.models.formats.versions import warn_of_mismatches
from fedboost.models.header import Part
from fedboost.models.large.parts import (
    Place,
    find,
    is_worth_copying,
    new_part,
    path_of,
    places_of,
    remember,
)
from fedboost.models.packed import Packed
from fedboost.models.pool import Pool

# 1 had no notations, known categories or settings for reading, and 2 had no parts or tensors.
FORMAT = 3


class _ModelManifest(Record):
    format: Literal[1, 2, 3]
    data: Schema
    weights: dict[str, float]
    needs: dict[str, dict[str, str]] = Field(default_factory=dict)  # skops models' versions
    places: dict[str, Place] = Field(default_factory=dict)  # of the parts


def write_model(path: Path, pool: Pool, weights: Floats, schema: Schema) -> None:
    named = dict(zip(pool.names, weights.tolist(), strict=True))
    needs = {name: packed.needs for name, packed in pool.items()}
    needs = {name: versions for name, versions in needs.items() if versions}
    manifest = _ModelManifest(
        format=FORMAT, data=schema, weights=named, needs=needs, places=places_of(pool.parts)
    )
    entries = {"model.json": manifest.model_dump_json(indent=1).encode()}
    entries |= {f"predictors/{at}": packed.payload for at, packed in enumerate(pool.packed)}
    for part in filter(is_worth_copying, pool.parts):
        entries[f"parts/{part.sha256}"] = path_of(part).read_bytes()
    write_atomically(path, zipped(entries))


def read_model(path: Path) -> tuple[Pool, Floats, Schema]:
    """Return a saved model's predictors, their weights and its schema."""
    with reading(path, "fedboost model"), path.open("rb") as file:
        archive = open_archive(file, most=8 * MOST_BYTES)
        manifest = _ModelManifest.model_validate(check_format(archive.read("model.json"), FORMAT))
        predictors = {
            name: Packed(archive.read(f"predictors/{at}"), manifest.needs.get(name, {}))
            for at, name in enumerate(manifest.weights)
        }
        warn_of_mismatches(manifest.needs)
        pool = Pool(predictors)
        remember(manifest.places)
        for part in pool.parts:
            _find_again(part, path, archive)
        return pool, np.array(list(manifest.weights.values())), manifest.data


def _find_again(part: Part, path: Path, archive: ZipFile) -> None:
    """Look for a part beside the model, as in a site's store, or else unpack the model's copy."""
    remember({part.sha256: Place(path=str(path.absolute().parent / PARTS / part.sha256))})
    entry = f"parts/{part.sha256}"
    if entry in archive.namelist() and not find(part):
        new_part(part.name, lambda to: to.write_bytes(archive.read(entry)))


def find_model(path: Path) -> Path:
    """Return the model file that `path` names: itself, or the one in a run's folder."""
    if path.is_dir() and not (path / MODEL).exists():
        raise FedBoostError(f"{path} holds no {MODEL}; is it the folder of a finished run?")
    return path / MODEL if path.is_dir() else path
