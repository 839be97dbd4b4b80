"""Test figures as sums over all sites: a site's part, and the report that the total gives."""

import math

import numpy as np

from fedboost.core.arrays import Floats, Ints
from fedboost.data.schema import Schema
from fedboost.plan import ALL_SITES, Plan
from fedboost.site.tallies import AUC_BINS, MOST_COLUMNS, Tally, TestReport, spread_length
from fedboost.site.verdict import site_result

MIXTURES = "ensemble", "unpruned", "uniform", "best_single", "personal", "alone"
ELSEWHERE = "(other domains)"
NOISY_BINS, NOISY_REACH = 24, 6  # of the log-odds
MARGINS_LENGTH = 3
CLEAR_LABEL = 2  # deviations of its noise that each label's count must reach, for an AUC


def exact_part(report: TestReport, plan: Plan, grain: int = 0) -> tuple[Ints, Floats]:
    """Counts and reals, each with a row for every mixture. The sums of `insight` end the reals."""
    domains, bins = _domains(plan), 2 * AUC_BINS * (len(plan.data.labels) == 2)
    counts = np.zeros((len(MIXTURES), 3 + len(domains) + bins))
    losses = np.zeros((len(MIXTURES), len(domains)))
    places = [domains.index(name) if name in domains else -1 for name in report.domains]
    for at, name in enumerate(MIXTURES):
        if tally := report.tallies.get(name):
            sizes = np.zeros(len(domains))
            np.add.at(sizes, places, report.sizes)
            np.add.at(losses[at], places, np.multiply(report.sizes, tally.losses))
            weights = np.r_[tally.correct or 0, sizes, np.ravel(tally.ranks or ())]
            counts[at] = np.r_[1, report.count, np.ldexp(weights, -grain)]
    spread = report.spread or np.zeros(spread_length(plan.data))
    shuffled = report.shuffled or np.zeros(_shuffled_length(plan.data))
    reals = np.r_[losses.ravel(), spread, bool(report.shuffled), shuffled]
    return np.rint(counts).astype(np.int64).ravel(), reals


def exact_reports(total: Floats, plan: Plan, grain: int = 0) -> tuple[dict[str, TestReport], int]:
    """A report on each mixture that some site has, and how many sites have test rows."""
    domains, reports = np.array(_domains(plan), object), {}
    lengths = [
        len(MIXTURES) * len(domains),
        spread_length(plan.data),
        1,
        _shuffled_length(plan.data),
    ]
    *parts, spread, (shufflers,), shuffled = np.split(
        total, np.cumsum([0, *lengths[:-1]]) + len(total) - sum(lengths)
    )
    counts, losses = (each.reshape(len(MIXTURES), -1) for each in parts)
    for name, (sites, rows, *rest), sums in zip(MIXTURES, counts, losses, strict=True):
        (correct,), sizes, ranks = np.split(np.ldexp(rest, grain), [1, 1 + len(domains)])
        tally = Tally(
            losses=(sums[held := sizes > 0] / sizes[held]).tolist(),
            correct=correct if plan.data.labels else None,
            ranks=ranks.reshape(2, -1).tolist() if len(ranks) else None,
        )
        if sites:
            reports[name] = TestReport.model_construct(
                domains=domains[held].tolist(),
                sizes=sizes[held].tolist(),
                tallies={name: tally},
                rows=int(rows),
                spread=spread.tolist(),
                shuffled=shuffled.tolist() if shufflers == sites else [],
            )
    return reports, int(counts[0, 0])


def margins_part(report: TestReport, unit: float) -> Floats:
    """The site's squared margins of error on its two summed gains, and whether it has intervals.

    Sites err independently, so these add up. The `unit` keeps a square within a sum's range.
    """
    found = site_result("", report)
    if found.shared_gain is None or found.personal_gain is None:
        return np.zeros(MARGINS_LENGTH)
    margins = np.array([found.shared_gain.margin, found.personal_gain.margin]) * sum(report.sizes)
    return np.r_[np.minimum(margins / unit, 1e15) ** 2, found.shared_gain.low is not None]


def joined_margins(total: Floats, unit: float, size: float) -> dict[str, float]:
    """Of the mean gains over test rows of this `size`. There are none if no site has intervals."""
    shared, personal, intervals = total.tolist()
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
