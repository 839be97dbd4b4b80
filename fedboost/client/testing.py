"""A client's part in the final evaluation, on its test rows."""

from collections.abc import Sequence
from dataclasses import astuple

import numpy as np

from fedboost.client.store import Shelf
from fedboost.core.arrays import Floats
from fedboost.core.personal import Gain, personal_prior, refit
from fedboost.core.pruning import heaviest
from fedboost.predictors.outputs import observed
from fedboost.predictors.packed import Packed
from fedboost.protocol import AUC_BINS, Tally, TestReport


def report_on_test_rows(shelf: Shelf, weights: Floats, kept: int, best: int) -> TestReport:
    predictors, site = shelf.predictors(), shelf.site()
    mixtures = {
        "ensemble": heaviest(weights, kept),
        "unpruned": weights,
        "uniform": np.full(len(weights), 1 / len(weights)),
        "best_single": (np.arange(len(weights)) == best).astype(float),
    }
    personal = None
    if site.plan.remembers:
        mixtures |= _own_mixtures(shelf, predictors, weights)
        if not shelf.keep_own(mixtures["personal"]):
            personal = {at: w for at, w in enumerate(mixtures["personal"].tolist()) if w}
    if not len(test := site.test):
        return TestReport(domains=[], sizes=[], tallies={}, personal=personal)

    table = np.array(list(mixtures.values()))
    mixed = sum(
        np.multiply.outer(table[:, place], shelf.test_outputs(packed))
        for place, packed in enumerate(predictors)
    )
    examples, tallies, losses = site.examples_of(test, by_domain=True), {}, {}
    for name, values in zip(mixtures, np.asarray(mixed), strict=True):
        scores = observed(values, test.y)
        losses[name] = examples.pointwise(scores)
        tallies[name] = Tally(losses=examples.losses(scores).tolist(), **_hits(values, test.y))
    gains = {
        name: astuple(Gain.of(losses["alone"], losses[name], test.counts))
        for name in ("ensemble", "personal")
        if "alone" in losses
    }
    sizes = examples.sizes.tolist()
    return TestReport(
        domains=test.domain_names, sizes=sizes, tallies=tallies, gains=gains, personal=personal
    )


def _own_mixtures(shelf: Shelf, predictors: Sequence[Packed], shared: Floats) -> dict[str, Floats]:
    """The site's own weights, and the best that it could do without the other sites."""
    examples, scores = shelf.scored()
    makers = [packed.header.origin and packed.header.origin.site for packed in predictors]
    own = np.array([maker == shelf.site().name for maker in makers])
    mixtures = {"personal": refit(examples, scores, personal_prior(shared, own))}
    at_hand = own | np.array([maker is None for maker in makers])  # given models need no partner
    if at_hand.any() and len(shelf.site().test):
        mixtures["alone"] = refit(examples, scores, at_hand / at_hand.sum())
    return mixtures


def _hits(values: Floats, y: np.ndarray | None) -> dict[str, object]:
    if y is None or values.ndim == 1:
        return {}
    hits: dict[str, object] = {"correct": float(np.count_nonzero(values.argmax(axis=1) == y))}
    if values.shape[1] == 2:
        odds = np.log(values[:, 1] / values[:, 0])  # the floor keeps them within ±8
        hits["ranks"] = [
            np.histogram(odds[y == label], AUC_BINS, (-8, 8))[0].tolist() for label in (0, 1)
        ]
    return hits
