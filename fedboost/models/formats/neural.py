"""The formats of neural models: causal language models, and other PyTorch modules."""

import sys
from collections.abc import Iterator
from typing import Any

from fedboost.data.describe import plain_label
from fedboost.data.schema import Schema
from fedboost.models.formats.base import Body, Format
from fedboost.models.formats.trial import Trial
from fedboost.models.header import Header
from fedboost.models.large.sharing import Dismantled, structure_of
from fedboost.models.predictors.custom import Predictor
from fedboost.models.predictors.neural.causal import CausalModel
from fedboost.models.predictors.neural.module import TorchModel
from fedboost.models.predictors.neural.sources import from_loaded, is_loaded_model
from fedboost.models.predictors.neural.structure import TRUSTED_OBJECTS, Description, foreign_names


class CausalFormat(Format):
    name = "causal"
    can_be_inspected = False
    extra = "neural"
    is_costly = True

    def recognises(self, model: Any) -> bool:
        if isinstance(model, CausalModel):
            return True
        return is_loaded_model(model) and not isinstance(model, Predictor)

    def pack(self, model: Any) -> tuple[Header, Body]:
        causal = model if isinstance(model, CausalModel) else from_loaded(model)
        return Header(format=self.name, parts=causal.parts), causal.to_bytes()

    def load(self, header: Header, body: Body) -> CausalModel:
        return CausalModel.from_body(bytes(body), header.parts)


class TorchFormat(Format):
    name = "torch"
    may_number_labels = True
    is_a_program = True
    can_be_inspected = False
    extra = "neural"
    is_costly = True

    def recognises(self, model: Any) -> bool:
        return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)

    def dismantle(self, model: Any) -> Dismantled:
        description = Description(model)
        TRUSTED_OBJECTS.update(description.foreign)
        labels = tuple(map(plain_label, getattr(model, "classes_", ())))
        header = Header(format=self.name, labels=labels)
        return Dismantled(header, description.structure, description.tensors)

    def load(self, header: Header, body: Body) -> TorchModel:
        return TorchModel(header, bytes(body))

    def types_to_register(self, header: Header, body: Body) -> set[str]:
        return foreign_names(structure_of(body))

    def task(self, model: TorchModel) -> str | None:
        return "classification" if model.classes_ else None

    def count_labels(self, model: TorchModel, row: Any) -> None:
        model.predict_proba(row)

    def vet(self, model: TorchModel, header: Header, schema: Schema) -> Iterator[str]:
        trial = Trial(model, schema, ())
        trial.refuse_text()
        trial.score(model, takes_any_value=True)
        yield from ()
