"""The schema that a pool shows by itself, for a run in which no client describes its rows."""

from typing import Any

from fedboost.base.errors import FedBoostError
from fedboost.core.families import family_of
from fedboost.data.describe import plain_label
from fedboost.data.schema import Column, Label, Schema, Tensor
from fedboost.data.values import column_key, value_key
from fedboost.models.outputs import NAME_THEM, takes_tensors
from fedboost.models.pool import Pool, blaming
from fedboost.models.predictors.categorical import Categorical

UNBOUNDED = 1e100  # the range of predictions, where nothing public gives one


def schema_of_pool(pool: Pool, task: str | None) -> Schema:
    """Return the schema for these predictors, or raise if they do not show all that it needs."""
    if task is None:
        raise FedBoostError("the pool does not show its task, and no row may; give --task")
    family = family_of(task)
    if family.target_type == "words":
        return Schema(task=task)
    models = [packed.model for packed in pool.packed]
    tables = [model.probabilities for model in models if isinstance(model, Categorical)]
    if tables:
        symbols = sorted({str(symbol) for table in tables for symbol in table})
        return Schema(task=task, vocabulary=tuple(symbols), symbol_count=len(symbols))

    facts: dict[str, Any] = _inputs(pool)
    if family.target_type == "labels":
        facts["labels"] = _labels(pool)
    elif family.supervised:
        facts |= {"low": -UNBOUNDED, "high": UNBOUNDED}
    return Schema(task=task, **facts)


def _inputs(pool: Pool) -> dict[str, Any]:
    """Return a schema's fields on the columns that any predictor takes."""
    named: dict[str, Column] = {}
    widths = set()
    for name, packed in pool.items():
        with blaming(name):
            model = packed.model
            text = {*packed.format.text_columns(model, packed.header)}
            text |= {column for column, _ in packed.format.named_categories(model)}
            features = packed.header.features or [
                (str(column), "category" if column in text else "number")
                for column in getattr(model, "feature_names_in_", ())
            ]
            for column, kind in features:
                if kind != "number" or column_key(column) not in named:
                    named[column_key(column)] = Column(name=column, kind=kind)
            if not features and not takes_tensors(model):
                widths.add(getattr(model, "n_features_in_", 0))
    if named:
        return {"columns": tuple(named.values()), "named": True}
    if any(takes_tensors(packed.model) for packed in pool.packed):
        return {"tensors": (Tensor(dtype="float32", shape=()),)}
    if not max(widths):
        raise FedBoostError("the pool does not show its columns, and no row may; give a --schema")
    return {"columns": tuple(Column(name=f"x{at}", kind="number") for at in range(max(widths)))}


def _labels(pool: Pool) -> list[Label]:
    found: dict[str, Label] = {}
    counts = [0]
    for packed in pool.packed:
        if packed.model.classes_ is None:
            counts.append(packed.format.label_count(packed.model))
        else:
            found |= {value_key(label): plain_label(label) for label in packed.model.classes_}
    labels = list(found.values()) or [*range(max(counts))]
    if len(labels) < 2:
        raise FedBoostError(f"the pool does not show its labels, and no row may; {NAME_THEM}")
    if any(isinstance(label, str) for label in labels):
        return sorted(map(str, labels))
    return sorted(labels, key=float)
