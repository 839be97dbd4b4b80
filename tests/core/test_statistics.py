"""The report's statistics, against lifelines, statsmodels and scikit-learn on the same rows."""

import numpy as np
import pytest
import statsmodels.api as sm
from lifelines import KaplanMeierFitter
from lifelines.utils import concordance_index
from scipy.special import expit, logit
from scipy.stats import t
from sklearn.metrics import brier_score_loss, roc_auc_score
from statsmodels.stats.meta_analysis import combine_effects

from fedboost.core.life_table import Exits, LifeTable
from fedboost.core.statistics import random_effects
from fedboost.core.statistics.calibration import INTERCEPT, SLOPE
from fedboost.core.statistics.estimate import Estimate
from fedboost.data.inputs import Batch, Inputs
from fedboost.data.schema import Column, Schema
from fedboost.protocol.site.review import Review, Scored, calibration_of_numbers

COLUMNS = (Column(name="x", kind="number"),)
LABELS = Schema(task="classification", labels=(0, 1), columns=COLUMNS)
ENDS = np.linspace(0.1, 2, 20)
TIMES = Schema(
    task="survival", columns=COLUMNS, life_table=LifeTable((*ENDS,), (*np.exp(-ENDS),), landmark=9)
)


def scored(schema, outputs, y, counts=None, groups=None):
    counts = np.ones(len(y)) if counts is None else counts
    batch = Batch(Inputs(schema, np.zeros((len(y), 1))), y, counts, 0 * counts, ("",), None, groups)
    family = schema.family
    scores = family.scores(outputs, y)
    return Scored(batch, scores, family.answers(outputs), family.loss.value(scores, y))


def figures(schema, *rows, **beside):
    return Review.of(schema.family, scored(schema, *rows, **beside), 1.0).figures()


def labelled(rng, count, visits=1):
    """A model that is too bold and too low. A person's visits share most of their risk and luck."""
    risk = rng.normal(size=count).repeat(visits) + 0.3 * rng.normal(size=count * visits)
    luck = np.where(
        rng.random(len(risk)) < 0.7, rng.random(count).repeat(visits), rng.random(len(risk))
    )
    said = expit(1.3 * risk - 1)
    return np.column_stack([1 - said, said]), (luck < expit(risk - 0.5)).astype(int)


def timed(rng, count):
    rates = np.exp(0.8 * rng.normal(size=count))
    times = rng.exponential(size=count) / rates
    ends = np.minimum(rng.exponential(3, count), 2)
    return np.exp(-np.outer(rates, ENDS)), np.column_stack([np.minimum(times, ends), times <= ends])


def test_figures_of_two_labels_match_scikit_learn_and_statsmodels():
    outputs, y = labelled(np.random.default_rng(0), 2000)
    found = figures(LABELS, outputs, y)
    assert found["auc"].value == pytest.approx(roc_auc_score(y, outputs[:, 1]), abs=1e-4)
    odds = logit(outputs[:, 1])
    binomial = sm.families.Binomial()
    slope = sm.GLM(y, sm.add_constant(odds), binomial).fit(cov_type="HC0")
    level = sm.GLM(y, np.ones(len(y)), binomial, offset=odds).fit(cov_type="HC0")
    for key, fit in (SLOPE, slope), (INTERCEPT, level):
        expected = fit.params[-1], fit.bse[-1]
        assert (found[key].value, found[key].error) == pytest.approx(expected, abs=1e-3)

    ahead = outputs[y == 1, 1][:, None] > outputs[y == 0, 1]
    delong = sum(ahead.mean(axis=axis).var() / ahead.shape[1 - axis] for axis in (0, 1))
    assert found["auc"].error == pytest.approx(np.sqrt(delong), rel=0.01)


def test_figures_of_survival_match_lifelines():
    curves, y = timed(np.random.default_rng(0), 3000)
    times, events = y.T
    found = figures(TIMES, curves, y)
    exact = concordance_index(times, curves[:, 9], events)
    assert found["concordance"].value == pytest.approx(exact, abs=0.012)  # pairs in one interval
    followed = KaplanMeierFitter().fit(times, 1 - events).survival_function_at_times
    had_event = (times <= 1) & (events == 1)
    weights = (had_event | (times > 1)) / followed(np.minimum(times, 1) - 1e-9).to_numpy()
    brier = brier_score_loss(had_event, 1 - curves[:, 9], sample_weight=weights)
    assert found["brier"].value == pytest.approx(brier, abs=1e-3)


def test_times_that_are_already_whole_give_lifelines_concordance_and_curve():
    curves, y = timed(np.random.default_rng(1), 1000)
    y[:, 0] = ENDS[np.searchsorted(ENDS, y[:, 0])]
    exact = concordance_index(y[:, 0], curves[:, 9], y[:, 1])
    assert figures(TIMES, curves, y)["concordance"].value == pytest.approx(exact, abs=5e-4)
    table = LifeTable.of(ENDS, Exits.of(y, ENDS).sums(np.ones(len(y)), len(ENDS)), unit=0)
    curve = KaplanMeierFitter().fit(*y.T).survival_function_at_times(ENDS)
    assert table.survival == pytest.approx(curve.tolist())


@pytest.mark.parametrize("task", ["regression", "count"])
def test_calibration_of_numbers_matches_statsmodels_with_persons(task):
    rng = np.random.default_rng(0)
    persons = np.arange(600) // 3
    predicted = rng.lognormal(1, 0.5, 600)
    y = rng.poisson(predicted**0.8 * rng.lognormal(0, 0.3, 200)[persons]).astype(float)
    schema = Schema(task=task, columns=COLUMNS, high=100)
    found = calibration_of_numbers(schema.family, scored(schema, predicted, y, groups=persons))
    family = sm.families.Poisson() if task == "count" else sm.families.Gaussian()
    linear = family.link(predicted)
    robust = {"cov_type": "cluster", "cov_kwds": {"groups": persons, "use_correction": False}}
    slope = sm.GLM(y, sm.add_constant(linear), family).fit(**robust)
    level = sm.GLM(y, np.ones(600), family, offset=linear).fit(**robust)
    for key, fit in (SLOPE, slope), (INTERCEPT, level):
        assert (found[key].value, found[key].error) == pytest.approx((fit.params[-1], fit.bse[-1]))


def test_rows_of_one_outcome_settle_no_auc_and_no_calibration():
    outputs, y = labelled(np.random.default_rng(0), 50)
    assert figures(LABELS, outputs, 0 * y).keys() == {"loss", "accuracy"}


def test_copies_of_each_row_narrow_no_interval():
    outputs, y = labelled(np.random.default_rng(0), 200)
    once = figures(LABELS, outputs, y)
    persons = np.arange(200).repeat(20)
    copied = figures(LABELS, outputs[persons], y[persons], groups=persons)
    for key, estimate in once.items():
        assert copied[key].interval == pytest.approx(estimate.interval)


def with_persons(rng, count):
    return LABELS, labelled(rng, count // 4, 4), {"groups": np.arange(count) // 4}


CASES = {
    "labels": lambda rng, count: (LABELS, labelled(rng, count), {}),
    "weights": lambda rng, count: (
        LABELS,
        labelled(rng, count),
        {"counts": rng.gamma(2, 5, count)},
    ),
    "persons": with_persons,
    "survival": lambda rng, count: (TIMES, timed(rng, count), {}),
}


@pytest.mark.parametrize("case", CASES)
def test_intervals_cover_the_truth_in_92_to_98_of_100_trials(case):
    rng = np.random.default_rng(0)

    def trial(count):
        schema, rows, beside = CASES[case](rng, count)
        return figures(schema, *rows, **beside)

    truth = trial(200_000)
    trials = [trial(600) for _ in range(500)]
    for key, true in truth.items():
        low, high = np.transpose([each[key].interval for each in trials])
        assert 0.92 <= np.mean((low <= true.value) & (true.value <= high)) <= 0.98, key


def pooled(values, errors):
    estimates = list(map(Estimate, values, errors))
    variance = random_effects.variance_between(sum(map(random_effects.terms_of, estimates)))
    second = sum(random_effects.terms_of(each, variance) for each in estimates)
    return random_effects.pooled(second, variance, "real")


def test_sites_are_pooled_as_statsmodels_pools_them():
    values, errors = np.array([0.2, 1.1, 0.5, -0.4, 0.9]), np.array([0.1, 0.3, 0.2, 0.25, 0.15])
    found = pooled(values, errors)
    theirs = combine_effects(values, errors**2, method_re="dl", use_t=True)
    assert (found.mean, found.spread**2) == pytest.approx((theirs.mean_effect_re, theirs.tau2))
    assert found.interval == pytest.approx(theirs.conf_int()[3])
    reach = t.ppf(0.975, 3) * np.sqrt(theirs.tau2 + max(theirs.var_hksj_re, theirs.var_eff_w_re))
    assert found.at_a_new_site == pytest.approx((found.mean - reach, found.mean + reach))


def test_pooled_intervals_cover_the_mean_and_a_new_site():
    rng = np.random.default_rng(0)
    errors = rng.uniform(0.1, 0.4, 10)
    trials = [pooled(rng.normal(0, np.hypot(0.5, errors)), errors) for _ in range(1000)]
    for ends, truth in ("interval", 0), ("at_a_new_site", rng.normal(0, 0.5, 1000)):
        low, high = np.transpose([getattr(each, ends) for each in trials])
        assert 0.92 <= np.mean((low <= truth) & (truth <= high)) <= 0.98
