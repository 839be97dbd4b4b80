"""Turning a scikit-learn model into ONNX with skl2onnx, and mending what that gets wrong."""

import copy
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from fedboost.base.errors import FedBoostError
from fedboost.models.export.graph import ML, OPSET
from fedboost.models.inspection import objects_in

MOST_SECONDS = 120  # for a conversion,
SECONDS_A_NODE = 1e-3  # and this much more for each node of a tree
_BEYOND_ALL = 1e30  # in place of an infinite threshold, on which skl2onnx never ends


def converted(model: Any, types: list[Any]) -> bytes:
    """Return a model as an ONNX file whose inputs have these names and types."""
    from skl2onnx import convert_sklearn

    model = copy.deepcopy(model)
    trees = [
        part.tree_ for part, _ in objects_in(model) if "tree_" in getattr(part, "__dict__", ())
    ]
    for tree in trees:
        np.clip(tree.threshold, -_BEYOND_ALL, _BEYOND_ALL, out=tree.threshold)
    seconds = MOST_SECONDS + SECONDS_A_NODE * sum(tree.node_count for tree in trees)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        opsets = {"": OPSET, ML: 3}
        parsed = _within(seconds, lambda: convert_sklearn(model, None, types, target_opset=opsets))
    _route_gaps(parsed, model[-1] if isinstance(model, Pipeline) else model)
    return bytes(parsed.SerializeToString())


def _route_gaps(parsed: Any, last: Any) -> None:
    """Record where a tree, or a forest's trees, send a missing value, which skl2onnx forgets."""
    members = getattr(last, "estimators_", [last])
    nodes = [node for node in parsed.graph.node if node.op_type.startswith("TreeEnsemble")]
    if not (len(nodes) == 1 and all(hasattr(each, "tree_") for each in members)):
        return
    lefts = [each.tree_.missing_go_to_left for each in members]
    listed = {each.name: each.ints for each in nodes[0].attribute}
    places = zip(listed["nodes_treeids"], listed["nodes_nodeids"], strict=True)
    listed["nodes_missing_value_tracks_true"][:] = [int(lefts[tree][at]) for tree, at in places]


def _within(seconds: float, work: Callable[[], Any]) -> Any:
    """Wait that long for a result. Late work cannot be stopped, and ends with the command."""
    result: Future[Any] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    Thread(target=run, daemon=True).start()
    try:
        return result.result(seconds)
    except TimeoutError:
        raise FedBoostError(f"skl2onnx has not converted it in {seconds:,.0f} seconds") from None
