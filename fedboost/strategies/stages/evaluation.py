"""After the last round: survey the pool on fitting rows, prune, and score on test rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from fedboost.base.config import Running, size_in_bytes
from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats
from fedboost.core.pruning import count_to_keep, ranking
from fedboost.core.sampling import generator
from fedboost.core.simplex import worst_loss
from fedboost.models.pool import Pool
from fedboost.protocol.messages import FRAMING, squeezed
from fedboost.protocol.queries.evaluation import (
    FetchHomeModels,
    HomeModels,
    Measure,
    ScoreTestRows,
    Survey,
    Tested,
)
from fedboost.protocol.query import MixtureQuery
from fedboost.protocol.site.insight import shuffles_for
from fedboost.protocol.site.tallies import TestReport
from fedboost.runs.plan import Setup
from fedboost.strategies.federation.accounts import all_failed
from fedboost.strategies.stages.weighing import Weighing


@dataclass
class Evaluation:
    kept: int  # how many of the heaviest predictors the saved model has
    best: int = 0  # the best single predictor on fitting rows
    fit: dict[str, float] = field(default_factory=dict)
    curve: dict[int, float] = field(default_factory=dict)  # the true objective, by round
    reports: dict[str, TestReport] = field(default_factory=dict)
    holders: list[str] = field(default_factory=list)
    homes: dict[str, HomeModels] = field(default_factory=dict)  # of simulated sites
    summed: dict[str, TestReport] | None = None  # of a secure run: all that a real server sees
    tested: int = 0  # then, how many sites had test rows
    margins: dict[str, float] | None = None  # and the margins of error on their gains
    rows: int | None = None  # under epsilon: the noisy count of all rows
    blur: float | None = None  # the deviation of each count of test rows
    loss_blur: float | None = None  # and of their mean loss
    loss_cap: float | None = None  # the most that a row's loss counted for
    loss_is_bound: bool = False  # whether the loss lay within its noise, and a bound stands for it


def check_budget(weighing: Weighing, running: Running) -> None:
    """Refuse, before round 1, a byte budget that the final evaluation could not keep to."""
    limit, (weighers, testers) = weighing.federation.limit, _panel(weighing, running)
    if limit and weighers and testers:
        setup, numbers = weighing.run.setup, 8 * len(weighing.run.pool)
        domains = max(len(setup.members[name].sizes) for name in weighers)
        survey = 2 * numbers * (domains if setup.plan.by_domain else 1)
        if (needed := FRAMING + 200 + max(survey, len(squeezed(setup.plan)) + numbers)) > limit:
            raise FedBoostError(
                f"the budget of {limit:,} bytes is too small: the final evaluation needs {needed:,}"
            )


def evaluate(weighing: Weighing, running: Running) -> Evaluation:
    federation, run, weights = weighing.federation, weighing.run, weighing.solution().weights
    most = most_kept(run.pool, weights, running.keep)
    weighers, testers = _panel(weighing, running)
    if not weighers or not (testers or running.prune_tolerance is not None):
        return Evaluation(min(most or len(weights), len(weights)))

    try:
        found = surveyed(weighing, running, weighers)
        query = ScoreTestRows(
            weights, found.kept, found.best, shuffles_at(run.setup, testers, running)
        )
        replies = federation.each("evaluation", dict.fromkeys(testers, query))
        if testers and not replies.answers:
            raise all_failed(replies.errors, "in the evaluation")
    except FedBoostError as error:
        raise FedBoostError(f"{error}. --resume --evaluation-clients 0 saves the weights") from None
    found.holders = federation.delivery.holders() if run.setup.plan.remembers else []
    return with_reports(found, weighing, replies.answers)


def shuffles_at(setup: Setup, testers: Iterable[str], running: Running) -> int | None:
    rows = sum(setup.told[name].test_rows for name in testers)
    return shuffles_for(setup.data, rows, running.importance) or None


def surveyed(weighing: Weighing, running: Running, weighers: list[str]) -> Evaluation:
    """All that the fitting rows say, which is only sums."""
    federation, run, weights = weighing.federation, weighing.run, weighing.solution().weights

    def objectives(stage: str, query: MixtureQuery) -> Floats:
        sums = federation.sum(stage, query, weighers).sums
        sums = sums[sums[:, -1] > 0]
        return worst_loss((sums[:, :-2] / sums[:, -1:]).T, weighing.problem.cap or 1.0)

    singles, pruned = np.split(objectives("evaluation", Survey(weights)), 2)
    unit = float(pruned[-1]) if weighing.problem.in_units else 1.0
    most = most_kept(run.pool, weights, running.keep)
    kept = count_to_keep(weights, pruned, unit, running.prune_tolerance, most)
    best, curve = int(singles.argmin()), {}
    fit = {"ensemble": pruned[kept - 1], "unpruned": pruned[-1], "best_single": singles[best]}
    if federation.abilities.simulated:  # the objective along the run, from uniform weights on
        uniform = np.full(len(weights), 1 / len(weights))
        mixtures = {0: uniform, **run.snapshots, len(run.history): weights}
        losses = objectives("measurement", Measure(np.array([*mixtures.values()]), len(mixtures)))
        curve = dict(zip(mixtures, losses.tolist(), strict=True))
        fit["uniform"] = curve.pop(0)
    return Evaluation(kept, best, fit, curve)


def with_reports(found: Evaluation, weighing: Weighing, replies: dict[str, Tested]) -> Evaluation:
    """Add each site's report, and the models that simulated sites made at home."""
    weights, reports = weighing.solution().weights, {n: each.report for n, each in replies.items()}
    housed = [name for name, each in reports.items() if max(each.personal or [0]) >= len(weights)]
    homes = weighing.federation.each("measurement", dict.fromkeys(housed, FetchHomeModels(weights)))
    return replace(found, reports=reports, homes=homes.answers)


def _panel(weighing: Weighing, running: Running) -> tuple[list[str], list[str]]:
    """Who is asked about fitting rows, and who about test rows: a seeded sample, or all."""
    setup, most = weighing.run.setup, running.evaluation_clients
    members = setup.members
    if most and setup.plan.remembers:  # each gets its own weights, too
        present = sorted(members.keys() - weighing.departed)
        return [name for name in present if members[name].sizes], present
    names = list(members)
    shuffled = [names[at] for at in generator(setup.plan.seed, "panel").permutation(len(names))]
    weighers = [name for name in shuffled if members[name].sizes][:most]
    testers = [name for name in shuffled if members[name].test_rows][:most]
    return sorted(weighers), sorted(testers)


def most_kept(pool: Pool, weights: Floats, keep: int | str | None) -> int | None:
    if not isinstance(keep, str):
        return keep
    order = ranking(weights)
    sizes = np.cumsum(np.array(pool.sizes)[order])
    if sizes[0] > size_in_bytes(keep):
        raise FedBoostError(
            f"keep: the heaviest predictor, {pool.names[order[0]]!r}, alone takes "
            f"{sizes[0]:,} bytes; give a larger size and --resume"
        )
    return int(np.count_nonzero(sizes <= size_in_bytes(keep)))
