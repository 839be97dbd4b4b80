"""`fedboost export`: a model as one ONNX file."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fedboost.base.config import Columns, Reading
from fedboost.base.errors import FedBoostError, listing
from fedboost.base.files import write_atomically
from fedboost.base.ownership import Mark, refuse_foreign
from fedboost.cli.predict import open_model
from fedboost.cli.times import times_asked
from fedboost.data.client_rows import ClientRows
from fedboost.data.inputs import conform
from fedboost.data.new_rows import reading_for
from fedboost.data.sources import open_site
from fedboost.data.values import column_key
from fedboost.models.categories import hashed_categories, rough
from fedboost.models.ensemble import Ensemble, mixture
from fedboost.models.export.sample import Sample, read_sample
from fedboost.models.predictors.onnx_model import need_onnx
from fedboost.runs.report.console import show
from fedboost.runs.report.numbers import counted, number


def export_model(
    source: Path,
    like: Path,
    out: Path,
    overwrite: bool,
    client: str | None,
    partial: bool,
    at: tuple[str, ...],
    plugins: tuple[str, ...],
    flags: dict[str, Any],
) -> None:
    """Export the model in `source`, having checked it on the rows of `like`."""
    need_onnx()
    from fedboost.models.export.checked import exported

    refuse_foreign([out], Mark.EXPORT)
    if out.exists() and not overwrite:
        raise FedBoostError(f"{out} exists; choose another --out, or give --overwrite")
    model = open_model(source, client, plugins)
    schema = model.schema
    if not schema.family.supervised:
        raise FedBoostError(f"only models that predict a target are exported, not {schema.task}")
    if schema.tensors:
        raise FedBoostError("only models of tables are exported, not those of images or token ids")
    if not model.required_columns:
        raise FedBoostError("this model reads no column: it gives every row the same answer")

    times = times_asked(model, at)
    reading = reading_for(schema, like, flags)
    sample = read_sample(model, like, reading)
    export = exported(model, sample, list(times.values()))
    lines = list(_costs(model, export.left_out, sample, like, reading))
    if not export.content:
        raise FedBoostError("\n".join(["no predictor of this model can be exported.", *lines]))
    if export.left_out and not partial:
        advice = "Give --partial to export the rest."
        raise FedBoostError("\n".join(["not all of this model can be exported.", *lines, advice]))
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, export.content)

    predictors = counted(len(model.pool) - len(export.left_out), "predictor")
    reference = "those predictors' answers" if export.left_out else "`fedboost predict`"
    wrote = (
        f"Wrote {out}: {predictors}, {len(export.content) / 1e6:.2f} MB. "
        f"On {counted(len(sample.inputs), 'row')} of {like.name} and {export.made_up:,} made-up "
        f"ones it differs from {reference} by at most {export.difference:.1g}."
    )
    show([*sample.notes, *lines, *_unspelled(sample, like), wrote, *_interface(sample, times)])


def _interface(sample: Sample, times: Collection[str]) -> Iterator[str]:
    """Yield sentences on the exported file's inputs and outputs."""
    kinds = {
        "number": "As doubles, with NaN if missing",
        "date": "As doubles, in days since 1970",
        "category": "As strings, empty if missing",
    }
    yield "Each input is a column, of shape (rows, 1)."
    for kind, words in kinds.items():
        if names := [each.column.name for each in sample.fields if each.column.kind == kind]:
            yield f"{words}: {listing(names, 12)}."
    labels = sample.schema.labels
    if labels:
        yield f"Outputs: label, and probabilities of {listing(labels)}."
    elif times:
        yield f"Output: survival, at the times {listing(times, 12)}. --at names others."
    else:
        yield "Output: prediction."


def _unspelled(sample: Sample, like: Path) -> Iterator[str]:
    """Yield a warning for each column with categories that the model knows and the file lacks."""
    hashed = hashed_categories(sample.model.pool, sample.schema)
    for field in sample.fields:
        known = hashed[column_key(field.column.name)]
        if lacking := known - set(rough(field.spellings.values())):
            yield (
                f"Warning: {like.name} lacks {len(lacking)} of the {len(known)} "
                f"categories that the model knows in {field.column.name!r}. The export takes "
                "those for new ones; give a file that has them all."
            )


def _costs(
    model: Ensemble, left_out: dict[str, str], sample: Sample, like: Path, reading: Reading
) -> Iterator[str]:
    """Yield sentences on each predictor that is left out, and on how the answers move for it."""
    kept = np.array([name not in left_out for name in model.pool.names]) * model.weights
    for name, weight in zip(model.pool.names, model.weights, strict=True):
        if name in left_out:
            yield f"{name!r}, with {weight:.1%} of the weight: {left_out[name]}."
    if not (left_out and kept.any()):
        return
    schema = model.schema
    rest = mixture(model.pool, kept / kept.sum(), schema)
    moves = np.abs(rest.mixed(sample.inputs) - model.mixed(sample.inputs))
    yield (
        f"Without {'it' if len(left_out) == 1 else 'them'}, the answers on {like.name} move by "
        f"{number(moves.mean())} on average, and by at most {number(moves.max())}."
    )
    settings = schema.outcome_settings | {"test_fraction": 0}
    try:
        client, _ = open_site(like.stem, like, Columns(**reading.model_dump(), **settings))
        batch = conform(ClientRows.training(client), schema)
    except FedBoostError:
        yield "The file would need the target to show what that does to the loss."
        return
    family = schema.family

    def mean_loss(ensemble: Ensemble) -> str:
        scores = family.scores(ensemble.mixed(batch.inputs), batch.y)
        return number(family.loss.value(scores, batch.y).mean())

    yield f"The {family.loss.title} on its rows goes from {mean_loss(model)} to {mean_loss(rest)}."
