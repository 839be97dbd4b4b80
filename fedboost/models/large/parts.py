"""Finding the files of large models on this machine.

A predictor names each of its parts by digest, and says nothing of where it lies. This module
remembers the places where each has been seen. A file is used only if its digest is right, so a
place that has gone stale is harmless.
"""

import hashlib
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from fedboost.base.errors import FedBoostError
from fedboost.base.files import SCRATCH
from fedboost.data.schema import Record
from fedboost.models.header import Part
from fedboost.models.large import hub

MOST_COPIED = 64_000_000  # bytes of a part that stored runs and models hold, if it has no home


class Place(Record):
    """Where a part was seen."""

    path: str
    hub: str | None = None  # NAME@REVISION, if it came from the Hugging Face Hub


_PLACES: dict[str, list[Place]] = defaultdict(list)  # by SHA-256
_FOLDERS: list[Path] = []  # that the user has named, to be searched


def part_at(path: Path, name: str, source: str | None = None) -> Part:
    """Return the part that a file holds, and remember the place. `source` is its name on a hub."""
    part = Part(name=name, sha256=digest_of(path), size=path.stat().st_size)
    remember({part.sha256: Place(path=str(path.absolute()), hub=source)})
    return part


def new_part(name: str, write: Callable[[Path], object]) -> Part:
    """Return a part that so far was only in memory, having saved it in the user's data folder."""
    folder = own_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=SCRATCH) as scratch:
        written = Path(scratch, "part")
        write(written)
        path = folder / digest_of(written)
        if not (path.exists() and digest_of(path) == path.name):
            written.replace(path)
    return part_at(path, name)


def own_folder() -> Path:
    """Return the folder of `new_part`. It may hold a part's only copy, so it is no cache."""
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    return Path(data, "fedboost/parts").absolute()


def remember(places: Mapping[str, Place]) -> None:
    """Note where some parts may be, by their digests."""
    for sha256, place in places.items():
        if place not in _PLACES[sha256]:
            _PLACES[sha256].append(place)


def search_in(folders: Iterable[Path]) -> None:
    """Look for parts in these folders too, from now on."""
    _FOLDERS.extend(folder for folder in folders if folder not in _FOLDERS)


def places_of(parts: Iterable[Part]) -> dict[str, Place]:
    """Return what to store with some parts, so that another process finds them."""
    found = {}
    for part in parts:
        known = _PLACES[part.sha256]
        path = find(part)
        source = next((place.hub for place in known if place.hub), None)
        if path:
            found[part.sha256] = Place(path=str(path), hub=source)
        elif known:
            found[part.sha256] = known[0]
    return found


def is_worth_copying(part: Part) -> bool:
    """Return whether a part is small, and lies in no folder or hub of the user's choice."""
    return part.size <= MOST_COPIED and (own_folder() / part.sha256).is_file()


def find(part: Part) -> Path | None:
    """Return a file of this machine that holds the part, if there is one."""
    return first_holding(part, _candidates(part))


def path_of(part: Part) -> Path:
    """Return a file that holds the part, or raise an error that says how to get one."""
    path = find(part)
    if path:
        return path
    known = _PLACES[part.sha256]
    where = f"is no longer at {known[0].path}" if known else "is not on this machine"
    advice = "Name a folder that has it with --backbones"
    for place in known:
        if place.hub:
            advice = f"--backbones {hub.PREFIX}{place.hub} downloads it"
    raise FedBoostError(f"its part {part.name} ({part.size:,} bytes) {where}. {advice}")


def first_holding(part: Part, paths: Iterable[Path]) -> Path | None:
    """Return the first of some paths that is a file with the part's size and digest."""
    for path in paths:
        if path.is_file() and path.stat().st_size == part.size and digest_of(path) == part.sha256:
            return path
    return None


def files_in(folders: Iterable[Path]) -> Iterator[Path]:
    """Yield all that these folders hold, however deep. A file stands for itself."""
    for folder in folders:
        yield folder
        yield from sorted(folder.rglob("*"))


def digest_of(path: Path) -> str:
    """Return a file's SHA-256, which is worked out again only if the file has changed."""
    status = path.stat()
    return _digest(path.resolve(), status.st_size, status.st_ctime_ns, status.st_ino)


@lru_cache(maxsize=4096)
def _digest(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _candidates(part: Part) -> Iterator[Path]:
    known = _PLACES[part.sha256]
    yield from (Path(place.path) for place in known)
    yield own_folder() / part.sha256
    yield from files_in(_FOLDERS)
    for place in known:
        folder = hub.cached(place.hub) if place.hub else None
        if folder:
            yield from folder.iterdir()
