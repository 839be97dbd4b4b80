"""Turning what the stages found into a finished run, with its summary."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from fedboost.base.log import log
from fedboost.base.mode import Protection
from fedboost.core.families.figures import BITS_PER_BYTE
from fedboost.core.pruning import heaviest
from fedboost.data.client_data import TEST_SET
from fedboost.data.event import outcome_in_words
from fedboost.models.joint.limits import FEWEST_ROWS
from fedboost.models.packed import Packed
from fedboost.models.pool import Pool, growing_sizes
from fedboost.protocol.privacy.noise import epsilon_of
from fedboost.protocol.queries.evaluation import HomeModels
from fedboost.protocol.site.report import SITE_RATE
from fedboost.protocol.site.review import LOSS, Review
from fedboost.protocol.site.tally import Tally
from fedboost.protocol.site.verdict import site_result
from fedboost.runs.diagnosis import Interval
from fedboost.runs.plan import Plan
from fedboost.runs.result import Outcome, Run
from fedboost.runs.summary import (
    Certificate,
    Disclosure,
    Domain,
    Joint,
    Privacy,
    Pruning,
    Score,
    Summary,
)
from fedboost.server.diagnosis import diagnosis, group_of, intervals
from fedboost.strategies.federation.accounts import PARTS
from fedboost.strategies.federation.central import CentralAggregator
from fedboost.strategies.stages.context import RunContext
from fedboost.strategies.stages.evaluation import Evaluation
from fedboost.strategies.stages.scoring import DomainLosses, domain_losses, score_of
from fedboost.strategies.stages.state import JOINT
from fedboost.strategies.stages.weighing import Weighing

_COUNTS = ["round", "bytes_down", "bytes_up", "asked", "replies"]


def finished_run(context: RunContext, seconds: float) -> Run:
    """Return the run that has been through all stages."""
    weighing = context.weighing
    evaluation = context.evaluation
    beginning = context.beginning
    notes = context.options.notes
    warnings = context.options.warnings
    rows = weighing.run.history  # there are none if there was nothing to weigh
    history = pd.DataFrame(rows, columns=None if rows else ["round", "loss", *_COUNTS[1:]])
    history = history.astype({name: int for name in _COUNTS if name in history})
    if evaluation.curve:
        history["true_loss"] = history["round"].map(evaluation.curve)
    personal, own = _own_models(evaluation, len(weighing.run.pool))
    outcome = Outcome(
        format=1,
        weights=weighing.solution().weights.tolist(),
        personal=personal,
        holders=evaluation.holders,
    )
    every_note = list(dict.fromkeys([*warnings, *notes, *beginning.setup.remarks]))
    summary = _summary(weighing, evaluation, every_note, seconds)
    summary.warnings = list(dict.fromkeys([*warnings, *beginning.setup.warnings]))
    if not beginning.settings.get("text"):
        summary.outcome = outcome_in_words(beginning.setup.data.read_with(beginning.settings))
    engine = beginning.settings.get("engine")
    summary.privacy = _privacy(weighing, evaluation, engine in ("sites", "flower"))
    if weighing.federation.abilities.live and engine != "flower" and not summary.privacy:
        summary.disclosure = _disclosure(weighing, beginning.settings)
    summary.validation = context.validation
    if weighing.run.has_left_out and (protection := summary.privacy or summary.disclosure):
        protection.validated = True
    return Run(weighing.run.pool, history, summary, outcome, beginning, own)


def _own_models(evaluation: Evaluation, shared: int) -> tuple[dict[str, dict[int, float]], Pool]:
    """Return simulated sites' own weights, and one pool of all the models that they made.

    The weights are by place in the shared pool, and then in that one.
    """
    personal = {}
    own: dict[str, Packed] = {}
    for site, report in evaluation.reports.items():
        home = evaluation.homes.get(site, HomeModels())
        weights = report.personal or {}
        places = [at for at in weights if at < shared]
        places += range(shared + len(own), shared + len(own) + len(home.names))
        if weights and len(places) == len(weights):
            personal[site] = dict(zip(places, weights.values(), strict=True))
            names = (f"{site}/own/{name}" for name in home.names)
            own |= dict(zip(names, map(Packed, home.predictors), strict=True))
    return personal, Pool(own)


def _summary(
    weighing: Weighing, evaluation: Evaluation, notes: list[str], seconds: float
) -> Summary:
    run = weighing.run
    setup = run.setup
    pool = run.pool
    history = run.history
    mode = weighing.settings.mode
    solution = weighing.solution()
    fit = evaluation.fit
    tally = evaluation.tally or Tally.blank(setup.data, domains=())
    kept = np.flatnonzero(heaviest(solution.weights, evaluation.kept))

    tested = [name for name in tally.tested if name != "unpruned" or len(kept) < len(pool)]
    by_domain = {name: domain_losses(tally, name) for name in tested if name != SITE_RATE}
    test = {name: score_of(tally, name, setup.plan) for name in tested}
    if SITE_RATE in test and test[SITE_RATE].rows != test["ensemble"].rows:
        del test[SITE_RATE]  # some test rows have no training rows at their site
    if "best_single" in test:
        test["best_single"].predictor = pool.names[evaluation.best]
    # Without domains of its own, a secure run has only all sites together.
    has_domains = bool(setup.domains) or mode.protection is Protection.PLAIN
    if mode.client_terms or setup.has_lone_domain:
        by_domain = {}

    rows = sum(member.rows + member.test_rows for member in setup.described.values())
    if evaluation.noise:
        rows = evaluation.noise.rows
    certificate = None
    if solution.bounds and np.isfinite(solution.bounds[0]):
        loss, lower = solution.bounds
        certificate = Certificate(loss=loss, lower_bound=lower, proven=solution.finished)
    elif solution.bounds:
        notes.append("The rounds ended before every client had the pool; give more --rounds.")
        log.warning(notes[-1])
    traffic = run.accounts.traffic[JOINT]
    joint = Joint(rounds=run.joint_rounds, bytes_down=traffic.down, bytes_up=traffic.up)
    verdicts = evaluation.reports.items() if setup.plan.remembers else ()
    pool_bytes = growing_sizes(pool.packed)[-1]
    review, groups = tally.reviews(evaluation.loss_unit)
    found = diagnosis(tally, setup)
    if found and evaluation.effects:
        found.effects = evaluation.effects
    family = setup.data.family
    return Summary(
        version=version("fedboost"),
        strategy="aflboost" if setup.plan.by_domain else "fedboost",
        method=mode.method_title,
        ledger=solution.ledger,
        task=setup.data.task,
        rows=round(rows * setup.population / max(len(setup.members), 1)),
        rows_estimated=not setup.complete or bool(mode.terms),
        clients=setup.population - (TEST_SET in setup.members),
        predictors=len(pool),
        rounds=len(history),
        seconds=None if mode.client_terms else round(seconds, 1),  # it shows the cohorts' sizes
        bytes_down=int(sum(row["bytes_down"] for row in history)),
        bytes_up=int(sum(row["bytes_up"] for row in history)),
        bytes_whole_pool=int(sum(row["asked"] for row in history)) * pool_bytes,
        pool_bytes=pool_bytes,
        joint=joint if mode.joint else None,
        tree_losses=run.tree_losses or None,
        setup_bytes=run.accounts.traffic["set-up"],
        evaluation_bytes=run.accounts.traffic["evaluation"],
        part_bytes=run.accounts.traffic[PARTS] if pool.parts and not mode.client_terms else None,
        evaluated_clients=int(tally.mixtures["ensemble"].sites),
        fit=fit,
        test=test,
        intervals=_intervals(review, test, setup.plan) if review else None,
        groups=[group_of(*each, setup) for each in groups.items()] or None,
        certificate=certificate,
        model=Pruning(
            predictors=len(kept),
            size=growing_sizes(pool.packed[place] for place in kept)[-1],
            cost=fit["ensemble"] - fit["unpruned"] if fit else None,
        ),
        domains=_domains(by_domain, weighing.domain_weights()) if has_domains else [],
        sites=[site_result(name, report, family) for name, report in verdicts if name != TEST_SET],
        faults=list(run.accounts.faults.values()),
        notes=notes,
        diagnosis=found,
        loss=setup.plan.objective.title if setup.plan.loss else None,
    )


def _intervals(review: Review, test: Mapping[str, Score], plan: Plan) -> dict[str, Interval]:
    """Return the intervals of the shared model. Bits a byte are in proportion to the loss."""
    found = intervals(review, plan)
    score = test["ensemble"]
    if score.bits_per_byte and LOSS in found:
        ends = found[LOSS].model_dump(exclude_none=True)
        factor = score.bits_per_byte / score.loss
        found[BITS_PER_BYTE.key] = Interval(**{end: factor * loss for end, loss in ends.items()})
    return found


def _privacy(weighing: Weighing, evaluation: Evaluation, rehearsed: bool) -> Privacy | None:
    """Return what a secure run's statement needs to say. A plain run has none."""
    mode = weighing.settings.mode
    if mode.protection is Protection.PLAIN:
        return None
    aggregator = weighing.federation.aggregator
    plan = weighing.run.setup.plan
    facts: dict[str, Any] = {}
    if isinstance(aggregator, CentralAggregator):
        allowance = aggregator.allowance
        facts = {"unit": "client", "rate": allowance.rate, "noise": allowance.deviation}
        facts |= {"epsilon": allowance.epsilon(), "delta": allowance.delta, "sums": allowance.sums}
    elif mode.terms is None:
        facts["domains"] = bool(plan.domains or weighing.run.setup.groups)
        facts["times"] = bool(plan.data.life_table) or None
        facts["fewest_persons"] = FEWEST_ROWS
        facts["margins"] = evaluation.tally.gain_margins() if evaluation.tally else None
    else:
        facts |= mode.terms.model_dump()
        facts["epsilon"] = epsilon_of(aggregator.spending.cost, mode.terms.delta)
        facts["sums"] = aggregator.spending.sums
    if noise := evaluation.noise:
        facts["test_noise"] = noise.count_deviation
        facts["loss_noise"] = noise.loss_deviation
        facts["loss_cap"] = noise.loss_cap
        facts["loss_is_bound"] = noise.loss_is_bound or None
    simulated = rehearsed or weighing.federation.abilities.simulated
    return Privacy(
        sites=aggregator.sites, simulated=simulated, declared=bool(plan.declared), **facts
    )


def _disclosure(weighing: Weighing, settings: Mapping[str, Any]) -> Disclosure:
    setup = weighing.run.setup
    form: Any = "text" if setup.data.family.target_type == "words" else "table"
    return Disclosure(
        sites=[name for name in setup.members if name != TEST_SET],
        simulated=settings.get("engine") == "sites",
        form="symbols" if setup.data.symbol_count else form,
        joint=weighing.settings.mode.joint,
        models=any(packed.header.origin for packed in weighing.run.pool.packed),
        domains="domain" in settings,
        times=bool(setup.data.life_table),
    )


def _domains(by_mixture: Mapping[str, DomainLosses], weights: Mapping[str, float]) -> list[Domain]:
    sizes = {name: round(size) for name, (_, size) in by_mixture.get("ensemble", {}).items()}
    return [
        Domain(
            name=name,
            test_rows=sizes.get(name, 0),
            losses={key: held[name][0] for key, held in by_mixture.items() if name in held},
            weight=weights.get(name),
        )
        for name in sorted({*sizes, *weights})
    ]
