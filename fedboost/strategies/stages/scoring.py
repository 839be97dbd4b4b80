"""Adding the clients' test reports up into a mixture's score."""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from fedboost.base.config import Running
from fedboost.core.tasks import TASKS
from fedboost.protocol.site.tallies import SITE_RATE, TestReport, auc
from fedboost.runs.plan import Plan
from fedboost.runs.summary import Score
from fedboost.strategies.stages.evaluation import evaluate
from fedboost.strategies.stages.secret_evaluation import evaluate_in_secret
from fedboost.strategies.stages.weighing import Weighing

DomainLosses = dict[str, tuple[float, float]]  # the mean loss and the size of each domain


def domain_losses(reports: Mapping[str, TestReport], mixture: str) -> DomainLosses:
    sums: dict[str, float] = defaultdict(float)
    sizes: dict[str, float] = defaultdict(float)
    for report in reports.values():
        losses = report.tallies[mixture].losses if mixture in report.tallies else ()
        for domain, size, loss in zip(report.domains, report.sizes, losses, strict=False):
            sums[domain] += size * loss
            sizes[domain] += size
    return {domain: (sums[domain] / sizes[domain], sizes[domain]) for domain in sorted(sums)}


def score_of(reports: Mapping[str, TestReport], name: str, plan: Plan) -> Score:
    losses, sizes = np.array(list(domain_losses(reports, name).values())).T
    loss = float(np.average(losses, weights=sizes))
    tested = [report for report in reports.values() if name in report.tallies]
    score = Score(
        loss=loss, worst_domain_loss=losses.max(), rows=sum(each.count for each in tested)
    )
    if any(each.persons is not None for each in tested):
        score.persons = sum(each.observations for each in tested)
    if name == SITE_RATE:
        score.margin = math.hypot(*(each.rate_margin for each in tested)) / float(sizes.sum())
    tallies = [report.tallies[name] for report in tested]
    if tallies[0].correct is not None:
        score.accuracy = sum(tally.correct or 0 for tally in tallies) / float(sizes.sum())
        if ranks := [tally.ranks for tally in tallies if tally.ranks]:
            score.auc = auc(*np.sum(ranks, axis=0))
        ahead, weight = np.sum([tally.within or (0, 0) for tally in tallies], axis=0).tolist()
        score.auc_within_sites = ahead / weight if weight else None
    if (metric := TASKS[plan.data.task].metric) and not plan.loss:
        setattr(score, metric[0], metric[1](loss))
    if plan.data.task == "text":
        score.unknown_share = sum(each.unknown or 0 for each in tested) / float(sizes.sum())
    return score


def final_score(weighing: Weighing) -> Score | None:
    """Of the method's weights as they are, unpruned; None if no client has test rows."""
    plan, told = weighing.run.setup.plan, weighing.run.setup.told
    if not (plan.terms or any(member.test_rows for member in told.values())):
        return None
    found = (evaluate_in_secret if plan.session else evaluate)(weighing, Running(importance=0))
    reports = found.reports if found.summed is None else found.summed
    name = "ensemble" if plan.terms else "unpruned"
    tested = any(name in report.tallies for report in reports.values())
    return score_of(reports, name, plan) if tested else None
