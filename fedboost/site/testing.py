"""A client's part in the final evaluation, on its test rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedboost.core.arrays import Floats
from fedboost.core.personal import ROUNDING, gain, personal_prior, refit
from fedboost.core.pruning import heaviest
from fedboost.predictors.outputs import observed, pieces
from fedboost.predictors.packed import Packed
from fedboost.site.tallies import AUC_BINS, Tally, TestReport
from fedboost.site.view import Site


def report_on_test_rows(site: Site, weights: Floats, kept: int, best: int) -> TestReport:
    predictors, own = site.predictors(), site.rows()
    mixtures = {
        "ensemble": heaviest(weights, kept),
        "unpruned": weights,
        "uniform": np.full(len(weights), 1 / len(weights)),
        "best_single": (np.arange(len(weights)) == best).astype(float),
    }
    personal = None
    if own.plan.remembers:
        mixtures |= _own_mixtures(site, predictors, weights)
        if not site.keep_own(mixtures["personal"]):
            personal = {at: w for at, w in enumerate(mixtures["personal"].tolist()) if w}
    if not len(test := own.test):
        return TestReport(domains=[], sizes=[], tallies={}, personal=personal)

    table, scores = np.array(list(mixtures.values())), np.empty((len(mixtures), len(test)))
    right = np.zeros(scores.shape, bool)
    for rows in pieces(test.inputs):
        y, mixed = None if test.y is None else test.y[rows], [0.0] * len(table)
        for weights, packed in zip(table.T, predictors, strict=True):
            values = site.test_outputs(packed, rows)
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
            losses=examples.losses(mixture).tolist(),
            correct=float(hits.sum()) if labels else None,
            ranks=_ranks(mixture, targets) if labels == 2 else None,
        )
        for name, mixture, hits in zip(mixtures, scores, right, strict=True)
    }
    compared = ("ensemble", "personal") if "alone" in losses else ()
    gains = {name: gain(losses["alone"], losses[name], test.counts) for name in compared}
    sizes = examples.sizes.tolist()
    return TestReport(
        domains=test.domain_names, sizes=sizes, tallies=tallies, gains=gains, personal=personal
    )


def _own_mixtures(site: Site, predictors: Sequence[Packed], shared: Floats) -> dict[str, Floats]:
    """The site's own weights, and the best that it could do without the other sites."""
    examples, scores = site.scored()
    makers = [packed.header.origin and packed.header.origin.site for packed in predictors]
    own = np.array([maker == site.rows().name for maker in makers])
    mixtures = {"personal": refit(examples, scores, personal_prior(shared, own))}
    at_hand = own | np.array([maker is None for maker in makers])  # given models need no partner
    if at_hand.any() and len(site.rows().test):
        mixtures["alone"] = refit(examples, scores, at_hand / at_hand.sum())
    return mixtures


def _ranks(scores: Floats, y: Any) -> list[list[int]]:
    """For each of two labels, a histogram of the log-odds that its rows gave the second."""
    odds = np.log(scores / (1 - scores))  # of the true label; the floor keeps them within ±8
    return [
        np.histogram(sign * odds[y == label], AUC_BINS, (-8, 8))[0].tolist()
        for label, sign in enumerate((-1, 1))
    ]
