"""After the last round: what the fitting rows say of the pool, and how far to prune it."""

from dataclasses import dataclass, field

import numpy as np

from fedboost.base.config import Running, size_in_bytes
from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats
from fedboost.core.pruning import count_to_keep, ranking
from fedboost.core.sampling import generator
from fedboost.core.simplex import worst_loss
from fedboost.models.pool import growing_sizes
from fedboost.protocol.messages import FRAMING, squeezed
from fedboost.protocol.queries.evaluation import HomeModels, Measure, ScorePrunings
from fedboost.protocol.query import MixtureQuery
from fedboost.protocol.site.report import TestReport
from fedboost.protocol.site.tally import Tally
from fedboost.runs.diagnosis import Effect
from fedboost.strategies.stages.weighing import Weighing


@dataclass
class Noise:
    """How far the test figures of a private run can be trusted."""

    rows: int  # the noisy count of all rows
    count_deviation: float  # of each count of test rows
    loss_deviation: float | None = None  # of their mean loss
    loss_cap: float | None = None  # the most that a row's loss counted for
    loss_is_bound: bool = False  # whether the loss lay within its noise, and a bound stands for it


@dataclass
class Evaluation:
    """All that is learnt after the last round."""

    kept: int  # how many of the heaviest predictors the saved model has
    best: int = 0  # the best single predictor on fitting rows
    fit: dict[str, float] = field(default_factory=dict)  # the objective of a few mixtures
    curve: dict[int, float] = field(default_factory=dict)  # the true objective, by round
    tally: Tally | None = None  # the test figures of all sites together
    noise: Noise | None = None
    loss_unit: float = 1.0  # of the tally's reviews
    effects: list[Effect] = field(default_factory=list)  # of the main columns
    # The server of a secure run has these only in a simulation.
    reports: dict[str, TestReport] = field(default_factory=dict)  # by site
    holders: list[str] = field(default_factory=list)  # the clients that have the whole pool
    homes: dict[str, HomeModels] = field(default_factory=dict)  # of simulated sites


def check_budget(weighing: Weighing, running: Running) -> None:
    """Refuse, before round 1, a byte budget that the final evaluation could not keep to."""
    limit = weighing.federation.limit
    weighers, testers = panel(weighing, running)
    if not (limit and weighers and testers):
        return
    setup = weighing.run.setup
    weights_bytes = 8 * len(weighing.run.pool)
    domains = max(len(setup.members[name].sizes) for name in weighers)
    reply = 2 * weights_bytes * (domains if setup.plan.by_domain else 1)
    question = len(squeezed(setup.plan)) + weights_bytes
    needed = FRAMING + 200 + max(reply, question)
    if needed > limit:
        raise FedBoostError(
            f"the budget of {limit:,} bytes is too small: the final evaluation needs {needed:,}"
        )


def panel(weighing: Weighing, running: Running) -> tuple[list[str], list[str]]:
    """Return who is asked about fitting rows, and who about test rows: a seeded sample, or all."""
    setup = weighing.run.setup
    members = setup.members
    most = running.evaluation_clients
    if most and setup.plan.remembers:  # each gets its own weights, too
        present = sorted(members.keys() - weighing.departed)
        return [name for name in present if members[name].sizes], present
    names = list(members)
    shuffled = [names[at] for at in generator(setup.plan.seed, "panel").permutation(len(names))]
    weighers = [name for name in shuffled if members[name].sizes][:most]
    testers = [name for name in shuffled if members[name].test_rows][:most]
    return sorted(weighers), sorted(testers)


def pruned_unseen(weighing: Weighing, running: Running) -> Evaluation:
    """Prune to the setting `keep`, without asking any client."""
    count = len(weighing.run.pool)
    return Evaluation(kept=min(_most_kept(weighing, running) or count, count))


def pruned_on_fitting_rows(weighing: Weighing, running: Running, weighers: list[str]) -> Evaluation:
    """Prune, and find the best single predictor, from sums over these clients' fitting rows."""
    federation = weighing.federation
    run = weighing.run
    weights = weighing.solution().weights

    def objectives(stage: str, query: MixtureQuery) -> Floats:
        sums = federation.sum(stage, query, weighers).sums
        sums = sums[sums[:, -1] > 0]
        return worst_loss((sums[:, :-2] / sums[:, -1:]).T, weighing.problem.cap or 1.0)

    singles, pruned = np.split(objectives("evaluation", ScorePrunings(weights)), 2)
    unit = float(pruned[-1]) if weighing.problem.in_units else 1.0
    most = _most_kept(weighing, running)
    kept = count_to_keep(weights, pruned, unit, running.prune_tolerance, most)
    best = int(singles.argmin())
    fit = {"ensemble": pruned[kept - 1], "unpruned": pruned[-1], "best_single": singles[best]}
    curve = {}
    if federation.abilities.simulated:  # the objective along the run, from uniform weights on
        uniform = np.full(len(weights), 1 / len(weights))
        mixtures = {0: uniform, **run.snapshots, len(run.history): weights}
        query = Measure(np.array(list(mixtures.values())), len(mixtures))
        curve = dict(zip(mixtures, objectives("measurement", query).tolist(), strict=True))
        fit["uniform"] = curve.pop(0)
    return Evaluation(kept, best, fit, curve, loss_unit=unit if unit > 0 else 1.0)


def _most_kept(weighing: Weighing, running: Running) -> int | None:
    """Return the setting `keep` as a number of predictors."""
    if not isinstance(running.keep, str):
        return running.keep
    pool = weighing.run.pool
    room = size_in_bytes(running.keep)
    order = ranking(weighing.solution().weights)
    sizes = np.array(growing_sizes(pool.packed[place] for place in order))
    if sizes[0] > room:
        raise FedBoostError(
            f"keep: the heaviest predictor, {pool.names[order[0]]!r}, alone takes "
            f"{sizes[0]:,} bytes; give a larger size and --resume"
        )
    return int(np.count_nonzero(sizes <= room))
