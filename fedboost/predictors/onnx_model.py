"""An ONNX file behind scikit-learn's prediction methods."""

import json
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from fedboost.core.arrays import Floats
from fedboost.errors import FedBoostError

_TYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(bool)": np.bool_,
    "tensor(string)": object,
}


class OnnxModel:
    """Takes one input of shape (rows, features), or an input a column, named after it.

    The metadata keys `features` and `classes`, each a JSON list, name the columns of a single
    input and of the probabilities. `classes_` is None if the file gives no labels of its own.
    """

    def __init__(self, content: bytes) -> None:
        try:
            import onnx
            import onnxruntime
        except ImportError:
            raise FedBoostError(
                "ONNX models need the extra: pip install 'fedboost[onnx]'"
            ) from None
        onnxruntime.disable_telemetry_events()
        parsed = onnx.load_model_from_string(content)
        if any(tensor.external_data for tensor in parsed.graph.initializer):
            raise FedBoostError("its weights are in another file; export it as a single file")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self._inputs = self._session.get_inputs()
        if unusable := {each.type for each in self._inputs} - set(_TYPES):
            raise FedBoostError(f"it takes {unusable.pop()}, which a table cannot give")

        metadata = {entry.key: entry.value for entry in parsed.metadata_props}
        width = self._inputs[0].shape[1:]
        if len(self._inputs) > 1:
            self.feature_names_in_ = [each.name for each in self._inputs]
        elif "features" in metadata:
            self.feature_names_in_ = json.loads(metadata["features"])
        elif width and all(isinstance(length, int) for length in width):
            self.n_features_in_ = int(np.prod(width))
        text = [each.type == "tensor(string)" for each in self._inputs]
        names = getattr(self, "feature_names_in_", ())
        self.text_columns = [name for name, kept in zip(names, cycle(text)) if kept]

        attributes = [each for node in parsed.graph.node for each in node.attribute]
        listed = [each for each in attributes if each.name.startswith("classlabels_")]
        labels = [[*each.ints, *(text.decode() for text in each.strings)] for each in listed]
        self.is_classifier = bool(labels) or "classes" in metadata
        self.classes_ = labels[0] if labels else None
        if "classes" in metadata:
            self.classes_ = json.loads(metadata["classes"])
        elif labels and labels[0] == list(range(len(labels[0]))):
            self.classes_ = None  # most libraries number the labels in sorted order

    def predict(self, X: Any) -> Floats:
        if self.is_classifier:
            raise FedBoostError("it is a classifier")
        return self._run(X)

    def predict_proba(self, X: Any) -> Floats:
        probabilities = self._run(X)
        if probabilities.shape[1] == 1:
            return np.hstack([1 - probabilities, probabilities])
        return probabilities

    def _run(self, X: Any) -> Floats:
        """The last output, shape (rows, values); a classifier's first one is its label."""
        if self._inputs[0].shape[:1] == [1] and len(X) > 1:  # exported for one row at a time
            return np.vstack([self._run(X[row : row + 1]) for row in range(len(X))])
        parts = [X] if len(self._inputs) == 1 else [X[each.name] for each in self._inputs]
        feed: dict[str, Any] = {}
        for each, part in zip(self._inputs, parts, strict=True):
            if each.type == "tensor(string)":
                part = pd.DataFrame(part).fillna("").astype(str)
            shape = [length if isinstance(length, int) else -1 for length in each.shape[1:]]
            feed[each.name] = np.asarray(part, _TYPES[each.type]).reshape(len(X), *shape)
        output = self._session.run(None, feed)[-1]
        if isinstance(output, list):  # a dictionary a row
            order = self.classes_ if set(self.classes_ or ()) == set(output[0]) else None
            output = [[row[label] for label in order or sorted(row)] for row in output]
        return np.asarray(output, float).reshape(len(X), -1)
