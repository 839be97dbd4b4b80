"""Telling the files that fedboost wrote from a user's files of the same names.

Each kind of file is known by how it begins, or a page by how it ends. So no list of written files
can go stale, and the folders of every release are recognised.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fedboost.base import run_files as files
from fedboost.base.errors import FedBoostError

PREDICTIONS, FIGURE, JOINT_MODEL = "predictions", "figure", "joint model"
SENT, EXPORT = "sent.csv", "export"
_LOOKED_AT = 2**16  # bytes at each end
_ZIP = rb"PK\x03\x04.{26}"  # then the name of the first entry
_SIGNATURES = {
    files.SETUP: rb'\{"format":\d+,"settings":',
    files.EXPERIMENT: rb"format = \d+\r?\n",
    files.CHECKPOINT: _ZIP + rb"(record\.npy|state\.)",
    files.HISTORY: rb"round,loss,",
    files.WEIGHTS: rb"predictor,weight\r?\n",
    files.SITES: rb"site,test_rows,alone,shared,personal,",
    files.OUTCOME: rb'\{"format":\d+,"weights":',
    files.MODEL: _ZIP + rb"model\.json",
    files.OWN: _ZIP + rb"model\.json",
    files.REPORT: rb".*<footer>Made by fedboost ",
    files.SUMMARY: rb'\{\s*"format": \d+,\s*"version":',
    files.STATEMENT: rb"Privacy statement of a fedboost run",
    files.VERDICT: rb'\{\s*"format": \d+,\s*"name":',
    SENT: rb"time,run,stage,kind,bytes,",
    "sweep.json": rb'\{\s*"format": \d+,\s*"settings":',
    "sweep.csv": rb"strategy,method,budget,seed,(\w+,)*fit_loss,",
    "comparison.csv": rb"seed,method,kind,rounds,bytes,",
    "curves.csv": rb"seed,method,kind,rounds,bytes,",
    "claims.csv": rb"experiment,claim,held,",
    "language.csv": rb"method,round,bytes,test_loss,perplexity",
    "appendix-d.csv": rb"method,budget,seed,round,excess_loss",
    "theorems.csv": rb"theorem,",
    "lemmas.csv": rb"lemma,method,symbol,probability",
    PREDICTIONS: (
        rb"([^\n]*,)?(prediction(,\"?probability_[^\n]*)?|log_likelihood"
        rb"|perplexity,next_words(,unknown_share)?)\r?\n"
    ),
    JOINT_MODEL: rb"fedboost joint model ",
    EXPORT: rb"\x08.\x12\x08fedboost",  # the producer's name, after the version of ONNX
    FIGURE: rb".*Made by fedboost",
}


def is_ours(path: Path, kind: str | None = None) -> bool:
    """Whether fedboost wrote this file. Its kind is its name, unless one is given."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        ends = file.read(_LOOKED_AT)
        file.seek(max(len(ends), path.stat().st_size - _LOOKED_AT))
        ends += file.read()
    return bool(re.match(_SIGNATURES[kind or path.name], ends, re.DOTALL))


def refuse_foreign(paths: Iterable[Path], kind: str | None = None) -> None:
    """Raise if replacing one of these would lose a user's file. An empty file is no loss."""
    for path in paths:
        empty = path.is_file() and not path.stat().st_size
        if (path.exists() or path.is_symlink()) and not empty and not is_ours(path, kind):
            raise not_ours(path)


def not_ours(path: Path) -> FedBoostError:
    return FedBoostError(
        f"{path} is not a file that fedboost wrote, so it is never replaced; "
        "move it, or choose another --out"
    )


def remove_if_empty(*folders: Path) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
