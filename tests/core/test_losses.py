import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import entropy

from fedboost.core.cohorts import Member, for_each, gradients, judge
from fedboost.core.losses import LOG_LOSS, SQUARED_LOSS, Examples


def gradient(*member):
    return for_each(gradients, [Member(*member)])[0]


RNG = np.random.default_rng(0)
SCORES, COUNTS = RNG.uniform(0.05, 1, (5, 9)), RNG.integers(1, 4, 9).astype(float)
DOMAINS = np.arange(9) % 2
both_losses = pytest.mark.parametrize("targets", [None, RNG.normal(size=9)], ids=["log", "squared"])


def loss(mixed, targets, domain):
    each = -np.log(mixed) if targets is None else (mixed - targets) ** 2
    return np.average(each, weights=COUNTS * (domain == DOMAINS))


@both_losses
def test_gradients_match_finite_differences(targets):
    weights = np.array([0.1, 0.5, 0.2, 0.7, 0.3])
    found, losses = gradient(
        Examples.of(LOG_LOSS if targets is None else SQUARED_LOSS, COUNTS, DOMAINS, targets),
        SCORES,
        weights,
    )
    for domain in (0, 1):
        expected = approx_fprime(weights, lambda w, d=domain: loss(w @ SCORES, targets, d))
        assert found[domain] == pytest.approx(expected, abs=1e-5)
        assert losses[domain] == pytest.approx(loss(weights @ SCORES, targets, domain))


@both_losses
@pytest.mark.parametrize("chances", [[1, 0.6, 0.3, 0.2, 0.5], [1, 1, 1, 1, 0.5]])
def test_each_predictor_is_judged_at_its_true_weight(targets, chances):
    weights, chances = np.array([0.3, 0.1, 0.05, 0.02, 0.08]), np.array(chances, float)
    slopes = []
    for judged in range(5):
        true = (chances == 1) | (np.arange(5) == judged)
        ensemble = weights / weights.sum()
        if (chances < 1).sum() >= 2:
            ensemble = np.where(true, 0, weights / chances)
            ensemble = np.where(
                true, weights, ensemble / ensemble.sum() * (1 - weights[true].sum())
            )
        mixed = ensemble @ SCORES
        moved = mixed + 1e-7 * (SCORES[judged] - mixed)
        slopes.append((loss(moved, targets, 1) - loss(mixed, targets, 1)) / 1e-7)
    expected = slopes - np.average(slopes, weights=weights / chances)
    found, _ = judge(
        Examples.of(LOG_LOSS if targets is None else SQUARED_LOSS, COUNTS, DOMAINS, targets),
        SCORES,
        weights,
        chances,
    )
    assert found[1] == pytest.approx(expected, abs=1e-5)


def test_an_example_that_no_drawn_predictor_explains_counts_for_nothing():
    weights, chances = np.array([0.2, 0.1]), np.array([0.5, 0.5])
    explained = judge(Examples.of(LOG_LOSS, np.ones(2)), np.eye(2), weights, chances)[0]
    with_another = judge(Examples.of(LOG_LOSS, np.ones(3)), np.eye(2, 3), weights, chances)[0]
    assert 3 * with_another == pytest.approx(2 * explained)


def test_divergence_takes_off_the_entropy_however_repeats_are_folded():
    examples = Examples.of(LOG_LOSS, np.array([1.0, 2, 5]), symbols=np.array([0, 1, 0]))
    assert examples.losses(np.array([0.5, 0.5, 0.5])) == pytest.approx(entropy([6, 2], [1, 1]))
