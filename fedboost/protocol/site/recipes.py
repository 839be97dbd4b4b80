"""The models that a client fits on its own rows."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats
from fedboost.core.families import OpenText, family_of
from fedboost.data.describe import FEWEST_HOLDERS
from fedboost.data.inputs import Batch, Features
from fedboost.data.schema import Schema
from fedboost.data.text import MOST_ORDER, vocabulary_of, written_words
from fedboost.models.guards import (
    FEWEST_ROWS,
    empty_catboost_leaves,
    restrain,
    without_rare_values,
)
from fedboost.models.inspection import library_of
from fedboost.models.joint import Model
from fedboost.models.joint.one_site import fitted_alone
from fedboost.models.joint_pool import folded
from fedboost.models.packed import Origin, Packed
from fedboost.models.pool import pack
from fedboost.models.predictors.boosters import from_fitted, is_booster
from fedboost.models.predictors.categorical import Categorical
from fedboost.models.predictors.joint_model import as_estimator
from fedboost.models.predictors.ngram import NGram
from fedboost.models.predictors.spelling import SpellingNGram
from fedboost.models.predictors.to_plain import plain, preparation_of

Chooser = Callable[[str], Mapping[str, Any]]  # from the task to unfitted estimators, by name

MOST_CATEGORIES = 50
MANY_LABELS = 100  # with more, the default models are limited
MOST_CELLS = 20_000_000  # rows × labels that a default model is then fitted on


@dataclass(frozen=True)
class Fitted:
    model: Any
    features: Features | None = None  # the columns that it takes as numbers
    rows: int | None = None  # that it was fitted on, of a table
    is_default: bool = False

    def packed(self, origin: Origin) -> Packed:
        model = plain(self.model) if self.is_default else self.model
        return pack(model, features=self.features, origin=origin)


Recipe = Callable[[Batch], Fitted]


def recipes(schema: Schema, seed: int, choose: Chooser | None) -> dict[str, Recipe]:
    """Return, by name, what fits each of a client's models."""
    if schema.family.estimator_type == "language model":
        return {f"{order}-gram": _ngram(order) for order in range(1, MOST_ORDER + 1)}
    if schema.symbol_count:
        return {"frequencies": _frequencies}
    if schema.life_table:  # a function that chooses models is for the site's other tasks
        return _by_joint_methods(seed)
    # A function that was written for regression serves any target of numbers.
    task = "regression" if schema.family.estimator_type == "regressor" else schema.task
    estimators = (choose or default_estimators)(task)
    if not isinstance(estimators, Mapping):
        raise FedBoostError("the function that chooses models must return a dict of estimators")
    return {str(name): _estimator(each, seed, choose is None) for name, each in estimators.items()}


def default_estimators(task: str) -> dict[str, Any]:
    """Return unfitted estimators that are small, quick and unlike each other."""
    estimator_type = family_of(task).estimator_type
    forest = {"n_estimators": 20, "max_leaf_nodes": 64, "min_samples_leaf": FEWEST_ROWS}
    boosting = {"max_iter": 40, "max_leaf_nodes": 8, "min_samples_leaf": 2 * FEWEST_ROWS}
    boosting |= {"max_bins": 32, "l2_regularization": 1, "early_stopping": False}
    if estimator_type == "classifier":
        return {
            "linear": LogisticRegression(C=0.3, max_iter=300),
            "forest": RandomForestClassifier(**forest),
            "boosting": HistGradientBoostingClassifier(learning_rate=0.15, **boosting),
        }
    if estimator_type == "regressor":
        return {
            "linear": Ridge(),
            "forest": RandomForestRegressor(max_features=0.5, **forest),
            "boosting": HistGradientBoostingRegressor(learning_rate=0.15, **boosting),
        }
    raise FedBoostError("a density over features needs a pool, or --models to choose what to fit")


def _by_joint_methods(seed: int) -> dict[str, Recipe]:
    """Return recipes for what scikit-learn cannot fit. One fit gives both models."""
    made: dict[bytes, dict[str, Model]] = {}  # by the rows

    def fit(name: str, batch: Batch) -> Fitted:
        schema = batch.inputs.schema
        rows = folded(batch, schema.features, seed)
        key = sha256(rows.X.tobytes() + rows.y.tobytes()).digest()
        if key not in made:
            made[key] = fitted_alone(rows, schema.family, seed)
        return Fitted(as_estimator(made[key][name]), schema.features, len(batch))

    return {name: partial(fit, name) for name in ("linear", "trees")}


def _ngram(order: int) -> Recipe:
    def fit(batch: Batch) -> Fitted:
        if isinstance(batch.inputs.schema.family, OpenText):
            # No vocabulary keeps rare words out, so the model must. See `FEWEST_HOLDERS`.
            first_words = batch.inputs.X[batch.inputs.X["place"] == 0]
            texts = [written_words(line) for line in first_words["text"]]
            owners = None if batch.groups is None else batch.groups[batch.inputs.X["place"] == 0]
            return Fitted(SpellingNGram.of_texts(texts, order, FEWEST_HOLDERS, owners))
        vocabulary = vocabulary_of(batch.inputs.schema.vocabulary)
        return Fitted(NGram.count(batch.inputs.X, batch.counts, vocabulary, order))

    return fit


def _frequencies(batch: Batch) -> Fitted:
    alphabet = batch.inputs.schema.symbol_count
    return Fitted(Categorical.estimate(batch.inputs.X, batch.counts, alphabet))


def _estimator(unfitted: Any, seed: int, is_default: bool) -> Recipe:
    """Return the recipe that fits a copy of this estimator.

    A pipeline gets the columns as they are. Any other estimator is given our preprocessing.
    """

    def fit(batch: Batch) -> Fitted:
        inputs = batch.inputs
        schema = inputs.schema
        y = batch.y
        is_classifier = schema.family.estimator_type == "classifier"
        if is_classifier and y is not None:
            labels = len(np.unique(y))
            if is_default and labels > MANY_LABELS:
                if isinstance(unfitted, HistGradientBoostingClassifier):
                    raise FedBoostError(
                        f"it grows trees for each of {labels:,} labels; the limit is {MANY_LABELS}"
                    )
                y = y[: MOST_CELLS // labels]  # the rows come shuffled
                inputs = inputs.take(np.arange(len(y)))
            y = np.array(schema.labels)[y]
        model = clone(unfitted)
        restrain(model, len(inputs))
        _seed(model, seed)
        features = None if isinstance(model, Pipeline) else schema.features
        if y is not None and (len(np.unique(y)) == 1 or features == ()):
            constant = DummyClassifier() if is_classifier else DummyRegressor()
            constant.fit(np.empty((len(y), 0)), y, batch.counts[: len(y)])
            return Fitted(constant, (), is_default=True)
        X = without_rare_values(inputs.X if features is None else inputs.encoded(features))
        boosts = is_booster(model)
        names = None
        if library_of(model) == "xgboost" and is_classifier:  # it takes only 0, 1, 2...
            names, y = np.unique(np.asarray(y), return_inverse=True)
        if features is not None:
            model = make_pipeline(_preprocessing(X, features), model)
        with warnings.catch_warnings(), threadpool_limits(1):  # one thread: the same bytes anywhere
            warnings.simplefilter("ignore")  # a model that is short of convergence just weighs less
            model.fit(X, y, **_weighted(model, batch.weights, len(X)))
        if not is_default:
            empty_catboost_leaves(model)
        if boosts:
            model = from_fitted(model[-1], preparation_of(model[0]), names)
        return Fitted(model, features, len(X), is_default and features is not None)

    return fit


def _weighted(model: Any, weights: Floats | None, rows: int) -> dict[str, Floats]:
    """Return the argument that gives a model's last step its rows' weights, with a mean of 1.

    XGBoost and CatBoost show only a leaf's weight, so for them no row counts more than 1.
    """
    if weights is None:
        return {}
    key = "sample_weight"
    weights = weights[:rows]
    while isinstance(model, Pipeline):
        name, model = model.steps[-1]
        key = key.replace("sample_weight", f"{name}__sample_weight")
    taken = signature(model.fit).parameters.values()
    if not any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in taken):
        raise FedBoostError("it cannot be fitted on rows with weights")
    inside = [model, *model.get_params().values()]
    by_weight = any(library_of(each) in ("xgboost", "catboost") for each in inside)
    return {key: weights / (weights.max() if by_weight else weights.mean())}


def _seed(model: Any, seed: int) -> None:
    """Fix each seed that the model leaves open, so that its folds can be fitted again."""
    for name, value in model.get_params().items():
        if name.endswith("random_state") and not isinstance(value, int):
            model.set_params(**{name: seed})


def _preprocessing(X: Floats, features: Features) -> Any:
    numbers = make_pipeline(
        SimpleImputer(add_indicator=True, keep_empty_features=True), StandardScaler()
    )
    numeric = [place for place, (_, kind) in enumerate(features) if kind != "category"]
    categorical = [place for place, (_, kind) in enumerate(features) if kind == "category"]
    if not categorical:
        return numbers
    categories = [_common(X[:, place]) for place in categorical]
    encoder = OneHotEncoder(categories=categories, handle_unknown="ignore", sparse_output=False)
    return ColumnTransformer([("numbers", numbers, numeric), ("categories", encoder, categorical)])


def _common(column: Floats) -> Floats:
    """Return the commonest categories and the code of a missing one, but never a rare one."""
    values, counts = np.unique(column, return_counts=True)
    top = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
    return np.union1d(values[top][counts[top] >= FEWEST_ROWS], [-1.0])
