import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import ttest_rel

from fedboost.core.losses import LOG_LOSS, SQUARED_LOSS, Examples
from fedboost.core.personal import gain, hedged, personal_prior, refit
from fedboost.core.pruning import count_to_keep, heaviest, losses_by_count
from fedboost.runs.summary import SiteGain


def test_with_point_masses_the_prior_is_five_more_rows():
    counts, prior = np.array([6.0, 1, 0]), np.array([0.2, 0.3, 0.5])
    weights = refit(Examples.of(LOG_LOSS, counts), np.eye(3), prior)
    assert weights == pytest.approx((counts + 5 * prior) / 12, abs=1e-6)


@pytest.mark.parametrize("unit", [1, 1e6])
def test_squared_loss_maximises_the_gaussian_posterior_in_any_unit(unit):
    rng = np.random.default_rng(0)
    targets = rng.normal(size=20)
    scores = targets + rng.normal(0, [[0.5], [1.5]], (2, 20))

    def objective(first):
        error = np.mean((first * scores[0] + (1 - first) * scores[1] - targets) ** 2)
        return 10 * np.log(error) - 5 * (0.3 * np.log(first) + 0.7 * np.log(1 - first))

    examples = Examples.of(SQUARED_LOSS, np.ones(20), targets=targets * unit)
    weights = refit(examples, scores * unit, np.array([0.3, 0.7]))
    assert weights[0] == pytest.approx(minimize_scalar(objective, bounds=(0, 1)).x, abs=1e-4)


@pytest.mark.parametrize("heads", [5, 8, 10])
def test_own_weights_are_trusted_by_their_likelihood_ratio_less_the_optimism(heads):
    examples = Examples.of(LOG_LOSS, np.array([heads, 10.0 - heads]))
    weights = hedged(examples, np.eye(2), np.array([0.8, 0.2]), np.array([0.5, 0.5]), 10)
    odds = 0.8**heads * 0.2 ** (10 - heads) / 0.5**10 / np.e**2
    assert weights[0] == pytest.approx(0.5 + 0.3 * odds / (1 + odds))


@pytest.mark.parametrize("unit", [1, 1e6])
def test_for_squared_loss_that_ratio_is_gaussian_in_any_unit(unit):
    examples = Examples.of(SQUARED_LOSS, np.ones(6), targets=np.zeros(6))
    scores = unit * np.array([[1.0] * 6, [2.0] * 6])
    weights = hedged(examples, scores, np.array([1.0, 0]), np.array([0, 1.0]), 3)
    odds = 2**3 / np.e**2  # three observations, each twice as likely with half the deviation
    assert weights[0] == pytest.approx(odds / (1 + odds))


def test_the_prior_is_half_shared_and_half_the_sites_own():
    prior = personal_prior(np.array([0.8, 0.2, 0]), np.array([False, True, True]))
    assert prior == pytest.approx([0.4, 0.35, 0.25])


@pytest.mark.parametrize(
    ("shift", "verdict"), [(1, "gains"), (-1, "loses"), (0, "too few rows to tell")]
)
def test_the_interval_is_a_paired_t_interval(shift, verdict):
    rng = np.random.default_rng(1)
    losses, counts = rng.normal(size=30), rng.integers(1, 3, 30)
    baseline = losses + shift + rng.normal(size=30)
    found = SiteGain.between(*gain(baseline, losses, counts.astype(float)))
    expected = ttest_rel(baseline.repeat(counts), losses.repeat(counts)).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(expected))
    assert found.verdict == verdict


def test_a_handful_of_rows_gives_no_verdict():
    assert (
        SiteGain.between(*gain(np.full(4, 9.0), np.zeros(4), np.ones(4))).verdict
        == "too few rows to tell"
    )


def test_losses_by_count_are_those_of_the_heaviest():
    scores, weights = np.random.default_rng(2).random((4, 6)), np.array([0.1, 0.5, 0.15, 0.25])
    expected = [-np.log(heaviest(weights, count) @ scores).mean() for count in range(1, 5)]
    assert losses_by_count(Examples.of(LOG_LOSS, np.ones(6)), scores, weights)[
        :, 0
    ] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("tolerance", "most", "kept"), [(None, None, 3), (1e-4, None, 2), (0.5, None, 1), (0, 2, 2)]
)
def test_how_many_are_kept(tolerance, most, kept):
    weights, losses = np.array([0.7, 0.2, 0.0995, 0.0005]), np.array([1.3, 1.00005, 1.00001, 1])
    assert count_to_keep(weights, losses, 1.0, tolerance, most) == kept
