"""A cohort's arithmetic gives each client what it would get alone."""

import numpy as np
import pytest

from fedboost.core.cohorts import Member, for_each, gradients, judgements
from fedboost.core.losses import LOG_LOSS, SQUARED_LOSS, Examples


def members(loss):
    """Of many shapes: empty, of one example, with several domains, and too large to stack."""
    rng = np.random.default_rng(0)
    for count in [0, 1, 2, 5000, *rng.integers(1, 70, 200).tolist()]:
        predictors = rng.choice([1, 2, 9, 32])
        domains = np.arange(count) % 3 if count % 7 == 3 else None
        targets = rng.normal(size=count) if loss is SQUARED_LOSS else None
        examples = Examples.of(loss, rng.uniform(0.5, 2, count), domains, targets)
        weights = rng.dirichlet(np.ones(predictors + 3))[:predictors]
        chances = np.minimum(rng.uniform(0.3, 1.3, predictors), 1)
        yield Member(examples, rng.random((predictors, count)), weights, chances)


@pytest.mark.parametrize("loss", [LOG_LOSS, SQUARED_LOSS])
@pytest.mark.parametrize("arithmetic", [gradients, judgements])
def test_figures_have_the_same_bits_in_any_cohort(loss, arithmetic):
    together = for_each(arithmetic, members(loss))
    assert len(together) == 204
    for member, figures in zip(members(loss), together, strict=True):
        [alone] = for_each(arithmetic, [member])
        assert [each.tobytes() for each in figures] == [each.tobytes() for each in alone]


def test_padding_adds_nothing_to_a_gradient_or_a_loss():
    cohort = [each for each in members(SQUARED_LOSS) if len(each.examples.sizes) == 1]
    for member, (gradient, loss) in zip(cohort, for_each(gradients, cohort), strict=True):
        examples, scores, weights, _ = member
        errors = weights @ scores - examples.targets
        np.testing.assert_allclose(gradient[0], scores @ (2 * errors * examples.shares), atol=1e-12)
        np.testing.assert_allclose(loss, [errors**2 @ examples.shares])
