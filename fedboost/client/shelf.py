"""A real site's parts of large models: those in folders that its config names, and those sent.

    parts/<sha256>            a part that has come whole, and had that digest
    parts/<sha256>.partial    its start, which a later run carries on from

A site never downloads a part, whatever the server says.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedboost.base.errors import FedBoostError
from fedboost.base.refusals import Reason, Refusal
from fedboost.base.run_files import PARTS
from fedboost.models.header import Part
from fedboost.models.large import hub
from fedboost.models.large.parts import Place, digest_of, files_in, first_holding, remember
from fedboost.protocol.site.shelf import Shelf

SPARE_BYTES = 500_000_000  # of the disk, which no part may take


class FolderShelf(Shelf):
    def __init__(self, store: Path, config: Mapping[str, Any]) -> None:
        self._store = store
        self._folder = store / PARTS
        self._config = config

    def bytes_held(self, part: Part) -> int:
        own = self._folder / part.sha256
        path = first_holding(part, [own]) or first_holding(part, files_in(self._own_folders()))
        if path:
            remember({part.sha256: Place(path=str(path.absolute()))})
            return part.size
        partial = self._partial(part)
        begun = partial.stat().st_size if partial.exists() else 0
        return begun if begun < part.size else 0

    def keep(self, part: Part, start: int, piece: bytes) -> None:
        whole = self._folder / part.sha256
        partial = self._partial(part)
        begun = partial.stat().st_size if partial.exists() else 0
        if start > begun and first_holding(part, [whole]):  # its reply to the last piece was lost
            return
        if not 0 <= start <= min(begun, part.size - len(piece)):
            raise Refusal(Reason.QUESTION, "a piece does not follow on from those before")
        self._store.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(exist_ok=True)
        if shutil.disk_usage(self._folder).free < part.size - start + SPARE_BYTES:
            raise Refusal(Reason.DISK, f"it has no room for a part of {part.size:,} bytes")
        with partial.open("ab") as file:
            file.truncate(start)
            file.write(piece)
        if start + len(piece) < part.size:
            return
        if digest_of(partial) != part.sha256:
            partial.unlink()
            raise Refusal(Reason.QUESTION, "a part does not have its digest")
        partial.replace(whole)

    def _partial(self, part: Part) -> Path:
        return self._folder / f"{part.sha256}.partial"

    def _own_folders(self) -> list[Path]:
        entries: list[str] = []
        for key in ("backbones", "allow-pool"):
            listed = self._config.get(key, ())
            entries += listed.splitlines() if isinstance(listed, str) else listed
        return [backbone_folder(entry) for entry in entries if entry.strip()]


def backbone_folder(entry: str) -> Path:
    """Return the folder that an entry of a site's `backbones` names. Nothing is downloaded."""
    if entry.startswith(hub.PREFIX):
        name = entry.removeprefix(hub.PREFIX)
        folder = hub.cached(name)
        if folder is None:
            raise FedBoostError(f"backbones: {name} is not in the hub's cache on this machine")
        return folder
    if not Path(entry).expanduser().exists():
        raise FedBoostError(f"backbones: there is no {entry}")
    return Path(entry).expanduser()
