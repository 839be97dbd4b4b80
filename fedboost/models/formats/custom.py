"""The format of users' own classes, which turn themselves into bytes and back."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fedboost.base.errors import FedBoostError
from fedboost.base.plugins import unregistered
from fedboost.models.formats.base import Body, Conversion, Format
from fedboost.models.header import Header
from fedboost.models.predictors.custom import (
    PREDICTOR_CLASSES,
    Predictor,
    full_name,
    register,
)

if TYPE_CHECKING:
    from fedboost.models.export.layout import Layout


class CustomFormat(Format):
    name = "custom"

    def recognises(self, model: Any) -> bool:
        return isinstance(model, Predictor)

    def pack(self, model: Any) -> tuple[Header, Body]:
        register(type(model))
        return Header(format=self.name, type=full_name(type(model))), model.to_bytes()

    def load(self, header: Header, body: Body) -> Predictor:
        if header.type not in PREDICTOR_CLASSES:
            raise FedBoostError(unregistered(str(header.type)))
        return PREDICTOR_CLASSES[header.type].from_bytes(bytes(body))

    def types_to_register(self, header: Header, body: Body) -> set[str]:
        return {header.type} if header.type else set()

    def export(
        self, model: Any, header: Header, layout: "Layout", fields: Sequence[int]
    ) -> list[Conversion]:
        raise FedBoostError("it is a class of your own, which only Python can run")
