"""A real site, put together from its node's config, with everything kept on disk.

This suits a stock Flower node, which starts a new process for each message. Beside the files of
its `FolderStore`, which can be made again, a site's folder has some that cannot:

    model.fedboost    the site's own ensemble
    verdict.json      whether it gains by joining
    validation.html   how a model that never saw it does there
"""

import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from flwr.app import ConfigRecord, Context

from fedboost.base.errors import FedBoostError
from fedboost.base.log import log
from fedboost.base.ownership import Mark, refuse_foreign
from fedboost.base.plugins import import_named
from fedboost.base.run_files import FORMAT, MODEL, VALIDATION_PAGE, VERDICT
from fedboost.client.folder_store import FolderStore
from fedboost.core.arrays import Floats
from fedboost.data.client_data import ClientData
from fedboost.protocol.messages import Parcel, read_plan
from fedboost.protocol.site.shelf import Shelf
from fedboost.protocol.site.view import Site, Source
from fedboost.runs.plan import Plan

if TYPE_CHECKING:
    from fedboost.protocol.site.recipes import Chooser
    from fedboost.protocol.site.rows import SiteRows
    from fedboost.protocol.site.scores import GroupScores, ScoreCache
    from fedboost.runs.summary import SiteResult

SCORE_BYTES = 250e6  # held in memory by a process that outlives a message
SCRATCH_SECONDS = 7 * 24 * 3600  # after which an unused scratch folder is removed


@dataclass
class DiskStore:
    """Opens the site of each message, in the node's `store` folder or else in a scratch one."""

    load: Callable[[Context], ClientData]
    models: "Chooser | None" = None
    simulated_folder: Path | None = None  # for the nodes of Flower's simulation runtime
    guarded: bool = False
    simulated_shelf: Shelf | None = None
    vouched: Collection[bytes] | None = None  # see `FolderStore`

    def open(self, context: Context, parcel: Parcel) -> Site:
        """Return the site that a message is for, having saved what its parcel brings."""
        store = self.open_store(context, parcel)
        return self.site(NodeRows(self, context, store), store, context, parcel)

    def open_store(self, context: Context, parcel: Parcel) -> FolderStore:
        """Return the node's store, having saved what the parcel brings."""
        if "store" in context.node_config:
            own = Path(str(context.node_config["store"]))
            return FolderStore(own, context, parcel, vouched=self.vouched)
        folder = self._scratch_folder(context)
        if parcel.catalogue is not None and not folder.exists():
            _remove_stale_scratch_folders(folder.parent)
        return FolderStore(folder, context, parcel, self.simulated_shelf, self.vouched)

    def site(self, source: Source, store: FolderStore, context: Context, parcel: Parcel) -> Site:
        """Return a site that keeps all in one store, and allows what the node's config does."""
        config = context.node_config
        allows_models = config.get("allow_models", not self.guarded)
        return Site(
            source,
            received=store,
            derived=store,
            keys=store.keys,
            limit=parcel.limit,
            simulated=self.simulated_folder is not None,
            guarded=self.guarded,
            gives_models=config.get("allow-models", allows_models) is True,
            own_models=Path(str(config["model"])) if "model" in config else None,
            results=_ResultFiles(store) if "store" in config else None,
            shelf=store.shelf,
        )

    @cached_property
    def cache(self) -> "ScoreCache":
        """Rows and scores in memory, for a process that outlives a message."""
        from fedboost.protocol.site.scores import ScoreCache

        return ScoreCache(SCORE_BYTES)

    def _scratch_folder(self, context: Context) -> Path:
        if self.simulated_folder:
            return self.simulated_folder / str(context.node_config["partition-id"])
        if "fedboost" not in context.state:
            context.state["fedboost"] = ConfigRecord({"store": uuid.uuid4().hex})
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return cache / "fedboost" / str(context.state["fedboost"]["store"])


class NodeRows(Source):
    """The rows that a node's loader returns. A real site is scored in a group of its own."""

    def __init__(self, opener: DiskStore, context: Context, store: FolderStore) -> None:
        self._opener = opener
        self._context = context
        self._store = store

    def data(self) -> ClientData:
        client = self._opener.load(self._context)
        if not isinstance(client, ClientData):
            raise FedBoostError(f"the loader must return ClientData, not {type(client).__name__}")
        return client

    def plan(self) -> Plan:
        return read_plan(self._store.plan)

    def group(self) -> tuple["GroupScores", int]:
        key = (self._store.folder, self._store.plan)
        return self._opener.cache.get(key, lambda: [self._prepare_rows()]), 0

    def rows(self) -> "SiteRows":
        """Return the rows. They are held in memory only if there is something to score."""
        return super().rows() if self._store.keys else self._prepare_rows()

    def _prepare_rows(self) -> "SiteRows":
        from fedboost.protocol.site.rows import SiteRows

        config = self._context.node_config
        if "plugin" in config:
            import_named(str(config["plugin"]))
        named = config.get("models")
        models = import_named(str(named)) if named else self._opener.models
        return SiteRows(self.data(), self.plan(), models)


@dataclass
class _ResultFiles:
    """Saves a site's own model and verdict in its store's folder."""

    store: FolderStore

    def keep_model(self, site: Site, shared: Floats) -> None:
        from fedboost.protocol.site.testing import own_ensemble

        path = self.store.folder / MODEL
        refuse_foreign([path], Mark.MODEL)
        own_ensemble(site, shared).save(path)

    def keep_verdict(self, verdict: "SiteResult") -> None:
        path = self.store.folder / VERDICT
        refuse_foreign([path], Mark.VERDICT)
        record = {"format": FORMAT} | verdict.model_dump(exclude_none=True)
        self.store.write(path, json.dumps(record, indent=1, ensure_ascii=False).encode())
        log.info("The site's own model and its verdict are in %s.", self.store.folder)

    def keep_page(self, page: str) -> None:
        path = self.store.folder / VALIDATION_PAGE
        refuse_foreign([path], Mark.PAGE)
        self.store.write(path, page.encode())
        log.info("How a model that never saw this site does here is shown in %s.", path)


def _remove_stale_scratch_folders(parent: Path) -> None:
    for folder in parent.glob("[0-9a-f]" * 32):
        if time.time() - folder.stat().st_mtime > SCRATCH_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)
