"""Populations that are never loaded whole."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedboost import FedBoost, FedBoostError, simulate
from fedboost.base.config import Learning
from fedboost.core.problem import Problem
from fedboost.data.describe import SAMPLE
from fedboost.data.names import Numbers, PackedNames, sorted_names
from fedboost.sims.population import Population
from fedboost.strategies.methods.adaptive import Adaptive
from tests import support


class Crowd(Mapping):
    """Makes clients when asked, and counts how often it is."""

    def __init__(self, count):
        self.count, self.loads, self.scans = count, Counter(), 0

    def __len__(self):
        return self.count

    def __iter__(self):
        self.scans += 1
        return (f"client-{number}" for number in range(self.count))

    def __getitem__(self, name):
        self.loads[name] += 1
        return support.rows(int(name.removeprefix("client-")), 12)


class Multitude(Sequence):
    """Clients by number."""

    def __init__(self, count):
        self.count, self.loads = count, Counter()

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        self.loads[number] += 1
        return support.rows(number, 12)


def test_only_a_sample_and_the_cohorts_are_ever_loaded():
    crowds = Crowd(200_000), Crowd(200_000)
    for crowd, rounds in zip(crowds, (1, 21), strict=True):
        run = simulate(FedBoost(support.pool(), 8, 20), crowd, rounds, evaluation_clients=0)
    short, long = crowds
    assert short.loads.total() == SAMPLE + 20
    assert long.loads.total() == SAMPLE + 21 * 20
    assert long.scans == short.scans
    assert run.history["replies"].eq(20).all()
    assert run._summary.clients == 200_000
    pooled = support.pooled({at: support.rows(at, 12) for at in range(200)})
    loss = lambda weights: -np.log(weights @ pooled.scores).mean()  # noqa: E731
    assert loss(run.weights) < loss(np.full(10, 0.1)) - 0.1


def test_a_cohort_is_drawn_from_more_clients_than_could_be_listed():
    method = Adaptive(
        Problem(predictors=10, clients=10**15, cohort=100, budget=4, seed=0), Learning()
    )
    clients = method.draw(method.start(np.full(10, 0.1)), 1).clients
    assert len(set(clients.tolist())) == 100
    assert clients.max() > 10**14


@pytest.mark.long
def test_a_resumed_run_among_many_clients_ends_as_an_unbroken_one(tmp_path):
    def run(rounds, **settings):
        strategy = FedBoost(support.pool(), 8, 70)
        return simulate(strategy, Crowd(11_000), rounds, evaluation_clients=5, **settings)

    run(3, out=tmp_path)
    np.testing.assert_array_equal(run(6, out=tmp_path, resume=True).weights, run(6).weights)


def test_numbered_clients_run_as_those_named_by_their_numbers_do():
    def run(clients, test):
        return simulate(FedBoost(support.pool(), 4, 3), clients, 4, test=test)

    clients, test = [support.rows(at, 12) for at in range(12)], support.rows(99, 7)
    listed = run(clients, {3: test})
    named = run({f"{at:02}": rows for at, rows in enumerate(clients)}, {"03": test})
    assert listed.weights.tolist() == named.weights.tolist()
    assert listed.summary["test"] == named.summary["test"]
    assert run(clients, test).summary["test"]["ensemble"]["rows"] == 7


@given(st.sets(st.text(max_size=5), min_size=1), st.text(max_size=7))
def test_packed_names_sort_and_are_found_as_in_a_list(names, stranger):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedboost.data.names.MOST_IN_A_LIST", 0)
        patch.setattr("fedboost.data.names.NAMES_AT_A_TIME", 2)
        packed = sorted_names(names)
    assert isinstance(packed, PackedNames) == all("\0" not in name for name in names)
    assert list(packed) == packed[:] == sorted(names)
    assert [packed.index(name) for name in sorted(names)] == list(range(len(names)))
    assert (stranger in packed) == (stranger in names)


def test_numbers_sort_as_text_and_are_not_stored():
    assert list(Numbers(101)) == sorted(f"{at:03}" for at in range(101))
    numbers = Numbers(10**15)
    assert numbers.index(numbers[12_345]) == 12_345
    assert [name in Numbers(101) for name in ("100", "101", "7", "-07", "١٠٠", 7)] == [1] + [0] * 5


def test_names_are_text_and_test_rows_may_bring_clients_of_their_own():
    rows, test = support.rows(0, 5), support.rows(1, 3)
    population = Population({7: rows, "a": rows}, {"7": test, 8: test})
    assert list(population) == ["7", "a", "8"]
    assert [len(client.X) for client in population.values()] == [5, 5, 0]
    assert [client.test is None for client in population.values()] == [False, True, False]
    with pytest.raises(FedBoostError, match="same as text"):
        Population({7: rows, "7": rows})
