"""Finding out, before round 1, what a pool is for and whether it fits the data."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fedboost.base.config import TaskName
from fedboost.base.errors import FedBoostError, listing
from fedboost.data.describe import plain_label
from fedboost.data.inputs import Inputs
from fedboost.data.schema import Column, Label, Schema
from fedboost.data.text import MOST_ORDER
from fedboost.data.values import column_key, value_key
from fedboost.models.outputs import NAME_THEM, column_places, outputs, sparse_places
from fedboost.models.packed import Packed
from fedboost.models.parts import Owners, library_of, parts
from fedboost.models.pool import Pool, blaming, only_numbers_labels
from fedboost.models.pool_folder import check_library
from fedboost.models.predictors.boosters.booster import Booster
from fedboost.models.predictors.categorical import Categorical
from fedboost.models.predictors.next_words import is_language_model
from fedboost.models.predictors.ngram import NGram


def pool_task(pool: Pool) -> TaskName | None:
    """The task that the pool's models were fitted for, if they say."""
    first_of: dict[TaskName | None, str] = {}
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
        elif (classes := _classes(packed, keys)) is not None:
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


def guessed_labels(pool: Pool, known: tuple[Label, ...]) -> tuple[list[str], list[str]]:
    """The models whose numbered labels are not plainly the `known` ones, and remarks on them."""
    names = defaultdict(list)
    numbered = list(map(value_key, known)) == list(map(str, range(len(known))))
    for name, packed in pool.items() if known else ():
        if not only_numbers_labels(packed):
            continue
        model = packed.model
        width = model.outcomes or (2 if isinstance(model, Booster) else len(known))
        if numbered and width >= len(known):
            continue
        if width < len(known) and not (numbered and model.keeps_numbers):
            raise FedBoostError(
                f"predictor {name!r}: it has {width} labels, which it only numbers, and the data "
                f"has {len(known)} ({listing(known)}); {NAME_THEM}"
            )
        meant = known if width == len(known) else range(width)
        names[listing(f"{at} = {label}" for at, label in enumerate(meant))].append(name)
    remarks = [
        f"A model only numbers its labels, so they are taken in sorted order: {order}. If that is "
        f"wrong, {NAME_THEM}. This concerns {listing(each)}."
        for order, each in names.items()
    ]
    return [name for each in names.values() for name in each], remarks


def _classes(packed: Packed, known: set[str]) -> Any:
    """A model that only numbers its labels means those numbers, if the data has no others."""
    if only_numbers_labels(packed):
        numbers = range(packed.model.outcomes)
        return numbers if len(known) < len(numbers) and known <= set(map(str, numbers)) else None
    return getattr(packed.model, "classes_", None)


def text_columns(pool: Pool) -> set[str]:
    """The named columns that some model takes as text, so that `01` must not be read as 1."""
    found: set[str] = set()
    for name, packed in pool.items():
        with blaming(name):
            check_library(packed)
            found.update(_taken_as_text(packed))
    return found


def vet(pool: Pool, schema: Schema, fresh: bool = False) -> list[str]:
    """Raise an error that names the first predictor that cannot score this schema's rows.

    Returns remarks for the run's output. `fresh` models were just contributed: those that were
    fitted on the schema's own features, and load anywhere, are not loaded.
    """
    remarked = defaultdict(list)
    for name, packed in pool.items():
        with blaming(name):
            if foreign := _foreign_types(packed):
                remarked[
                    "A new process can load the saved model only after fedboost.register on "
                    f"{listing(sorted(foreign))}, in its program or in a module given to --plugin"
                ].append(name)
            elif fresh and packed.header.features:
                continue
            task = _task(packed)
            if task not in (None, schema.task):
                raise FedBoostError(f"it is for {task}, but the task is {schema.task}")
            on_symbols = task == "text" or isinstance(packed.model, Categorical)
            if on_symbols == bool(schema.columns):
                takes = "symbols" if on_symbols else "features"
                raise FedBoostError(f"it scores {takes}, which the clients do not hold")
            if packed.header.features is not None:
                column_places([name for name, _ in packed.header.features], schema)
            elif is_language_model(packed.model):
                outputs(packed.model, None, Inputs(schema, np.zeros((1, MOST_ORDER), int)))
            elif not on_symbols:
                for remark in _try_out(packed, schema):
                    remarked[remark].append(name)
    return [f"{remark}. This concerns {listing(names)}." for remark, names in remarked.items()]


def _foreign_types(packed: Packed) -> set[str]:
    if packed.header.format != "skops":
        return {packed.header.type} if packed.header.type else set()
    from fedboost.models.formats.scikit.skops_file import foreign_types

    return foreign_types(packed.body)


def _taken_as_text(packed: Packed) -> Iterator[str]:
    if packed.header.format in ("onnx", "booster"):
        yield from packed.model.text_columns
    if packed.header.format != "skops" or packed.header.features is not None:
        return
    for part, owners in parts(packed.model):
        categories = getattr(part, "__dict__", {}).get("categories_", ())
        # An encoder behind an imputer knows no names, but its pipeline does.
        named = (getattr(each, "feature_names_in_", None) for each in (part, *owners[::-1]))
        names = next((each for each in named if each is not None), ()) if categories else ()
        if len(names) == len(categories) > 0:
            reworded = _follows_own_code((*owners, part))
            for name, values in zip(names, categories, strict=True):
                words = [value for value in values if isinstance(value, str)]
                if words and (not reworded or all(map(str.isdigit, words))):
                    yield name


def _follows_own_code(path: Owners) -> bool:
    """Whether an earlier step may have made the text, as by naming ranges of a number."""
    for owner, held in pairwise(path):
        for _, step in getattr(owner, "steps", ()):
            if step is held:
                break
            inside = [each for each, _ in parts(step) if hasattr(each, "transform")]
            if any(getattr(each, "func", None) or library_of(each) != "sklearn" for each in inside):
                return True
    return False


def _task(packed: Packed) -> TaskName | None:
    model = packed.model
    if isinstance(model, NGram) or is_language_model(model):
        return "text"
    if isinstance(model, Categorical):
        return "density"
    if packed.header.format == "onnx":
        return "classification" if model.is_classifier else None
    if isinstance(model, Booster):
        return None if model.either else "classification" if model.outcomes else "regression"
    if hasattr(model, "classes_"):
        return "classification"
    if hasattr(model, "score_samples"):
        return "density"
    if hasattr(model, "predict"):
        return "regression"
    raise FedBoostError("it has no method that predicts")


def _columns_taken(model: Any, schema: Schema) -> list[Column]:
    names, width = getattr(model, "feature_names_in_", None), len(schema.columns)
    if (sequences := getattr(model, "open_ended", ())) and not _has_each(names or (), schema):
        raise FedBoostError(
            f"its inputs {listing(sequences)} have no fixed length, so nothing shows which columns "
            "each takes; export it with a fixed length"
        )
    if names is not None and schema.named:
        return [schema.columns[place] for place in column_places(names, schema)]
    takes = getattr(model, "n_features_in_", width if names is None else len(names))
    if takes != width and sparse_places(model, schema) is None:
        columns = listing(column.name for column in schema.columns)
        raise FedBoostError(f"it takes {takes} features, but the data has {width}: {columns}")
    return list(schema.columns)


def _has_each(names: Sequence[str], schema: Schema) -> bool:
    """Whether the data has one column for each of a model's inputs."""
    if not schema.named:
        return len(names) == len(schema.columns)
    return bool(names) and {*map(column_key, names)} <= {column_key(c.name) for c in schema.columns}


def _try_out(packed: Packed, schema: Schema) -> Iterator[str]:
    """Score a made-up row, and remark on what may go wrong with real ones."""
    model, is_onnx = packed.model, packed.header.format == "onnx"
    columns = _columns_taken(model, schema)
    as_text = set(_taken_as_text(packed))
    names = getattr(model, "feature_names_in_", [column.name for column in columns])
    takes_text = [name in as_text or (is_onnx and model.takes_only_text) for name in names]
    kinds = list(zip(columns, takes_text, strict=True))
    text = [each.name for each, wanted in kinds if each.kind != "number" and not wanted]
    if is_booster := isinstance(model, Booster):
        either = {columns[at].name for at in model.categorical}
        text = [name for name in text if name not in either]
    needs_numbers = packed.header.format == "skops" and _needs_numbers(model)
    if text and (is_onnx or is_booster or needs_numbers):
        raise FedBoostError(f"it takes numbers only, but these hold text: {listing(text)}")
    if coded := [each.name for each, wanted in kinds if each.kind == "number" and wanted]:
        yield f"These columns hold numbers, but a model was fitted on text: {listing(coded)}"
    gaps = [column.name for column in columns if column.gaps]
    if is_onnx:
        yield from model.remarks(schema.task == "classification", gaps)
        model = model.lenient
    elif is_booster:
        yield from model.remarks([column.name for column in columns], gaps)
        if schema.sparse and model.takes_absent_as_missing:
            yield "XGBoost is given what sparse rows leave out as missing, as it reads them itself"
    elif any(column.kind != "number" for column in columns):
        return  # the server knows no category to try

    def score(row: list[float]) -> None:
        table = pd.DataFrame([row], columns=[column.name for column in schema.columns])
        outputs(model, None, Inputs(schema, table if schema.named else table.to_numpy()))

    try:
        score([1.0] * len(schema.columns))
    except FedBoostError:
        raise
    except TypeError:
        if not coded:
            raise
        raise FedBoostError(f"it takes text, but these hold numbers: {listing(coded)}") from None
    except ValueError:  # such as an encoder that has never met a 1
        if is_onnx:
            raise
        return
    if gaps:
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
