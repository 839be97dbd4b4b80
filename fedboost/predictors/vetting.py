"""Finding out, before round 1, what a pool is for and whether it fits the data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fedboost.config import Task
from fedboost.data.describe import plain_label
from fedboost.data.inputs import Inputs
from fedboost.data.schema import Label, Schema
from fedboost.data.values import column_key, value_key
from fedboost.errors import FedBoostError, listing
from fedboost.predictors.categorical import Categorical
from fedboost.predictors.ngram import NGram
from fedboost.predictors.outputs import outputs
from fedboost.predictors.packed import Packed
from fedboost.predictors.parts import parts
from fedboost.predictors.pool import Pool, blaming
from fedboost.predictors.pool_folder import check_library


def pool_task(pool: Pool) -> Task | None:
    """The task that the pool's models were fitted for, if they say."""
    first_of: dict[Task | None, str] = {}
    for name, packed in pool.items():
        with blaming(name):
            check_library(packed)
            first_of.setdefault(_task(packed), name)
    first_of.pop(None, None)
    if len(first_of) > 1:
        uses = " and ".join(f"{name!r} is for {task}" for task, name in first_of.items())
        raise FedBoostError(f"the pool mixes tasks: {uses}")
    return next(iter(first_of), None)


def pool_labels(pool: Pool, known: tuple[Label, ...]) -> tuple[list[Label], list[str]]:
    """Every label or symbol of the pool, and a remark on those that are not `known` labels."""
    keys, knowing = {value_key(label) for label in known}, []
    labels: list[Label] = []
    for name, packed in pool.items():
        if isinstance(model := packed.model, Categorical):
            labels += list(model.probabilities)
        elif (classes := getattr(model, "classes_", None)) is not None:
            extra = [plain_label(label) for label in classes if value_key(label) not in keys]
            two_sided = set(known) == {False, True} and isinstance(known[0], bool)
            if len(extra) == len(classes) or (extra and two_sided):
                raise FedBoostError(
                    f"predictor {name!r}: its labels ({listing(classes)}) are not the data's "
                    f"({listing(known)})"
                )
            labels += extra
            knowing += [name] if extra else []
    unseen = listing(dict.fromkeys(labels))
    remark = f"No client has these labels: {unseen}. They are known to {listing(knowing)}."
    return list(dict.fromkeys(labels)), [remark] if knowing else []


def text_columns(pool: Pool) -> set[str]:
    """The named columns that some model takes as text, so that `01` must not be read as 1."""
    found: set[str] = set()
    for name, packed in pool.items():
        with blaming(name):
            if packed.header.format == "onnx":
                found.update(packed.model.text_columns)
            elif packed.header.format == "skops" and packed.header.features is None:
                check_library(packed)
                found.update(_encoded_text(packed.model))
    return found


def _encoded_text(model: Any) -> Iterator[str]:
    for part, owners in parts(model):
        if (categories := getattr(part, "categories_", None)) is None:
            continue
        # An encoder behind an imputer knows no names, but its pipeline does.
        named = (getattr(each, "feature_names_in_", None) for each in (part, *owners[::-1]))
        names = next((each for each in named if each is not None), ())
        if len(names) == len(categories):
            for name, values in zip(names, categories, strict=True):
                if any(isinstance(value, str) for value in values):
                    yield name


def vet(pool: Pool, schema: Schema, fresh: bool = False) -> list[str]:
    """Raise an error that names the first predictor that cannot score this schema's rows.

    Returns remarks for the run's output. `fresh` models were just contributed: those that were
    fitted on the schema's own features are not loaded.
    """
    notes: list[str] = []
    for name, packed in pool.items():
        if packed.header.features and packed.header.origin and fresh:
            continue
        with blaming(name):
            task = _task(packed)
            if task not in (None, schema.task):
                raise FedBoostError(f"it is for {task}, but the task is {schema.task}")
            on_symbols = isinstance(packed.model, Categorical | NGram)
            if on_symbols == bool(schema.columns):
                takes = "symbols" if on_symbols else "features"
                raise FedBoostError(f"it scores {takes}, which the clients do not hold")
            if not on_symbols:
                _try_out(packed, schema, _columns_taken(packed, schema))
    return notes


def _task(packed: Packed) -> Task | None:
    model = packed.model
    if isinstance(model, Categorical | NGram):
        return "text" if isinstance(model, NGram) else "density"
    if packed.header.format == "onnx":
        return "classification" if model.is_classifier else None
    if hasattr(model, "classes_"):
        return "classification"
    if hasattr(model, "score_samples"):
        return "density"
    if hasattr(model, "predict"):
        return "regression"
    raise FedBoostError("it has no method that predicts")


def _columns_taken(packed: Packed, schema: Schema) -> list[int]:
    model, width = packed.model, len(schema.columns)
    names: Any = getattr(model, "feature_names_in_", None)
    if packed.header.features is not None:
        names = [name for name, _ in packed.header.features]
    elif names is None or not schema.named:
        takes = getattr(model, "n_features_in_", width if names is None else len(names))
        if takes != width:
            columns = listing(column.name for column in schema.columns)
            raise FedBoostError(f"it takes {takes} features, but the data has {width}: {columns}")
        return list(range(width))
    places = {column_key(column.name): place for place, column in enumerate(schema.columns)}
    if lacking := [name for name in names if column_key(name) not in places]:
        raise FedBoostError(f"it takes columns that the data lacks: {listing(lacking)}")
    return [places[column_key(name)] for name in names]


def _try_out(packed: Packed, schema: Schema, taken: list[int]) -> None:
    """Score a made-up row. The server knows no category, so this suits only numeric columns."""
    columns = [schema.columns[place] for place in taken]
    if packed.header.features is not None:
        return
    if text := [column.name for column in columns if column.kind != "number"]:
        if packed.header.format == "skops" and _needs_numbers(packed.model):
            raise FedBoostError(f"it takes numbers only, but these hold text: {listing(text)}")
        return

    def score(row: list[float]) -> None:
        table = pd.DataFrame([row], columns=[column.name for column in schema.columns])
        outputs(packed.model, None, Inputs(schema, table if schema.named else table.to_numpy()))

    try:
        score([1.0] * len(schema.columns))
    except FedBoostError:
        raise
    except ValueError:  # such as an encoder that has never met a 1
        return
    if gaps := [column.name for column in columns if column.gaps]:
        try:
            score([np.nan if column.gaps else 1.0 for column in schema.columns])
        except ValueError:
            raise FedBoostError(
                f"it cannot take missing values, which occur in {listing(gaps)}; "
                "put it in a pipeline after an imputer"
            ) from None


def _needs_numbers(model: Any) -> bool:
    """Whether it is a bare linear model or tree, with nothing in front to encode text."""
    return any(hasattr(model, part) for part in ("coef_", "tree_", "support_", "theta_"))
