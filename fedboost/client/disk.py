"""A real site's store. It keeps files, since Flower's `context.state` loses large writes.

    predictors/<key>              each predictor as it came; of a limited cache, those that fit
    catalogues/<name>.npz         a run's plan, and its pool's keys
    scores/<run>/<key>.npy        a predictor's row of H, beside examples.npz
    joint/<plan>.sealed           during a joint fit: the rows, and their places in the trees
    model.fedboost                the site's own ensemble
    verdict.json                  whether it gains by joining

All but the last two can be deleted at any time. Stored scores are read with NumPy alone.

A site is not told when a run fails, so it cannot then remove its copy of the rows. That copy is
encrypted, with a key that Flower keeps in memory and forgets with the run.
"""

import io
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from flwr.app import ConfigRecord, Context

from fedboost.base.errors import FedBoostError
from fedboost.base.files import write_atomically
from fedboost.base.ownership import refuse_foreign
from fedboost.base.plugins import import_named
from fedboost.base.run_files import FORMAT, MODEL, VERDICT
from fedboost.core.arrays import Floats, Ints
from fedboost.core.losses import Examples
from fedboost.data.client_data import ClientData
from fedboost.models.packed import Packed
from fedboost.protocol.messages import Lacking, Parcel, Receipt, chosen, read_keys, read_plan
from fedboost.protocol.site.view import Site, key_name
from fedboost.runs.plan import Plan, digest

if TYPE_CHECKING:
    from fedboost.models.joint import Participant
    from fedboost.protocol.site.recipes import Chooser
    from fedboost.protocol.site.rows import SiteRows
    from fedboost.protocol.site.scores import GroupScores, ScoreCache
    from fedboost.runs.summary import SiteResult

MEMORY = 250e6  # for processes that outlive a message, as Flower's simulation workers do
_HEX = "[0-9a-f]"
_NONCE = 12  # bytes
SCRATCH_SECONDS = 7 * 24 * 3600


@dataclass
class DiskStore:
    """Uses the folder that the node's config gives as `store`, or else a scratch one."""

    load: Callable[[Context], ClientData]
    models: "Chooser | None" = None
    simulated_folder: Path | None = None  # for a node of Flower's simulation runtime
    guarded: bool = False

    def open(self, context: Context, parcel: Parcel) -> Site:
        return DiskSite(self, context, parcel)

    @cached_property
    def cache(self) -> "ScoreCache":
        from fedboost.protocol.site.scores import ScoreCache

        return ScoreCache(MEMORY)


class DiskSite(Site):
    def __init__(self, store: DiskStore, context: Context, parcel: Parcel) -> None:
        """Keep what the parcel brings of a catalogue. A draw is held in memory."""
        self._store, self._context, self._config = store, context, context.node_config
        self.limit, self._plan, self._keys = (
            parcel.limit,
            parcel.plan or b"",
            read_keys(parcel.keys),
        )
        self._pool = dict(zip(self._keys, map(Packed, parcel.predictors or ()), strict=True))
        self.simulated = store.simulated_folder is not None
        self.guarded = store.guarded
        allowed = self._config.get("allow_models", not self.guarded)
        self.gives_models = self._config.get("allow-models", allowed) is True
        if "model" in self._config:
            self.own_models = Path(str(self._config["model"]))
        # With `cache = 0`, a client of the sampled methods keeps nothing unless it has a place to.
        self._persistent = "store" in self._config or parcel.catalogue is not None
        self._catalogue, self._dropped = self._keys, set[int]()
        if parcel.catalogue is None:
            return
        name = f"catalogues/{key_name(int(parcel.catalogue, 16))}.npz"  # a number, so never a path
        if not self._folder.exists() and "store" not in self._config:
            _sweep(self._folder.parent)
        if parcel.plan and parcel.catalogue_keys:
            parts = {"plan": parcel.plan, "catalogue-keys": parcel.catalogue_keys}
            self._write(name, _npz({key: np.frombuffer(part, "u1") for key, part in parts.items()}))
        if (stored := _read(self._folder / name)) is None:
            raise Lacking(Receipt(lost=1))
        self._plan = stored["plan"].tobytes()
        self._catalogue = read_keys(stored["catalogue-keys"].tobytes())
        self._keys, arrived = chosen(self._catalogue, parcel.judged), list(self._pool.values())
        if parcel.keeps is not None:
            self._make_room(chosen(self._catalogue, parcel.keeps))
        for packed in arrived:
            if packed.key not in self._dropped:
                self._write(f"predictors/{key_name(packed.key)}", packed.payload)

    def data(self) -> ClientData:
        client = self._store.load(self._context)
        if not isinstance(client, ClientData):
            raise FedBoostError(f"the loader must return ClientData, not {type(client).__name__}")
        return client

    def plan(self) -> Plan:
        return read_plan(self._plan)

    def rows(self) -> "SiteRows":
        return self._scores().sites[0] if self._keys else self._load_rows()

    def predictors(self) -> Sequence[Packed]:
        self._require(self._keys)
        return [self._pool[key] for key in self._keys]

    def scored(self) -> tuple[Examples, Floats]:
        if not self._persistent:
            return self.rows().examples, self._scores().scores(0, self._keys, self._pool)
        run = self._scores_folder
        arrays = _read(self._folder / run / "examples.npz")
        rows = {key: _read(self._folder / run / f"{key_name(key)}.npy") for key in self._keys}
        if absent := [key for key, row in rows.items() if row is None]:
            self._require(absent)
            rows |= dict(zip(absent, self._scores().scores(0, absent, self._pool), strict=True))
        if arrays is None:
            for earlier in self._folder.glob(f"scores/{_HEX * 16}-*/examples.npz"):
                shutil.rmtree(earlier.parent, ignore_errors=True)
            arrays, absent = vars(self.rows().examples) | {"loss": None}, list(rows)
            self._write(f"{run}/examples.npz", _npz(arrays))
        for key in set(absent):
            np.save(buffer := io.BytesIO(), rows[key])
            self._write(f"{run}/{key_name(key)}.npy", buffer.getvalue())
        arrays = {"targets": None} | arrays | {"loss": read_plan(self._plan).objective}
        return Examples(**arrays), np.array([rows[key] for key in self._keys])

    def test_outputs(self, packed: Packed, rows: Ints) -> Floats:
        return self._scores().test_outputs(0, packed, rows)

    def keep_own(self, shared: Floats) -> None:
        from fedboost.protocol.site.testing import own_ensemble

        (self._folder / self._joint).unlink(missing_ok=True)
        if "store" in self._config:
            refuse_foreign([self._folder / MODEL])
            own_ensemble(self, shared).save(self._folder / MODEL)

    def keep_verdict(self, verdict: "SiteResult") -> None:
        if "store" in self._config:
            refuse_foreign([self._folder / VERDICT])
            found = {"format": FORMAT} | verdict.model_dump(exclude_none=True)
            self._write(VERDICT, json.dumps(found, indent=1, ensure_ascii=False).encode())

    def participant(self) -> "Participant | None":
        from fedboost.models.joint import Participant

        try:
            sealed = (self._folder / self._joint).read_bytes()
            content = self._cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], None)
            return Participant.from_arrays(np.load(io.BytesIO(content), allow_pickle=False))
        except (OSError, ValueError, InvalidTag):
            for ending in ("npz", "sealed"):
                for earlier in self._folder.glob(f"joint/{_HEX * 16}.{ending}"):
                    earlier.unlink(missing_ok=True)
            return None

    def keep_participant(self, participant: "Participant") -> None:
        nonce, content = os.urandom(_NONCE), _npz(participant.to_arrays())
        self._write(self._joint, nonce + self._cipher.encrypt(nonce, content, None))

    def keep_piece(self, key: int, start: int, data: bytes) -> None:
        """The whole is checked against its key when it is read."""
        if not (path := self._folder / "predictors" / key_name(key)).exists():
            self._write(f"predictors/{path.name}", b"")
        with path.open("r+b") as file:
            file.seek(start)
            file.write(data)

    def take_pieces(self, key: int) -> bytes:
        path = self._folder / "predictors" / key_name(key)
        whole = path.read_bytes() if path.exists() else b""
        path.unlink(missing_ok=True)
        return whole if Packed(whole).key == key else b""

    def _require(self, keys: Sequence[int]) -> None:
        """Read these predictors, or tell the server of all that the store lacks."""
        self._read_predictors(keys)
        if not self._pool.keys() >= set(keys):
            self._read_predictors(self._keys)
            lacks = [key not in self._pool or key in self._dropped for key in self._catalogue]
            raise Lacking(Receipt(lacks=np.packbits(lacks).tobytes()))

    def _read_predictors(self, keys: Iterable[int]) -> None:
        for key in set(keys).difference(self._pool):
            path = self._folder / "predictors" / key_name(key)
            if path.exists() and (packed := Packed(path.read_bytes())).key == key:
                self._pool[key] = packed

    def _make_room(self, kept: list[int]) -> None:
        """Remove the pool's other predictors. They go to memory, in case their scores are lost."""
        self._dropped = set(self._catalogue).difference(kept)
        names = {key_name(key): key for key in self._dropped}
        for path in self._folder.glob("predictors/*"):
            if path.name in names:
                self._read_predictors([names[path.name]])
                path.unlink(missing_ok=True)

    @property
    def _scores_folder(self) -> str:
        return f"scores/{digest(self._plan)}-{self._context.run_id}"

    @property
    def _joint(self) -> str:
        return f"joint/{digest(self._plan)}.sealed"

    @property
    def _cipher(self) -> AESGCM:
        if "fedboost-key" not in (state := self._context.state):
            state["fedboost-key"] = ConfigRecord({"key": AESGCM.generate_key(256)})
        key: Any = state["fedboost-key"]["key"]
        return AESGCM(key)

    def _load_rows(self) -> "SiteRows":
        from fedboost.protocol.site.rows import SiteRows

        if "plugin" in self._config:
            import_named(str(self._config["plugin"]))
        named = self._config.get("models")
        models = import_named(str(named)) if named else self._store.models
        return SiteRows(self.data(), read_plan(self._plan), models)

    def _scores(self) -> "GroupScores":
        return self._store.cache.get((self._folder, self._plan), lambda: [self._load_rows()])

    @cached_property
    def _folder(self) -> Path:
        if "store" in self._config:
            return Path(str(self._config["store"]))
        if self._store.simulated_folder:
            return self._store.simulated_folder / str(self._config["partition-id"])
        if "fedboost" not in (state := self._context.state):
            state["fedboost"] = ConfigRecord({"store": uuid.uuid4().hex})
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return cache / "fedboost" / str(state["fedboost"]["store"])

    def _write(self, name: str, content: bytes) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._folder / name, content)


def _npz(arrays: dict[str, Any]) -> bytes:
    np.savez(buffer := io.BytesIO(), **{name: a for name, a in arrays.items() if a is not None})
    return buffer.getvalue()


def _read(path: Path) -> Any:
    """An array or a dict of them. What is absent or damaged is None, and will be made again."""
    try:
        stored = np.load(io.BytesIO(path.read_bytes()), allow_pickle=False)
        return stored if isinstance(stored, np.ndarray) else dict(stored)
    except Exception:
        return None


def _sweep(parent: Path) -> None:
    """Remove the scratch stores of runs long past."""
    for folder in parent.glob(_HEX * 32):
        if time.time() - folder.stat().st_mtime > SCRATCH_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)
