"""From the sums over test rows, to the shared model's baseline, curves and important columns."""

from typing import Any

import numpy as np
from scipy.special import entr, expit, logit

from fedboost.core.arrays import Floats
from fedboost.core.families import Numbers, Survival
from fedboost.core.statistics.ranking import Ranking, life_table
from fedboost.data.schema import Schema
from fedboost.protocol.site.review import LOSS, Review
from fedboost.protocol.site.tally import Tally
from fedboost.runs.diagnosis import (
    THRESHOLDS,
    Baseline,
    Calibration,
    Curves,
    Diagnosis,
    Errors,
    Group,
    Interval,
    RiskGroup,
)
from fedboost.runs.plan import Plan, Setup

GROUPS = 10
ROWS_A_GROUP = 20  # at least, on average, unless that leaves under `FEWEST_GROUPS`
FEWEST_GROUPS = 3
RISK_GROUPS = 4
FEWEST_AT_RISK = 10  # rows, where an observed curve stops
POINTS = 40  # along each label's share of a curve


def diagnosis(tally: Tally, setup: Setup) -> Diagnosis | None:
    """Return the diagnosis of the shared model, unless the tally lacks the sums for one."""
    schema = setup.data
    ensemble = tally.mixtures["ensemble"]
    if not ensemble.sites:
        return None
    family = schema.family
    ranks = ensemble.ranks
    rows = float(ensemble.rows)
    has_sums = tally.spread.size and not np.isnan(tally.spread).any()
    found: dict[str, Any] = {}
    if isinstance(family, Survival):
        found = _of_survival(ranks.reshape(family.ranking.shape), family)
        if has_sums:
            found["risk_groups"] = _risk_groups(tally, family)
    elif ranks.size:
        found["baseline"] = _commonest(ranks.sum(axis=1).clip(1e-9), schema)
    elif not has_sums:
        return None
    elif isinstance(family, Numbers):
        found["baseline"], found["errors"] = _errors(tally.spread.reshape(3, -1), family, rows)
    else:
        found = _of_labels(tally.spread.reshape(3, -1), ensemble.size, schema)
    if family.ranking and ranks.size == family.ranking.size:  # noisy ones are too coarse
        found["curves"] = _curves(ranks.reshape(family.ranking.shape), schema, rows)
    if tally.shufflers == ensemble.sites:
        rises = tally.shuffled / ensemble.size
        order = np.argsort(-rises, kind="stable")
        found["importance"] = {schema.columns[at].name: rises[at] for at in order}
    if setup.plan.loss:  # these sums give only the task's usual loss
        found["baseline"].loss = None
    return Diagnosis(weighted=setup.weighted, **found)


def intervals(review: Review, plan: Plan) -> dict[str, Interval]:
    """Return each of a review's figures with its interval, and those that follow from its loss."""
    found = {key: Interval.of(each) for key, each in review.figures(plan.data.event).items()}
    if plan.divergence:  # the review knows nothing of the entropy that is taken off
        return {}
    ends = found[LOSS].model_dump(exclude_none=True)
    derived = {end: plan.data.family.figures_from_loss(loss) for end, loss in ends.items()}
    for key in () if plan.loss else derived["value"]:
        found[key] = Interval(**{end: each[key] for end, each in derived.items() if key in each})
    return found


def group_of(name: str, review: Review, setup: Setup) -> Group:
    """Return the figures of one domain."""
    schema = setup.data
    figures = intervals(review, setup.plan)
    group = Group(name=name, rows=review.rows, events=review.events(schema.event), figures=figures)
    if schema.family.in_units:
        group.observed, group.predicted = review.levels
    if schema.family.ranking:
        group.curves = _curves(review.table, schema, review.rows)
    return group


def _commonest(sizes: Floats, schema: Schema) -> Baseline:
    shares = sizes.clip(0) / sizes.sum()
    best = int(shares[: len(schema.labels)].argmax())
    return Baseline(loss=entr(shares).sum(), answer=str(schema.labels[best]), accuracy=shares[best])


def _groups(sizes: Floats, count: int) -> Any:
    """Split the bins into runs of about equal rows, none empty, and return where each begins."""
    held = np.flatnonzero(sizes > 0)
    middles = (np.cumsum(sizes[held]) - sizes[held] / 2) / sizes[held].sum()
    return held[np.unique(np.floor(middles * count), return_index=True)[1]]


def _group_count(rows: float) -> int:
    return int(np.clip(rows // ROWS_A_GROUP, FEWEST_GROUPS, GROUPS))


def _curves(table: Floats, schema: Schema, rows: float) -> Curves | None:
    """Return the event's curves, if rows of both outcomes were seen."""
    ranking = schema.family.ranking
    assert ranking is not None
    ranks = ranking.at_landmark(table if schema.event else table[::-1, :, ::-1])
    if ranks is None or not ranks.any(axis=1).all():
        return None
    edges = ranking.edges[:-1]
    flagged = np.cumsum(ranks[:, ::-1], axis=1)[:, ::-1]
    sizes = ranks.sum(axis=0)
    precision = flagged[1] / np.where(flagged.any(axis=0), flagged.sum(axis=0), 1)
    along = {expit(edges[at]).item(): at for each in ranks for at in _groups(each, POINTS)}
    along |= {each: np.abs(edges - logit(each)).argmin() for each in THRESHOLDS}
    thresholds = sorted(along, reverse=True)
    shares = (flagged / flagged[:, :1])[:, [along[each] for each in thresholds]]
    calibration = _calibration(table if schema.event else table[::-1, :, ::-1], ranking, rows)
    return Curves(
        label=str(schema.labels[schema.event]) if schema.labels else "the event",
        share=ranks[1].sum() / sizes.sum(),
        average_precision=precision @ ranks[1] / ranks[1].sum(),
        thresholds=thresholds,
        recall=shares[1].tolist(),
        false_alarms=shares[0].tolist(),
        promised=calibration.predicted,
        observed=calibration.observed,
        rows=calibration.rows,
    )


def _calibration(table: Floats, ranking: Ranking, rows: float) -> Calibration:
    """Group the rows by risk. What was observed in a group comes from its own life table."""
    sizes = table.sum(axis=(0, 1))
    starts = _groups(sizes, _group_count(rows))
    held, promised = np.add.reduceat([sizes, sizes * ranking.risks], starts, axis=1)
    parts = np.split(table, starts, axis=2)[1:]
    observed = [1 - float(life_table(part)[1][ranking.landmark]) for part in parts]
    return Calibration(rows=held.tolist(), predicted=(promised / held).tolist(), observed=observed)


def _of_labels(sums: Floats, size: float, schema: Schema) -> dict[str, Any]:
    table, by_confidence = np.split(sums, [len(schema.labels)], axis=1)
    rows, *totals = by_confidence[:, by_confidence[0] > 0]
    predicted, observed = (np.array(totals) / rows).tolist()
    return {
        "baseline": _commonest(np.append(table[0], size - table[0].sum()), schema),
        "labels": dict(zip(map(str, schema.labels), (table.T / size).tolist(), strict=True)),
        "confidence": Calibration(rows=rows.tolist(), predicted=predicted, observed=observed),
    }


def _of_survival(table: Floats, family: Survival) -> dict[str, Any]:
    """Return the times, and the baseline of one curve for all rows."""
    risk = 1 - float(life_table(table)[1][family.table.landmark])
    return {
        "baseline": Baseline(answer=f"{risk:.3g}", brier=risk * (1 - risk)),
        "times": family.table.ends,
        "landmark": family.table.landmark_time,
    }


def _risk_groups(tally: Tally, family: Survival) -> list[RiskGroup]:
    ensemble = tally.mixtures["ensemble"]
    table = ensemble.ranks.reshape(family.ranking.shape)
    by_bin = tally.spread.reshape(-1, table.shape[2])
    starts = _groups(by_bin[0], min(RISK_GROUPS, _group_count(float(ensemble.rows))))
    sums = np.add.reduceat(by_bin, starts, axis=1).T
    found = []
    for part, (rows, *curve) in zip(np.split(table, starts, axis=2)[1:], sums, strict=True):
        entered, survival = life_table(part)
        is_seen = (
            np.append(entered[1:], part[0, -1].sum())
            >= FEWEST_AT_RISK * ensemble.size / ensemble.rows
        )
        predicted = (np.array(curve) / rows).tolist()
        observed = survival[is_seen].tolist()
        found.append(
            RiskGroup(rows=rows, events=part[1].sum(), predicted=predicted, observed=observed)
        )
    return found


def _errors(sums: Floats, family: Numbers, rows: float) -> tuple[Baseline, Errors]:
    """Return the best constant prediction, and the model's errors by the size of its own."""
    edges = family.prediction_edges
    _, shift, square = sums[:, -1] / sums[0, -1]
    mean = edges[len(edges) // 2] + shift
    loss = family.baseline_loss(mean, variance=max(square - shift**2, 0))
    baseline = Baseline(loss=loss, answer=f"{mean:.4g}")
    table = [*sums[:, :-1], sums[0, :-1] * (edges[1:] + edges[:-1]) / 2]
    sizes, *totals = np.add.reduceat(table, _groups(sums[0, :-1], _group_count(rows)), axis=1)
    means, squares, predictions = np.array(totals) / sizes
    return baseline, Errors(
        predictions=predictions.tolist(),
        means=means.tolist(),
        deviations=np.sqrt((squares - means**2).clip(0)).tolist(),
        rows=sizes.tolist(),
    )
