"""An ONNX file behind scikit-learn's prediction methods."""

import json
import math
from collections.abc import Iterator, Sequence
from importlib import import_module
from itertools import cycle, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedboost.base.errors import FedBoostError, listing
from fedboost.core.arrays import Floats
from fedboost.data.values import value_key
from fedboost.models.archive import MOST_BYTES
from fedboost.models.predictors.plain import from_log_odds

_TYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(float16)": np.float16,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(bool)": np.bool_,
    "tensor(string)": object,
}
_SCORES = ("tensor(float", "tensor(double", "seq(map")  # types of output that are not labels


class OnnxModel:
    """Takes an input a column, named after it; or wider inputs, which take the columns in turn.

    The metadata keys `features` and `classes`, each a JSON list, name those columns and the
    probabilities'. `classes_` is None if the file gives no labels of its own.
    """

    def __init__(self, content: bytes) -> None:
        self.parsed = parsed = need_onnx().load_model_from_string(content)
        if _external(parsed):  # the runtime would open whatever file it names
            raise FedBoostError("its weights are in another file")
        self._session, self._is_named = session_of(content), False
        self.inputs = self._session.get_inputs()
        if unusable := {each.type for each in self.inputs} - set(_TYPES):
            raise FedBoostError(f"it takes {unusable.pop()}, which a table cannot give")

        metadata = {entry.key: entry.value for entry in parsed.metadata_props}
        shapes = [each.shape[1:] for each in self.inputs]
        self.widths = [math.prod(n for n in shape if isinstance(n, int)) for shape in shapes]
        if len(self.inputs) > 1 and max(self.widths) == 1:
            self.feature_names_in_ = [each.name for each in self.inputs]
        elif "features" in metadata:
            self.feature_names_in_ = json.loads(metadata["features"])
        elif shapes[1:] or (shapes[0] and all(isinstance(length, int) for length in shapes[0])):
            self.n_features_in_ = sum(self.widths)
        self.open_ended = [
            each.name
            for each, shape in zip(self.inputs, shapes, strict=True)
            if self.inputs[1:] and not all(isinstance(length, int) for length in shape)
        ]
        text = np.repeat([each.type == "tensor(string)" for each in self.inputs], self.widths)
        names = getattr(self, "feature_names_in_", [self.inputs[0].name])
        self.text_columns = [name for name, kept in zip(names, cycle(text)) if kept]
        self.takes_only_text = all(text)

        attributes = [each for node in parsed.graph.node for each in node.attribute]
        listed = [each for each in attributes if each.name in ("cats_strings", "keys_strings")]
        words = {word.decode() for each in listed for word in each.strings}
        # A number is written as the model spells it, the shortest way if it has several.
        longest_first = sorted(words, key=lambda word: (-len(word), word))
        self._spellings: dict[str, str] = {value_key(word): word for word in longest_first}

        first, *_ = outputs = self._session.get_outputs()
        self._label = None if first.type.startswith(_SCORES) else first.name
        scores = [each.name for each in outputs if each.type.startswith(_SCORES)]
        self._scores = [name for name in scores if not name.endswith("std")] or [outputs[-1].name]
        self._labels = _labels(parsed.graph, self._label is not None)
        self.is_classifier = bool(self._labels) or "classes" in metadata
        numbered = self._labels == list(range(len(self._labels)))  # in sorted order, by most
        self.classes_ = None if numbered else self._labels
        if "classes" in metadata:
            self.classes_ = json.loads(metadata["classes"])

        strict = [each for each in attributes if each.name == "zeros" and not each.i]
        for each in strict:
            each.i = 1
        # For made-up rows: the same model, but its encoders let unknown categories pass.
        self.lenient: OnnxModel = OnnxModel(parsed.SerializeToString()) if strict else self
        self._chances: list[str] = self.lenient._chances if strict else self._find_chances()
        self._sure = not self._chances and bool(self._labels and self._label)
        self.gives_logits = not (self._chances or self._label or self._labels)

    @property
    def keeps_numbers(self) -> bool:
        """Whether it lists its labels, as numbers."""
        return bool(self._labels)

    @property
    def outcomes(self) -> int:
        """How many labels it would score, or 0 if the file does not show that."""
        used = [
            each for each in self._session.get_outputs() if each.name in self.outputs_used(True)
        ]
        widths = [(each.shape[1:] or [1])[-1] for each in used]
        is_fixed = all(isinstance(width, int) for width in widths)
        return len(self._labels) or (max(sum(widths), 2) if is_fixed else 0)

    def name_labels(self, labels: Sequence[Any]) -> None:
        self.classes_ = self.lenient.classes_ = list(labels)
        self.is_classifier = self._is_named = self.lenient._is_named = True

    def outputs_used(self, classifying: bool) -> list[str]:
        return (self._chances if classifying else []) or self._scores[-1:]

    def predict(self, X: Any) -> Floats:
        if self.is_classifier:
            raise FedBoostError("it is a classifier")
        return np.asarray(self._run(X, self._scores[-1:])[0], float)

    def predict_proba(self, X: Any) -> Floats:
        if self._sure:
            return np.asarray(self._run(X, [self._label])[0] == self._labels, float)
        found = np.hstack(self._run(X, self.outputs_used(True)), dtype=float)
        if self.gives_logits:
            return from_log_odds(found)
        return np.hstack([1 - found, found]) if found.shape[1] == 1 else found

    def remarks(self, classifying: bool, gaps: list[str]) -> Iterator[str]:
        """What a user should know before a run. `gaps` are its columns with missing values."""
        if classifying and self._sure:
            yield "An ONNX model that gives no probabilities counts as sure of its label"
        elif classifying and self.gives_logits:
            yield "An ONNX model whose outputs are not probabilities is taken to give logits"
        elif classifying and not self._chances:
            raise FedBoostError("its outputs are not probabilities; does it lack a softmax?")
        if len(self._scores) > len(used := self.outputs_used(classifying)) and not self._sure:
            yield f"Of an ONNX model's outputs {listing(self._scores)}, {used[0]} is used"
        if gaps:
            yield (
                f"Missing values in {listing(gaps)} go into an ONNX model, which may not treat "
                "them as its original did: exports of scikit-learn's trees do not"
            )

    def _find_chances(self) -> list[str]:
        """The outputs that hold probabilities, judged once, on made-up rows near and far."""
        if self._labels and self._scores == [self._label]:
            return []
        sizes = np.repeat([0.0, 1, 1, 30, 1000], 4)[:, None]
        names = getattr(self, "feature_names_in_", range(getattr(self, "n_features_in_", 1)))
        X = (np.random.default_rng(0).normal(size=(len(sizes), len(names))) * sizes).round()
        if len(self.inputs) > 1 and len(names) == sum(self.widths):  # an embedding has few codes
            X[:, np.repeat(["int" in each.type for each in self.inputs], self.widths)] = 0
        try:
            found = self._run(pd.DataFrame(X, columns=names), self._scores)
            outside = [((each < -1e-4) | (each > 1 + 1e-4)).any() for each in found]
        except Exception:  # it takes only some values; real rows are checked as they come
            outside = [False] * len(self._scores)
        flat = [each.name for each in self._session.get_outputs() if each.shape[1:] in ([], [1])]
        if len(self._scores) == len(self._labels) > 1 and set(self._scores) <= set(flat):
            return [] if any(outside) else self._scores  # an output for each label
        return [name for name, out in zip(self._scores, outside, strict=True) if not out][-1:]

    def _run(self, X: Any, names: list[Any]) -> list[Any]:
        """Those outputs, each of shape (rows, values)."""
        ends, table = np.cumsum([0, *self.widths]), pd.DataFrame(X, copy=False).iloc
        parts = [table[:, a:b] for a, b in pairwise(ends)] if self.inputs[1:] else [X]
        feed = {
            each.name: self._fed(each, part) for each, part in zip(self.inputs, parts, strict=True)
        }
        size = next(iter(self.inputs[0].shape), None)
        size = size if isinstance(size, int) and size > 0 else len(X)
        batches = []
        for start in range(0, len(X), size):  # a batch of fixed size is filled up with the last row
            rows = np.arange(start, start + size).clip(max=len(X) - 1)
            found = self._session.run(names, {name: part[rows] for name, part in feed.items()})
            batches.append([self._table(output).reshape(size, -1) for output in found])
        return [np.vstack(output)[: len(X)] for output in zip(*batches, strict=True)]

    def _fed(self, wanted: Any, part: Any) -> Any:
        values = np.asarray(part)
        if wanted.type == "tensor(string)":
            codes, distinct = pd.factorize(np.asarray(part, object).ravel())
            values = np.array([*map(self._spelled, distinct), ""], object)[codes]
        elif "int" in wanted.type and values.dtype.kind not in "biu":
            values = np.asarray(part, float)
            if (values != values.round()).any():
                raise FedBoostError(f"its input {wanted.name!r} takes only whole numbers")
        shape = [length if isinstance(length, int) else -1 for length in wanted.shape[1:]]
        return np.asarray(values, _TYPES[wanted.type]).reshape(len(part), *shape)

    def _spelled(self, value: object) -> str:
        if isinstance(value, str):
            return value
        return self._spellings.get(key := value_key(value), key)

    def _table(self, output: Any) -> Any:
        if not isinstance(output, list):
            return output
        own = () if self._is_named else self.classes_ or ()
        labels = own if set(own) == set(output[0]) else self._labels or sorted(output[0])
        return np.array([[row[label] for label in labels] for row in output])  # a dictionary a row


def need_onnx() -> Any:
    try:
        import_module("onnxruntime").disable_telemetry_events()
        return import_module("onnx")
    except ImportError:
        raise FedBoostError("ONNX needs the extra: pip install 'fedboost[onnx]'") from None


def session_of(content: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def in_one_piece(content: bytes, folder: Path) -> bytes:
    """With the weights that PyTorch puts in a second file. onnx reads none outside the folder."""
    onnx = need_onnx()
    if not (names := _external(parsed := onnx.load_model_from_string(content))):
        return content
    if lacking := [name for name in names if not (folder / name).is_file()]:
        raise FedBoostError(f"its weights are in {listing(lacking)}; put that file beside it")
    if sum((folder / name).stat().st_size for name in names) > MOST_BYTES:
        raise FedBoostError(f"its weights take over {MOST_BYTES / 1e6:,.0f} MB, which is the limit")
    try:
        onnx.load_external_data_for_model(parsed, str(folder))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise FedBoostError(f"its weights cannot be read: {error}") from None
    if unread := _external(parsed):
        raise FedBoostError(f"it keeps a sparse tensor in {listing(unread)}; save it as one file")
    return bytes(parsed.SerializeToString())


def _external(part: Any) -> set[str]:
    """The files that a model's tensors lie in, however deep in it they are.

    onnx's own search passes over sparse tensors, which the runtime reads all the same.
    """
    if part.DESCRIPTOR.name == "TensorProto":
        return {entry.value for entry in part.external_data if entry.key == "location"}
    files: set[str] = set()
    for field, value in part.ListFields():
        if field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                files |= _external(inner)
    return files


def _labels(graph: Any, gives_label: bool) -> list[Any]:
    """The last list of labels in the graph: earlier ones belong to an ensemble's members."""
    from onnx.numpy_helper import to_array

    stored = {each.name: each for each in graph.initializer if gives_label}
    for node in reversed(graph.node):
        if node.op_type == "ArrayFeatureExtractor" and node.input[0] in stored:
            return list(to_array(stored[node.input[0]]).ravel().tolist())
        for each in node.attribute:
            if each.name.startswith("classlabels_") and (each.ints or each.strings):
                return [*each.ints, *(text.decode() for text in each.strings)]
    return []
