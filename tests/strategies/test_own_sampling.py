"""`sampling=`: a researcher's own function from the weights and the budget to γ."""

from collections import Counter

import numpy as np
import pytest

from fedboost import FedBoost, FedBoostError, simulate
from fedboost.base.config import Learning
from fedboost.core.problem import DomainCensus, Problem
from fedboost.strategies.methods import method_for
from tests.support import pool, sites

SLOPED = np.array([1, 0.8, 0.6, 0.4, 0.3, 0.2, 0.1, 0.05, 0.03, 0.02])  # they sum to 3.5


def weighted(weights, budget):
    return np.minimum(1, budget * weights)


def sloped(weights, budget):
    return SLOPED


def test_the_papers_own_rule_as_a_function_gives_the_papers_run():
    def weights(sampling):
        strategy = FedBoost(pool(), 4, method="paper", step_size=0.1, sampling=sampling)
        return simulate(strategy, sites(), 8).weights.tolist()

    assert weights(weighted) == weights(f"{__name__}:weighted") == weights("weighted")
    assert weights(weighted) != weights(sloped)


@pytest.mark.parametrize("method", ["paper", "adaptive"])
def test_predictors_are_drawn_with_its_probabilities(method):
    settings, census = Learning(method=method, sampling=sloped, ledger=False), None
    if method == "adaptive":
        census = DomainCensus(np.arange(2), np.zeros(2, int), np.ones(2))
    learner = method_for(settings)(Problem(10, 2, 1, 4, 0, census), settings)
    state, counts = learner.start(np.full(10, 0.1)), Counter()
    for number in range(1500):
        (picks,) = learner.ask(state, number).draw.picks
        assert method == "paper" or len(picks) <= 4
        counts.update(picks.tolist())
    assert [counts[at] / 1500 for at in range(10)] == pytest.approx(SLOPED, abs=0.04)


@pytest.mark.parametrize("settings", [{}, {"ledger": False}, {"cache": 0}])
def test_it_is_named_in_the_run_and_a_resumed_run_needs_the_same(settings, tmp_path):
    def run(rounds, sampling, **options):
        strategy = FedBoost(pool(), 4, sampling=sampling, **settings)
        return simulate(strategy, sites(), rounds, **options).weights.tolist()

    run(3, sloped, out=tmp_path)
    assert f'sampling = "{__name__}:sloped"' in (tmp_path / "experiment.toml").read_text()
    with pytest.raises(FedBoostError, match="cannot resume: sampling was"):
        run(6, weighted, out=tmp_path, resume=True)
    assert run(6, sloped, out=tmp_path, resume=True) == run(6, sloped) != run(6, "weighted")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"sampling": lambda weights, budget: weights[1:]}, "must return 10 probabilities"),
        ({"sampling": lambda weights, budget: weights * np.nan}, "each above 0"),
        ({"sampling": lambda weights, budget: weights * 0}, "each above 0"),
        ({"sampling": lambda weights, budget: weights * 5}, "sum to 5, over the budget of 4"),
        ({"sampling": lambda weights: weights}, "raised TypeError"),
        ({"sampling": "math:pi"}, "is not a function"),
        ({"sampling": "nowhere:rule"}, "no module 'nowhere'"),
        ({"sampling": "best"}, "should be weighted, uniform, none or module:function"),
        ({"sampling": sloped, "budget": "1MB"}, "budget in predictors"),
        ({"sampling": sloped, "method": "exact"}, "draws no predictors"),
    ],
)
def test_a_rule_that_cannot_be_used_is_refused(settings, words):
    with pytest.raises(FedBoostError, match=words):
        simulate(FedBoost(pool(), **{"budget": 4} | settings), sites(), 1)
