"""Adding the clients' test reports up into a run's summary."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from fedboost import protocol
from fedboost.config import Task
from fedboost.core import personal
from fedboost.core.pruning import heaviest
from fedboost.protocol import TestReport
from fedboost.server.evaluation import Evaluation
from fedboost.strategies.remembered import RememberedRounds
from fedboost.strategies.session import Session
from fedboost.summary import Bytes, Certificate, Domain, Gain, Pruning, Score, Site, Summary


def summarise(
    session: Session, evaluation: Evaluation, notes: list[str], seconds: float
) -> Summary:
    setup, pool, history = session.setup, session.pool, session.history
    reports, fit = evaluation.reports, evaluation.fit
    kept = np.flatnonzero(heaviest(session.rounds.weights(), evaluation.kept))
    mixtures = dict.fromkeys(name for report in reports.values() for name in report.tallies)
    if len(kept) == len(pool):
        mixtures.pop("unpruned", None)
    by_domain = {name: _domain_losses(reports, name) for name in mixtures}
    test = {name: _score(reports, name, by_domain[name], setup.data.task) for name in mixtures}
    if test:
        test["best_single"].predictor = pool.names[evaluation.best]
    rows = sum(member.rows + member.test_rows for member in setup.members.values())
    exact = isinstance(session.rounds, RememberedRounds)
    return Summary(
        version=version("fedboost"),
        strategy="aflboost" if setup.plan.by_domain else "fedboost",
        method=session.settings.method,
        ledger=session.rounds.ledger,
        task=setup.data.task,
        rows=round(rows * setup.population / len(setup.members)),
        rows_estimated=not setup.complete,
        clients=setup.population - (protocol.TEST_SET in setup.members),
        predictors=len(pool),
        rounds=len(history),
        seconds=round(seconds, 1),
        bytes_down=int(sum(row["bytes_down"] for row in history)),
        bytes_up=int(sum(row["bytes_up"] for row in history)),
        bytes_whole_pool=int(sum(row["asked"] for row in history)) * sum(pool.sizes),
        pool_bytes=sum(pool.sizes),
        setup_bytes=Bytes(**vars(session.setup_traffic)),
        evaluation_bytes=Bytes(**vars(evaluation.traffic)),
        evaluated_clients=sum(bool(report.domains) for report in reports.values()),
        fit=fit,
        test=test,
        certificate=_certificate(session),
        model=Pruning(
            predictors=len(kept),
            size=sum(pool.sizes[place] for place in kept),
            cost=fit["ensemble"] - fit["unpruned"] if fit else None,
        ),
        domains=_domains(by_domain, session.rounds.domain_weights()),
        sites=[_site(*item) for item in reports.items() if exact and item[0] != protocol.TEST_SET],
        faults=list(session.exchange.faults.entries.values()),
        notes=notes,
    )


DomainLosses = dict[str, tuple[float, float]]  # the mean loss and the size of each domain


def _domain_losses(reports: Mapping[str, TestReport], mixture: str) -> DomainLosses:
    sums: dict[str, float] = defaultdict(float)
    sizes: dict[str, float] = defaultdict(float)
    for report in reports.values():
        losses = report.tallies[mixture].losses if mixture in report.tallies else ()
        for domain, size, loss in zip(report.domains, report.sizes, losses, strict=False):
            sums[domain] += size * loss
            sizes[domain] += size
    return {domain: (sums[domain] / sizes[domain], sizes[domain]) for domain in sorted(sums)}


def _score(
    reports: Mapping[str, TestReport], name: str, domains: DomainLosses, task: Task
) -> Score:
    losses, sizes = np.array(list(domains.values())).T
    loss = float(np.average(losses, weights=sizes))
    score = Score(loss=loss, worst_domain_loss=losses.max(), rows=round(sizes.sum()))
    tallies = [report.tallies[name] for report in reports.values() if name in report.tallies]
    if task == "classification":
        score.accuracy = sum(tally.correct or 0 for tally in tallies) / score.rows
        if ranks := [tally.ranks for tally in tallies if tally.ranks]:
            score.auc = _auc(*np.sum(ranks, axis=0))
    elif task == "regression":
        score.rmse = loss**0.5
    elif task == "text":
        score.perplexity = float(np.exp(loss))
    return score


def _auc(negatives: Any, positives: Any) -> float | None:
    """From histograms of the scores; a pair in one bin counts as a tie."""
    pairs = int(negatives.sum()) * int(positives.sum())
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / pairs) if pairs else None


def _domains(by_mixture: Mapping[str, DomainLosses], weights: Mapping[str, float]) -> list[Domain]:
    sizes = Counter(
        {name: round(size) for name, (_, size) in by_mixture.get("ensemble", {}).items()}
    )
    return [
        Domain(
            name=name,
            test_rows=sizes[name],
            losses={key: held[name][0] for key, held in by_mixture.items() if name in held},
            weight=weights.get(name),
        )
        for name in sorted({*sizes, *weights})
    ]


def _site(name: str, report: TestReport) -> Site:
    losses = {
        mixture: float(np.average(tally.losses, weights=report.sizes))
        for mixture, tally in report.tallies.items()
    }
    gains = {mixture: _gain(personal.Gain(*gain)) for mixture, gain in report.gains.items()}
    otherwise: Any = "no model of its own" if losses else "too few rows to tell"
    return Site(
        name=name,
        test_rows=round(sum(report.sizes)),
        alone=losses.get("alone"),
        shared=losses.get("ensemble"),
        personal=losses.get("personal"),
        shared_gain=gains.get("ensemble"),
        personal_gain=gains.get("personal"),
        verdict=gains["personal"].verdict if gains else otherwise,
    )


def _gain(gain: personal.Gain) -> Gain:
    low, high = (gain.low, gain.high) if np.isfinite(gain.low) else (None, None)
    return Gain.model_validate(
        {"mean": gain.mean, "low": low, "high": high, "verdict": gain.verdict}
    )


def _certificate(session: Session) -> Certificate | None:
    if not isinstance(session.rounds, RememberedRounds):
        return None
    solver = session.rounds.state.exact.solver
    if not np.isfinite(solver.upper):
        return None
    return Certificate(loss=solver.upper, lower_bound=solver.lower, proven=session.rounds.finished)
