"""What the three libraries' models have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from fedboost.base import codec
from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats
from fedboost.data.inputs import label_places
from fedboost.data.schema import Label, Record
from fedboost.models.archive import zipped
from fedboost.models.predictors.plain import Preparation

FORMAT = 1
PREPARED = b"fedboost preparation 1\n"


class Notes(Record):
    """What a fitted object knows, and its library's file does not."""

    format: int
    library: str
    labels: tuple[Label, ...] | None = None
    classifies: bool = False
    regresses: bool = False
    all_rounds: bool = False  # whether it goes on past its best round
    missing: float | None = None  # a number that stands for a missing one


class Booster(ABC):
    """A library's own file, behind scikit-learn's prediction methods.

    `classes_` is None if the library only numbers the labels, of which there are `outcomes`.
    """

    begins: ClassVar[bytes]  # a pattern for the start of its library's files
    keeps_numbers: ClassVar[bool] = True  # whether labels 0 and 2 would stay 0 and 2 in its file
    takes_absent_as_missing: ClassVar[bool] = False  # of sparse rows; otherwise it is 0

    def __init__(
        self, content: bytes, notes: Notes, preparation: Preparation | None = None
    ) -> None:
        try:
            self.library: Any = import_module(notes.library)
        except ImportError:
            raise FedBoostError(
                f"it needs the extra: pip install 'fedboost[{notes.library}]'"
            ) from None
        self.content = content
        self.notes = notes
        self.preparation = preparation
        self.classes_ = notes.labels
        self.outcomes = 0  # for regression
        self.suits_either_task = False  # its numbers may be probabilities, or predictions
        self.categories: dict[int, list[Any]] = {}  # by column, in the order of their codes
        self.open()

    @staticmethod
    @abstractmethod
    def saved(model: Any) -> tuple[bytes, dict[str, Any]]:
        """Return a fitted object as its library's file, and fields of its `Notes`."""

    def as_saved(self) -> dict[str, Any]:
        """Return the fields of its `Notes` that a user's file implies."""
        return {}

    @abstractmethod
    def open(self) -> None:
        """Load `content`, and call `set_columns`."""

    @abstractmethod
    def answers(self, table: pd.DataFrame) -> Any:
        """Return predictions or probabilities, in the library's own shape."""

    def name_labels(self, labels: Sequence[Label]) -> None:
        self.classes_ = tuple(labels)
        self.outcomes = self.outcomes or 2
        self.suits_either_task = False

    def set_columns(self, names: Sequence[str], stand_in: str) -> None:
        """Record its columns. The library names nameless ones by their place in `stand_in`."""
        self.n_features_in_ = len(names)
        if list(names) != [stand_in.format(place) for place in range(len(names))]:
            self.feature_names_in_ = list(names)

    @property
    def categorical(self) -> list[int]:
        """The columns that may hold text."""
        return list(self.categories)

    @property
    def text_columns(self) -> list[str]:
        names = getattr(self, "feature_names_in_", None)
        worded = (at for at, each in self.categories.items() if str in map(type, each))
        return [names[at] for at in worded] if names else []

    def remarks(self, names: Sequence[str], gaps: Sequence[str]) -> Iterator[str]:
        """Yield what a user should know before a run. `gaps` are columns with missing values."""
        yield from ()

    def predict(self, X: Any) -> Floats:
        X = X if self.preparation is None else self.preparation.terms(X)
        return np.asarray(self.answers(pd.DataFrame(X)), float).reshape(len(X), -1)

    def predict_proba(self, X: Any) -> Floats:
        found = self.predict(X)
        if found.shape[1] == 1:
            return np.hstack([1 - found, found])
        return np.asarray(found / found.sum(axis=1, keepdims=True))  # if one against the rest

    def numbers(self, table: pd.DataFrame) -> Floats:
        """Return a table as the trees see it."""
        found = np.empty(table.shape)
        for at, (_, column) in enumerate(table.items()):
            found[:, at] = self.coded(at, column)
        return found

    def coded(self, at: int, column: Any) -> Floats:
        """Return a column as the trees see it. A category that they never saw is missing."""
        listed = self.categories.get(at)
        if listed is None:
            return np.asarray(column.astype(float))
        places = label_places(column, listed)
        if "?" in listed:  # pandas reads that as a category, and we as a missing value
            places[np.asarray(pd.isna(column))] = listed.index("?")
        return np.where(places < 0, np.nan, places)

    def to_body(self) -> bytes:
        entries = {"notes.json": self.notes.model_dump_json(exclude_defaults=True).encode()}
        if self.preparation is not None:
            entries["preparation"] = codec.to_bytes(self.preparation, PREPARED)
        return zipped(entries | {"model": self.content})
