"""What a predictor says about some inputs, on the schema's terms. Training and serving share it."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedboost.base.errors import FedBoostError, listing
from fedboost.core.arrays import Floats, Ints
from fedboost.core.families import LABEL_FLOOR, OpenText, Survival, as_supervised
from fedboost.data.inputs import Features, Inputs, label_places
from fedboost.data.schema import Schema
from fedboost.data.tensors import batches, flattened, row_count
from fedboost.data.text import vocabulary_of
from fedboost.data.values import column_key, value_key
from fedboost.models.predictors.categorical import Categorical
from fedboost.models.predictors.next_words import likelihoods
from fedboost.models.predictors.ngram import NGram
from fedboost.models.predictors.written_words import log_likelihoods

MOST_OUTPUTS = 2**20  # at a time, so that memory does not grow with rows × labels
NAME_THEM = "name them in their order with --pool-labels, or with labels= to a Pool"
_INDEXED = re.compile(r"x\d+")
_PUNCTUATION = re.compile(r"[^\w+]")  # what skl2onnx turns into underscores


def outputs(model: Any, features: Features | None, inputs: Inputs) -> Floats:
    """Return floored probabilities of shape (rows, labels), predictions, curves or likelihoods.

    Likelihoods are logarithms if the family is `in_logarithms`.
    `features` are the columns that the model takes as numbers; None if it takes them as they are.
    """
    schema = inputs.schema
    family = schema.family
    if not len(inputs):
        return np.empty((0, *family.output_shape))
    if isinstance(family, OpenText):
        return log_likelihoods(model, inputs.X)
    if schema.tensors:
        return _of_tensors(model, inputs)
    if isinstance(model, NGram):
        return model.likelihoods(inputs.X, vocabulary_of(schema.vocabulary))
    if isinstance(model, Categorical):
        return model.likelihoods(inputs.X)
    if family.estimator_type == "language model":
        return likelihoods(model, inputs.X, vocabulary_of(schema.vocabulary))
    X = raw_features(model, inputs) if features is None else inputs.encoded(features)
    if schema.sparse and features is None and getattr(model, "takes_absent_as_missing", False):
        X = pd.DataFrame(X).replace(0, np.nan)
    return _OUTPUTS[family.estimator_type](model, X, schema)


def takes_tensors(model: Any) -> bool:
    """Return whether a model wants images and token ids in their own shapes and types."""
    return bool(getattr(model, "takes_tensors", False))


def _of_tensors(model: Any, inputs: Inputs) -> Floats:
    schema = inputs.schema
    found = np.empty((len(inputs), *schema.family.output_shape))
    for places, batch in batches(inputs.X):
        X = batch if takes_tensors(model) else raw_features(model, Inputs(schema, flattened(batch)))
        found[places] = _OUTPUTS[schema.family.estimator_type](model, X, schema)
    return found


def with_term(mixed: Any, weight: float, values: Floats, schema: Schema) -> Floats:
    """Add one predictor's weighted outputs to a mixture's so far, which are None at first."""
    if not schema.family.in_logarithms:
        return weight * values if mixed is None else np.asarray(mixed + weight * values)
    term = np.log(weight) + values
    return np.asarray(term if mixed is None else np.logaddexp(mixed, term))


def column_places(names: Iterable[str], schema: Schema) -> list[int]:
    """Return where the columns that a model names are in the schema.

    Exporters to ONNX turn punctuation into underscores, so a name with one may match without it.
    """
    exact = {column_key(column.name): place for place, column in enumerate(schema.columns)}
    loose: dict[str, int | None] = {}
    for key, place in exact.items():
        letters = _PUNCTUATION.sub("", key)
        loose[letters] = None if letters in loose else place
    places = []
    lacking = []
    for name in names:
        key = column_key(name)
        found = exact.get(key)
        if found is None and "_" in str(name):
            found = loose.get(key)
        if found is None:
            lacking.append(name)
        else:
            places.append(found)
    if lacking:
        raise FedBoostError(f"it takes columns that the data lacks: {listing(lacking)}")
    return places


def sparse_places(model: Any, schema: Schema) -> Ints | None:
    """Return where LIBSVM's columns go in a nameless model that has more than the clients use.

    Its width shows whether it counts them from 0 or from 1. For any other model, return None.
    """
    width = getattr(model, "n_features_in_", 0)
    names = [each.name for each in schema.columns]
    if not (schema.sparse and width > len(names) and all(map(_INDEXED.fullmatch, names))):
        return None
    indices = np.array([int(name[1:]) for name in names])
    if indices.min() == 0 or width == indices.max() + 1:
        return indices if width > indices.max() else None
    return indices - 1 if width == indices.max() else None


def raw_features(model: Any, inputs: Inputs) -> Any:
    """Return the columns that a model was fitted on: by name if it knows names, else in order."""
    X = inputs.X
    names = getattr(model, "feature_names_in_", None)
    if names is not None:
        if not isinstance(X, pd.DataFrame):
            return pd.DataFrame(X, columns=names)
        if list(X.columns) == list(names):
            return X
        return X.iloc[:, column_places(names, inputs.schema)].set_axis(list(names), axis=1)
    indices = sparse_places(model, inputs.schema)
    if indices is not None:
        table = np.zeros((len(X), model.n_features_in_))
        table[:, indices] = X
        return table
    X = np.asarray(X)
    takes_lines = X.shape[1] == 1 and X.dtype.kind in "OU" and not hasattr(model, "n_features_in_")
    return X[:, 0] if takes_lines else X


def _probabilities(model: Any, X: Any, schema: Schema) -> Floats:
    count = len(schema.labels)
    if hasattr(model, "predict_proba"):
        own = np.asarray(model.predict_proba(X), float)
    else:  # such as a linear SVM: it is sure of its answer, down to the floor
        own = np.asarray(model.predict(X))[:, None] == np.asarray(model.classes_)
    totals = own.sum(axis=1, keepdims=True)
    if not (own.min() > -1e-6 and np.abs(totals - 1).max() < 1e-3):
        raise FedBoostError("its outputs are not probabilities; does it lack a softmax?")
    places = class_places(model.classes_, own.shape[1], schema)
    own = np.multiply(own, (1 - LABEL_FLOOR) / totals, order="C")  # the model may keep its array
    own += LABEL_FLOOR / count
    if np.array_equal(places, np.arange(count)):
        return np.asarray(own)
    aligned = np.full((len(own), count), LABEL_FLOOR / count)
    aligned[:, places] = own
    return aligned


def _predictions(model: Any, X: Any, schema: Schema) -> Floats:
    return as_supervised(schema.family, "a regressor").bounded(_one_a_row(model.predict(X), X))


def _densities(model: Any, X: Any, schema: Schema) -> Floats:
    return _one_a_row(model.score_samples(X), X)


def _curves(model: Any, X: Any, schema: Schema) -> Floats:
    family = schema.family
    assert isinstance(family, Survival)
    ends = np.array(family.table.ends)
    curves = np.asarray(model.predict_survival(X, ends), float)
    is_whole = curves.shape == (row_count(X), len(ends))
    if not (is_whole and (np.diff(curves, prepend=1, append=0) <= 1e-9).all()):
        raise FedBoostError("it does not give a falling curve of probabilities for each row")
    return family.bounded(curves)


_OUTPUTS = {
    "classifier": _probabilities,
    "regressor": _predictions,
    "survival model": _curves,
    "density": _densities,
}


def _one_a_row(found: Any, X: Any) -> Floats:
    values = np.asarray(found, float).ravel()
    if len(values) != row_count(X) or np.isnan(values).any():
        raise FedBoostError("it does not give one number for each row")
    return values


def class_places(classes: Any, width: int, schema: Schema) -> NDArray[np.int64]:
    """Return where each of a model's columns of probabilities goes among the schema's labels."""
    if classes is None and width == len(schema.labels):
        return np.arange(width)
    advice = f"; {NAME_THEM}" if classes is None else ""
    classes = np.arange(width) if classes is None else classes
    places = label_places(classes, schema.labels)
    if len(places) != width or (places < 0).any():
        own = listing(value_key(label) for label in classes)
        raise FedBoostError(
            f"its labels ({own}) are not the data's ({listing(schema.labels)}){advice}"
        )
    return places


def pieces(inputs: Inputs) -> list[Ints]:
    """Split the rows' places into runs whose outputs are small enough to hold at once."""
    step = MOST_OUTPUTS // max(math.prod(inputs.schema.family.output_shape), 1)
    return [np.arange(at, min(at + step, len(inputs))) for at in range(0, len(inputs), step)]


def score(model: Any, features: Features | None, inputs: Inputs, y: NDArray[Any] | None) -> Floats:
    """Return the paper's H for one predictor: its prediction, or its probability of `y`."""
    parts = [] if y is None else pieces(inputs)
    if y is None or len(parts) <= 1:
        return inputs.schema.family.scores(outputs(model, features, inputs), y)
    return np.concatenate([score(model, features, inputs.take(rows), y[rows]) for rows in parts])
