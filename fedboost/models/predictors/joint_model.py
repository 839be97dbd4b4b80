"""A joint model, with the methods of a fitted estimator."""

from dataclasses import dataclass

import numpy as np

from fedboost.base.codec import require
from fedboost.core.arrays import Floats
from fedboost.data.schema import Kind, Label
from fedboost.models.joint import Model


@dataclass(frozen=True)
class JointRegressor:
    model: Model
    fold: int | None = None  # with one, only the part that never saw that fold answers

    def predict(self, X: Floats) -> Floats:
        return self.model.predict(X, None if self.fold is None else np.full(len(X), self.fold))


@dataclass(frozen=True)
class JointClassifier(JointRegressor):
    classes_: tuple[Label, ...] = ()

    def predict_proba(self, X: Floats) -> Floats:
        return self.predict(X)


@dataclass(frozen=True)
class JointSurvival(JointRegressor):
    def predict_survival(self, X: Floats, times: Floats) -> Floats:
        table = self.model.target.family.life_table
        assert table is not None
        return table.at(self.predict(X), times)


def as_estimator(model: Model, labels: tuple[Label, ...] = ()) -> JointRegressor:
    if labels:
        return JointClassifier(model, classes_=labels)
    return JointSurvival(model) if model.target.family.life_table else JointRegressor(model)


def read_joint(body: bytes, kinds: list[Kind], labels: tuple[Label, ...]) -> JointRegressor:
    """Load a joint model, and check it against its header's columns and labels."""
    model = Model.from_bytes(body)
    categorical = [kind == "category" for kind in kinds]
    require(categorical == model.bins.categorical.tolist(), "its columns")
    require(len(labels) == model.target.labels, "its labels")
    return as_estimator(model, labels)
