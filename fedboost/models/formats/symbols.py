"""The formats of models that score symbols or words, and take no columns."""

from typing import Any

from fedboost.core.families import OpenText
from fedboost.data.schema import Schema
from fedboost.models.formats.base import Body, Format
from fedboost.models.header import Header
from fedboost.models.predictors.categorical import Categorical
from fedboost.models.predictors.ngram import NGram
from fedboost.models.predictors.spelling import SpellingNGram

_SPELLING = "spelling"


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
        kind = SpellingNGram if header.type == _SPELLING else NGram
        return kind.from_bytes(bytes(body))

    def pack(self, model: NGram) -> tuple[Header, Body]:
        kind = _SPELLING if isinstance(model, SpellingNGram) else None
        return Header(format=self.name, type=kind), model.to_bytes()

    def narrowed(self, model: NGram, schema: Schema) -> NGram:
        """Return only the counts of the kind of word that the run has."""
        if isinstance(model, SpellingNGram):
            return model
        if not isinstance(schema.family, OpenText):
            return NGram(model.known, model.tables) if model.written else model
        if model.written:
            return SpellingNGram.from_bytes(model.written)
        return SpellingNGram.of_lower_case(model)

    def task(self, model: Any) -> str:
        return "text"
