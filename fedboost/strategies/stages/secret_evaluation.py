"""After the last round of a secure run: test figures as one sum. Each site keeps its verdict."""

import math

import numpy as np

from fedboost.base.config import Running
from fedboost.core.pruning import heaviest
from fedboost.protocol.privacy.budget import Budget
from fedboost.protocol.queries.secret import CountTestRows, ShowVerdict, SumTestRows, TuneAtHome
from fedboost.protocol.site import summed_tests
from fedboost.protocol.site.tallies import SITE_RATE
from fedboost.strategies.federation.secure import secured
from fedboost.strategies.stages.balancing import mean_weight
from fedboost.strategies.stages.evaluation import (
    Evaluation,
    most_kept,
    shuffles_at,
    surveyed,
    with_reports,
)
from fedboost.strategies.stages.joining import ADDITIVE
from fedboost.strategies.stages.weighing import Weighing

WEIGHT_BITS = 28  # after the point, for a row of mean weight
CLEAR = 20  # deviations of its noise that the count of test rows must reach, for any figure
CLEAR_LOSS = 2  # deviations: a loss below that many is given as a bound, that many higher
MOST_LOG_LOSS, MOST_SPREADS = 4.0, 4


def evaluate_in_secret(weighing: Weighing, running: Running) -> Evaluation:
    federation, run = secured(weighing.federation), weighing.run
    weights = weighing.solution().weights
    kept = min(most_kept(run.pool, weights, running.keep) or len(weights), len(weights))
    found = Evaluation(kept, int(weights.argmax()), summed={})
    if not running.evaluation_clients:
        return found
    if run.setup.plan.terms:
        _count_with_noise(weighing, found)
        if not federation.abilities.simulated:
            federation.everyone("evaluation", TuneAtHome(weights, kept))
    else:
        found = surveyed(weighing, running, federation.sites)
        _sum_exactly(weighing, running, found)
    if not federation.abilities.simulated:
        return found
    shown = dict.fromkeys(federation.sites, ShowVerdict(weights, found.kept, found.best))
    return with_reports(found, weighing, federation.each("measurement", shown).answers)


def _sum_exactly(weighing: Weighing, running: Running, found: Evaluation) -> None:
    federation, setup = secured(weighing.federation), weighing.run.setup
    weight = mean_weight(setup, federation.sites)
    grain = 0 if weight is None else math.floor(math.log2(weight)) - WEIGHT_BITS
    unit = (abs(found.fit["ensemble"]) or 1.0) * (weight or 1.0)
    mixture = weighing.solution().weights, found.kept, found.best
    query = SumTestRows(*mixture, np.array([unit]), shuffles_at(setup, setup.told, running), grain)
    total = federation.sum("evaluation", query).sums[0]
    figures, squares = np.split(total, [-summed_tests.MARGINS_LENGTH])
    found.summed, found.tested = summed_tests.exact_reports(figures, setup.plan, grain)
    if rate := found.summed.get(SITE_RATE):
        margin = summed_tests.rate_margin(squares, unit)
        found.summed[SITE_RATE] = rate.model_copy(update={"rate_margin": margin})
    if alone := found.summed.get("alone"):
        found.margins = summed_tests.joined_margins(squares, unit, sum(alone.sizes))


def _count_with_noise(weighing: Weighing, found: Evaluation) -> None:
    federation, schema = secured(weighing.federation), weighing.run.setup.data
    budget = Budget.of(weighing.settings, len(federation.sites), weighs=True)
    cap = _loss_cap(weighing)
    mixture = heaviest(weighing.solution().weights, found.kept)
    query = CountTestRows(budget.noise("test"), mixture, np.array([cap]))
    total = federation.sum("evaluation", query).sums[0]
    found.rows = max(round(total[0] + total[1] * summed_tests.row_length(schema)), 0)
    found.blur = budget.deviation("test") * summed_tests.row_length(schema)
    if total[1] <= CLEAR * budget.deviation("test"):
        return
    report = summed_tests.noisy_report(total[1:], schema, cap, found.blur)
    found.summed, found.tested = {"ensemble": report}, len(federation.sites)
    found.loss_cap, found.loss_blur = cap, cap * budget.deviation("test") / total[1]
    losses = report.tallies["ensemble"].losses
    if losses[0] < CLEAR_LOSS * found.loss_blur:
        losses[0] += CLEAR_LOSS * found.loss_blur
        found.loss_is_bound = True


def _loss_cap(weighing: Weighing) -> float:
    """The most that a row's loss counts for. The noise grows with it."""
    schema, pool = weighing.run.setup.data, dict(weighing.run.pool.items())
    if schema.labels:
        return MOST_LOG_LOSS
    error = (schema.high - schema.low) / 4
    if ADDITIVE in pool:  # its survey has found the target's spread, which may be far smaller
        error = min(error, MOST_SPREADS * pool[ADDITIVE].model.model.target.spread)
    return float(error**2)
