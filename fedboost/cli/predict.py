"""`fedboost predict`: a row of output for each row of a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from fedboost.config import Reading, checked
from fedboost.data.rows import PLAIN_TEXT
from fedboost.data.tables import read_lines, read_table
from fedboost.data.tables.unpack import suffix_of
from fedboost.data.values import column_key
from fedboost.errors import FedBoostError, listing
from fedboost.files import as_cell, write_atomically
from fedboost.plugins import import_named
from fedboost.predictors.ensemble import (
    Ensemble,
    EnsembleClassifier,
    EnsembleDensity,
    LanguageModel,
    load,
)


def predict_file(
    source: Path,
    file: Path,
    out: Path | None,
    overwrite: bool,
    client: str | None,
    plugins: Sequence[str],
    flags: dict[str, Any],
) -> None:
    if out and out.exists() and (not overwrite or out.samefile(file)):
        raise FedBoostError(f"{out} exists; choose another file, or give --overwrite")
    for plugin in plugins:
        import_named(plugin)
    if client is None:
        model = load(source)
    else:
        from fedboost.server.result import Run

        model = Run.load(source).ensemble_for(client)
    trained_with = {} if model.schema.missing is None else {"missing": model.schema.missing}
    table = _predictions(model, file, checked(Reading, trained_with | flags))
    if out is None:
        click.echo(table.to_csv(index=False), nl=False)
    else:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out, table.to_csv(index=False))
        click.echo(f"Wrote {len(table):,} rows to {out}.")


def _predictions(model: Ensemble, file: Path, reading: Reading) -> pd.DataFrame:
    if isinstance(model, LanguageModel):
        return _language(model, _text(file, reading, model.schema.target))
    if isinstance(model, EnsembleDensity):
        symbols = not model.schema.columns
        X = (
            _text(file, reading, model.schema.target)
            if symbols
            else _features(model, file, reading)
        )
        return pd.DataFrame({"log_likelihood": model.score_samples(X)})
    X = _features(model, file, reading)
    if not isinstance(model, EnsembleClassifier):
        return pd.DataFrame({"prediction": model.predict(X)})
    probabilities, labels = model.predict_proba(X), list(map(str, model.schema.labels))
    table = pd.DataFrame(probabilities, columns=[f"probability_{label}" for label in labels])
    table.insert(
        0, "prediction", np.array(list(map(as_cell, labels)))[probabilities.argmax(axis=1)]
    )
    return table


def _features(model: Ensemble, file: Path, reading: Reading) -> Any:
    schema, required = model.schema, model.required_columns
    if schema.named:
        kinds = {column.name: column.kind for column in schema.columns if column.name in required}
        frame = _read(file, reading, kinds=kinds)
        return frame[[name for name in frame if column_key(name) in set(map(column_key, kinds))]]
    frame = _read(file, reading)
    names = [column.name for column in schema.columns]
    if set(names) <= set(frame):
        return frame[names].to_numpy()
    if frame.shape[1] != len(names):
        raise FedBoostError(
            f"{file} has {frame.shape[1]} columns, but the model takes {len(names)}, by position"
        )
    return frame.to_numpy()


def _text(file: Path, reading: Reading, column: str | None) -> list[str]:
    """A plain file's lines, or a table's column: the one that was trained on, or its only one."""
    if suffix_of(file) in PLAIN_TEXT:
        return read_lines(file, reading)
    frame = _read(file, reading, kinds={})
    names = [name for name in frame if column and column_key(name) == column_key(column)]
    if not names and frame.shape[1] > 1:
        raise FedBoostError(f"{file} has no column {column!r}, only {listing(frame)}")
    return [str(cell) for cell in frame[(names or list(frame))[0]].fillna("")]


def _read(file: Path, reading: Reading, **typing: Any) -> pd.DataFrame:
    table = read_table(file, reading, **typing)
    held = set(map(column_key, table.frame))
    if lacking := [name for name in typing.get("kinds", ()) if column_key(name) not in held]:
        raise FedBoostError(f"{file} lacks these columns: {listing(lacking)}")
    for note in table.notes:
        click.echo(note, err=True)
    return table.frame


def _language(model: LanguageModel, lines: list[str]) -> pd.DataFrame:
    totals, counts = model.score_lines(lines)
    perplexities = np.exp(-totals / np.where(counts > 0, counts, np.nan))
    if counts.any():
        click.echo(f"Perplexity: {np.exp(-totals.sum() / counts.sum()):.1f}", err=True)
    following = (" ".join(word for word, _ in model.next_words(line, 3)) for line in lines)
    return pd.DataFrame(
        {"words": counts, "perplexity": perplexities, "next_words": map(as_cell, following)}
    )
