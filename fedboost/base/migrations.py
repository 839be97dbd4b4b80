"""What lets this release open the files that earlier ones stored.

Each function takes what an earlier format held, and returns it as the present code expects it.
`tests/fixtures` has a small file of each format. A format that only gained fields or tables needs
no function here, since its reader's defaults are what the earlier format meant.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedboost.base.ownership import ZIP_HEADER, Mark, matches

Document = Mapping[str, Any]

# Settings


def as_begun(stored: Document, now: Document) -> dict[str, Any]:
    """Return the settings of a run that is carried on. If its clients kept nothing, they still do.

    Before there was a setting `cache`, clients kept nothing.
    """
    if stored.get("cache", 0) == 0 and now.get("cache") == "all":
        return {**now, "cache": 0}
    return dict(now)


def stored_settings(stored: Document, defaults: Document) -> dict[str, Any]:
    """Fill in the settings that a stored run lacks, because they were added after it."""
    return {**defaults, "cache": 0, **stored}


# A stored experiment may name this method: it is method adaptive with no ledger.
STEADY = "steady"

# Checkpoints


def checkpoint(record: Document, arrays: Document) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a checkpoint's record and arrays in format 3."""
    record = {"joint": {"rounds": 0}, "tree_losses": [], "part_bytes": {}, **record}
    migrated = _arrays_of_format_1(arrays) if record["format"] == 1 else dict(arrays)
    if record["format"] < 3:
        record["rule"] = _rule_before_format_3(arrays)
        migrated["state.haste"] = np.zeros(())
    return record, migrated


def _rule_before_format_3(arrays: Document) -> dict[str, Any] | None:
    """Tell from the state's arrays which rule method adaptive followed."""
    if "state.logits" not in arrays:
        return None
    kept = "holdings.held" in arrays
    if "state.momentum" in arrays:
        name = "steady"
    else:
        name = "cached" if kept else "plain"
    return {"name": name, "ledger": "state.ledger.known" in arrays, "kept": kept}


def _arrays_of_format_1(arrays: Document) -> dict[str, Any]:
    """Move the attendance out of the method's state, and give its sums a column of sizes."""
    if "holdings.lacks" not in arrays:
        return dict(arrays)
    losses = arrays["state.exact.loss_sums"]
    sums = np.column_stack([arrays["state.exact.gradient_sums"], losses, 0 * losses])
    return {
        **{key.replace("exact.solver.", ""): array for key, array in arrays.items()},
        "attendance.present": arrays["state.exact.present"],
        "attendance.awaited": arrays["state.exact.awaited"],
        "attendance.strikes": arrays["state.strikes"],
        "attendance.sums": sums,
        "holdings.held": ~arrays["holdings.lacks"],
    }


# Pools


def as_first_packed(given: Document, saved: Document, pack: Callable[[Any], Any]) -> dict[str, Any]:
    """Return the given predictors, each in the form in which a stored run has it.

    A stored run may hold a booster as a skops file, or with other notes on the same file. It may
    also hold whole an ONNX file that would now share its tensors with others.
    """
    models = dict(given)
    for name, own in given.items():
        if name not in saved or not (own.header.format == "booster" or own.header.whole):
            continue
        stored = saved[name]
        if own.header.whole:
            is_same = own.header.whole == stored.digest.hex()
        elif stored.header.format == "skops":
            is_same = pack(stored.model) == own
        else:
            is_same = stored.header == own.header and stored.model.content == own.model.content
        if is_same:
            models[name] = stored
    return models


# Folders that have no manifest. Each kind of file is known by its name and by how it begins. These
# patterns describe what has been released, so they never change, and a new kind of file needs none.

_PATTERNS = {
    # A run.
    "setup.json": rb'\{"format":\d+,"settings":',
    "checkpoint.npz": ZIP_HEADER + rb"(record\.npy|state\.)",
    "history.csv": rb"round,loss,",
    "weights.csv": rb"predictor,weight\r?\n",
    "sites.csv": rb"site,test_rows,alone,shared,personal,",
    "outcome.json": rb'\{"format":\d+,"weights":',
    "model.fedboost": Mark.MODEL.value,
    "own-models.zip": Mark.MODEL.value,
    "privacy.txt": Mark.STATEMENT.value,
    "summary.json": rb'\{\s*"format": \d+,\s*"version":',
    # A sweep.
    "sweep.json": rb'\{\s*"format": \d+,\s*"settings":',
    "sweep.csv": rb"strategy,method,budget,seed,(\w+,)*fit_loss,",
    # A comparison.
    "comparison.csv": rb"seed,method,kind,rounds,bytes,",
    "curves.csv": rb"seed,method,kind,rounds,bytes,",
    # The paper's experiments.
    "claims.csv": rb"experiment,claim,held,",
    "language.csv": rb"method,round,bytes,test_loss,perplexity",
    "appendix-d.csv": rb"method,budget,seed,round,excess_loss",
    "theorems.csv": rb"theorem,",
    "lemmas.csv": rb"lemma,method,symbol,probability",
}
_EXPERIMENTS = ("language", "appendix-d", "theorems", "lemmas")
_JOINT_MODEL = rb"fedboost joint model "


def recognised_files(folder: Path) -> list[str]:
    """Return the paths within a folder of the files that an earlier release wrote there."""
    names = [name for name, pattern in _PATTERNS.items() if matches(folder / name, pattern)]
    for experiment in _EXPERIMENTS:  # a copy of its settings lies beside its table
        if f"{experiment}.csv" in names and (folder / f"{experiment}.toml").is_file():
            names.append(f"{experiment}.toml")
    if "setup.json" in names:
        names += [f"pool/{name}" for name in _pool_files(folder / "pool")]
    return names


def _pool_files(pool: Path) -> Iterator[str]:
    """Yield the names of a run's predictors that are as they were saved, and of their list."""
    try:
        entries = json.loads((pool / "pool.json").read_bytes())["predictors"]
        digests = {Path(entry["file"]).name: entry.get("sha256") for entry in entries}
    except (OSError, ValueError, LookupError, TypeError):
        return
    for path in sorted(pool.iterdir()):
        if path.name in digests and path.is_file():
            # The first pools were saved without digests.
            if digests[path.name] in (None, hashlib.sha256(path.read_bytes()).hexdigest()):
                yield path.name
        elif path.suffix == ".joint" and _follows_the_list(path, len(digests)):
            yield path.name
    yield "pool.json"


def _follows_the_list(path: Path, listed: int) -> bool:
    """Return whether this is a joint model that a run saved, and was killed before listing."""
    place = path.name.partition("-")[0]
    return place.isdecimal() and int(place) >= listed and matches(path, _JOINT_MODEL)
