"""Exporting a mixture, with each predictor and then the whole checked against the product."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError, gist
from fedboost.core.arrays import TINY, Floats
from fedboost.data.inputs import Inputs
from fedboost.models.ensemble import Ensemble
from fedboost.models.export.graph import Graph
from fedboost.models.export.mixture import mixed
from fedboost.models.export.of_arrays import of_joint, of_plain
from fedboost.models.export.of_boosters import of_booster
from fedboost.models.export.of_onnx import of_onnx, of_scikit
from fedboost.models.export.probes import (
    Answer,
    Probe,
    general_probes,
    jump_probes,
    split_probes,
    stacked,
)
from fedboost.models.export.sample import Sample
from fedboost.models.export.summand import Summand
from fedboost.models.outputs import column_places, outputs
from fedboost.models.packed import Packed
from fedboost.models.pool import blaming
from fedboost.models.predictors.onnx_model import session_of

TOLERANCE = 1e-5
NEAR_ZERO = 0.01  # of the target's range: a smaller prediction's error is measured against this
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Export:
    content: bytes  # empty if no predictor can be exported
    left_out: dict[str, str]  # predictors, with the reasons
    difference: float = 0.0  # the largest, from the product without those
    made_up: int = 0  # rows that it was checked on, beside those of the file


def exported(model: Ensemble, sample: Sample) -> Export:
    general = general_probes(sample)
    proof = _Proof(sample, general, sample.read(stacked(general)))
    summands, answers, weights, left_out = [], [], [], {}
    for (name, packed), weight in zip(model.pool.items(), model.weights, strict=True):
        answer = partial(outputs, packed.model, packed.header.features)
        with blaming(name):
            answer(sample.inputs)
        try:
            summands.append(_verified(packed, proof, answer))
        except FedBoostError as error:
            left_out[name] = str(error)
        else:
            answers.append(answer)
            weights.append(weight)
    if not summands:
        return Export(b"", left_out)
    shares = np.array(weights) / (sum(weights) if left_out else 1.0)

    def together(inputs: Inputs) -> Floats:
        return np.asarray(
            sum(share * each(inputs) for share, each in zip(shares, answers, strict=True))
        )

    return replace(proof.of(summands, shares, together), left_out=left_out)


@dataclass(frozen=True)
class _Proof:
    """Runs a graph beside the product, on the file's rows and on made-up ones."""

    sample: Sample
    general: list[Probe]
    inputs: Inputs  # of those, read once

    def of(
        self,
        summands: Sequence[Summand],
        weights: Floats,
        answer: Answer,
        more: Sequence[Probe] = (),
    ) -> Export:
        content, graph = mixed(summands, weights, self.sample)
        session, schema = session_of(content), self.sample.schema
        worst, count = 0.0, 0
        batches = [(self.general, self.inputs)]
        if own := [*more, *split_probes(self.sample, graph.limits, graph.codes)]:
            batches.append((own, self.sample.read(stacked(own))))
        for probe, expected in (pair for batch in batches for pair in _answered(*batch, answer)):
            errors = np.abs(_run(session, graph, probe) - expected)
            if not schema.labels:
                errors /= np.maximum(
                    np.abs(expected), NEAR_ZERO * (schema.high - schema.low) + TINY
                )
            if not (error := float(errors.max())) <= TOLERANCE:
                raise FedBoostError(
                    f"in ONNX its answers differ by up to {error:.2g}, on {probe.what}"
                )
            worst, count = max(worst, error), count + len(probe)
        return Export(content, {}, worst, count - len(self.sample.inputs))


def _answered(
    probes: list[Probe], inputs: Inputs, answer: Answer
) -> Iterator[tuple[Probe, Floats]]:
    """Each probe with the product's answers, but for those that the product refuses."""
    places = np.split(np.arange(len(inputs)), np.cumsum([len(probe) for probe in probes])[:-1])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a model's own, about the odd rows
        try:
            whole = answer(inputs)
        except Exception:
            found = [_or_none(answer, inputs.take(rows)) for rows in places]
        else:
            found = [whole[rows] for rows in places]
    yield from (
        (probe, each) for probe, each in zip(probes, found, strict=True) if each is not None
    )


def _or_none(answer: Answer, inputs: Inputs) -> Floats | None:
    try:
        return answer(inputs)
    except Exception:  # each library refuses a gap or a new category in a way of its own
        return None


def _run(session: Any, graph: Graph, probe: Probe) -> Floats:
    columns = {graph.input_of(f): probe.rows[f.column.name][:, None] for f in graph.sample.fields}
    found = [
        session.run(None, {name: rows[at : at + _ROWS_AT_ONCE] for name, rows in columns.items()})
        for at in range(0, len(probe), _ROWS_AT_ONCE)
    ]
    return np.concatenate([each[-1] for each in found])


def _verified(packed: Packed, proof: _Proof, answer: Answer) -> Summand:
    problem = "it is a class of your own, which only Python can run"
    is_opaque = packed.header.format in ("onnx", "skops")
    with warnings.catch_warnings(action="ignore"):
        jumps = jump_probes(proof.sample, answer) if is_opaque else []
    for way in _ways(packed, proof.sample):
        try:
            proof.of([summand := way()], np.ones(1), answer, jumps)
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
        yield partial(of_plain, model.model, fields, classes)
    elif header.format == "booster":
        yield partial(of_booster, model, sample, fields)
    elif header.format == "onnx":
        yield partial(of_onnx, model, sample, fields)
    elif header.format == "skops":
        yield from of_scikit(model, sample, fields, prepared=header.features is not None)
