"""The formats of models that score symbols or words, and take no columns."""

from typing import Any

from fedboost.models.formats.base import Body, Format
from fedboost.models.header import Header
from fedboost.models.predictors.categorical import Categorical
from fedboost.models.predictors.ngram import NGram


class CategoricalFormat(Format):
    name = "categorical"

    def recognises(self, model: Any) -> bool:
        return isinstance(model, Categorical)

    def load(self, header: Header, body: Body) -> Categorical:
        return Categorical.from_bytes(bytes(body))

    def task(self, model: Any) -> str:
        return "density"


class NGramFormat(Format):
    name = "ngram"

    def recognises(self, model: Any) -> bool:
        return isinstance(model, NGram)

    def load(self, header: Header, body: Body) -> NGram:
        return NGram.from_bytes(bytes(body))

    def task(self, model: Any) -> str:
        return "text"
