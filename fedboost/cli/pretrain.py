"""`fedboost pretrain`: n-gram models of public text, as a pool folder."""

from collections.abc import Sequence
from pathlib import Path

import click
from rich.filesize import decimal

from fedboost.base.config import Reading
from fedboost.base.errors import FedBoostError
from fedboost.data.rows import PLAIN_TEXT
from fedboost.data.tables import read_lines
from fedboost.data.tables.unpack import suffix_of
from fedboost.data.text import words, written_words
from fedboost.models.pool import Pool
from fedboost.models.predictors.ngram import NGram
from fedboost.models.predictors.spelling import SpellingNGram


def pretrain_pool(
    texts: Sequence[Path], out: Path, orders: Sequence[int], pieces: int, reading: Reading
) -> None:
    """Fit a model of each order to each text and to each of its pieces, and save the pool."""
    pool = Pool()
    for file in _files(texts):
        lines = [line for line in read_lines(file, reading) if words(line)]
        if len(lines) < pieces:
            raise FedBoostError(f"{file} has {len(lines)} lines with words; {pieces} are needed")
        stem = file.name.removesuffix(".gz").removesuffix(suffix_of(file))
        parts = {stem: lines}
        if pieces > 1:
            for piece in range(pieces):
                start = len(lines) * piece // pieces
                end = len(lines) * (piece + 1) // pieces
                parts[f"{stem}-part{piece + 1}"] = lines[start:end]
        pool += Pool(
            {
                f"{name}/{order}-gram": _fitted(part, order)
                for name, part in parts.items()
                for order in sorted(set(orders))
            }
        )
    pool.save(out)
    click.echo(f"Wrote {len(pool):,} models ({decimal(sum(pool.sizes))}) to {out}.")


def _fitted(lines: Sequence[str], order: int) -> NGram:
    """Return a model that suits a run with a vocabulary, and one with none."""
    model = NGram.fit(lines, order)
    model.written = SpellingNGram.of_texts(list(map(written_words, lines)), order).to_bytes()
    return model


def _files(texts: Sequence[Path]) -> list[Path]:
    """Return the plain text files that these paths name or hold."""
    files = []
    for path in texts:
        inside = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
        found = [file for file in inside if suffix_of(file) in PLAIN_TEXT and not file.is_dir()]
        if not found:
            raise FedBoostError(f"{path} is not a plain text file, nor a folder with one")
        files += found
    return files
