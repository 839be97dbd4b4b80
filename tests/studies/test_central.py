"""The yardstick itself, against closed forms."""

import numpy as np
import pytest

from fedboost.studies.central import Pooled, optimum


def test_two_regressors_mix_by_least_squares():
    rng = np.random.default_rng(0)
    targets = rng.normal(size=50)
    first, second = targets + rng.normal(size=(2, 50))
    share = (targets - second) @ (first - second) / ((first - second) ** 2).sum()
    scores = np.array(
        [first, second, targets + 100 * (share * first + (1 - share) * second - targets)]
    )
    found = optimum(Pooled(scores, np.ones(50), np.zeros(50, int), targets), 1e-12)
    assert found.weights == pytest.approx([share, 1 - share, 0], abs=1e-5)


@pytest.mark.parametrize(("cap", "first"), [(1.0, 0.5), (0.4, 0.6)])
def test_the_worst_domain_among_point_masses(cap, first):
    """Two domains see only the first symbol and one the second, which gets at most the cap."""
    task = Pooled(np.array([[1.0, 1, 0], [0, 0, 1]]), np.ones(3), np.arange(3), cap=cap)
    found = optimum(task)
    assert found.weights[0] == pytest.approx(first, abs=1e-4)
    assert found.lower_bound == pytest.approx(found.loss, abs=1e-6)
