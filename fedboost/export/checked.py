"""Exporting a mixture, with each predictor and then the whole checked against the product."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fedboost.core.arrays import TINY, Floats
from fedboost.errors import FedBoostError, gist
from fedboost.export.mixture import mixed
from fedboost.export.of_arrays import of_joint, of_plain
from fedboost.export.of_boosters import of_booster
from fedboost.export.of_onnx import of_onnx, of_scikit
from fedboost.export.sample import Sample
from fedboost.export.summand import Summand
from fedboost.predictors.ensemble import Ensemble
from fedboost.predictors.onnx_model import session_of
from fedboost.predictors.outputs import column_places, outputs
from fedboost.predictors.packed import Packed
from fedboost.predictors.pool import blaming

TOLERANCE = 1e-5
NEAR_ZERO = 0.01  # of the target's range: a smaller prediction's error is measured against this
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Export:
    content: bytes  # empty if no predictor can be exported
    left_out: dict[str, str]  # predictors, with the reasons
    difference: float = 0.0  # the largest, from the product without those


def exported(model: Ensemble, sample: Sample) -> Export:
    summands, weights, left_out = [], [], {}
    expected: Any = 0.0
    for (name, packed), weight in zip(model.pool.items(), model.weights, strict=True):
        with blaming(name):
            own = outputs(packed.model, packed.header.features, sample.inputs)
        try:
            summands.append(_verified(packed, sample, own))
        except FedBoostError as error:
            left_out[name] = str(error)
        else:
            weights.append(weight)
            expected += weight * own
    if not summands:
        return Export(b"", left_out)
    total = sum(weights) if left_out else 1.0
    content, difference = _tried(summands, np.array(weights) / total, sample, expected / total)
    return Export(content, left_out, difference)


def _verified(packed: Packed, sample: Sample, expected: Floats) -> Summand:
    problem = "it is a class of your own, which only Python can run"
    for way in _ways(packed, sample):
        try:
            _tried([summand := way()], np.ones(1), sample, expected)
            return summand
        except FedBoostError as error:
            problem = str(error)
        except Exception as error:  # converters and the runtime fail in ways of their own
            problem = f"it cannot be converted ({gist(error)})"
    raise FedBoostError(problem)


def _ways(packed: Packed, sample: Sample) -> Iterator[Callable[[], Summand]]:
    model, header, schema = packed.model, packed.header, sample.schema
    if header.features is not None:
        fields = [sample.place(name) for name, _ in header.features]
    elif schema.named and hasattr(model, "feature_names_in_"):
        places = column_places(model.feature_names_in_, schema)
        fields = [sample.place(schema.columns[place].name) for place in places]
    else:
        fields = list(range(len(sample.fields)))
    classes = getattr(model, "classes_", None)
    if header.format == "joint":
        yield partial(of_joint, model.model, fields, classes)
    elif header.format == "plain":
        yield partial(of_plain, model.model, fields, len(sample.fields), classes)
    elif header.format == "booster":
        yield partial(of_booster, model, sample, fields)
    elif header.format == "onnx":
        yield partial(of_onnx, model, sample, fields)
    elif header.format == "skops":
        yield from of_scikit(model, sample, fields, prepared=header.features is not None)


def _tried(
    summands: Sequence[Summand], weights: Floats, sample: Sample, expected: Floats
) -> tuple[bytes, float]:
    content, names = mixed(summands, weights, sample)
    session, schema, found = session_of(content), sample.schema, []
    for start in range(0, len(expected), _ROWS_AT_ONCE):
        rows = (field.written[start : start + _ROWS_AT_ONCE, None] for field in sample.fields)
        found.append(session.run(None, dict(zip(names, rows, strict=True)))[-1])
    errors = np.abs(np.concatenate(found) - expected)
    if not schema.labels:
        errors /= np.maximum(np.abs(expected), NEAR_ZERO * (schema.high - schema.low) + TINY)
    if not (worst := float(errors.max())) <= TOLERANCE:
        raise FedBoostError(f"in ONNX its answers differ by up to {worst:.2g}")
    return content, worst
