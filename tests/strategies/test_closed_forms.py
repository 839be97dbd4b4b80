"""The paper's two lemmas, through the real strategies and ClientApp."""

import numpy as np
import pytest
from scipy.special import rel_entr

from fedboost import AFLBoost, Categorical, FedBoost, simulate

COUNTS = np.array([[30, 10, 5, 3, 2], [2, 3, 10, 3, 2], [1, 1, 1, 2, 25]])
OWN = COUNTS / COUNTS.sum(axis=1, keepdims=True)
CLIENTS = {
    name: (None, np.repeat(list("abcde"), row)) for name, row in zip("xyz", COUNTS, strict=True)
}
POOL = [Categorical(dict(zip("abcde", row, strict=True))) for row in OWN]
METHODS = [
    ({"method": "exact", "tolerance": 1e-8}, 300, 1e-4),
    ({"method": "adaptive"}, 400, 0.01),
    ({"method": "paper", "sampling": "none", "step_size": 0.3, "domain_step_size": 0.1}, 800, 0.01),
]
each_method = pytest.mark.parametrize(("settings", "rounds", "error"), METHODS)


@each_method
def test_lemma_1_the_best_weights_are_the_domains_shares(settings, rounds, error):
    run = simulate(FedBoost(POOL, **settings), CLIENTS, rounds)
    assert run.weights == pytest.approx(COUNTS.sum(axis=1) / COUNTS.sum(), abs=error)


@each_method
def test_point_masses_learn_the_pooled_frequencies(settings, rounds, error):
    run = simulate(FedBoost(point_masses=True, **settings), CLIENTS, rounds)
    frequencies = np.exp(run.ensemble.score_samples(list("abcde")))
    assert frequencies == pytest.approx(COUNTS.sum(axis=0) / COUNTS.sum(), abs=error)


@each_method
def test_lemma_2_the_minimax_divergence_is_the_channels_capacity(settings, rounds, error):
    prior = np.full(3, 1 / 3)
    for _ in range(2000):  # Blahut-Arimoto
        prior *= np.exp(rel_entr(OWN, prior @ OWN).sum(axis=1))
        prior /= prior.sum()
    capacity = prior @ rel_entr(OWN, prior @ OWN).sum(axis=1)

    # The pool is point masses, so it is the lemma that makes the answer a mixture of the domains.
    run = simulate(AFLBoost(point_masses=True, divergence=True, **settings), CLIENTS, rounds)
    assert rel_entr(OWN, run.weights).sum(axis=1).max() == pytest.approx(capacity, abs=3 * error)
    assert run.weights == pytest.approx(prior @ OWN, abs=2 * error)
