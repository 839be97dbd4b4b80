"""Method `adaptive` with no ledger, on a table."""

from collections import Counter

import pytest

from fedboost import FedBoost, simulate
from tests.sims.test_large_population import Multitude
from tests.strategies.test_cache import gap
from tests.support import Wire, pool, pooled, sites, weights_on

FORGETFUL = {"ledger": False, "cache": 0}


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_it_nears_the_central_optimum_with_no_ledger(task):
    run = simulate(FedBoost(pool(task), 6, 2, **FORGETFUL), sites(task), 300, evaluation_clients=0)
    assert gap(pooled(sites(task), task), run.weights) < 0.05
    assert not run.summary["ledger"]


def test_clients_take_turns_by_their_share_of_the_rows():
    weights_on(grid := Wire(clients := sites()), FedBoost(pool(), 4, 1, ledger=False), 60)
    asked, rows = Counter(e.client for e in grid.rounds()), sum(len(y) for _, y in clients.values())
    for name, (_, y) in clients.items():
        assert abs(asked[name] - 60 * (0.7 * len(y) / rows + 0.3 / len(clients))) < 1.5


@pytest.mark.parametrize("clients", [sites(), Multitude(10**7)], ids=["few", "ten million"])
def test_a_resumed_run_ends_as_an_unbroken_one(clients, tmp_path, monkeypatch):
    def run(rounds, **settings):
        return simulate(FedBoost(pool(), 4, 2, ledger=False), clients, rounds, **settings).weights

    monkeypatch.setattr("fedboost.strategies.federation.roll_call.SAMPLE", 20)
    monkeypatch.setattr("fedboost.data.names.Numbers.__iter__", None)  # no list of names is made
    run(4, out=tmp_path)
    assert run(9, out=tmp_path, resume=True).tolist() == run(9).tolist()
