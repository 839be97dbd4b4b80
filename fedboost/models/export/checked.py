"""Exporting a mixture, with each predictor and then the whole checked against the product."""

import warnings
from collections.abc import Iterator, Sequence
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
    """An ONNX file, and how it did in its checks."""

    content: bytes  # empty if no predictor can be exported
    left_out: dict[str, str]  # predictors, with the reasons
    difference: float = 0.0  # the largest, from the product without those
    made_up: int = 0  # rows that it was checked on, beside those of the file


def exported(model: Ensemble, sample: Sample, times: Sequence[float] = ()) -> Export:
    """Export the predictors that come out exactly, and share the others' weight among them.

    A model of survival gives its curves at these `times`.
    """
    general = general_probes(sample)
    checker = _Checker(sample, general, sample.read(stacked(general)), times)
    summands = []
    answers = []
    weights = []
    left_out = {}
    for (name, packed), weight in zip(model.pool.items(), model.weights, strict=True):
        answer = partial(outputs, packed.model, packed.header.features)
        with blaming(name):
            answer(sample.inputs)
        try:
            summands.append(_verified(packed, checker, answer))
        except FedBoostError as error:
            left_out[name] = str(error)
        else:
            answers.append(answer)
            weights.append(weight)
    if not summands:
        return Export(b"", left_out)
    shares = np.array(weights) / (sum(weights) if left_out else 1.0)

    def mixed_answer(inputs: Inputs) -> Floats:
        return np.asarray(
            sum(share * each(inputs) for share, each in zip(shares, answers, strict=True))
        )

    return replace(checker.check(summands, shares, mixed_answer), left_out=left_out)


@dataclass(frozen=True)
class _Checker:
    """Runs a graph beside the product, on the file's rows and on made-up ones."""

    sample: Sample
    general: list[Probe]
    inputs: Inputs  # of those, read once
    times: Sequence[float]

    def check(
        self,
        summands: Sequence[Summand],
        weights: Floats,
        answer: Answer,
        more: Sequence[Probe] = (),
    ) -> Export:
        """Return the export of a mixture, or raise if it differs from the product's `answer`."""
        content, graph = mixed(summands, weights, self.sample, self.times)
        session = session_of(content)
        batches = [(self.general, self.inputs)]
        if own := [*more, *split_probes(self.sample, graph.limits, graph.codes)]:
            batches.append((own, self.sample.read(stacked(own))))
        worst = 0.0
        count = 0
        for probes, inputs in batches:
            for probe, expected in _answered(probes, inputs, answer):
                error = self._error(_run(session, graph, probe), expected)
                if not error <= TOLERANCE:  # NaN fails too
                    raise FedBoostError(
                        f"in ONNX its answers differ by up to {error:.2g}, on {probe.what}"
                    )
                worst = max(worst, error)
                count += len(probe)
        return Export(content, {}, worst, count - len(self.sample.inputs))

    def _error(self, found: Floats, expected: Floats) -> float:
        """Return the largest error: absolute for probabilities, and relative for predictions."""
        schema = self.sample.schema
        if schema.life_table:
            expected = schema.life_table.at(expected, self.times)
        errors = np.abs(found - expected)
        if schema.family.in_units:
            errors /= np.maximum(np.abs(expected), NEAR_ZERO * (schema.high - schema.low) + TINY)
        return float(errors.max())


def _answered(
    probes: list[Probe], inputs: Inputs, answer: Answer
) -> Iterator[tuple[Probe, Floats]]:
    """Yield each probe with the product's answers, but for those that the product refuses."""
    places = np.split(np.arange(len(inputs)), np.cumsum([len(probe) for probe in probes])[:-1])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a model's own, about the odd rows
        try:
            whole = answer(inputs)
        except Exception:
            found = [_or_none(answer, inputs.take(rows)) for rows in places]
        else:
            found = [whole[rows] for rows in places]
    for probe, answers in zip(probes, found, strict=True):
        if answers is not None:
            yield probe, answers


def _or_none(answer: Answer, inputs: Inputs) -> Floats | None:
    try:
        return answer(inputs)
    except Exception:  # each library refuses a gap or a new category in a way of its own
        return None


def _run(session: Any, graph: Graph, probe: Probe) -> Floats:
    columns = {graph.input_of(f): probe.rows[f.column.name][:, None] for f in graph.layout.fields}
    found = [
        session.run(None, {name: rows[at : at + _ROWS_AT_ONCE] for name, rows in columns.items()})
        for at in range(0, len(probe), _ROWS_AT_ONCE)
    ]
    return np.concatenate([each[-1] for each in found])


def _verified(packed: Packed, checker: _Checker, answer: Answer) -> Summand:
    """Return the first of a predictor's conversions that passes, or raise the last's problem."""
    sample = checker.sample
    conversions = packed.format.export(packed.model, packed.header, sample, _fields(packed, sample))
    jumps = []
    if packed.format.hides_splits:
        with warnings.catch_warnings(action="ignore"):
            jumps = jump_probes(sample, answer)
    problem = "it cannot be converted"
    for convert in conversions:
        try:
            summand = convert()
            checker.check([summand], np.ones(1), answer, jumps)
            return summand
        except FedBoostError as error:
            problem = str(error)
        except Exception as error:  # converters and the runtime fail in ways of their own
            problem = f"it cannot be converted ({gist(error)})"
    raise FedBoostError(problem)


def _fields(packed: Packed, sample: Sample) -> list[int]:
    """Return the places of the fields that a predictor takes, in its own order."""
    schema = sample.schema
    if packed.header.features is not None:
        return [sample.place(name) for name, _ in packed.header.features]
    if schema.named and hasattr(packed.model, "feature_names_in_"):
        places = column_places(packed.model.feature_names_in_, schema)
        return [sample.place(schema.columns[place].name) for place in places]
    return list(range(len(sample.fields)))
