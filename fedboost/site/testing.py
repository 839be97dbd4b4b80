"""A client's part in the final evaluation, on its test rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedboost.core.arrays import Floats
from fedboost.core.personal import ROUNDING, gain
from fedboost.core.pruning import heaviest
from fedboost.data.new_rows import as_read_at_site
from fedboost.predictors.ensemble import Ensemble, mixture
from fedboost.predictors.outputs import observed, outputs, pieces
from fedboost.predictors.pool import Pool
from fedboost.site.home import home_of
from fedboost.site.tallies import AUC_BINS, Tally, TestReport
from fedboost.site.verdict import site_result
from fedboost.site.view import Site


def report_on_test_rows(site: Site, weights: Floats, kept: int, best: int) -> TestReport:
    report = _report(site, weights, kept, best)
    if site.rows().plan.remembers:
        site.keep_verdict(site_result(site.rows().name, report))
    return report


def _report(site: Site, weights: Floats, kept: int, best: int) -> TestReport:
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
    right = np.zeros(scores.shape, bool)
    for rows in pieces(test.inputs):
        y, mixed = None if test.y is None else test.y[rows], [0.0] * len(table)
        for at, (weights, packed) in enumerate(zip(table.T, predictors, strict=True)):
            if at < shared:
                values = site.test_outputs(packed, rows)
            else:
                values = outputs(packed.model, packed.header.features, test.inputs.take(rows))
            for place in np.flatnonzero(weights).tolist():
                mixed[place] += weights[place] * values
        for place, values in enumerate(map(np.asarray, mixed)):
            scores[place, rows] = observed(values, y)
            right[place, rows] = values.ndim == 2 and values.argmax(axis=1) == y
    examples = own.examples_of(test, by_domain=True)
    targets, labels = examples.targets, len(own.plan.data.labels)
    if examples.loss.relative:  # or mixtures that are all exact would differ by rounding
        scores = np.where(np.isclose(scores, targets, ROUNDING, 0), targets, scores)
    losses = dict(zip(mixtures, examples.loss.value(scores, targets), strict=True))
    tallies = {
        name: Tally(
            losses=examples.losses(found).tolist(),
            correct=float(hits.sum()) if labels else None,
            ranks=_ranks(found, targets) if labels == 2 else None,
        )
        for name, found, hits in zip(mixtures, scores, right, strict=True)
    }
    compared = ("ensemble", "personal") if "alone" in losses else ()
    gains = {name: gain(losses["alone"], losses[name], test.counts) for name in compared}
    sizes = examples.sizes.tolist()
    return TestReport(
        domains=test.domain_names, sizes=sizes, tallies=tallies, gains=gains, personal=personal
    )


def own_ensemble(site: Site, shared: Floats, names: Sequence[str] = ()) -> Ensemble:
    """A site is not told the names of the pool's predictors, so by default it numbers them."""
    home, pool, rows = home_of(site, shared), site.predictors(), site.rows()
    named = [*(names or range(len(pool))), *(f"own/{name}" for name in home.models)]
    whole = Pool(dict(zip(named, home.whole(pool), strict=True)))
    schema = as_read_at_site(rows.plan.data, rows.training.X)  # and no claim: it saw the rows
    return mixture(whole, home.personal, schema.model_copy(update={"privacy": None}))


def _ranks(scores: Floats, y: Any) -> list[list[int]]:
    """For each of two labels, a histogram of the log-odds that its rows gave the second."""
    odds = np.log(scores / (1 - scores))  # of the true label; the floor keeps them within ±8
    return [
        np.histogram(sign * odds[y == label], AUC_BINS, (-8, 8))[0].tolist()
        for label, sign in enumerate((-1, 1))
    ]
