"""The format of users' ONNX files."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from fedboost.data.schema import Schema
from fedboost.models.formats.base import Body, Conversion, Format
from fedboost.models.formats.trial import Trial
from fedboost.models.header import Header
from fedboost.models.predictors.onnx_model import OnnxModel, in_one_piece
from fedboost.models.predictors.shared_onnx import SharedOnnxModel

if TYPE_CHECKING:
    from fedboost.models.export.layout import Layout


class OnnxFormat(Format):
    name = "onnx"
    files = "ONNX files"
    suffixes: ClassVar[tuple[str, ...]] = (".onnx",)
    companions = (".onnx.data",)
    may_number_labels = True
    can_be_inspected = False
    hides_splits = True

    def read_file(self, path: Path) -> tuple[Header, Body]:
        return Header(format=self.name), in_one_piece(path.read_bytes(), path.parent)

    def load(self, header: Header, body: Body) -> OnnxModel:
        return OnnxModel(bytes(body))

    def task(self, model: OnnxModel) -> str | None:
        return "classification" if model.is_classifier else None

    def text_columns(self, model: OnnxModel, header: Header) -> Iterable[str]:
        return model.text_columns

    def vet(self, model: OnnxModel, header: Header, schema: Schema) -> Iterator[str]:
        trial = Trial(model, schema, model.text_columns, model.takes_only_text)
        trial.refuse_text()
        yield from trial.remarks()
        yield from model.remarks(schema.family.estimator_type == "classifier", trial.gaps)
        trial.score(model.lenient, takes_any_value=True)

    def export(
        self, model: Any, header: Header, layout: "Layout", fields: Sequence[int]
    ) -> list[Conversion]:
        from fedboost.models.export.of_onnx import of_onnx

        return [partial(of_onnx, model, layout, fields)]


class SharedOnnxFormat(OnnxFormat):
    """What `pool.with_shared_tensors` makes of ONNX files that have a backbone in common."""

    name = "heads"
    files = ""
    suffixes = ()

    def load(self, header: Header, body: Body) -> OnnxModel:
        return SharedOnnxModel(header, bytes(body))
