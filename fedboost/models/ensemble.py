"""The finished mixture, as a fitted scikit-learn estimator."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, DensityMixin, RegressorMixin
from sklearn.utils import check_array

from fedboost.base.config import Reading
from fedboost.base.errors import FedBoostError, listing
from fedboost.core.arrays import TINY, Floats
from fedboost.core.families import OpenText
from fedboost.core.life_table import LifeTable
from fedboost.data.client_rows import as_table
from fedboost.data.describe import has_names, symbol_names
from fedboost.data.inputs import Inputs, arrange, category_hashes
from fedboost.data.new_rows import read_features, reading_for
from fedboost.data.provenance import Provenance
from fedboost.data.schema import Schema
from fedboost.data.tables.cells import Cells
from fedboost.data.tables.frames import frame_cells
from fedboost.data.tensors import one_a_row, shaped_like
from fedboost.data.text import located_words, vocabulary_of, words, written_words
from fedboost.data.values import column_key
from fedboost.models.categories import known_categories, rough, unknown_categories
from fedboost.models.large.hub import folder_named
from fedboost.models.large.parts import search_in
from fedboost.models.model_file import find_model, read_model, write_model
from fedboost.models.outputs import column_places, outputs, with_term
from fedboost.models.packed import Packed
from fedboost.models.pool import Pool, blaming


class UnknownCategoryWarning(UserWarning):
    """Rows to score hold categories that the training rows did not."""


class Ensemble(BaseEstimator):  # type: ignore[misc]
    """Predictors and their weights. It is born fitted: `fit` and `clone` leave it as it is.

    Attributes
    ----------
    pool : Pool
        The predictors whose weight is not zero.
    weights : array of shape (predictors,)
    schema : Schema
        The task, with its columns and labels.
    """

    def __init__(self, pool: Pool, weights: Floats, schema: Schema) -> None:
        self.pool = pool
        self.weights = weights
        self.schema = schema

    def fit(self, X: Any = None, y: Any = None) -> Self:
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file that `fedboost.load` reads."""
        write_model(Path(path), self.pool, self.weights, self.schema)

    @property
    def privacy(self) -> str | None:
        """The privacy statement of the secure run whose shared model this is."""
        return self.schema.privacy

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        imputing = all(packed.header.features is not None for packed in self.pool.packed)
        tags.input_tags.allow_nan = imputing or any(each.gaps for each in self.schema.columns)
        tags.input_tags.sparse = True
        return tags

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{type(self).__name__}({len(self.pool)} predictors, {self.schema.sentence()})"

    @property
    def n_features_in_(self) -> int:
        return len(self.schema.columns)

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        if not self.schema.named:
            raise AttributeError("its features have no names")
        return np.array([column.name for column in self.schema.columns], object)

    @property
    def required_columns(self) -> list[str]:
        """The columns that some predictor reads."""
        names = [column.name for column in self.schema.columns]
        read: set[str] = set()
        for name, packed in self.pool.items():
            if packed.header.features is None:
                with blaming(name):
                    own = getattr(packed.model, "feature_names_in_", names)
                    taken = column_places(own, self.schema) if self.schema.named else ()
                    read.update(column_key(names[place]) for place in taken)
                    read.update(map(column_key, own))
            else:
                read.update(column_key(feature) for feature, _ in packed.header.features)
        return [name for name in names if column_key(name) in read]

    def read(self, cells: Cells, reading: Reading) -> pd.DataFrame:
        """Read the columns that it needs as the training rows were. For the package's own use."""
        known = known_categories(self.pool, self.schema)
        columns = {column_key(column.name): column for column in self.schema.columns}

        def is_known(name: str, text: str) -> bool:
            hashes = category_hashes(np.array([text], object), columns[column_key(name)])
            return rough(hashes)[0] in known.get(column_key(name), ())

        return read_features(self.schema, cells, reading, set(self.required_columns), is_known)

    def unknown_categories(self, inputs: Inputs) -> list[str]:
        """Describe each column with categories that it lacks. For the package's own use."""
        used = set(map(column_key, self.required_columns))
        known = known_categories(self.pool, self.schema)
        return [*unknown_categories(inputs, {key: known[key] for key in known.keys() & used})]

    def _table(self, X: Any) -> Inputs:
        """Check a user's rows against the schema, and arrange them as it says."""
        if self.schema.tensors:
            return Inputs(self.schema, one_a_row(shaped_like(X, self.schema.tensors)))
        if not isinstance(X, pd.DataFrame):
            if np.ndim(X) == 1 and self.n_features_in_ != 1:
                check_array(X)  # for scikit-learn's own advice on reshaping
            X = as_table(X)
        if self.schema.named and has_names(X):
            held = set(map(column_key, [*X.columns, *filter(None, X.index.names)]))
            if lacking := [name for name in self.required_columns if column_key(name) not in held]:
                raise FedBoostError(f"X lacks these columns: {listing(lacking)}")
        elif X.shape[1] != self.n_features_in_:
            raise FedBoostError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        inputs = Inputs(self.schema, arrange(self._as_in_training(X), self.schema))
        if any(column.kind == "category" for column in self.schema.columns):
            for sentence in self.unknown_categories(inputs):
                warnings.warn(sentence, UnknownCategoryWarning, stacklevel=3)
        return inputs

    def _as_in_training(self, X: Any) -> Any:
        """Repeat the steps by which the training rows were read, unless X has been through them."""
        if not (self.schema.named and self.schema.reading) or Provenance.of(X).settings:
            is_indexed = has_names(X) and any(n not in (None, *X.columns) for n in X.index.names)
            return X.reset_index() if is_indexed else X
        if not has_names(X):
            X = pd.DataFrame(X).set_axis(list(self.feature_names_in_), axis=1)
        wanted = set(map(column_key, self.required_columns))
        X = X.loc[:, [column_key(name) in wanted for name in X.columns]]
        if not wanted:
            return X
        return self.read(frame_cells(X, "X"), reading_for(self.schema, None, {}))

    def mixed(self, inputs: Inputs) -> Floats:
        """Return the mixture's outputs on rows that fit the schema. For the package's own use."""
        mixed = None
        for name, packed, weight in self._members():
            with blaming(name):
                values = outputs(packed.model, packed.header.features, inputs)
            mixed = with_term(mixed, weight, values, self.schema)
        return np.asarray(mixed)

    def _members(self) -> list[tuple[str, Packed, float]]:
        """Return the predictors with their weights, in an order that loads each backbone once."""
        members = zip(self.pool.names, self.pool.packed, self.weights, strict=True)
        return sorted(members, key=lambda member: member[1].header.backbone)


class EnsembleClassifier(ClassifierMixin, Ensemble):  # type: ignore[misc]
    @property
    def classes_(self) -> NDArray[Any]:
        return np.array(self.schema.labels)

    def predict_proba(self, X: Any) -> Floats:
        """Return probabilities of shape (rows, classes), in the order of `classes_`."""
        return self.mixed(self._table(X))

    def predict(self, X: Any) -> NDArray[Any]:
        return np.asarray(self.classes_[self.predict_proba(X).argmax(axis=1)])


class EnsembleRegressor(RegressorMixin, Ensemble):  # type: ignore[misc]
    def predict(self, X: Any) -> Floats:
        return self.mixed(self._table(X))


class EnsembleSurvival(Ensemble):
    """A mixture of survival curves."""

    @property
    def life_table(self) -> LifeTable:
        """Its `ends` are those of the intervals, and its `landmark_time` is that of the risk."""
        assert self.schema.life_table is not None
        return self.schema.life_table

    def predict_survival(self, X: Any, times: Any) -> Floats:
        """Return each row's chance to be free of the event at each time: (rows, times)."""
        return self.life_table.at(self.mixed(self._table(X)), self.checked_times(times))

    def predict(self, X: Any) -> Floats:
        """Return each row's risk: its chance of the event by `life_table.landmark_time`."""
        return self.schema.family.answers(self.mixed(self._table(X)))

    def checked_times(self, times: Any) -> Floats:
        """Return times as an array, or raise if it knows nothing of one. For the package's use."""
        checked = np.asarray(times, float).ravel()
        last = self.life_table.ends[-1]
        if unknown := [f"{time:g}" for time in checked if not 0 <= time <= last]:
            raise FedBoostError(
                f"the model knows times from 0 to {last:g}, in the unit of its training rows, "
                f"since none of those was followed longer; not {listing(unknown)}"
            )
        return checked


class EnsembleDensity(DensityMixin, Ensemble):  # type: ignore[misc]
    def score_samples(self, X: Any) -> Floats:
        """Return the logarithm of each symbol's probability, or of each row's density."""
        if self.schema.has_features:
            return self.mixed(self._table(X))
        symbols = symbol_names(np.asarray(X, object).ravel())
        return np.log(self.mixed(Inputs(self.schema, symbols)) + TINY)

    def score(self, X: Any, y: Any = None) -> float:
        return float(self.score_samples(X).mean())


class LanguageModel(Ensemble):
    """A mixture of language models. All words outside the vocabulary count as one unknown word."""

    def perplexity(self, text: str | Sequence[str]) -> float:
        """Return the perplexity of a text, or of its lines. Read it beside `unknown_share`."""
        totals, counts = self.score_lines(text.splitlines() if isinstance(text, str) else text)
        if not counts.any():
            raise FedBoostError("the text has no words")
        return float(np.exp(-totals.sum() / counts.sum()))

    def unknown_share(self, text: str | Sequence[str]) -> float:
        """Return the share of the words that are outside the vocabulary, or NaN if there are none.

        The one unknown word is easy to predict, so a large share makes a perplexity look good.
        """
        vocabulary = vocabulary_of(self.schema.vocabulary)
        windows, _ = vocabulary.windows(text.splitlines() if isinstance(text, str) else text)
        return float(vocabulary.is_unknown(windows).mean()) if len(windows) else np.nan

    def score_lines(self, lines: Sequence[str]) -> tuple[Floats, NDArray[np.int64]]:
        """Return each line's log-probability, and its number of words."""
        windows, line_of = vocabulary_of(self.schema.vocabulary).windows(lines)
        logarithms = np.log(self.mixed(Inputs(self.schema, windows)))
        totals = np.bincount(line_of, logarithms, len(lines)).astype(float)
        return totals, np.bincount(line_of, minlength=len(lines))

    def next_words(self, text: str, count: int = 5) -> list[tuple[str, float]]:
        """Return the likeliest words to follow the start of a line, with their probabilities."""
        vocabulary = vocabulary_of(self.schema.vocabulary)
        chances = self.mixed(Inputs(self.schema, vocabulary.each_after(words(text))))
        likeliest = np.argsort(-chances, kind="stable")[:count]
        return [(vocabulary.known[word], float(chances[word])) for word in likeliest]


class OpenLanguageModel(LanguageModel):
    """A mixture of language models of words as they are written. No word is unknown to it."""

    def unknown_share(self, text: str | Sequence[str]) -> float:
        return 0.0

    def bits_per_byte(self, text: str | Sequence[str]) -> float:
        """Return the loss in bits for each byte of UTF-8. One space stands between two words."""
        located, _ = located_words(text.splitlines() if isinstance(text, str) else text)
        if not len(located):
            raise FedBoostError("the text has no words")
        return float(
            -self.mixed(Inputs(self.schema, located)).sum() / np.log(2) / located["bytes"].sum()
        )

    def score_lines(self, lines: Sequence[str]) -> tuple[Floats, NDArray[np.int64]]:
        located, line_of = located_words(lines)
        totals = np.bincount(line_of, self.mixed(Inputs(self.schema, located)), len(lines))
        return totals.astype(float), np.bincount(line_of, minlength=len(lines))

    def next_words(self, text: str, count: int = 5) -> list[tuple[str, float]]:
        return self.next_words_of([text], count)[0]

    def next_words_of(self, lines: Sequence[str], count: int) -> list[list[tuple[str, float]]]:
        """Return `next_words` for many lines at once.

        There is no list of all words. So each model guesses some, and the mixture scores the best.
        """
        contexts = [written_words(line) for line in lines]
        guessed: list[Counter[str]] = [Counter() for _ in lines]
        guessers = [each for each in self._members() if hasattr(each[1].model, "guess_words")]
        if not guessers:
            raise FedBoostError("none of its models can guess a word; they only score them")
        for name, packed, weight in guessers:
            with blaming(name):
                guesses = packed.model.guess_words(contexts, count)
            for total, own in zip(guessed, guesses, strict=True):
                total.update({word: weight * chance for word, chance in own.items()})

        candidates = [[word for word, _ in total.most_common(2 * count)] for total in guessed]
        longer = [
            " ".join([*context, word])
            for context, own in zip(contexts, candidates, strict=True)
            for word in own
        ]
        located, line_of = located_words(longer)
        last_words = located[np.flatnonzero(np.diff(line_of, append=-1))]
        chances = iter(np.exp(self.mixed(Inputs(self.schema, last_words))).tolist())
        scored = ([(word, next(chances)) for word in own] for own in candidates)
        return [sorted(each, key=lambda pair: -pair[1])[:count] for each in scored]


def mixture(pool: Pool, weights: Floats, schema: Schema) -> Ensemble:
    """Return the estimator for the schema's task, without the predictors of weight zero."""
    kinds = {
        "classifier": EnsembleClassifier,
        "regressor": EnsembleRegressor,
        "survival model": EnsembleSurvival,
        "density": EnsembleDensity,
        "language model": LanguageModel,
    }
    used = np.flatnonzero(weights)
    kept = Pool({pool.names[place]: pool.packed[place] for place in used})
    family = schema.family
    kind = OpenLanguageModel if isinstance(family, OpenText) else kinds[family.estimator_type]
    return kind(kept, weights[used], schema)


def load(
    path: str | PathLike[str], backbones: Iterable[str | PathLike[str]] | str | PathLike[str] = ()
) -> Ensemble:
    """Open a saved model, or the one in a run folder. Nothing is unpickled.

    If its large models are no longer where the run found them, `backbones` names folders that have
    them, or `hf:NAME` to download one.
    """
    search_in(
        map(folder_named, [backbones] if isinstance(backbones, str | PathLike) else backbones)
    )
    return mixture(*read_model(find_model(Path(path))))
