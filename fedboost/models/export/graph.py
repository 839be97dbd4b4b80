"""An ONNX graph in the making, which starts with one table of all the columns as numbers."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from fedboost.models.export.layout import MISSING, OTHER, Field, Layout

OPSET = 18
ML = "ai.onnx.ml"  # the domain of trees and of label encoders
ML_OPSET = 3
TABLE = "fedboost/table"  # (rows, fields), in double precision
_TAKES = {
    "number": "A number, or NaN if it is missing.",
    "date": "Days since 1970-01-01 UTC, or NaN if it is missing.",
    "category": "A category, or an empty string if it is missing.",
}


class Graph:
    """Nodes and constants so far. Each method that adds nodes returns its output's name."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.opset = OPSET
        self.count = 0  # of the names given out
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.told_apart: set[float] = {MISSING}  # hashes: no other category's name is written
        self.limits: dict[int, list[float]] = defaultdict(list)  # by field: where its trees split,
        self.codes: dict[int, list[float]] = defaultdict(list)  # or which codes they tell apart

    def name(self) -> str:
        self.count += 1
        return f"fedboost/{self.count}"

    def add(self, operator: str, *inputs: Any, out: str = "", **attributes: Any) -> str:
        """Add a node, and name its output. An input that is no name is a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        out = out or self.name()
        self.nodes.append(helper.make_node(operator, names, [out], **attributes))
        return out

    def columns(self, places: Iterable[int]) -> str:
        """Take some fields from the table."""
        return self.add("Gather", TABLE, np.array(list(places), np.int64), axis=1)

    def filled(self, numbers: str, fills: Any = 0.0) -> str:
        """Replace the missing numbers."""
        return self.add("Where", self.add("IsNaN", numbers), fills, numbers)

    def doubles(self, values: str) -> str:
        return self.add("Cast", values, to=TensorProto.DOUBLE)

    def input_of(self, field: Field) -> str:
        """Return the name of a field's input. ONNX lets no input have an output's."""
        name = field.column.name
        return f"{name}_" if name in ("label", "probabilities", "prediction", "survival") else name

    def looked_up(self, field: Field, table: Mapping[str, int]) -> str:
        """Look a field's text up in a table. What is not there becomes `OTHER`."""
        keys = sorted(table)
        values = [table[key] for key in keys]
        entries: Any = {"keys_strings": keys, "values_int64s": values, "default_int64": OTHER}
        return self.add("LabelEncoder", self.input_of(field), domain=ML, **entries)

    def model(self, outputs: list[Any], metadata: dict[str, str]) -> ModelProto:
        """Finish the graph. The nodes that read the inputs come first, but are made last.

        Only now is it known which categories the predictors tell apart.
        """
        later = self.nodes
        self.nodes = []
        self._read_table()
        inputs = [
            helper.make_tensor_value_info(
                self.input_of(field),
                TensorProto.STRING if field.is_category else TensorProto.DOUBLE,
                ["rows", 1],
                _TAKES[field.column.kind],
            )
            for field in self.layout.fields
        ]
        graph = helper.make_graph(self.nodes + later, "fedboost", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(ML, ML_OPSET)]
        model = helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="fedboost")
        helper.set_model_props(model, metadata)
        return model

    def _read_table(self) -> None:
        """Add the nodes that gather the inputs into `TABLE`."""
        fields = self.layout.fields
        places = [at for at, each in enumerate(fields) if not each.is_category]
        parts = []
        hashes = []
        if places:
            numbers = self.add("Concat", *(self.input_of(fields[at]) for at in places), axis=1)
            parts.append(self._as_read(numbers, [fields[at] for at in places]))
        for at, field in enumerate(fields):
            if field.is_category:
                table = {
                    text: code for text, code in field.spellings.items() if code in self.told_apart
                }
                hashes.append(self.looked_up(field, table))
                places.append(at)
        if hashes:
            parts.append(self.doubles(self.add("Concat", *hashes, axis=1)))
        joined = self.add("Concat", *parts, axis=1)
        self.add("Gather", joined, np.argsort(places), axis=1, out=TABLE)

    def _as_read(self, numbers: str, fields: list[Field]) -> str:
        """Apply each field's replacements, and any range that a schema declared."""
        read = self.add("Where", self.add("IsInf", numbers), np.nan, numbers)
        lows, highs = np.array([each.column.range or (-np.inf, np.inf) for each in fields]).T
        if np.isfinite(lows).any():
            read = self.add("Where", self.add("Less", read, lows), lows, read)
            read = self.add("Where", self.add("Greater", read, highs), highs, read)
        replacements = (each.replaced.items() for each in fields)
        for pairs in zip_longest(*replacements, fillvalue=(np.nan, np.nan)):
            olds, news = np.array(pairs).T
            read = self.add("Where", self.add("Equal", numbers, olds), news, read)
        return read

    def _constant(self, values: Any) -> str:
        name = self.name()
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name
