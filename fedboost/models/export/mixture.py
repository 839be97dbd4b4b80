"""Members and their weights as one graph: all sums side by side, and then their mixture."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats
from fedboost.core.families import LABEL_FLOOR, Survival
from fedboost.core.families.survival import LEAST_LOG_HAZARD, MOST_LOG_HAZARD
from fedboost.data.schema import Schema
from fedboost.models.export.graph import TABLE, Graph
from fedboost.models.export.layout import Layout
from fedboost.models.export.summand import Summand
from fedboost.models.export.trees import add_trees
from fedboost.models.outputs import class_places

_NEVER = -1e30  # the log-odds of a label that a summand does not know


def mixed(
    summands: Sequence[Summand], weights: Floats, layout: Layout, times: Sequence[float] = ()
) -> tuple[bytes, Graph]:
    """Return the mixture's file, and the graph that it was made from."""
    graph = Graph(layout)
    schema = layout.schema
    starts = np.cumsum([0, *(len(summand.base) for summand in summands)])
    sums = _sums(graph, summands, starts)
    metadata = {"privacy": schema.privacy} if schema.privacy else {}
    if schema.family.estimator_type == "classifier":
        outputs = _labels(graph, sums, summands, starts, weights)
        metadata["classes"] = json.dumps(schema.labels)
    elif isinstance(family := schema.family, Survival):
        each = (_events(graph, sums, *pair, family) for pair in zip(summands, starts, strict=False))
        outputs = _survival(graph, list(each), weights, family, times)
        metadata["times"] = json.dumps(list(times))
    else:
        outputs = _prediction(graph, sums, summands, weights)
    return graph.model(outputs, metadata).SerializeToString(), graph


def _sums(graph: Graph, summands: Sequence[Summand], starts: Any) -> str:
    """Add all summands' sums side by side. `starts` are where each one's begin."""
    forests = []
    parts = []
    for summand, start in zip(summands, starts[:-1].tolist(), strict=True):
        for forest in summand.forests:
            forests.append((replace(forest, values=forest.values * summand.scale), start))
        if summand.computed:
            placing = np.eye(len(summand.base), starts[-1], start) * summand.scale
            parts.append(graph.add("MatMul", summand.computed(graph), placing))
    if any(len(forest.roots) for forest, _ in forests):
        parts.append(add_trees(graph, forests, int(starts[-1])))
    if not parts:  # constants alone must still give a row for each row
        nothing = np.zeros((len(graph.layout.fields), starts[-1]))
        parts.append(graph.add("MatMul", graph.filled(TABLE), nothing))
    return graph.add("Sum", *parts, np.concatenate([summand.base for summand in summands]))


def _prediction(graph: Graph, sums: str, summands: Sequence[Summand], weights: Floats) -> list[Any]:
    """Add the mixture of predictions, and return its output."""
    schema = graph.layout.schema
    logarithms = np.array([summand.link == "logarithm" for summand in summands])
    if logarithms.any():
        sums = graph.add("Where", logarithms, graph.add("Exp", sums), sums)
    log_odds = np.array([summand.link == "log odds" for summand in summands])
    if log_odds.any():
        odds_against = graph.add("Exp", graph.add("Neg", sums))
        probabilities = graph.add("Div", 1.0, graph.add("Add", odds_against, 1.0))
        sums = graph.add("Where", log_odds, probabilities, sums)
    clipped = graph.add("Clip", sums, float(schema.low), float(schema.high))
    graph.add("MatMul", clipped, weights, out="prediction")
    return [helper.make_tensor_value_info("prediction", TensorProto.DOUBLE, ["rows"])]


def _events(graph: Graph, sums: str, summand: Summand, start: int, family: Survival) -> str:
    """Add one summand's chances of the event, by the end of each of the family's intervals."""
    own = summand.survival
    if own is None:
        raise FedBoostError("it gives no hazards, which are all that an export of survival takes")
    margins = graph.add("Gather", sums, start + np.arange(own.margin_count), axis=1)
    logarithms = graph.add(
        "Add", graph.add("MatMul", margins, own.shapes), np.log(own.table.hazards)
    )
    hazards = graph.add("Exp", graph.add("Clip", logarithms, LEAST_LOG_HAZARD, MOST_LOG_HAZARD))
    curves = graph.add("Exp", graph.add("MatMul", hazards, -np.tri(len(own.table.ends)).T))
    return graph.add(
        "MatMul", graph.add("Sub", 1.0, curves), own.table.interpolation(family.table.ends)
    )


def _survival(
    graph: Graph, events: Sequence[str], weights: Floats, family: Survival, times: Sequence[float]
) -> list[Any]:
    """Add the mixture of the curves at these times, and return its output."""
    shares = (weights * (1 - LABEL_FLOOR)).tolist()
    parts = [graph.add("Mul", each, share) for each, share in zip(events, shares, strict=True)]
    mixture = graph.add("Sum", *parts, weights.sum() * LABEL_FLOOR * (1 - family.uninformed()))
    at_times = graph.add("MatMul", mixture, family.table.interpolation(times))
    graph.add("Sub", 1.0, at_times, out="survival")
    return [helper.make_tensor_value_info("survival", TensorProto.DOUBLE, ["rows", len(times)])]


def _labels(
    graph: Graph, sums: str, summands: Sequence[Summand], starts: Any, weights: Floats
) -> list[Any]:
    """Add the mixture of probabilities and its likeliest label, and return those outputs."""
    schema = graph.layout.schema
    slots = np.array([_slots(summand, schema) for summand in summands])
    sources = slots[:, 0].astype(np.int64) + starts[:-1, None]
    spread = graph.add("Mul", graph.add("Gather", sums, sources, axis=1), slots[:, 1])
    each = graph.add("Add", spread, slots[:, 2])  # (rows, summands, labels)
    log_odds = np.array([[summand.link == "log odds"] for summand in summands])
    each = graph.add("Where", log_odds, graph.add("Softmax", each), each)
    mixture = graph.add("MatMul", weights * (1 - LABEL_FLOOR), each)
    floor = weights.sum() * LABEL_FLOOR / len(schema.labels)
    graph.add("Add", mixture, floor, out="probabilities")
    names = np.array(schema.labels)
    names = names.astype(object) if names.dtype.kind == "U" else names
    likeliest = graph.add("ArgMax", "probabilities", axis=1, keepdims=0)
    graph.add("Gather", names, likeliest, out="label")
    kind = helper.np_dtype_to_tensor_dtype(names.dtype)
    return [
        helper.make_tensor_value_info("label", kind, ["rows"]),
        helper.make_tensor_value_info("probabilities", TensorProto.DOUBLE, ["rows", len(names)]),
    ]


def _slots(summand: Summand, schema: Schema) -> Floats:
    """Return for each label which of the summand's sums it takes, times what, and plus what."""
    count = len(summand.base)
    log_odds = summand.link == "log odds"
    slots = np.zeros((3, len(schema.labels)))
    sources, factors, offsets = slots
    offsets[:] = _NEVER * log_odds
    if count > 1:
        places = class_places(summand.classes, count, schema)
        sources[places] = np.arange(count)
        factors[places] = 1
        offsets[places] = 0
    elif len(schema.labels if summand.classes is None else summand.classes) == 1:
        offsets[class_places(summand.classes, 1, schema)] = 1
    else:
        # The sum is the second label's. The first has log-odds of 0, or the rest of 1.
        first, second = class_places(summand.classes, 2, schema)
        factors[first] = 0 if log_odds else -1
        offsets[first] = 0 if log_odds else 1
        factors[second] = 1
        offsets[second] = 0
    return slots
