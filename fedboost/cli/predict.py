"""`fedboost predict`: a row of output for each row of a file."""

import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import pandas as pd
from sklearn.utils import get_tags

from fedboost.base.config import Reading
from fedboost.base.errors import FedBoostError, listing
from fedboost.base.files import as_cell, read_toml, reading, write_atomically
from fedboost.base.ownership import Mark, refuse_foreign
from fedboost.base.plugins import import_named
from fedboost.base.run_files import EXPERIMENT, FORMAT
from fedboost.cli.times import times_asked
from fedboost.core.arrays import Floats, Ints
from fedboost.data.disagreement import beside_training
from fedboost.data.habits import column_habits
from fedboost.data.inputs import label_places
from fedboost.data.new_rows import read_new_cells, reading_for
from fedboost.data.rows import PLAIN_TEXT
from fedboost.data.schema import Schema
from fedboost.data.tables import read_lines
from fedboost.data.tables.cells import Cells
from fedboost.data.tables.columns import ColumnReader
from fedboost.data.tables.unpack import suffix_of
from fedboost.data.text import located_words
from fedboost.data.values import one_spelling
from fedboost.models.ensemble import (
    Ensemble,
    EnsembleClassifier,
    EnsembleDensity,
    EnsembleSurvival,
    LanguageModel,
    OpenLanguageModel,
    UnknownCategoryWarning,
    load,
)


class Threshold(NamedTuple):
    """The probability from which one label is predicted, and below which it never is."""

    place: int  # of the label
    probability: float


def predict_file(
    source: Path,
    file: Path,
    out: Path | None,
    overwrite: bool,
    client: str | None,
    plugins: Sequence[str],
    carry: Sequence[str],
    threshold: str | None,
    at: Sequence[str],
    flags: dict[str, Any],
) -> None:
    """Write the model's answers for the rows of `file` to `out`, or else print them."""
    refuse_foreign([out] if out else [], Mark.PREDICTIONS)
    if out and out.exists() and (not overwrite or out.samefile(file)):
        raise FedBoostError(f"{out} exists; choose another file, or give --overwrite")
    table = score_file(open_model(source, client, plugins), file, flags, carry, threshold, at)
    if out is None:
        click.echo(table.to_csv(index=False), nl=False)
    else:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out, table.to_csv(index=False))
        click.echo(f"Wrote {len(table):,} rows to {out}.")


def open_model(source: Path, client: str | None, plugins: Sequence[str]) -> Ensemble:
    """Return the model of a file or a run's folder, or a simulated site's own if it is named."""
    for plugin in plugins:
        import_named(plugin)
    if client is None:
        model = load(source)
    else:
        from fedboost.runs.result import Run

        model = Run.load(source).ensemble_for(client)
    if model.schema.reading is None and (source / EXPERIMENT).exists():
        with reading(source / EXPERIMENT, "TOML file"):  # a model of format 1 lacks these settings
            model.schema = model.schema.read_with(read_toml(source / EXPERIMENT, FORMAT))
    return model


def score_file(
    model: Ensemble,
    file: Path,
    flags: dict[str, Any],
    carry: Sequence[str] = (),
    threshold: str | None = None,
    at: Sequence[str] = (),
) -> pd.DataFrame:
    """Return a table of the `carry` columns as they are written, and then the answers."""
    schema = model.schema
    rule = None if threshold is None else _threshold(threshold, schema)
    times = times_asked(model, at)
    settings = reading_for(schema, file, flags)
    if schema.tensors:
        raise FedBoostError("this model takes images or token ids, not a file; use fedboost.load")
    if not schema.columns and suffix_of(file) in PLAIN_TEXT and not carry:
        return _answers(model, read_lines(file, settings, every_line=True))
    target = [schema.target] if schema.target else []
    required = model.required_columns if schema.columns else target
    cells = read_new_cells(schema, file, settings, [*required, *carry])
    carried = _carried(cells, carry)
    exposures = _exposures(schema, cells, settings)
    disagreements = list[str]()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UnknownCategoryWarning)
        if schema.columns:
            frame = model.read(cells, settings)
            habits = column_habits(frame if schema.named else frame.to_numpy())
            disagreements = beside_training(schema, habits, f"in {file.name}")
            table = _score_rows(model, frame, rule, times)
            if exposures is not None:
                table["expected_count"] = table["prediction"] * exposures
        else:
            table = _answers(model, _text(schema, cells, settings))
    doubts = [*disagreements, *(warning.message for warning in caught)]
    for sentence in [*cells.notes, *(f"Warning: {doubt}" for doubt in doubts)]:
        click.echo(sentence, err=True)
    return pd.concat([pd.DataFrame(carried), table], axis=1) if carried else table


def _carried(cells: Cells, names: Sequence[str]) -> dict[str, list[str]]:
    """Return these columns as they are written. They stay in `cells` for the model to read."""
    reader = ColumnReader(replace(cells, columns=dict(cells.columns)), Reading())
    found = [cells.find(name, "--carry") for name in names]
    return {as_cell(name): list(map(as_cell, reader.read(name, "text"))) for name in found}


def _exposures(schema: Schema, cells: Cells, settings: Reading) -> Floats | None:
    """Return each row's exposure, if the model predicts a rate and the file has that column."""
    name = cells.match(schema.exposure) if schema.exposure else None
    if name is None:
        return None
    reader = ColumnReader(replace(cells, columns=dict(cells.columns)), settings)
    exposures = np.asarray(reader.read(name, "number"))
    if (exposures < 0).any():
        raise cells.fault(int((exposures < 0).argmax()), name, "an exposure cannot be negative")
    return exposures


def _score_rows(
    model: Ensemble, frame: pd.DataFrame, rule: Threshold | None, times: dict[str, float]
) -> pd.DataFrame:
    """Return each row's answer. An empty row gets none if the model takes no missing values."""
    usable = frame if get_tags(model).input_tags.allow_nan else frame.dropna(how="all")
    X = usable if model.schema.named else usable.to_numpy()
    if isinstance(model, EnsembleSurvival):
        names = [f"survival_{text}" for text in times]
        table = pd.DataFrame(model.predict_survival(X, list(times.values())), columns=names)
    else:
        table = _answers(model, X, rule)
    return table.set_axis(usable.index).reindex(frame.index)


def _threshold(threshold: str, schema: Schema) -> Threshold:
    """Parse `LABEL=0.2`, or just `0.2`, which is for the event."""
    if not schema.labels:
        raise FedBoostError("--threshold is for classification")
    label, named, least = threshold.rpartition("=")
    if not named and len(schema.labels) != 2:
        raise FedBoostError(f"--threshold needs a label here, as in '{schema.labels[-1]}=0.2'")
    place = int(label_places([label], schema.labels)[0]) if named else schema.event
    if place < 0:
        raise FedBoostError(f"--threshold: {label!r} is not one of {listing(schema.labels)}")
    with suppress(ValueError):
        probability = float(least.rstrip("% "))
        if "%" in least:
            probability /= 100
        if 0 <= probability <= 1:
            return Threshold(place, probability)
    raise FedBoostError(f"--threshold: {least!r} is not a probability from 0 to 1, such as 0.2")


def _answers(model: Ensemble, X: Any, rule: Threshold | None = None) -> pd.DataFrame:
    """Return the columns of answers that suit the model's task."""
    if isinstance(model, LanguageModel):
        return _language(model, X)
    if isinstance(model, EnsembleDensity):
        if known := set(model.schema.vocabulary):
            X = [_known_spelling(symbol, known) for symbol in X]
        return pd.DataFrame({"log_likelihood": model.score_samples(X)})
    if not isinstance(model, EnsembleClassifier):
        return pd.DataFrame({"prediction": model.predict(X)})
    probabilities = model.predict_proba(X)
    labels = list(map(str, model.schema.labels))
    table = pd.DataFrame(probabilities, columns=[f"probability_{label}" for label in labels])
    ranks = probabilities.copy()
    if rule:
        is_reached = ranks[:, rule.place] >= rule.probability
        ranks[:, rule.place] = np.where(is_reached, np.inf, -np.inf)
    table.insert(0, "prediction", np.array(list(map(as_cell, labels)))[ranks.argmax(axis=1)])
    return table


def _known_spelling(symbol: Any, known: Collection[str]) -> Any:
    """Return a symbol as it is, unless the model knows it only in its usual spelling."""
    usual = one_spelling(symbol)
    return usual if usual in known and symbol not in known else symbol


def _text(schema: Schema, cells: Cells, settings: Reading) -> list[str]:
    """Return the text of the column that was trained on, or of a table's only one."""
    name = cells.match(schema.target) if schema.target else None
    if name is None and len(cells.columns) > 1:
        raise FedBoostError(f"{cells.path} has no column {schema.target!r}. {cells.contents()}")
    return list(ColumnReader(cells, settings).read(name or next(iter(cells.columns)), "text"))


def _language(model: LanguageModel, lines: list[str]) -> pd.DataFrame:
    """Return each line's perplexity and likely next words, and print the whole text's."""
    totals, counts = model.score_lines(lines)
    if isinstance(model, OpenLanguageModel):
        return _open_language(model, lines, totals, counts)
    perplexities = np.exp(-totals / np.where(counts > 0, counts, np.nan))
    if counts.any():
        whole = np.exp(-totals.sum() / counts.sum())
        unknown = model.unknown_share(lines)
        click.echo(f"Perplexity: {whole:.1f}, with {unknown:.1%} of the words unknown", err=True)
    following = (" ".join(word for word, _ in model.next_words(line, 3)) for line in lines)
    table = {
        "words": counts,
        "perplexity": perplexities,
        "next_words": map(as_cell, following),
        "unknown_share": [model.unknown_share([line]) for line in lines],
    }
    return pd.DataFrame(table)


def _open_language(
    model: OpenLanguageModel, lines: list[str], totals: Floats, counts: Ints
) -> pd.DataFrame:
    located, line_of = located_words(lines)
    sizes = np.bincount(line_of, located["bytes"], len(lines))
    with np.errstate(all="ignore"):
        table: dict[str, Any] = {"words": counts, "perplexity": np.exp(-totals / counts)}
        bits = -totals / np.log(2)
        if counts.any():
            whole = np.exp(-totals.sum() / counts.sum())
            rate = bits.sum() / sizes.sum()
            click.echo(f"Perplexity: {whole:.1f}, or {rate:.3f} bits a byte", err=True)
        if any(hasattr(packed.model, "guess_words") for packed in model.pool.packed):
            following = model.next_words_of(lines, 3)
            table["next_words"] = [as_cell(" ".join(dict(guesses))) for guesses in following]
        table["bits_per_byte"] = bits / sizes
    return pd.DataFrame(table)
