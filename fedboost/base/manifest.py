"""The manifest of a folder that fedboost fills: a list of what it wrote there.

A file is replaced or removed only if its SHA-256 digest is on the list. So a user's file is safe,
even one that has taken the place of fedboost's own. The manifest is JSON:

    {"format": 1, "files": {"history.csv": ["<digest>"], "pool/pool.json": ["<old>", "<new>"]}}

A file's new digest is listed, beside the old one, before the file is moved into place. A removed
file leaves the list after it has gone. So whatever a kill leaves behind is on the list.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from fedboost.base.errors import FedBoostError
from fedboost.base.files import check_format, reading, replacing, write_atomically
from fedboost.base.migrations import recognised_files
from fedboost.base.ownership import Mark, is_occupied, not_ours, refuse_foreign
from fedboost.base.run_files import EXPERIMENT, REPORT

MANIFEST = ".fedboost-manifest.json"
FORMAT = 1
# These go by their marks and are not listed. `fedboost report` renews a page without holding its
# folder, and a user may edit a run's settings and then run them again.
_MARKED = {REPORT: Mark.PAGE, EXPERIMENT: Mark.SETTINGS}

Digests = dict[str, list[str]]  # by each file's path within the folder


class OwnedFolder:
    """A folder that fedboost writes to without ever losing a user's file.

    Files are named by their paths within it, with `/` between the parts. The manifest is read anew
    for each step, so any number of these objects may stand for one folder, in turn.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def lists(self, name: str) -> bool:
        """Return whether fedboost wrote a file of this name, be it changed since or not."""
        return name in self._read() and (self.path / name).exists()

    def refuse_foreign(self, names: Iterable[str]) -> None:
        """Raise if replacing or removing one of these would lose a user's file."""
        listed = self._read()
        for name in names:
            self._refuse_if_foreign(name, listed)

    def write(self, name: str, content: bytes | str) -> None:
        """Write a file atomically."""
        with self.replacing(name) as scratch:
            scratch.write_bytes(content.encode() if isinstance(content, str) else content)

    @contextmanager
    def replacing(self, name: str) -> Iterator[Path]:
        """Yield a scratch path that takes the file's place only if the block succeeds."""
        with replacing(self.path / name) as scratch:
            yield scratch
            self._announce({name: scratch})

    def move_in(self, files: Mapping[str, Path]) -> None:
        """Move finished files from the same disk into place, in the order given."""
        self._announce(files)
        for name, source in files.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            source.replace(self.path / name)

    def remove(self, names: Sequence[str]) -> None:
        """Remove these files in the order given, or none if one of them is a user's."""
        listed = self._read()
        for name in names:
            self._refuse_if_foreign(name, listed)
        for name in names:
            (self.path / name).unlink(missing_ok=True)
        self._write({name: listed[name] for name in listed if name not in names})

    def remove_within(self, subfolder: str) -> None:
        """Remove what fedboost wrote in a subfolder. A file that has changed since stays."""
        listed = self._read()
        for name in [name for name in listed if name.startswith(f"{subfolder}/")]:
            if _digest(self.path / name) in listed.pop(name):
                (self.path / name).unlink()
        self._write(listed)

    def _announce(self, files: Mapping[str, Path]) -> None:
        """List the files that are about to take these names, or raise if one may not."""
        listed = self._read()
        for name, source in files.items():
            if name in _MARKED:
                self._refuse_if_foreign(name, listed)
                continue
            old = _digest(self.path / name)
            new = _digest(source)
            if old != new:  # otherwise nothing is lost, and a user's file stays the user's
                self._refuse_if_foreign(name, listed)
                listed[name] = [digest for digest in (old, new) if digest]
        self._write(listed)

    def _refuse_if_foreign(self, name: str, listed: Digests) -> None:
        path = self.path / name
        if name in _MARKED:
            refuse_foreign([path], _MARKED[name])
        elif is_occupied(path) and _digest(path) not in listed.get(name, ()):
            raise not_ours(path, changed=name in listed)

    def _read(self) -> Digests:
        manifest = self.path / MANIFEST
        if not manifest.exists():
            found = {name: _digest(self.path / name) for name in recognised_files(self.path)}
            return {name: [digest] for name, digest in found.items() if digest}
        with reading(manifest, "manifest"):
            files = check_format(manifest.read_bytes(), FORMAT)["files"]
            for name in files:
                if Path(name).anchor or ".." in Path(name).parts:
                    raise FedBoostError(f"it lists {name!r}, which is outside its folder")
            return {name: [*digests] for name, digests in files.items()}

    def _write(self, listed: Digests) -> None:
        manifest = self.path / MANIFEST
        if listed:
            write_atomically(manifest, json.dumps({"format": FORMAT, "files": listed}, indent=1))
        else:
            manifest.unlink(missing_ok=True)


def _digest(path: Path) -> str | None:
    """Return a file's SHA-256 digest, or None if the path is not a file's."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
