"""The simulators' store: scoring in groups, within a memory limit, never changes a result."""

import gc

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from fedboost import FedBoost, simulate
from fedboost.protocol.site.scores import ScoreCache
from fedboost.sims import grid
from tests import support
from tests.sims.test_large_population import Crowd


class Counted:
    """A predictor that counts its calls, and refuses a row that is far out."""

    classes_ = np.array([0, 1])
    calls = 0

    def __init__(self, slope):
        self.slope = slope

    def predict_proba(self, X):
        Counted.calls += 1
        if np.abs(X).max() > 1e6:
            raise ValueError("out of range")
        chance = 1 / (1 + np.exp(-self.slope * X[:, 0]))
        return np.column_stack([1 - chance, chance])

    def to_bytes(self):
        return repr(self.slope).encode()

    @classmethod
    def from_bytes(cls, data):
        return cls(float(data))


def counted():
    return [Counted(at / 4) for at in range(10)]


def calls_in(*arguments, **settings):
    before = Counted.calls
    simulate(*arguments, evaluation_clients=0, **settings)
    return Counted.calls - before


@pytest.fixture
def cohort_groups(monkeypatch):
    """Treat any population as one whose clients seldom return."""
    return lambda: monkeypatch.setattr(grid, "MOST_IN_FIXED_GROUPS", 0)


@pytest.mark.parametrize("method", ["adaptive", "exact"])
def test_eviction_changes_no_bit_and_no_byte(method):
    crowds = Crowd(16), Crowd(16)
    roomy, tight = (
        simulate(FedBoost(support.pool(), 8, 5, method), crowd, 8, store_memory=memory)
        for crowd, memory in zip(crowds, ("1GB", "1kB"), strict=True)
    )
    assert crowds[1].loads.total() > 2 * crowds[0].loads.total()
    np.testing.assert_array_equal(tight.weights, roomy.weights)
    pd.testing.assert_frame_equal(tight.history, roomy.history, check_exact=True)


def test_the_groups_that_are_held_fit_the_limit(monkeypatch):
    held, get = [], ScoreCache.get

    def watched(groups, key, sites):
        group = get(groups, key, sites)
        held.append([each.size for each in groups._groups.values()])
        return group

    monkeypatch.setattr(ScoreCache, "get", watched)
    simulate(FedBoost(support.pool(), 8), Crowd(64), 10, store_memory="150kB")
    assert max(map(sum, held)) <= 150_000
    assert 1 < max(map(len, held)) < 8


def test_a_predictor_is_called_once_for_a_group_of_clients_that_return():
    strategy = FedBoost(counted(), 10, None)
    vetting = calls_in(strategy, Crowd(1), 1) - 10
    assert calls_in(strategy, Crowd(25), 20) == vetting + 5 * 10


def test_a_predictor_is_called_once_for_a_whole_cohort(cohort_groups):
    cohort_groups()
    strategy = FedBoost(counted(), 8, 100)
    assert calls_in(strategy, Crowd(150), 3) - calls_in(strategy, Crowd(150), 1) == 2 * 10


@pytest.mark.long
def test_both_kinds_of_group_agree_with_clients_that_score_alone(cohort_groups):
    def trees(task):
        return {"tree": DecisionTreeClassifier(max_depth=2, random_state=0)}

    frames = [support.table(seed, 60) for seed in range(5)]
    clients = {f"{at}": (X[["age", "dose", "ward"]], X["outcome"]) for at, X in enumerate(frames)}
    strategy = FedBoost(budget=3, clients_per_round=4, cross_fit=True)
    alone = support.weights_on(support.Wire(clients, models=trees), strategy, 10)
    fixed = simulate(strategy, clients, 10, models=trees).weights
    cohort_groups()
    by_cohort = simulate(strategy, clients, 10, models=trees).weights
    np.testing.assert_allclose([fixed, by_cohort], [alone, alone], rtol=0, atol=1e-12)


@pytest.mark.parametrize("by_cohort", [False, True])
def test_one_client_s_bad_rows_do_not_fail_its_group(cohort_groups, by_cohort):
    if by_cohort:
        cohort_groups()
    clients = support.sites()
    clients["bern"][0][0, 1] = 1e9
    strategy = FedBoost(counted(), 8, None)
    run = simulate(strategy, clients, 3)
    assert run.history["replies"].eq(3).all()
    assert [(fault.client, fault.kind) for fault in strategy.faults] == [("bern", "failed")]


@pytest.mark.parametrize("threshold", [0, 700])
def test_a_run_leaves_the_garbage_collector_as_it_was(threshold):
    usual = gc.get_threshold()
    gc.set_threshold(threshold)
    try:
        simulate(FedBoost(support.pool()), support.sites(), 1)
        assert gc.get_threshold() == (threshold, *usual[1:])
    finally:
        gc.set_threshold(*usual)
