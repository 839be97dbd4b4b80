"""A user's ONNX file, or a scikit-learn model that skl2onnx can turn into one, set into a graph."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
from onnx import compose, inliner, version_converter
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from fedboost.base.errors import FedBoostError
from fedboost.models.export.converting import converted
from fedboost.models.export.graph import OPSET, Graph
from fedboost.models.export.layout import OTHER, Field, Layout
from fedboost.models.export.of_arrays import prepared_table
from fedboost.models.export.summand import Summand
from fedboost.models.outputs import raw_features
from fedboost.models.predictors.onnx_model import OnnxModel
from fedboost.models.predictors.to_plain import preparation_of

_Feed = Callable[[Graph, OnnxModel], list[str]]  # a table of numbers or text for each input


def of_onnx(model: OnnxModel, layout: Layout, fields: Sequence[int]) -> Summand:
    width = 1
    if layout.schema.family.estimator_type == "classifier":
        width = model.predict_proba(raw_features(model, layout.inputs)[:1]).shape[1]
    return _summand(model, partial(_columns, fields), model.classes_, width)


def of_scikit(
    model: Any, layout: Layout, fields: Sequence[int], prepared: bool
) -> list[Callable[[], Summand]]:
    """Return conversions to try. Not every converter has double precision, and single may not do.

    A `prepared` model is one that a site fitted behind the built-in preprocessing.
    """
    precisions = ("Double", "Float")
    return [partial(_converted, model, layout, fields, prepared, each) for each in precisions]


def _converted(
    model: Any, layout: Layout, fields: Sequence[int], prepared: bool, precision: str
) -> Summand:
    from skl2onnx.common import data_types

    numbers = getattr(data_types, f"{precision}TensorType")
    feed = partial(_columns, fields)
    types = [("X", numbers([None, len(fields)]))]
    first = model[0] if isinstance(model, Pipeline) else model
    if prepared and isinstance(model, Pipeline):
        preparation = preparation_of(first)
        model = model[-1]
        types = [("X", numbers([None, len(preparation)]))]
        feed = partial(_terms, preparation, fields)
    elif isinstance(first, ColumnTransformer) and hasattr(model, "feature_names_in_"):
        types = []
        for name, at in zip(model.feature_names_in_, fields, strict=True):
            kind = data_types.StringTensorType if layout.fields[at].is_category else numbers
            types.append((name, kind([None, 1])))
    classes = getattr(model, "classes_", None)
    if classes is not None and not hasattr(model, "predict_proba"):
        raise FedBoostError("it gives no probabilities")
    width = 1 if classes is None else len(classes)
    return _summand(OnnxModel(converted(model, types)), feed, classes, width)


def _summand(model: OnnxModel, feed: _Feed, classes: Any, width: int) -> Summand:
    logits = width > 1 and model.gives_logits
    sums = 1 if width == 2 else width
    computed = partial(_embedded, model.lenient, feed, width)
    return Summand(np.zeros(sums), "log odds" if logits else "direct", classes, computed=computed)


def _terms(preparation: Any, fields: Sequence[int], graph: Graph, model: OnnxModel) -> list[str]:
    return [prepared_table(preparation, fields, graph)]


def _columns(fields: Sequence[int], graph: Graph, model: OnnxModel) -> list[str]:
    ends = np.cumsum([0, *model.widths]) if model.widths[1:] else [0, len(fields)]
    tables = []
    for wanted, (start, end) in zip(model.inputs, pairwise(ends), strict=True):
        if wanted.type == "tensor(string)":
            texts = [_text(graph, graph.layout.fields[at]) for at in fields[start:end]]
            tables.append(graph.add("Concat", *texts, axis=1))
        else:
            tables.append(graph.columns(fields[start:end]))
    return tables


def _text(graph: Graph, field: Field) -> str:
    """Add a field's text as the product reads it: with `--map` applied, and empty if missing."""
    if not field.is_category:
        raise FedBoostError(f"it takes the numbers of {field.column.name!r} as text")
    changed = {text: value for text, value in field.read_as.items() if value != text}
    places = graph.looked_up(field, {text: at for at, text in enumerate(changed)})
    same = graph.add("Equal", places, OTHER)
    new = graph.add(
        "Gather", np.array(list(changed.values()), object), graph.add("Where", same, 0, places)
    )
    return graph.add("Where", same, graph.input_of(field), new)


def _embedded(model: OnnxModel, feed: _Feed, width: int, graph: Graph) -> str:
    """Copy a model's nodes into the graph, and return its sums."""
    parsed = inliner.inline_local_functions(model.parse())
    tables = feed(graph, model)
    opset = max((each.version for each in parsed.opset_import if not each.domain), default=OPSET)
    if opset < OPSET:
        with suppress(RuntimeError):  # most operators have not changed, and the result is checked
            parsed = version_converter.convert_version(parsed, OPSET)
    graph.opset = max(graph.opset, opset)
    prefix = f"{graph.name()}/"
    inner = compose.add_prefix(parsed, prefix).graph

    kinds = {each.name: each.type.tensor_type.elem_type for each in inner.input}
    for wanted, table in zip(model.inputs, tables, strict=True):
        shape = [-1, *(length if isinstance(length, int) else -1 for length in wanted.shape[1:])]
        shape[0] = 0 if shape[1:] else -1  # 0 keeps the number of rows
        shaped = graph.add("Reshape", table, shape)
        name = prefix + wanted.name
        if kinds[name] == onnx.TensorProto.STRING:
            graph.add("Identity", shaped, out=name)
        else:
            graph.add("Cast", shaped, to=kinds[name], out=name)

    # A ZipMap makes a dictionary for each row. Its input is used in its place.
    unzipped = {each.output[0]: each.input[0] for each in inner.node if each.op_type == "ZipMap"}
    for node in inner.node:
        if node.op_type == "Identity" and node.input[0] in unzipped:
            unzipped[node.output[0]] = unzipped[node.input[0]]
    graph.nodes += [each for each in inner.node if each.output[0] not in unzipped]
    graph.constants += inner.initializer

    names = [prefix + name for name in model.outputs_used(width > 1)]
    parts = [graph.add("Flatten", graph.doubles(unzipped.get(each, each))) for each in names]
    found = graph.add("Concat", *parts, axis=1)
    if width != 2:
        return found
    # Of two labels, it may score both or only the second.
    second = graph.add("Gather", found, [-1], axis=1)
    if not model.gives_logits:
        return second
    others = graph.add("Sub", graph.add("ReduceSum", found, [1]), second)
    return graph.add("Sub", second, others)
