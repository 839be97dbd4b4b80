"""From the sums over test rows, to the shared model's baseline, curves and important columns."""

from typing import Any

import numpy as np
from scipy.special import entr, expit, logit

from fedboost.core.arrays import Floats
from fedboost.core.families import Numbers
from fedboost.data.schema import Schema
from fedboost.protocol.site.report import (
    AUC_BINS,
    AUC_REACH,
)
from fedboost.protocol.site.tally import Tally
from fedboost.runs.plan import Setup
from fedboost.runs.summary import THRESHOLDS, Baseline, Curves, Diagnosis, Errors

GROUPS = 10
POINTS = 40  # along each label's share of a curve


def diagnosis(tally: Tally, setup: Setup) -> Diagnosis | None:
    """Return the diagnosis of the shared model, unless the tally lacks the sums for one."""
    schema = setup.data
    ensemble = tally.mixtures["ensemble"]
    if not ensemble.sites:
        return None
    family = schema.family
    ranks = ensemble.ranks
    found: dict[str, Any] = {}
    if ranks.size:
        found["baseline"] = _commonest(ranks.sum(axis=1).clip(1e-9), schema)
        if ranks.shape[1] == AUC_BINS and ranks.any(axis=1).all():  # noisy ones are too coarse
            of_event = ranks if schema.event else ranks[::-1, ::-1]
            found["curves"] = _curves(of_event, str(schema.labels[schema.event]))
    elif not tally.spread.size or np.isnan(tally.spread).any():
        return None
    elif isinstance(family, Numbers):
        found["baseline"], found["errors"] = _errors(tally.spread.reshape(3, -1), family)
    else:
        table = tally.spread.reshape(3, -1)
        unlisted = ensemble.size - table[0].sum()
        found["baseline"] = _commonest(np.append(table[0], unlisted), schema)
        shares = (table.T / ensemble.size).tolist()
        found["labels"] = dict(zip(map(str, schema.labels), shares, strict=True))
    if tally.shufflers == ensemble.sites:
        rises = tally.shuffled / ensemble.size
        order = np.argsort(-rises, kind="stable")
        found["importance"] = {schema.columns[at].name: rises[at] for at in order}
    if setup.plan.loss:  # these sums give only the task's usual loss
        found["baseline"].loss = None
    return Diagnosis(weighted=setup.weighted, **found)


def _commonest(sizes: Floats, schema: Schema) -> Baseline:
    shares = sizes.clip(0) / sizes.sum()
    best = int(shares[: len(schema.labels)].argmax())
    return Baseline(loss=entr(shares).sum(), answer=str(schema.labels[best]), accuracy=shares[best])


def _groups(sizes: Floats, count: int) -> Any:
    """Split the bins into runs of about equal rows, none empty, and return where each begins."""
    held = np.flatnonzero(sizes > 0)
    middles = (np.cumsum(sizes[held]) - sizes[held] / 2) / sizes[held].sum()
    return held[np.unique(np.floor(middles * count), return_index=True)[1]]


def _curves(ranks: Floats, label: str) -> Curves:
    edges = np.linspace(-AUC_REACH, AUC_REACH, AUC_BINS + 1)
    flagged = np.cumsum(ranks[:, ::-1], axis=1)[:, ::-1]
    sizes = ranks.sum(axis=0)
    precision = flagged[1] / np.where(flagged.any(axis=0), flagged.sum(axis=0), 1)
    along = {expit(edges[at]).item(): at for each in ranks for at in _groups(each, POINTS)}
    along |= {each: np.abs(edges - logit(each)).argmin() for each in THRESHOLDS}
    thresholds = sorted(along, reverse=True)
    starts = _groups(sizes, GROUPS)
    shares = (flagged / flagged[:, :1])[:, [along[each] for each in thresholds]]
    rows, promised, observed = np.add.reduceat(
        [sizes, sizes * expit((edges[1:] + edges[:-1]) / 2), ranks[1]], starts, axis=1
    )
    return Curves(
        label=label,
        share=ranks[1].sum() / sizes.sum(),
        average_precision=precision @ ranks[1] / ranks[1].sum(),
        thresholds=thresholds,
        recall=shares[1].tolist(),
        false_alarms=shares[0].tolist(),
        promised=(promised / rows).tolist(),
        observed=(observed / rows).tolist(),
    )


def _errors(sums: Floats, family: Numbers) -> tuple[Baseline, Errors]:
    """Return the best constant prediction, and the model's errors by the size of its own."""
    edges = family.prediction_edges
    _, shift, square = sums[:, -1] / sums[0, -1]
    mean = edges[len(edges) // 2] + shift
    loss = family.baseline_loss(mean, variance=max(square - shift**2, 0))
    baseline = Baseline(loss=loss, answer=f"{mean:.4g}")
    table = [*sums[:, :-1], sums[0, :-1] * (edges[1:] + edges[:-1]) / 2]
    rows, *totals = np.add.reduceat(table, _groups(sums[0, :-1], GROUPS), axis=1)
    means, squares, predictions = np.array(totals) / rows
    deviations = np.sqrt((squares - means**2).clip(0))
    return baseline, Errors(
        predictions=predictions.tolist(), means=means.tolist(), deviations=deviations.tolist()
    )
