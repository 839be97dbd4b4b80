"""Test figures as sums over all sites: a site's part, and the report that the total gives."""

import math

import numpy as np

from fedboost.core.arrays import Floats, Ints
from fedboost.data.schema import Schema
from fedboost.protocol.site.tallies import (
    AUC_BINS,
    MOST_COLUMNS,
    SITE_RATE,
    Tally,
    TestReport,
    spread_length,
)
from fedboost.protocol.site.verdict import site_result
from fedboost.runs.plan import ALL_SITES, Plan

MIXTURES = "ensemble", "unpruned", "uniform", "best_single", "personal", "alone", SITE_RATE
ELSEWHERE = "(other domains)"
NOISY_BINS, NOISY_REACH = 24, 6  # of the log-odds
MARGINS_LENGTH = 4
CLEAR_LABEL = 2  # deviations of its noise that each label's count must reach, for an AUC


def exact_part(report: TestReport, plan: Plan, grain: int = 0) -> tuple[Ints, Floats]:
    """Counts and reals, each with a row for every mixture. The sums of `insight` end the reals."""
    domains, bins = _domains(plan), 2 * AUC_BINS * (len(plan.data.labels) == 2)
    counts = np.zeros((len(MIXTURES), 4 + len(domains) + bins))
    losses, within = np.zeros((len(MIXTURES), len(domains))), np.zeros((len(MIXTURES), 2))
    places = [domains.index(name) if name in domains else -1 for name in report.domains]
    for at, name in enumerate(MIXTURES):
        if tally := report.tallies.get(name):
            sizes = np.zeros(len(domains))
            np.add.at(sizes, places, report.sizes)
            np.add.at(losses[at], places, np.multiply(report.sizes, tally.losses))
            # A site's rate is one score for all its rows, so its bin would be the site's alone.
            ranks = np.ravel(tally.ranks or ()) * (name != SITE_RATE)
            weights = np.r_[tally.correct or 0, sizes, ranks]
            counts[at] = np.r_[1, report.count, report.observations, np.ldexp(weights, -grain)]
            within[at] = tally.within or 0
    spread = report.spread or np.zeros(spread_length(plan.data))
    shuffled = report.shuffled or np.zeros(_shuffled_length(plan.data))
    reals = np.r_[np.hstack([losses, within]).ravel(), spread, bool(report.shuffled), shuffled]
    return np.rint(counts).astype(np.int64).ravel(), reals


def exact_reports(total: Floats, plan: Plan, grain: int = 0) -> tuple[dict[str, TestReport], int]:
    """A report on each mixture that some site has, and how many sites have test rows."""
    domains, reports = np.array(_domains(plan), object), {}
    lengths = [
        len(MIXTURES) * (len(domains) + 2),
        spread_length(plan.data),
        1,
        _shuffled_length(plan.data),
    ]
    *parts, spread, (shufflers,), shuffled = np.split(
        total, np.cumsum([0, *lengths[:-1]]) + len(total) - sum(lengths)
    )
    counts, losses = (each.reshape(len(MIXTURES), -1) for each in parts)
    for name, (sites, rows, persons, *rest), reals in zip(MIXTURES, counts, losses, strict=True):
        sums, within = np.split(reals, [len(domains)])
        (correct,), sizes, ranks = np.split(np.ldexp(rest, grain), [1, 1 + len(domains)])
        tally = Tally(
            losses=(sums[held := sizes > 0] / sizes[held]).tolist(),
            correct=correct if plan.data.labels else None,
            ranks=ranks.reshape(2, -1).tolist() if len(ranks) else None,
            within=within.tolist() if len(ranks) else None,
        )
        if sites:
            reports[name] = TestReport.model_construct(
                domains=domains[held].tolist(),
                sizes=sizes[held].tolist(),
                tallies={name: tally},
                rows=int(rows),
                persons=int(persons) if persons < rows else None,
                spread=spread.tolist(),
                shuffled=shuffled.tolist() if shufflers == sites else [],
            )
    return reports, int(counts[0, 0])


def margins_part(report: TestReport, unit: float) -> Floats:
    """The site's squared margins of error on its summed gains, and whether it has intervals.

    The gains are the shared model's over the site's own rate, and then the shared and the own
    model's over staying alone. Sites err independently, so these add up. The `unit` keeps a square
    within a sum's range.
    """
    found, size = site_result("", report), sum(report.sizes)
    margins, has_intervals = np.array([report.rate_margin, 0, 0]), False
    if found.shared_gain and found.personal_gain:
        margins[1:] = found.shared_gain.margin * size, found.personal_gain.margin * size
        has_intervals = found.shared_gain.low is not None
    return np.append(np.minimum(margins / unit, 1e15) ** 2, has_intervals)


def rate_margin(total: Floats, unit: float) -> float:
    return unit * math.sqrt(total[0])


def joined_margins(total: Floats, unit: float, size: float) -> dict[str, float]:
    """Of the mean gains over test rows of this `size`. There are none if no site has intervals."""
    _, shared, personal, intervals = total.tolist()
    squares = {"shared": shared, "personal": personal} if intervals else {}
    return {mixture: unit * math.sqrt(square) / size for mixture, square in squares.items()}


def _shuffled_length(schema: Schema) -> int:
    return len(schema.columns) * (len(schema.columns) <= MOST_COLUMNS)


def noisy_vectors(values: Floats, y: Floats, schema: Schema, cap: float) -> Floats:
    """For each test row: 1, its capped loss, whether it was right, and its place among scores."""
    if not schema.labels:
        parts = [np.ones(len(y)), np.minimum((values - y) ** 2 / cap, 1)]
        return np.asarray(np.column_stack(parts) / row_length(schema))
    losses = -np.log(values[np.arange(len(y)), y.astype(int)]) / cap
    parts = [np.ones(len(y)), np.minimum(losses, 1), values.argmax(axis=1) == y]
    if len(schema.labels) == 2:
        edges = np.linspace(-NOISY_REACH, NOISY_REACH, NOISY_BINS + 1)[1:-1]
        places = np.searchsorted(edges, np.log(values[:, 1] / values[:, 0])) + NOISY_BINS * y
        parts.append(np.eye(2 * NOISY_BINS)[places.astype(int)])
    return np.asarray(np.column_stack(parts) / row_length(schema))


def noisy_length(schema: Schema) -> int:
    return {0: 2, 2: 3 + 2 * NOISY_BINS}.get(len(schema.labels), 3)


def noisy_report(total: Floats, schema: Schema, cap: float, noise: float) -> TestReport:
    """`noise` is the deviation of each count. The ranks are left out unless both labels show.

    A count among them may be negative: to raise it would bias the AUC.
    """
    rows, loss, *rest = (total * row_length(schema)).tolist()
    ranks = np.rint(rest[1:]).reshape(2, -1).astype(int)
    both_show = ranks.sum(axis=1).min() > CLEAR_LABEL * noise * math.sqrt(NOISY_BINS)
    tally = Tally.model_construct(
        losses=[max(loss / rows, 0) * cap],
        correct=min(max(rest[0], 0), round(rows)) if rest else None,
        ranks=ranks.tolist() if both_show else None,
    )
    return TestReport.model_construct(
        domains=[ALL_SITES], sizes=[round(rows)], tallies={"ensemble": tally}
    )


def row_length(schema: Schema) -> float:
    return math.sqrt({0: 2, 2: 4}.get(len(schema.labels), 3))


def _domains(plan: Plan) -> list[str]:
    return [*plan.domains, ELSEWHERE if plan.domains else ALL_SITES]
