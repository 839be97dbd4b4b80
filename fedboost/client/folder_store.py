"""The form of store that keeps files, since Flower's `context.state` loses large writes.

    predictors/<key>              each predictor as it came; of a limited cache, those that fit
    catalogues/<name>.npz         a run's plan, and its pool's keys
    parts/                        see `client.shelf`
    scores/<run>/<key>.npy        a predictor's row of H, beside examples.npz
    joint/<plan>.sealed           during a joint fit: the rows, and their places in the trees

All of these can be deleted at any time. Stored scores are read with NumPy alone.

A site is not told when a run fails, so it cannot then remove its copy of the rows. That copy is
encrypted, with a key that Flower keeps in memory and forgets with the run.
"""

import io
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from flwr.app import ConfigRecord, Context

from fedboost.base.files import write_atomically
from fedboost.base.refusals import Reason, Refusal
from fedboost.client.shelf import FolderShelf
from fedboost.core.losses import Examples
from fedboost.models.packed import Packed
from fedboost.protocol.messages import Lacking, Parcel, Receipt, chosen, read_keys, read_plan
from fedboost.protocol.site.shelf import Shelf
from fedboost.protocol.site.store import Scored, Store, key_name
from fedboost.runs.plan import digest

if TYPE_CHECKING:
    from fedboost.models.joint import Participant

_ANY_DIGEST = "[0-9a-f]" * 16  # as a glob, so that a user's files in these folders never match
_NONCE_BYTES = 12


class FolderStore(Store):
    """A site's folder, opened for one message.

    Opening it saves what the parcel brings of a catalogue. A draw of predictors that belongs to no
    catalogue is held only in memory.
    """

    pool: dict[int, Packed]
    may_lack = True

    def __init__(
        self,
        folder: Path,
        context: Context,
        parcel: Parcel,
        shelf: Shelf | None = None,
        vouched: Collection[bytes] | None = None,
    ) -> None:
        """Open the folder. `vouched` has the digests of the only programs to admit, or is None."""
        self.folder = folder
        self._vouched = vouched
        self.shelf = shelf or FolderShelf(folder, context.node_config)
        self.plan = parcel.plan or b""
        self.keys = read_keys(parcel.keys)  # of the predictors that the message is about
        self.pool = dict(zip(self.keys, map(self._admitted, parcel.predictors or ()), strict=True))
        self.dropped = set[int]()  # keys of the catalogue that a limited cache has no room for
        self._catalogue = self.keys
        self._context = context
        # With `cache = 0`, a client of the sampled methods keeps nothing unless it has a place to.
        self._keeps_scores = "store" in context.node_config or parcel.catalogue is not None
        if parcel.catalogue is not None:
            self._open_catalogue(parcel.catalogue, parcel)

    def require(self, keys: Sequence[int]) -> None:
        """Read these predictors, or tell the server of all that the store lacks."""
        self._read_predictors(keys)
        if self.pool.keys() >= set(keys):
            self._require_parts(keys)
            return
        self._read_predictors(self.keys)
        lacks = [key not in self.pool or key in self.dropped for key in self._catalogue]
        raise Lacking(Receipt(lacks=np.packbits(lacks).tobytes()))

    def scored(self, keys: Sequence[int], work_out: Callable[[Sequence[int]], Scored]) -> Scored:
        """Return these predictors' scores, working out and saving those that are not on disk."""
        if not self._keeps_scores:
            return work_out(keys)
        run = self.folder / "scores" / f"{digest(self.plan)}-{self._context.run_id}"
        arrays = _read_arrays(run / "examples.npz")
        scores = {key: _read_arrays(run / f"{key_name(key)}.npy") for key in keys}
        unsaved = [key for key, row in scores.items() if row is None]
        if unsaved or arrays is None:
            self.require(unsaved)
            examples, rows = work_out(unsaved)
            scores |= dict(zip(unsaved, rows, strict=True))
            if arrays is None:
                self._remove_scores()  # those of other runs, which no message will ask for
                arrays = vars(examples) | {"loss": None}
                self.write(run / "examples.npz", _as_npz(arrays))
                unsaved = list(scores)
        for key in unsaved:
            self.write(run / f"{key_name(key)}.npy", _as_npy(scores[key]))
        arrays = {"targets": None} | arrays | {"loss": read_plan(self.plan).objective}
        return Examples(**arrays), np.array([scores[key] for key in keys])

    def take_participant(self) -> "Participant | None":
        from fedboost.models.joint import Participant

        try:
            sealed = self._participant_path.read_bytes()
            content = self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
            return Participant.from_arrays(np.load(io.BytesIO(content), allow_pickle=False))
        except (OSError, ValueError, InvalidTag):
            # A new fit begins, so remove the copies of the rows that earlier runs left.
            for ending in ("npz", "sealed"):
                for earlier in self.folder.glob(f"joint/{_ANY_DIGEST}.{ending}"):
                    earlier.unlink(missing_ok=True)
            return None

    def keep_participant(self, participant: "Participant") -> None:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = self._cipher.encrypt(nonce, _as_npz(participant.to_arrays()), None)
        self.write(self._participant_path, nonce + sealed)

    def drop_participant(self) -> None:
        self._participant_path.unlink(missing_ok=True)

    def keep_piece(self, key: int, start: int, data: bytes) -> None:
        """Write a piece in its place. The whole is checked against its key when it is read."""
        path = self._predictor_path(key)
        if not path.exists():
            self.write(path, b"")
        with path.open("r+b") as file:
            file.seek(start)
            file.write(data)

    def take_pieces(self, key: int) -> bytes:
        path = self._predictor_path(key)
        whole = path.read_bytes() if path.exists() else b""
        path.unlink(missing_ok=True)
        return whole

    def write(self, path: Path, content: bytes) -> None:
        """Write a file within the folder. A folder that is made for it is closed to other users."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)

    def _open_catalogue(self, name: str, parcel: Parcel) -> None:
        """Read the plan and the keys from a catalogue, and save what the parcel adds to it."""
        number = int(name, 16)  # so that the server's text is never taken for a path
        path = self.folder / "catalogues" / f"{key_name(number)}.npz"
        if parcel.plan and parcel.catalogue_keys:
            parts = {
                "plan": np.frombuffer(parcel.plan, "u1"),
                "catalogue-keys": np.frombuffer(parcel.catalogue_keys, "u1"),
            }
            self.write(path, _as_npz(parts))
        stored = _read_arrays(path)
        if stored is None:
            raise Lacking(Receipt(lost=1))
        self.plan = stored["plan"].tobytes()
        self._catalogue = read_keys(stored["catalogue-keys"].tobytes())
        self.keys = chosen(self._catalogue, parcel.judged)

        arrived = list(self.pool.values())
        if parcel.keeps is not None:
            self._make_room(chosen(self._catalogue, parcel.keeps))
        for packed in arrived:
            if packed.key not in self.dropped:
                self.write(self._predictor_path(packed.key), packed.payload)

    def _require_parts(self, keys: Sequence[int]) -> None:
        """Find these predictors' parts, or have the server take the whole store for lost."""
        if self.shelf.shares_files:
            return
        for part in {part for key in keys for part in self.pool[key].header.parts}:
            if self.shelf.bytes_held(part) < part.size:
                raise Lacking(Receipt(lost=1))

    def _read_predictors(self, keys: Iterable[int]) -> None:
        """Bring into `pool` those of these predictors whose files are whole."""
        for key in set(keys).difference(self.pool):
            path = self._predictor_path(key)
            if not path.exists():
                continue
            payload = path.read_bytes()
            if Packed(payload).key == key:
                self.pool[key] = self._admitted(payload)

    def _admitted(self, payload: bytes) -> Packed:
        packed = Packed(payload)
        is_checked = self._vouched is not None and packed.format.is_a_program
        if is_checked and packed.model_digest not in (self._vouched or ()):
            raise Refusal(Reason.PROGRAM)
        return packed

    def _make_room(self, kept: list[int]) -> None:
        """Remove the pool's other predictors. They go to memory, in case their scores are lost."""
        self.dropped = set(self._catalogue).difference(kept)
        dropped_by_name = {key_name(key): key for key in self.dropped}
        for path in self.folder.glob("predictors/*"):
            if path.name in dropped_by_name:
                self._read_predictors([dropped_by_name[path.name]])
                path.unlink(missing_ok=True)

    def _remove_scores(self) -> None:
        for examples in self.folder.glob(f"scores/{_ANY_DIGEST}-*/examples.npz"):
            shutil.rmtree(examples.parent, ignore_errors=True)

    def _predictor_path(self, key: int) -> Path:
        return self.folder / "predictors" / key_name(key)

    @property
    def _participant_path(self) -> Path:
        return self.folder / "joint" / f"{digest(self.plan)}.sealed"

    @property
    def _cipher(self) -> AESGCM:
        state = self._context.state
        if "fedboost-key" not in state:
            state["fedboost-key"] = ConfigRecord({"key": AESGCM.generate_key(256)})
        key: Any = state["fedboost-key"]["key"]
        return AESGCM(key)


def _as_npy(array: Any) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def _as_npz(arrays: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **{name: array for name, array in arrays.items() if array is not None})
    return buffer.getvalue()


def _read_arrays(path: Path) -> Any:
    """Return a file's array, or its dict of arrays, or None if it is absent or damaged."""
    try:
        stored = np.load(io.BytesIO(path.read_bytes()), allow_pickle=False)
        return stored if isinstance(stored, np.ndarray) else dict(stored)
    except Exception:
        return None
