"""Models on the Hugging Face Hub, which is contacted only where a user has written `hf:NAME`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from fedboost.base.config import HUB as PREFIX
from fedboost.base.errors import FedBoostError, gist

__all__ = ["PREFIX", "cached", "download", "folder_named", "hub_closed", "need_neural", "source_of"]

# Only data, and only from the top folder: no code, and no pickle.
_WANTED = ["*.json", "*.safetensors", "merges.txt", "tokenizer.model"]
_UNWANTED = ["*/*", "consolidated*"]


def need_neural(module: str) -> Any:
    """Import a module of the extra `neural`, or raise an error that names the extra."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    try:
        return import_module(module)
    except ImportError as error:
        raise FedBoostError(
            f"neural models need the extra: pip install 'fedboost[neural]' ({error})"
        ) from None


@contextmanager
def hub_closed() -> Iterator[None]:
    """Have the hub's client refuse every request, since settings can name a repository."""
    constants = need_neural("huggingface_hub.constants")
    before = constants.HF_HUB_OFFLINE
    constants.HF_HUB_OFFLINE = True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before


def folder_named(reference: str | os.PathLike[str]) -> Path:
    """Return the folder that a user has named: a path, or `hf:NAME`, which is downloaded."""
    text = str(reference)
    if text.startswith(PREFIX):
        return download(text.removeprefix(PREFIX))
    if not Path(text).exists():
        raise FedBoostError(f"{text}: no such folder")
    return Path(text)


@cache
def download(name: str) -> Path:
    """Return the folder of `NAME` or `NAME@REVISION` in the hub's cache, fetching what it lacks."""
    snapshot_download = need_neural("huggingface_hub").snapshot_download
    try:
        return Path(snapshot_download(**_request(name)))
    except Exception as error:  # the hub's client fails in ways of its own
        raise FedBoostError(f"{PREFIX}{name} cannot be downloaded: {gist(error)}") from None


def cached(name: str) -> Path | None:
    """Return a model's folder if the hub's cache has it. This contacts nobody."""
    request = _request(name)
    try:
        lookup = import_module("huggingface_hub").try_to_load_from_cache
        found = lookup(request["repo_id"], "config.json", revision=request["revision"])
    except (ImportError, ValueError):  # no client, or no name that a hub could have
        return None
    return Path(found).parent if isinstance(found, str) else None


def source_of(folder: Path) -> str | None:
    """Return `NAME@REVISION` for a folder in the hub's cache, and None for any other."""
    repository = folder.parent.parent.name
    if folder.parent.name != "snapshots" or not repository.startswith("models--"):
        return None
    return f"{repository.removeprefix('models--').replace('--', '/')}@{folder.name}"


def _request(name: str) -> dict[str, Any]:
    repository, _, revision = name.replace("\\", "/").partition("@")
    return {
        "repo_id": repository,
        "revision": revision or None,
        "allow_patterns": _WANTED,
        "ignore_patterns": _UNWANTED,
    }
