"""An ONNX model whose weights lie in parts, since other models of its pool have them too."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fedboost.models.header import Header
from fedboost.models.large.holder import holding
from fedboost.models.large.sharing import Dismantled, name_of, structure_of, tensors_of
from fedboost.models.predictors.onnx_model import OnnxModel, need_onnx, session_of

_LEAST_TAKEN_OUT = 256  # bytes of a tensor; a smaller one takes less room than its name
_MARK = "fedboost tensor "  # in the `doc_string` of a tensor that has been taken out


def dismantled(header: Header, content: bytes) -> Dismantled:
    """Take the tensors out of an ONNX file."""
    parsed = need_onnx().load_model_from_string(content)
    tensors = {}
    for initializer in parsed.graph.initializer:
        raw = memoryview(initializer.raw_data)
        if len(raw) >= _LEAST_TAKEN_OUT:
            name = name_of(raw)
            tensors[name] = raw
            initializer.ClearField("raw_data")
            initializer.doc_string = _MARK + name
    return Dismantled(header, parsed.SerializeToString(), tensors)


class SharedOnnxModel(OnnxModel):
    """It is put together when it scores, and only one such model is in memory at a time."""

    def __init__(self, header: Header, body: bytes) -> None:
        self._header = header
        super().__init__(body)

    def parse(self) -> Any:
        parsed = need_onnx().load_model_from_string(structure_of(self._content))
        tensors = tensors_of(self._header, self._content)
        for initializer in parsed.graph.initializer:
            if initializer.doc_string.startswith(_MARK):
                initializer.raw_data = bytes(tensors[initializer.doc_string.removeprefix(_MARK)])
        return parsed

    @contextmanager
    def _session(self) -> Iterator[Any]:
        with holding(self, lambda: session_of(self.parse().SerializeToString())) as session:
            yield session
