"""Getting the tally of the test rows, in the way that each protection allows."""

import math
from collections.abc import Iterable

import numpy as np

from fedboost.base.config import Running
from fedboost.base.errors import FedBoostError
from fedboost.core.families import as_supervised
from fedboost.core.pruning import heaviest
from fedboost.protocol.privacy.budget import Budget
from fedboost.protocol.queries.evaluation import (
    FetchHomeModels,
    ScoreTestRows,
    ShowVerdict,
    SumTestRows,
    Tested,
)
from fedboost.protocol.queries.hidden import ScoreClient
from fedboost.protocol.queries.private import CountTestRows, TuneAtHome
from fedboost.protocol.site.insight import shuffles_for
from fedboost.protocol.site.noisy_tally import noisy_tally, row_norm, tally_of_one
from fedboost.protocol.site.tally import Tally
from fedboost.runs.plan import Setup
from fedboost.strategies.federation.central import CentralAggregator
from fedboost.strategies.stages.effects import effects
from fedboost.strategies.stages.evaluation import (
    Evaluation,
    Noise,
    panel,
    pruned_on_fitting_rows,
    pruned_unseen,
)
from fedboost.strategies.stages.joining import ADDITIVE
from fedboost.strategies.stages.weighing import Weighing

WEIGHT_BITS = 28  # after the point, for a row of mean weight
CLEAR_ROWS = 20  # deviations of its noise that the count of test rows must reach, for any figure
CLEAR_LOSS = 2  # deviations: a loss below that many is given as a bound, that many higher


def evaluate_by_site(weighing: Weighing, running: Running) -> Evaluation:
    """Ask each site for its own report, which holds its verdict, and add the reports up."""
    federation = weighing.federation
    setup = weighing.run.setup
    found = pruned_unseen(weighing, running)
    weighers, testers = panel(weighing, running)
    if not weighers or not (testers or running.prune_tolerance is not None):
        return found

    try:
        found = pruned_on_fitting_rows(weighing, running, weighers)
        shuffles = _shuffles(setup, testers, running)
        weights = weighing.solution().weights
        query = ScoreTestRows(
            weights, found.kept, found.best, shuffles, np.array([found.loss_unit])
        )
        answers = federation.ask_all("evaluation", query, testers) if testers else {}
    except FedBoostError as error:
        raise FedBoostError(f"{error}. --resume --evaluation-clients 0 saves the weights") from None
    if setup.plan.remembers:
        found.holders = federation.delivery.holders()
    _keep_reports(weighing, found, answers)
    found.tally = Tally.of_reports(list(found.reports.values()), setup.data)
    found.effects = effects(weighing, found, list(answers), running)
    return found


def evaluate_masked(weighing: Weighing, running: Running) -> Evaluation:
    """Ask for the masked sum of the sites' tallies. Each site keeps its verdict."""
    if not running.evaluation_clients:
        return pruned_unseen(weighing, running)
    setup = weighing.run.setup
    sites = list(setup.members)
    found = pruned_on_fitting_rows(weighing, running, sites)

    row_weight = setup.mean_weight(sites)
    step = math.floor(math.log2(row_weight or 1.0)) - WEIGHT_BITS
    unit = (abs(found.fit["ensemble"]) or 1.0) * (row_weight or 1.0)
    shuffles = _shuffles(setup, setup.described, running)
    weights = weighing.solution().weights
    groups = [] if setup.has_lone_domain else list(setup.groups)
    units = np.array([[unit], [found.loss_unit]])
    query = SumTestRows(weights, found.kept, found.best, units[0], shuffles, step, units[1], groups)
    query.pooled = 1 if setup.has_lone_domain else None
    found.tally = Tally.for_sum(setup.plan, unit, groups, setup.has_lone_domain)
    found.tally.read(weighing.federation.sum("evaluation", query, sites).sums[0], step)
    found.effects = effects(weighing, found, sites, running)
    if weighing.federation.abilities.simulated:
        _show_verdicts(weighing, found)
    return found


def evaluate_noised(weighing: Weighing, running: Running) -> Evaluation:
    """Ask for one noisy sum over the test rows. Each site then finds its own verdict."""
    found = pruned_unseen(weighing, running)
    if not running.evaluation_clients:
        return found
    federation = weighing.federation
    weights = weighing.solution().weights
    found.best = int(weights.argmax())
    found.tally, found.noise = _count_with_noise(weighing, found.kept)
    if federation.abilities.simulated:
        _show_verdicts(weighing, found)
    else:
        sites = weighing.run.setup.members
        federation.ask_all("evaluation", TuneAtHome(weights, found.kept), sites)
    return found


def evaluate_hidden(weighing: Weighing, running: Running) -> Evaluation:
    """Ask one more secret cohort for a noisy sum over its test rows. Each client counts once."""
    found = pruned_unseen(weighing, running)
    run = weighing.run
    federation = weighing.federation
    aggregator = federation.aggregator
    assert isinstance(aggregator, CentralAggregator)
    cap = None if run.setup.plan.loss else run.setup.data.family.public_loss_cap()
    if cap is None or not running.evaluation_clients:
        return found
    cohort = aggregator.test_cohort(len(federation.clients))
    if cohort is None:
        return found
    run.checkpoint()  # so that a resumed run knows the test to be paid for

    names = [federation.clients[place] for place in cohort.tolist()]
    federation.messenger.deliver_to(names, run.pool)
    query = ScoreClient(heaviest(weighing.solution().weights, found.kept), np.array([cap]))
    answers = federation.each("evaluation", dict.fromkeys(names, query)).answers
    total = aggregator.total(federation.messenger, {"": query}, answers)[0]
    clients, loss, accuracy = (total * query.NORM).tolist()
    deviation = aggregator.allowance.deviation * query.NORM
    found.noise = Noise(rows=0, count_deviation=deviation)
    if clients <= CLEAR_ROWS * deviation:
        return found

    found.noise.loss_cap = cap
    found.noise.loss_deviation = cap * deviation / clients
    found.tally = tally_of_one(run.setup.data, round(clients), cap * loss / clients, accuracy)
    found.tally.mixtures["ensemble"].sites += round(clients)
    _raise_to_a_bound(found.tally, found.noise)
    return found


def _shuffles(setup: Setup, testers: Iterable[str], running: Running) -> int | None:
    rows = sum(setup.described[name].test_rows for name in testers)
    return shuffles_for(setup.data, rows, running.importance) or None


def _show_verdicts(weighing: Weighing, found: Evaluation) -> None:
    """Fetch the reports of a secure run's simulated sites, which no real server could see."""
    query = ShowVerdict(weighing.solution().weights, found.kept, found.best)
    queries = dict.fromkeys(weighing.run.setup.members, query)
    _keep_reports(weighing, found, weighing.federation.each("measurement", queries).answers)


def _keep_reports(weighing: Weighing, found: Evaluation, answers: dict[str, Tested]) -> None:
    """Keep each site's report, and fetch the models that simulated sites made at home."""
    weights = weighing.solution().weights
    found.reports = {name: answer.report for name, answer in answers.items()}
    with_own_models = [
        name
        for name, report in found.reports.items()
        if max(report.personal or [0]) >= len(weights)
    ]
    queries = dict.fromkeys(with_own_models, FetchHomeModels(weights))
    found.homes = weighing.federation.each("measurement", queries).answers


def _count_with_noise(weighing: Weighing, kept: int) -> tuple[Tally | None, Noise]:
    """Return the noisy tally, unless there are too few test rows to show through the noise."""
    setup = weighing.run.setup
    sites = list(setup.members)
    budget = Budget.of(weighing.settings.mode, len(sites), weighs=True)
    deviation = budget.deviation("test")
    norm = row_norm(setup.data.family)
    cap = _loss_cap(weighing)
    mixture = heaviest(weighing.solution().weights, kept)
    query = CountTestRows(budget.noise("test"), mixture, np.array([cap]))
    total = weighing.federation.sum("evaluation", query, sites).sums[0]

    training_rows, scaled_test_rows = total[:2]
    rows = max(round(training_rows + scaled_test_rows * norm), 0)
    noise = Noise(rows, count_deviation=deviation * norm)
    if scaled_test_rows <= CLEAR_ROWS * deviation:
        return None, noise
    tally = noisy_tally(total[1:], setup.data, cap, noise.count_deviation, len(sites))
    noise.loss_cap = cap
    noise.loss_deviation = cap * deviation / scaled_test_rows
    _raise_to_a_bound(tally, noise)
    return tally, noise


def _raise_to_a_bound(tally: Tally, noise: Noise) -> None:
    """Put a bound in the place of a loss that lies within its noise."""
    ensemble = tally.mixtures["ensemble"]
    least = CLEAR_LOSS * (noise.loss_deviation or 0) * ensemble.size
    if ensemble.losses[0] < least:
        ensemble.losses += least
        noise.loss_is_bound = True


def _loss_cap(weighing: Weighing) -> float:
    """Return the most that a row's loss counts for. The noise grows with it."""
    family = as_supervised(weighing.run.setup.data.family, "epsilon")
    additive = dict(weighing.run.pool.items()).get(ADDITIVE)
    if additive:  # its survey has found the target's spread, which may be far below its range
        return family.loss_cap(additive.model.model.target.spread)
    return family.loss_cap()
