"""Recognising fedboost's files in a folder that has no manifest, as earlier releases left them.

Each kind of file is known by its name and by how it begins. These patterns describe what has been
released, so they never change, and a new kind of file needs none.
"""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from fedboost.base.ownership import ZIP_HEADER, Mark, matches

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
