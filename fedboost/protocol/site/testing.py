"""A client's part in the final evaluation, on its test rows."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.base.log import log
from fedboost.core.arrays import Floats
from fedboost.core.losses import finite
from fedboost.core.personal import ROUNDING, gain, one_row
from fedboost.core.pruning import heaviest
from fedboost.core.tasks import TASKS
from fedboost.data.declared import declared_in
from fedboost.data.inputs import Batch
from fedboost.data.new_rows import as_read_at_site
from fedboost.data.schema import LABEL_FLOOR
from fedboost.data.text import vocabulary_of
from fedboost.models.ensemble import Ensemble, mixture
from fedboost.models.outputs import observed, outputs, pieces, with_term
from fedboost.models.pool import Pool
from fedboost.protocol.site import insight
from fedboost.protocol.site.home import home_of
from fedboost.protocol.site.report import (
    AUC_BINS,
    AUC_REACH,
    SITE_RATE,
    MixtureReport,
    TestReport,
    ranked_within,
)
from fedboost.protocol.site.verdict import site_result
from fedboost.protocol.site.view import Site
from fedboost.runs.summary import SiteGain


def report_on_test_rows(
    site: Site, weights: Floats, kept: int, best: int, shuffles: int = 0
) -> TestReport:
    report = _report(site, weights, kept, best, shuffles)
    if site.rows().plan.remembers:
        site.keep_verdict(site_result(site.rows().name, report))
    return report


def _report(site: Site, weights: Floats, kept: int, best: int, shuffles: int) -> TestReport:
    predictors, own = site.predictors(), site.rows()
    mixtures = {
        "ensemble": heaviest(weights, kept),
        "unpruned": weights,
        "uniform": np.full(len(weights), 1 / len(weights)),
        "best_single": (np.arange(len(weights)) == best).astype(float),
    }
    personal, shared = None, len(predictors)
    if own.plan.remembers:
        home = home_of(site, weights)
        predictors = home.whole(predictors)
        mixtures = {name: np.pad(each, (0, len(home.models))) for name, each in mixtures.items()}
        mixtures["personal"] = home.personal
        if home.alone is not None:
            mixtures["alone"] = home.alone
        site.keep_own(weights)
        if site.simulated:
            personal = {at: w for at, w in enumerate(home.personal.tolist()) if w}
    if not len(test := own.test):
        return TestReport(domains=[], sizes=[], tallies={}, personal=personal)

    table, scores = np.array(list(mixtures.values())), np.empty((len(mixtures), len(test)))
    answers = np.zeros(scores.shape)  # the likeliest label's place, or the prediction
    for rows in pieces(test.inputs):
        y = None if test.y is None else test.y[rows]
        mixed: list[Floats | None] = [None] * len(table)
        for at, (weights, packed) in enumerate(zip(table.T, predictors, strict=True)):
            if at < shared:
                values = site.test_outputs(packed, rows)
            else:
                values = outputs(packed.model, packed.header.features, test.inputs.take(rows))
            for place in np.flatnonzero(weights).tolist():
                mixed[place] = with_term(mixed[place], weights[place], values, own.plan.data)
        for place, values in enumerate(map(np.asarray, mixed)):
            scores[place, rows] = observed(values, y)
            answers[place, rows] = values.argmax(axis=1) if values.ndim == 2 else values
    names, supervised = list(mixtures), TASKS[own.plan.data.task].supervised
    if supervised and len(own.weighing):
        names.append(SITE_RATE)
        rate_scores, rate_answers = _own_rate(own.weighing, test)
        scores, answers = np.vstack([scores, rate_scores]), np.vstack([answers, rate_answers])
    examples = own.examples_of(test, by_domain=True)
    targets, labels = examples.targets, len(own.plan.data.labels)
    if examples.in_units:  # or mixtures that are all exact would differ by rounding
        scores = np.where(np.isclose(scores, targets, ROUNDING, 0), targets, scores)
    scores = finite(scores) if examples.in_logarithms else scores
    losses = dict(zip(names, examples.pointwise(scores), strict=True))
    tallies = {}
    for name, found, given in zip(names, scores, answers, strict=True):
        ranks = _ranks(found, test) if labels == 2 else None
        tallies[name] = MixtureReport(
            losses=examples.losses(found).tolist(),
            correct=float(test.counts @ (given == targets)) if labels else None,
            ranks=ranks,
            within=ranked_within(*ranks) if ranks else None,
        )
    weighted = own.testing.weights is not None and bool(own.plan.data.columns)
    gain_here = partial(gain, counts=test.counts, sampled=weighted, groups=test.groups)
    compared = ("ensemble", "personal") if "alone" in losses else ()
    gains = {name: gain_here(losses["alone"], losses[name]) for name in compared}
    sums: dict[str, Any] = {"rows": len(test)} if weighted else {}
    if test.groups is not None:
        sums["persons"] = len(np.unique(test.groups))
    if SITE_RATE in losses:
        over_rate = SiteGain.between(*gain_here(losses[SITE_RATE], losses["ensemble"]))
        sums["rate_margin"] = over_rate.margin * test.counts.sum()
    if supervised:
        sums["spread"] = insight.spread(test, answers[0]).tolist()
        if shuffles > 0:
            sums["shuffled"] = _shuffled(site, mixtures["ensemble"], losses["ensemble"], shuffles)
    if own.plan.data.task == "text":
        unknown = vocabulary_of(own.plan.data.vocabulary).is_unknown(test.inputs.X)
        sums["unknown"] = float(test.counts @ unknown)
    sizes = examples.sizes.tolist()
    return TestReport(
        domains=test.domain_names,
        sizes=sizes,
        tallies=tallies,
        gains=gains,
        personal=personal,
        **sums,
    )


def _own_rate(training: Batch, test: Batch) -> tuple[Floats, Floats]:
    """The scores and answers of knowing nothing but the site's training targets."""
    y, labels = np.asarray(training.y), len(test.inputs.schema.labels)
    if not labels:
        means = np.full(len(test), np.average(y, weights=training.counts))
        return means, means
    sizes = np.bincount(y[y >= 0], training.counts[y >= 0], labels) + one_row(training.weights) / 2
    shares = (1 - LABEL_FLOOR) * sizes / sizes.sum() + LABEL_FLOOR / labels
    return observed(np.tile(shares, (len(test), 1)), test.y), np.full(len(test), shares.argmax())


def _shuffled(site: Site, weights: Floats, losses: Floats, shuffles: int) -> list[float]:
    rows, pool = site.rows(), Pool(dict(enumerate(site.predictors())))
    model, order = mixture(pool, weights, rows.plan.data), np.argsort(rows.testing.hashes)
    try:
        rises = insight.shuffled(
            rows.test,
            losses,
            order,
            model.mixed,
            model.required_columns,
            shuffles,
            rows.plan.objective,
        )
    except FedBoostError as error:  # a user's model may refuse a row that could never occur
        log.warning("Site %r cannot score shuffled rows: %s", rows.name, error)
        return []
    return [*map(float, rises)]


def own_ensemble(site: Site, shared: Floats, names: Sequence[str] = ()) -> Ensemble:
    """A site is not told the names of the pool's predictors, so by default it numbers them."""
    home, pool, rows = home_of(site, shared), site.predictors(), site.rows()
    named = [*(names or range(len(pool))), *(f"own/{name}" for name in home.models)]
    whole = Pool(dict(zip(named, home.whole(pool), strict=True)))
    agreed = rows.plan.data
    if rows.plan.declared:
        agreed = declared_in(rows.plan.declared).with_ranges(agreed)
    schema = as_read_at_site(agreed, rows.training.X)  # and no claim: it saw the rows
    return mixture(whole, home.personal, schema.model_copy(update={"privacy": None}))


def _ranks(scores: Floats, test: Batch) -> list[list[float]]:
    """For each of two labels, a histogram of the log-odds that its rows gave the second."""
    odds = np.log(scores / (1 - scores))  # of the true label
    counts = test.counts.astype(int) if test.weights is None else test.counts
    return [
        np.histogram(sign * odds, AUC_BINS, (-AUC_REACH, AUC_REACH), weights=held)[0].tolist()
        for label, sign in enumerate((-1, 1))
        for held in [counts * (test.y == label)]
    ]
