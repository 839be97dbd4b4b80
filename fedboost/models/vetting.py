"""Finding out, before round 1, what a pool is for and whether it fits the data."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError, listing
from fedboost.core.families import OpenText, family_of
from fedboost.data.describe import plain_label
from fedboost.data.inputs import Inputs
from fedboost.data.schema import Label, Schema
from fedboost.data.tensors import blank, one_a_row
from fedboost.data.text import MOST_ORDER, located_words
from fedboost.data.values import value_key
from fedboost.models.large import holder
from fedboost.models.outputs import NAME_THEM, column_places, outputs, takes_tensors
from fedboost.models.packed import Packed
from fedboost.models.pool import Pool, blaming, only_numbers_labels, pack
from fedboost.models.predictors.categorical import Categorical
from fedboost.models.predictors.next_words import is_language_model
from fedboost.models.predictors.written_words import scores_written_words

MOST_BYTES_TRIED = 2_000_000_000  # a larger backbone is not loaded by the server, only to try it


def pool_task(pool: Pool) -> str | None:
    """Return the task that the pool's models were fitted for, if they say."""
    first_of: dict[str, str] = {}
    for name, packed in pool.items():
        with blaming(name):
            packed.format.check_header(packed.header)
            if task := packed.format.task(packed.model):
                first_of.setdefault(task, name)
    if len(first_of) > 1:
        uses = " and ".join(f"{name!r} is for {task}" for task, name in first_of.items())
        raise FedBoostError(f"the pool mixes tasks: {uses}")
    return next(iter(first_of), None)


def pool_labels(pool: Pool, known: tuple[Label, ...]) -> tuple[list[Label], list[str]]:
    """Return the pool's symbols and its labels beyond the `known` ones, and a remark on those."""
    keys = {value_key(label) for label in known}
    are_truths = set(known) == {False, True} and isinstance(known[0], bool)
    labels: list[Label] = []
    with_extra: list[str] = []
    for name, packed in pool.items():
        if isinstance(packed.model, Categorical):
            labels += list(packed.model.probabilities)
            continue
        classes = _classes(packed, keys)
        if classes is None:
            continue
        extra = [plain_label(label) for label in classes if value_key(label) not in keys]
        if len(extra) == len(classes) or (extra and are_truths):
            raise FedBoostError(
                f"predictor {name!r}: its labels ({listing(classes)}) are not the data's "
                f"({listing(known)})"
            )
        if extra:
            labels += extra
            with_extra.append(name)
    labels = list(dict.fromkeys(labels))
    if not with_extra:
        return labels, []
    return labels, [
        f"No client has these labels: {listing(labels)}. They are known to {listing(with_extra)}."
    ]


def guessed_labels(pool: Pool, known: tuple[Label, ...]) -> tuple[list[str], list[str]]:
    """Return the models whose numbered labels are not plainly the `known` ones, and remarks."""
    if not known:
        return [], []
    names_by_order = defaultdict(list)
    data_is_numbered = list(map(value_key, known)) == list(map(str, range(len(known))))
    for name, packed in pool.items():
        if not only_numbers_labels(packed):
            continue
        width = packed.format.label_count(packed.model) or len(known)
        if data_is_numbered and width >= len(known):
            continue
        if width < len(known) and not (data_is_numbered and packed.model.keeps_numbers):
            raise FedBoostError(
                f"predictor {name!r}: it has {width} labels, which it only numbers, and the data "
                f"has {len(known)} ({listing(known)}); {NAME_THEM}"
            )
        meant = known if width == len(known) else range(width)
        order = listing(f"{at} = {label}" for at, label in enumerate(meant))
        names_by_order[order].append(name)
    remarks = [
        f"A model only numbers its labels, so they are taken in sorted order: {order}. If that is "
        f"wrong, {NAME_THEM}. This concerns {listing(names)}."
        for order, names in names_by_order.items()
    ]
    return [name for names in names_by_order.values() for name in names], remarks


def _classes(packed: Packed, known: set[str]) -> Any:
    """Return a model's labels, or None if it has none to go by.

    One that only numbers its labels means those numbers, if the data has no others.
    """
    if only_numbers_labels(packed):
        numbers = range(packed.model.outcomes)
        return numbers if known < set(map(str, numbers)) else None
    return getattr(packed.model, "classes_", None)


def text_columns(pool: Pool) -> set[str]:
    """Return the columns that some model takes as text, so that `01` must not be read as 1."""
    found: set[str] = set()
    for name, packed in pool.items():
        with blaming(name):
            packed.format.check_header(packed.header)
            found.update(packed.format.text_columns(packed.model, packed.header))
    return found


def vet(pool: Pool, schema: Schema, fresh: bool = False) -> list[str]:
    """Raise an error that names the first predictor that cannot score this schema's rows.

    Returns remarks for the run's output. `fresh` models were just contributed: those that were
    fitted on the schema's own features, and load anywhere, are not loaded.
    """
    concerned = defaultdict(list)
    for name, packed in sorted(pool.items(), key=lambda named: named[1].header.backbone):
        with blaming(name):
            for remark in _vet_one(packed, schema, fresh):
                concerned[remark].append(name)
    holder.release()  # a server has no more use for it
    return [f"{remark}. This concerns {listing(names)}." for remark, names in concerned.items()]


def _vet_one(packed: Packed, schema: Schema, fresh: bool) -> Iterator[str]:
    header = packed.header
    if foreign := packed.format.types_to_register(header, packed.body):
        yield (
            "A new process can load the saved model only after fedboost.register on "
            f"{listing(sorted(foreign))}, in its program or in a module given to --plugin"
        )
    elif fresh and header.features:
        return

    model = packed.model
    task = packed.format.task(model)
    estimator_type = family_of(task).estimator_type if task else None
    if estimator_type not in (None, schema.family.estimator_type):
        raise FedBoostError(f"it is for {task}, but the task is {schema.task}")
    scores_symbols = estimator_type == "language model" or isinstance(model, Categorical)
    if scores_symbols == schema.has_features:
        takes = "symbols" if scores_symbols else "features"
        raise FedBoostError(f"it scores {takes}, which the clients do not hold")

    if header.features is not None:
        column_places([name for name, _ in header.features], schema)
    elif isinstance(schema.family, OpenText):
        _try_on_words(packed, schema)
    elif schema.tensors and not schema.tensors[0].shape:
        return  # nothing public shows a row's shape, so there is none to try
    elif schema.tensors:
        row = Inputs(schema, one_a_row(blank(schema.tensors)))
        outputs(getattr(model, "lenient", model), None, row)
    elif is_language_model(model):
        outputs(model, None, Inputs(schema, np.zeros((1, MOST_ORDER), int)))
    elif not scores_symbols:
        yield from packed.format.vet(model, header, schema)


def _try_on_words(packed: Packed, schema: Schema) -> None:
    if not scores_written_words(packed.model):
        raise FedBoostError(
            "it has only predict_next, but this run has no vocabulary, since it takes words as "
            "they are written; give it score_words"
        )
    if sum(part.size for part in packed.header.parts) <= MOST_BYTES_TRIED:
        outputs(packed.model, None, Inputs(schema, located_words(["a trial"])[0]))


def needs_written_words(pool: Pool) -> bool:
    """Return whether some model can score only words as they are written."""
    for name, packed in pool.items():
        with blaming(name):
            if scores_written_words(packed.model) and not is_language_model(packed.model):
                return True
    return False


def needs_tensors(pool: Pool) -> bool:
    """Return whether some model takes images or token ids."""
    for name, packed in pool.items():
        with blaming(name):
            if packed.header.features is None and takes_tensors(packed.model):
                return True
    return False


def narrowed(pool: Pool, schema: Schema) -> Pool:
    """Return the pool without what this schema has no use for, which would only cost bytes."""
    if schema.family.target_type != "words":
        return pool
    models = {}
    for name, packed in pool.items():
        with blaming(name):
            model = packed.format.narrowed(packed.model, schema)
            is_same = model is packed.model
            models[name] = packed if is_same else pack(model, origin=packed.header.origin)
    return Pool(models)


def count_labels(pool: Pool, schema: Schema) -> None:
    """Have each network that shows it in no other way find out how many labels it scores."""
    if not (schema.labels and (schema.columns or any(each.shape for each in schema.tensors))):
        return
    row = blank(schema.tensors) if schema.tensors else np.ones((1, len(schema.columns)))
    for name, packed in pool.items():
        with blaming(name):
            packed.format.count_labels(packed.model, row)
