"""The format of the models that sites fit by default, which are plain arrays."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from fedboost.models.formats.base import Body, Conversion, Format
from fedboost.models.header import Header
from fedboost.models.predictors.plain import PlainRegressor, read_plain

if TYPE_CHECKING:
    from fedboost.models.export.layout import Layout


class PlainFormat(Format):
    name = "plain"

    def recognises(self, model: Any) -> bool:
        return isinstance(model, PlainRegressor)

    def pack(self, model: Any) -> tuple[Header, Body]:
        header = Header(format=self.name, labels=getattr(model, "classes_", ()))
        return header, model.model.to_bytes()

    def load(self, header: Header, body: Body) -> PlainRegressor:
        return read_plain(bytes(body), len(header.features or ()), header.labels)

    def hashed_categories(self, model: PlainRegressor, feature: int) -> Iterable[float]:
        preparation = model.model.preparation
        return () if preparation is None else preparation.hashes_in(feature)

    def export(
        self, model: Any, header: Header, layout: "Layout", fields: Sequence[int]
    ) -> list[Conversion]:
        from fedboost.models.export.of_arrays import of_plain

        return [partial(of_plain, model.model, fields, getattr(model, "classes_", None))]
