"""A client's part in the final evaluation, on its test rows."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.base.log import log
from fedboost.core.arrays import Floats
from fedboost.core.families import Family, Supervised
from fedboost.core.families.figures import ACCURACY, BITS_PER_BYTE, RMSE_OF_ROWS, UNKNOWN_SHARE
from fedboost.core.losses import Examples, finite
from fedboost.core.personal import ROUNDING, gain, one_row
from fedboost.core.pruning import heaviest
from fedboost.data.declared import declared_in
from fedboost.data.inputs import Batch
from fedboost.data.new_rows import as_read_at_site
from fedboost.data.text import vocabulary_of
from fedboost.models.ensemble import Ensemble, mixture
from fedboost.models.outputs import outputs, pieces, with_term
from fedboost.models.packed import Packed
from fedboost.models.pool import Pool
from fedboost.protocol.site import insight
from fedboost.protocol.site.home import home_of
from fedboost.protocol.site.report import (
    MOST_GROUPS,
    SITE_RATE,
    GroupReport,
    MixtureReport,
    TestReport,
)
from fedboost.protocol.site.review import Review, Scored
from fedboost.protocol.site.rows import SiteRows
from fedboost.protocol.site.verdict import site_result
from fedboost.protocol.site.view import Site
from fedboost.runs.summary import SiteGain

ByMixture = dict[str, Floats]


def report_on_test_rows(
    site: Site, weights: Floats, kept: int, best: int, shuffles: int = 0, unit: float = 1.0
) -> TestReport:
    """Score the shared mixture, its rivals and the site's own, and keep the site's verdict.

    The saved model has the `kept` heaviest predictors. `best` is the best single one's place.
    `unit` is that of a `Review`.
    """
    report = _report(site, weights, kept, best, shuffles, unit)
    if site.rows().plan.remembers:
        site.keep_verdict(site_result(site.rows().name, report, site.rows().plan.data.family))
    return report


def own_ensemble(site: Site, shared: Floats, names: Sequence[str] = ()) -> Ensemble:
    """Return the site's own mixture. Without the `names` of the pool, it numbers the predictors."""
    home = home_of(site, shared)
    pool = site.predictors()
    rows = site.rows()
    named = [*(names or range(len(pool))), *(f"own/{name}" for name in home.models)]
    whole = Pool(dict(zip(named, home.whole(pool), strict=True)))
    agreed = rows.plan.data
    if rows.plan.declared:
        agreed = declared_in(rows.plan.declared).with_ranges(agreed)
    schema = as_read_at_site(agreed, rows.training.X)
    # It saw the site's rows, so it makes no claim of privacy.
    return mixture(whole, home.personal, schema.model_copy(update={"privacy": None}))


def _report(
    site: Site, weights: Floats, kept: int, best: int, shuffles: int, unit: float
) -> TestReport:
    predictors = site.predictors()
    own = site.rows()
    mixtures = {
        "ensemble": heaviest(weights, kept),
        "unpruned": weights,
        "uniform": np.full(len(weights), 1 / len(weights)),
        "best_single": (np.arange(len(weights)) == best).astype(float),
    }
    personal = None
    if own.plan.remembers:
        home = home_of(site, weights)
        predictors = home.whole(predictors)
        mixtures = {name: np.pad(each, (0, len(home.models))) for name, each in mixtures.items()}
        mixtures["personal"] = home.personal
        if home.alone is not None:
            mixtures["alone"] = home.alone
        site.keep_own(weights)
        if site.simulated:
            personal = {at: weight for at, weight in enumerate(home.personal.tolist()) if weight}
    test = own.test
    if not len(test):
        return TestReport(domains=[], sizes=[], tallies={}, personal=personal)

    family = own.plan.data.family
    scores, answers, error_sums = scores_and_answers(site, predictors, mixtures)
    if isinstance(family, Supervised) and len(own.weighing):
        scores[SITE_RATE], answers[SITE_RATE] = _own_rate(family, own.weighing, test)
    examples = own.examples_of(test, by_domain=True)
    scores = _comparable(scores, examples)
    losses = {name: examples.pointwise(each) for name, each in scores.items()}

    scored = {name: Scored(test, scores[name], answers[name], losses[name]) for name in scores}
    tallies = {name: _mixture_report(family, each, examples) for name, each in scored.items()}
    sums = _gains(own, losses) | _reviews(own, scored["ensemble"], unit)
    if isinstance(family, Supervised):
        sums["spread"] = error_sums.tolist()
        if shuffles > 0:
            sums["shuffled"] = _shuffled(site, mixtures["ensemble"], losses["ensemble"], shuffles)
    if UNKNOWN_SHARE in family.figures:
        unknown = vocabulary_of(own.plan.data.vocabulary).is_unknown(test.inputs.X)
        sums["unknown"] = float(test.counts @ unknown)
    if BITS_PER_BYTE in family.figures:
        sums["text_bytes"] = float(test.counts @ test.inputs.X["bytes"])
    return TestReport(
        domains=test.domain_names,
        sizes=examples.sizes.tolist(),
        tallies=tallies,
        personal=personal,
        **sums,
    )


def scores_and_answers(
    site: Site, predictors: Sequence[Packed], mixtures: ByMixture
) -> tuple[ByMixture, ByMixture, Floats]:
    """Return each mixture's score and answer for each test row, and the first's `error_sums`."""
    test = site.rows().test
    schema = test.inputs.schema
    family = schema.family
    scores = {name: np.empty(len(test)) for name in mixtures}
    answers = {name: np.empty(len(test)) for name in mixtures}
    error_sums = []
    for rows in pieces(test.inputs):
        mixed: ByMixture = {}
        for at, packed in sorted(enumerate(predictors), key=lambda each: each[1].header.backbone):
            if at < len(site.keys):
                values = site.test_outputs(packed, rows)
            else:  # the site made it for itself
                values = outputs(packed.model, packed.header.features, test.inputs.take(rows))
            for name, weights in mixtures.items():
                if weights[at]:
                    mixed[name] = with_term(mixed.get(name), weights[at], values, schema)
        y = None if test.y is None else test.y[rows]
        for name, values in mixed.items():
            scores[name][rows] = family.scores(values, y)
            answers[name][rows] = family.answers(values)
        if isinstance(family, Supervised) and y is not None:
            error_sums.append(family.error_sums(mixed[next(iter(mixtures))], y, test.counts[rows]))
    return scores, answers, np.sum(error_sums, axis=0)


def _own_rate(family: Supervised, training: Batch, test: Batch) -> tuple[Floats, Floats]:
    """Return the scores and answers of knowing nothing but the site's training targets."""
    constant = family.constant(np.asarray(training.y), training.counts, one_row(training.weights))
    repeated = np.repeat(constant, len(test), axis=0)
    return family.scores(repeated, test.y), family.answers(repeated)


def _comparable(scores: ByMixture, examples: Examples) -> ByMixture:
    """Return scores whose losses are finite, and do not differ by rounding alone."""
    table = np.array(list(scores.values()))
    if examples.in_units:
        is_exact = np.isclose(table, examples.targets, ROUNDING, 0)
        table = np.where(is_exact, examples.targets, table)
    if examples.in_logarithms:
        table = finite(table)
    return dict(zip(scores, table, strict=True))


def _gains(own: SiteRows, losses: ByMixture) -> dict[str, Any]:
    """Return a report's fields on the gains over staying alone and over the site's own rate."""
    test = own.test
    weighted = own.testing.weights is not None and own.plan.data.has_features
    gain_here = partial(gain, counts=test.counts, sampled=weighted, groups=test.groups)
    found: dict[str, Any] = {}
    if "alone" in losses:
        found["gains"] = {
            name: gain_here(losses["alone"], losses[name]) for name in ("ensemble", "personal")
        }
    if SITE_RATE in losses:
        over_rate = SiteGain.between(*gain_here(losses[SITE_RATE], losses["ensemble"]))
        found["rate_margin"] = over_rate.margin * test.counts.sum()
    if weighted:
        found["rows"] = len(test)
    if test.groups is not None:
        found["persons"] = len(np.unique(test.groups))
    return found


def _shuffled(site: Site, weights: Floats, losses: Floats, shuffles: int) -> list[float]:
    """Return each column's importance, or nothing if a model refuses the shuffled rows."""
    rows = site.rows()
    model = mixture(Pool(dict(enumerate(site.predictors()))), weights, rows.plan.data)
    try:
        rises = insight.shuffled(
            rows.test,
            losses,
            np.argsort(rows.testing.hashes),
            model.mixed,
            model.required_columns,
            shuffles,
            rows.plan.objective,
        )
    except FedBoostError as error:  # a user's model may refuse a row that could never occur
        log.warning("Site %r cannot score shuffled rows: %s", rows.name, error)
        return []
    return [float(rise) for rise in rises]


def _mixture_report(family: Family, scored: Scored, examples: Examples) -> MixtureReport:
    test = scored.batch
    found: dict[str, Any] = {}
    if ACCURACY in family.figures:
        found["correct"] = float(test.counts @ (scored.answers == test.y))
    if RMSE_OF_ROWS in family.figures:
        found["squared_error"] = float(test.counts @ (scored.answers - np.asarray(test.y)) ** 2)
    if family.ranking:
        table = family.ranking.table(scored.cells(family), test.counts)
        found["ranks"] = [_listed(half) for half in table]
    return MixtureReport(losses=examples.losses(scored.scores).tolist(), **found)


def _reviews(own: SiteRows, scored: Scored, unit: float) -> dict[str, Any]:
    """Return a report's fields on the shared model's review, and that of each named domain."""
    family = own.plan.data.family
    names = scored.batch.domain_names
    groups = {}
    for place, name in enumerate(names if own.names_domains and len(names) <= MOST_GROUPS else ()):
        review = Review.of(family, scored, unit, place)
        groups[name] = GroupReport(sums=review.sums.tolist(), ranks=_listed(review.table))
    return {"review": Review.of(family, scored, unit).sums.tolist(), "groups": groups}


def _listed(counts: Floats) -> list[Any]:
    """Return counts as a flat list, in which whole numbers take less room."""
    is_whole = (counts % 1 == 0).all() and (counts < 2**53).all()
    return list(counts.ravel().astype(np.int64 if is_whole else float).tolist())
