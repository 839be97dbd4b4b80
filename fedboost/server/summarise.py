"""Adding the clients' test reports up into a run's summary."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from fedboost.base.log import log
from fedboost.core.pruning import heaviest
from fedboost.data.client_data import TEST_SET
from fedboost.data.event import outcome_in_words
from fedboost.models.joint.limits import FEWEST_ROWS
from fedboost.models.packed import Packed
from fedboost.models.pool import Pool
from fedboost.protocol.privacy.noise import epsilon_of
from fedboost.protocol.queries.evaluation import HomeModels
from fedboost.protocol.site.tallies import SITE_RATE
from fedboost.protocol.site.verdict import site_result
from fedboost.runs.folder import Beginning
from fedboost.runs.result import Outcome, Run
from fedboost.runs.summary import (
    Certificate,
    Disclosure,
    Domain,
    Joint,
    Privacy,
    Pruning,
    Summary,
)
from fedboost.server.diagnosis import diagnosis
from fedboost.strategies.federation.secure import SecureFederation
from fedboost.strategies.stages.evaluation import Evaluation
from fedboost.strategies.stages.scoring import DomainLosses, domain_losses, score_of
from fedboost.strategies.stages.state import JOINT
from fedboost.strategies.stages.weighing import Weighing

_COUNTS = ["round", "bytes_down", "bytes_up", "asked", "replies"]


def finished_run(
    weighing: Weighing,
    evaluation: Evaluation,
    beginning: Beginning,
    notes: Sequence[str],
    warnings: Sequence[str],
    seconds: float,
) -> Run:
    rows = weighing.run.history  # there are none if there was nothing to weigh
    history = pd.DataFrame(rows, columns=None if rows else ["round", "loss", *_COUNTS[1:]])
    history = history.astype(dict.fromkeys(_COUNTS, int))
    if evaluation.curve:
        history["true_loss"] = history["round"].map(evaluation.curve)
    personal, own = _own_models(evaluation, len(weighing.run.pool))
    outcome = Outcome(
        format=1,
        weights=weighing.solution().weights.tolist(),
        personal=personal,
        holders=evaluation.holders,
    )
    every = dict.fromkeys([*warnings, *notes, *beginning.setup.remarks])
    summary = _summary(weighing, evaluation, [*every], seconds)
    summary.warnings = [*dict.fromkeys([*warnings, *beginning.setup.warnings])]
    summary.outcome = outcome_in_words(beginning.setup.data, beginning.settings.get("target"))
    engine = beginning.settings.get("engine")
    summary.privacy = _privacy(weighing, evaluation, engine == "sites")
    if weighing.federation.abilities.live and engine != "flower" and not summary.privacy:
        summary.disclosure = _disclosure(weighing, beginning.settings)
    return Run(weighing.run.pool, history, summary, outcome, beginning, own)


def _own_models(evaluation: Evaluation, shared: int) -> tuple[dict[str, dict[int, float]], Pool]:
    """Simulated sites' weights, by place in the pool and then in one pool of all their models."""
    personal, own = {}, dict[str, Packed]()
    for site, report in evaluation.reports.items():
        home, weights = evaluation.homes.get(site, HomeModels()), report.personal or {}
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
    run, solution = weighing.run, weighing.solution()
    setup, pool, history = run.setup, run.pool, run.history
    secure, fit = evaluation.summed is not None, evaluation.fit
    reports = evaluation.reports if evaluation.summed is None else evaluation.summed
    kept = np.flatnonzero(heaviest(solution.weights, evaluation.kept))
    mixtures = dict.fromkeys(name for report in reports.values() for name in report.tallies)
    if len(kept) == len(pool):
        mixtures.pop("unpruned", None)
    by_domain = {name: domain_losses(reports, name) for name in mixtures if name != SITE_RATE}
    test = {name: score_of(reports, name, setup.plan) for name in mixtures}
    if SITE_RATE in test and test[SITE_RATE].rows != test["ensemble"].rows:
        del test[SITE_RATE]  # some test rows have no training rows at their site
    if "best_single" in test:
        test["best_single"].predictor = pool.names[evaluation.best]
    rows = sum(member.rows + member.test_rows for member in setup.told.values())
    rows = rows if evaluation.rows is None else evaluation.rows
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
    return Summary(
        version=version("fedboost"),
        strategy="aflboost" if setup.plan.by_domain else "fedboost",
        method="private" if setup.plan.terms else weighing.settings.method,
        ledger=solution.ledger,
        task=setup.data.task,
        rows=round(rows * setup.population / len(setup.members)),
        rows_estimated=not setup.complete or bool(setup.plan.terms),
        clients=setup.population - (TEST_SET in setup.members),
        predictors=len(pool),
        rounds=len(history),
        seconds=round(seconds, 1),
        bytes_down=int(sum(row["bytes_down"] for row in history)),
        bytes_up=int(sum(row["bytes_up"] for row in history)),
        bytes_whole_pool=int(sum(row["asked"] for row in history)) * sum(pool.sizes),
        pool_bytes=sum(pool.sizes),
        joint=joint if setup.plan.joint else None,
        tree_losses=run.tree_losses or None,
        setup_bytes=run.accounts.traffic["set-up"],
        evaluation_bytes=run.accounts.traffic["evaluation"],
        evaluated_clients=evaluation.tested or sum(bool(r.domains) for r in reports.values()),
        fit=fit,
        test=test,
        certificate=certificate,
        model=Pruning(
            predictors=len(kept),
            size=sum(pool.sizes[place] for place in kept),
            cost=fit["ensemble"] - fit["unpruned"] if fit else None,
        ),
        domains=[]
        if secure and not setup.domains
        else _domains(by_domain, weighing.domain_weights()),
        sites=[site_result(name, report) for name, report in verdicts if name != TEST_SET],
        faults=list(run.accounts.faults.values()),
        notes=notes,
        diagnosis=diagnosis(reports.values(), setup),
        loss=setup.plan.objective.title if setup.plan.loss else None,
    )


def _privacy(weighing: Weighing, evaluation: Evaluation, rehearsed: bool) -> Privacy | None:
    if not isinstance(federation := weighing.federation, SecureFederation):
        return None
    plan, spent = weighing.run.setup.plan, federation.spending
    simulated = rehearsed or federation.abilities.simulated
    found = Privacy(sites=federation.sites, simulated=simulated, declared=bool(plan.declared))
    if plan.terms is None:
        facts: dict[str, Any] = {"domains": bool(plan.domains), "fewest_persons": FEWEST_ROWS}
        return found.model_copy(update=facts | {"margins": evaluation.margins})
    facts = {"epsilon": epsilon_of(spent.cost, plan.terms.delta), "sums": spent.sums}
    noises = {"test_noise": evaluation.blur, "loss_noise": evaluation.loss_blur}
    facts |= {"loss_cap": evaluation.loss_cap, "loss_is_bound": evaluation.loss_is_bound or None}
    return found.model_copy(update=plan.terms.model_dump() | facts | noises)


def _disclosure(weighing: Weighing, settings: Mapping[str, Any]) -> Disclosure:
    setup = weighing.run.setup
    form: Any = "text" if setup.data.task == "text" else "table"
    return Disclosure(
        sites=[name for name in setup.members if name != TEST_SET],
        simulated=settings.get("engine") == "sites",
        form="symbols" if setup.data.symbol_count else form,
        joint=setup.plan.joint,
        models=any(packed.header.origin for packed in weighing.run.pool.packed),
        domains="domain" in settings,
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
