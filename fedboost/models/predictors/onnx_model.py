"""An ONNX file behind scikit-learn's prediction methods."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from itertools import compress, cycle, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fedboost.base.errors import FedBoostError, listing
from fedboost.core.arrays import Floats
from fedboost.data.tensors import row_count, taken
from fedboost.data.values import value_key
from fedboost.models.archive import MOST_BYTES
from fedboost.models.predictors.plain import from_log_odds

_TYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(float16)": np.float16,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(uint8)": np.uint8,
    "tensor(bool)": np.bool_,
    "tensor(string)": object,
}
_SCORES = ("tensor(float", "tensor(double", "seq(map")  # types of output that are not labels


class _Port(NamedTuple):
    """An input or an output. The runtime's own record of one would keep its session alive."""

    name: str
    type: str
    shape: list[Any]

    @classmethod
    def of(cls, argument: Any) -> "_Port":
        return cls(argument.name, argument.type, argument.shape)


class OnnxModel:
    """An ONNX model that scores a table.

    The model has an input for each column, named after it; or wider inputs, which take the columns
    in turn. The metadata keys `features` and `classes`, each a JSON list, name those columns and
    the probabilities'.

    Attributes
    ----------
    classes_ : list or None
        None if the file gives no labels of its own.
    widths : list of int
        How many columns each input takes.
    open_ended : list of str
        Of several inputs, those with no fixed length.
    lenient : OnnxModel
        For made-up rows: the same model, but its encoders let unknown categories pass.
    """

    def __init__(self, content: bytes) -> None:
        self._content = content  # the session keeps these very bytes too
        parsed = self.parse()
        if _external(parsed):  # the runtime would open whatever file it names
            raise FedBoostError("its weights are in another file")
        with self._session() as session:
            self.inputs = [_Port.of(each) for each in session.get_inputs()]
            self._outputs = [_Port.of(each) for each in session.get_outputs()]
        self._ends_squashed = _ends_squashed(parsed.graph)
        metadata = {entry.key: entry.value for entry in parsed.metadata_props}
        attributes = [each for node in parsed.graph.node for each in node.attribute]
        self._read_inputs(metadata)
        self._read_outputs(parsed.graph, metadata)
        self._spellings = _spellings(attributes)

        self.lenient: OnnxModel = self
        self._probability_outputs: list[str]
        if strict := [each for each in attributes if each.name == "zeros" and not each.i]:
            for each in strict:
                each.i = 1
            self.lenient = OnnxModel(parsed.SerializeToString())
            self._probability_outputs = self.lenient._probability_outputs
        else:
            self._probability_outputs = self._find_probability_outputs()
        has_probabilities = bool(self._probability_outputs)
        self._gives_only_label = not has_probabilities and bool(self._labels and self._label_output)
        self.gives_logits = not (has_probabilities or self._label_output or self._labels)

    def parse(self) -> Any:
        """Return the file as a `ModelProto`. It is not kept, since it holds all the weights."""
        return need_onnx().load_model_from_string(self._content)

    @contextmanager
    def _session(self) -> Iterator[Any]:
        yield self._own_session

    @cached_property
    def _own_session(self) -> Any:
        return session_of(self._content)

    @property
    def takes_tensors(self) -> bool:
        """Whether it takes images or token ids, whose shape a table would lose."""
        return any(
            len(each.shape) > 2 or ("int" in each.type and not _is_fixed(each.shape[1:]))
            for each in self.inputs
        )

    def _read_inputs(self, metadata: dict[str, str]) -> None:
        if unusable := {each.type for each in self.inputs} - set(_TYPES):
            raise FedBoostError(f"it takes {unusable.pop()}, which a table cannot give")
        has_several = len(self.inputs) > 1
        shapes = [each.shape[1:] for each in self.inputs]
        self.widths = [math.prod(n for n in shape if isinstance(n, int)) for shape in shapes]
        if has_several and max(self.widths) == 1:
            self.feature_names_in_ = [each.name for each in self.inputs]
        elif "features" in metadata:
            self.feature_names_in_ = json.loads(metadata["features"])
        elif has_several or (shapes[0] and _is_fixed(shapes[0])):
            self.n_features_in_ = sum(self.widths)
        self.open_ended = [
            each.name for each in self.inputs if has_several and not _is_fixed(each.shape[1:])
        ]
        is_text = np.repeat([each.type == "tensor(string)" for each in self.inputs], self.widths)
        names = getattr(self, "feature_names_in_", [self.inputs[0].name])
        self.text_columns = list(compress(names, cycle(is_text)))
        self.takes_only_text = all(is_text)

    def _read_outputs(self, graph: Any, metadata: dict[str, str]) -> None:
        outputs = self._outputs
        self._label_output = None if outputs[0].type.startswith(_SCORES) else outputs[0].name
        scores = [each.name for each in outputs if each.type.startswith(_SCORES)]
        scores = [name for name in scores if not name.endswith("std")]
        self._score_outputs = scores or [outputs[-1].name]
        self._labels = _labels(graph, self._label_output is not None)
        self._is_named = False
        self.is_classifier = bool(self._labels) or "classes" in metadata
        # Most exporters number the labels in their sorted order.
        is_numbered = self._labels == list(range(len(self._labels)))
        self.classes_ = None if is_numbered else self._labels
        if "classes" in metadata:
            self.classes_ = json.loads(metadata["classes"])

    @property
    def keeps_numbers(self) -> bool:
        """Whether it lists its labels, as numbers."""
        return bool(self._labels)

    @property
    def outcomes(self) -> int:
        """How many labels it would score, or 0 if the file does not show that."""
        if self._labels:
            return len(self._labels)
        used = self.outputs_used(classifying=True)
        shapes = [each.shape[1:] for each in self._outputs if each.name in used]
        widths = [shape[-1] if shape else 1 for shape in shapes]
        return max(sum(widths), 2) if _is_fixed(widths) else 0

    def name_labels(self, labels: Sequence[Any]) -> None:
        self.is_classifier = True
        for model in (self, self.lenient):
            model.classes_ = list(labels)
            model._is_named = True

    def outputs_used(self, classifying: bool) -> list[str]:
        """Return the names of the outputs that hold its answer."""
        if classifying and self._probability_outputs:
            return self._probability_outputs
        return self._score_outputs[-1:]

    def predict(self, X: Any) -> Floats:
        if self.is_classifier:
            raise FedBoostError("it is a classifier")
        return np.asarray(self._run(X, self.outputs_used(classifying=False))[0], float)

    def predict_proba(self, X: Any) -> Floats:
        if self._gives_only_label:
            return np.asarray(self._run(X, [self._label_output])[0] == self._labels, float)
        found = np.hstack(self._run(X, self.outputs_used(classifying=True)), dtype=float)
        if self.gives_logits:
            return from_log_odds(found)
        return np.hstack([1 - found, found]) if found.shape[1] == 1 else found

    def remarks(self, classifying: bool, gaps: list[str]) -> Iterator[str]:
        """Yield what a user should know before a run. `gaps` are columns with missing values."""
        if classifying and self._gives_only_label:
            yield "An ONNX model that gives no probabilities counts as sure of its label"
        elif classifying and self.gives_logits:
            yield "An ONNX model whose outputs are not probabilities is taken to give logits"
        elif classifying and not self._probability_outputs:
            raise FedBoostError("its outputs are not probabilities; does it lack a softmax?")
        used = self.outputs_used(classifying)
        if len(self._score_outputs) > len(used) and not self._gives_only_label:
            yield f"Of an ONNX model's outputs {listing(self._score_outputs)}, {used[0]} is used"
        if gaps:
            yield (
                f"Missing values in {listing(gaps)} go into an ONNX model, which may not treat "
                "them as its original did: exports of scikit-learn's trees do not"
            )

    def _find_probability_outputs(self) -> list[str]:
        """Return the outputs that hold probabilities, judged on made-up rows near and far."""
        scores = self._score_outputs
        if self._labels and scores == [self._label_output]:
            return []
        rows = self._made_up_rows()
        try:
            found = self._run(rows, scores)
            outside = [((each < -1e-4) | (each > 1 + 1e-4)).any() for each in found]
        except Exception:  # it takes only some values; real rows are checked as they come
            is_network = self.takes_tensors or any("int" in each.type for each in self.inputs)
            gives_logits = is_network and not self._labels
            outside = [gives_logits and name not in self._ends_squashed for name in scores]
        flat = [each.name for each in self._outputs if each.shape[1:] in ([], [1])]
        has_one_for_each_label = len(scores) == len(self._labels) > 1 and set(scores) <= set(flat)
        if has_one_for_each_label:
            return [] if any(outside) else scores
        return [name for name, out in zip(scores, outside, strict=True) if not out][-1:]

    def _made_up_rows(self) -> pd.DataFrame:
        sizes = np.repeat([0.0, 1, 1, 30, 1000], 4)[:, None]
        names = getattr(self, "feature_names_in_", range(getattr(self, "n_features_in_", 1)))
        X = (np.random.default_rng(0).normal(size=(len(sizes), len(names))) * sizes).round()
        if len(self.inputs) > 1 and len(names) == sum(self.widths):  # an embedding has few codes
            X[:, np.repeat(["int" in each.type for each in self.inputs], self.widths)] = 0
        return pd.DataFrame(X, columns=names)

    def _run(self, X: Any, names: list[Any]) -> list[Any]:
        """Return the outputs of these names, each of shape (rows, values)."""
        feed = self._feed(X)
        count = row_count(feed)
        size = next(iter(self.inputs[0].shape), None)
        size = size if isinstance(size, int) and size > 0 else count
        batches = []
        with self._session() as session:
            for start in range(0, count, size):  # a fixed size is filled up with the last row
                rows = np.arange(start, start + size).clip(max=count - 1)
                found = session.run(names, taken(feed, rows))
                batches.append([self._as_array(output).reshape(size, -1) for output in found])
        return [np.vstack(output)[:count] for output in zip(*batches, strict=True)]

    def _feed(self, X: Any) -> dict[str, Any]:
        """Return what each input is given: an array of its name, or its share of the columns."""
        names = [each.name for each in self.inputs]
        parts = [X]
        if isinstance(X, Mapping):
            if lacking := [name for name in names if name not in X]:
                raise FedBoostError(f"it takes arrays that X lacks: {listing(lacking)}")
            parts = [X[name] for name in names]
        elif len(names) > 1:
            table = pd.DataFrame(X, copy=False)
            ends = np.cumsum([0, *self.widths])
            parts = [table.iloc[:, start:end] for start, end in pairwise(ends)]
        return {
            each.name: self._tensor(each, part)
            for each, part in zip(self.inputs, parts, strict=True)
        }

    def _tensor(self, wanted: Any, part: Any) -> Any:
        """Return some columns in the type and shape of the input `wanted`."""
        values = np.asarray(part)
        if wanted.type == "tensor(string)":
            codes, distinct = pd.factorize(np.asarray(part, object).ravel())
            values = np.array([*map(self._spelled, distinct), ""], object)[codes]
        elif "int" in wanted.type and values.dtype.kind not in "biu":
            values = np.asarray(part, float)
            if (values != values.round()).any():
                raise FedBoostError(f"its input {wanted.name!r} takes only whole numbers")
        if values.ndim > 2 and values.ndim == len(wanted.shape):  # an image is never reshaped
            return np.asarray(values, _TYPES[wanted.type])
        shape = [length if isinstance(length, int) else -1 for length in wanted.shape[1:]]
        return np.asarray(values, _TYPES[wanted.type]).reshape(len(part), *shape)

    def _spelled(self, value: object) -> str:
        if isinstance(value, str):
            return value
        key = value_key(value)
        return self._spellings.get(key, key)

    def _as_array(self, output: Any) -> Any:
        """Return an output as an array. It may have come as a dictionary for each row."""
        if not isinstance(output, list):
            return output
        labels = self._labels or sorted(output[0])
        if self.classes_ and not self._is_named and set(self.classes_) == set(output[0]):
            labels = self.classes_
        return np.array([[row[label] for label in labels] for row in output])


def need_onnx() -> Any:
    """Return the module `onnx`, or raise an error that names the extra to install."""
    try:
        import_module("onnxruntime").disable_telemetry_events()
        return import_module("onnx")
    except ImportError:
        raise FedBoostError("ONNX needs the extra: pip install 'fedboost[onnx]'") from None


def session_of(content: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def in_one_piece(content: bytes, folder: Path) -> bytes:
    """Return a model's bytes with the weights that PyTorch puts in a second file.

    onnx reads no file outside the folder.
    """
    onnx = need_onnx()
    parsed = onnx.load_model_from_string(content)
    names = _external(parsed)
    if not names:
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


def _ends_squashed(graph: Any) -> set[str]:
    """Return the names of the values that come from a softmax or a sigmoid, in whatever shape."""
    found: set[str] = set()
    for node in graph.node:
        only_moves = node.op_type in ("Identity", "Reshape", "Squeeze", "Flatten", "Cast")
        if node.op_type in ("Softmax", "Sigmoid") or (only_moves and node.input[0] in found):
            found.update(node.output)
    return found


def _is_fixed(lengths: Sequence[object]) -> bool:
    return all(isinstance(length, int) for length in lengths)


def _spellings(attributes: Sequence[Any]) -> dict[str, str]:
    """Return how the encoders spell each value: the shortest way, if they have several."""
    listed = [each for each in attributes if each.name in ("cats_strings", "keys_strings")]
    words = {word.decode() for each in listed for word in each.strings}
    longest_first = sorted(words, key=lambda word: (-len(word), word))
    return {value_key(word): word for word in longest_first}


def _external(part: Any) -> set[str]:
    """Return the files that a model's tensors lie in, however deep in it they are.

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
    """Return the graph's last list of labels: earlier ones belong to an ensemble's members."""
    from onnx.numpy_helper import to_array

    stored = {each.name: each for each in graph.initializer if gives_label}
    for node in reversed(graph.node):
        if node.op_type == "ArrayFeatureExtractor" and node.input[0] in stored:
            return list(to_array(stored[node.input[0]]).ravel().tolist())
        for each in node.attribute:
            if each.name.startswith("classlabels_") and (each.ints or each.strings):
                return [*each.ints, *(text.decode() for text in each.strings)]
    return []
