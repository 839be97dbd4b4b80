"""A real site's store. It keeps files, since Flower's `context.state` loses large writes.

    predictors/<key>              each predictor as it came
    catalogues/<name>.npz         a run's plan, and its pool's keys
    scores/<run>/<key>.npy        a predictor's row of H, beside examples.npz
    model.fedboost                the site's own ensemble

All but the last can be deleted at any time. Stored scores are read with NumPy alone.
"""

import io
import os
import shutil
import time
import uuid
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from flwr.app import ConfigRecord, Context

from fedboost import protocol
from fedboost.client.store import Lacking
from fedboost.core.arrays import Floats, Ints
from fedboost.core.losses import Examples
from fedboost.files import write_atomically
from fedboost.ownership import refuse_foreign
from fedboost.predictors.packed import Packed
from fedboost.protocol import Fields, Plan, key_name
from fedboost.run_files import MODEL

if TYPE_CHECKING:
    from fedboost.client.block import Block, Blocks
    from fedboost.client.site import Site

MEMORY = 250e6  # for processes that outlive a message, as Flower's simulation workers do
_HEX = "[0-9a-f]"
SCRATCH_SECONDS = 7 * 24 * 3600


class DiskStore:
    """Uses the folder that the node's config gives as `store`, or else a scratch one."""

    def __init__(
        self,
        open_site: Callable[[Context, Plan], "Site"],
        scratch: Callable[[Context], Path] | None = None,
    ) -> None:
        self._open_site = open_site
        self._scratch = scratch
        self.simulated = scratch is not None

    def keep(self, context: Context, fields: Fields) -> None:
        folder = self._folder(context)
        if not folder.exists() and "store" not in context.node_config:
            _sweep(folder.parent)
        if "plan" in fields:
            parts = {name: np.frombuffer(fields[name], "u1") for name in ("plan", "catalogue-keys")}
            _write(folder, f"catalogues/{_catalogue(fields)}.npz", _npz(parts))
        for payload in fields.get("predictors", ()):
            _write(folder, f"predictors/{key_name(Packed(payload).key)}", payload)

    def open(self, context: Context, fields: Fields) -> "_Shelf":
        folder = self._folder(context)
        if "catalogue" not in fields:
            keys = protocol.read_keys(fields["keys"])
            sent = dict(zip(keys, map(Packed, fields["predictors"]), strict=True))
            # A client of the sampled methods keeps nothing, unless it was given a place to.
            persistent = "store" in context.node_config
            return _Shelf(self, context, folder, fields["plan"], keys, sent, persistent)
        self.keep(context, fields)
        stored = _read(folder / f"catalogues/{_catalogue(fields)}.npz")
        if stored is None:
            raise Lacking({"lost": 1})
        plan, keys = (
            stored["plan"].tobytes(),
            protocol.read_keys(stored["catalogue-keys"].tobytes()),
        )
        return _Shelf(self, context, folder, plan, keys, {}, persistent=True)

    def block(self, context: Context, folder: Path, plan: bytes) -> "Block":
        return self._blocks.get(
            (folder, plan), lambda: [self._open_site(context, protocol.read_plan(plan))]
        )

    @cached_property
    def _blocks(self) -> "Blocks":
        from fedboost.client.block import Blocks

        return Blocks(MEMORY)

    def _folder(self, context: Context) -> Path:
        if "store" in context.node_config:
            return Path(str(context.node_config["store"]))
        if self._scratch is not None:
            return self._scratch(context)
        if protocol.RECORD not in context.state:
            context.state[protocol.RECORD] = ConfigRecord({"store": uuid.uuid4().hex})
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return cache / "fedboost" / str(context.state[protocol.RECORD]["store"])


class _Shelf:
    def __init__(
        self,
        store: DiskStore,
        context: Context,
        folder: Path,
        plan: bytes,
        keys: list[int],
        sent: dict[int, Packed],
        persistent: bool,
    ) -> None:
        self._block = partial(store.block, context, folder, plan)
        self._folder, self._keys, self._pool, self._persistent = folder, keys, sent, persistent
        self._private, self._simulated = "store" in context.node_config, store.simulated
        self._scores = f"scores/{protocol.digest(plan)}-{context.run_id}"

    def scored(self) -> tuple[Examples, Floats]:
        if not self._persistent:
            return self.site().examples, self._block().scores(0, self._keys, self._pool)
        examples = _read(self._folder / self._scores / "examples.npz")
        names = {key: f"{self._scores}/{key_name(key)}.npy" for key in self._keys}
        rows = {key: _read(self._folder / name) for key, name in names.items()}
        if absent := [key for key, row in rows.items() if row is None]:
            self.predictors()
            rows |= dict(zip(absent, self._block().scores(0, absent, self._pool), strict=True))
        if examples is None:
            for earlier in self._folder.glob(f"scores/{_HEX * 16}-*/examples.npz"):
                shutil.rmtree(earlier.parent, ignore_errors=True)
            examples, absent = dict(vars(self.site().examples)), list(rows)
            _write(self._folder, f"{self._scores}/examples.npz", _npz(examples))
        for key in absent:
            np.save(buffer := io.BytesIO(), rows[key])
            _write(self._folder, names[key], buffer.getvalue())
        examples.setdefault("targets", None)
        return Examples(**examples), np.array([rows[key] for key in self._keys])

    def site(self) -> "Site":
        return self._block().sites[0]

    def predictors(self) -> Sequence[Packed]:
        for key in set(self._keys).difference(self._pool):
            path = self._folder / "predictors" / key_name(key)
            if path.exists() and (packed := Packed(path.read_bytes())).key == key:
                self._pool[key] = packed
        lacks = [key not in self._pool for key in self._keys]
        if any(lacks):
            raise Lacking({"lacks": np.packbits(lacks).tobytes()})
        return [self._pool[key] for key in self._keys]

    def test_outputs(self, packed: Packed, rows: Ints) -> Floats:
        return self._block().test_outputs(0, packed, rows)

    def keep_own(self, weights: Floats) -> bool:
        from fedboost.predictors.ensemble import mixture
        from fedboost.predictors.pool import Pool

        if self._private:
            refuse_foreign([self._folder / MODEL])
            pool = Pool(dict(enumerate(self.predictors())))
            mixture(pool, weights, self.site().plan.data).save(self._folder / MODEL)
        return not self._simulated


def _catalogue(fields: Fields) -> str:
    return key_name(int(fields["catalogue"], 16))  # a number, so never a path


def _npz(arrays: dict[str, Any]) -> bytes:
    np.savez(buffer := io.BytesIO(), **{name: a for name, a in arrays.items() if a is not None})
    return buffer.getvalue()


def _write(folder: Path, name: str, content: bytes) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / name, content)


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
