"""Method `adaptive` with clients that keep their scores."""

import shutil
from collections import Counter

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord

from fedboost import AFLBoost, Categorical, ClientData, FedBoost, FedBoostError, Pool, simulate
from fedboost.client.handlers import serving
from fedboost.client.resident import ResidentStore
from fedboost.core.sampling import fitting
from fedboost.sims.population import Population, SimulatedClients
from fedboost.studies.central import Pooled, optimum
from fedboost.studies.replay import ReplayGrid
from tests.sims.test_large_population import Multitude
from tests.strategies.test_messages import transferred
from tests.support import SITES, Wire, models, pool, pooled, rows, sites, weights_on


def gap(central, weights):
    best, uniform = optimum(central).loss, central.objective(np.full(len(weights), 0.1))
    return (central.objective(weights) - best) / (uniform - best)


def stored(folder, meddle=None, resident=False):
    grid = Wire(sites(), meddle=meddle, config=lambda name: {"store": str(folder / name)})
    if resident:  # as `fedboost site` keeps things: a process for each
        apps = {
            name: serving(ResidentStore(lambda _, client=client: client).open)
            for name, client in grid.clients.items()
        }
        grid.app = lambda message, context: apps[context.node_config["who"]](message, context)
    return grid


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize(
    ("kind", "settings", "most"),
    [
        (FedBoost, {}, 0.005),
        (FedBoost, {"cache": 5}, 0.005),
        (FedBoost, {"ledger": False}, 0.02),
        (AFLBoost, {}, 0.03),
        (AFLBoost, {"domain_cap": 0.4}, 0.02),
        (AFLBoost, {"ledger": False}, 0.15),
    ],
)
def test_it_nears_the_central_optimum(task, kind, settings, most):
    strategy = kind(pool(task), 3, 2, **settings)
    run = simulate(strategy, sites(task), 150, evaluation_clients=0)
    cap = settings.get("domain_cap", 1.0) if kind is AFLBoost else None
    assert gap(pooled(sites(task), task, cap), run.weights) < most
    assert run.summary["ledger"] == settings.get("ledger", True)


def test_domains_may_span_clients():
    clients = {name: ClientData(name, X, y, X[:, 0] > 0.5) for name, (X, y) in sites().items()}
    domains = np.concatenate([client.domain for client in clients.values()]).astype(int)
    central = Pooled(pooled(sites()).scores, np.ones(len(domains)), domains, cap=1.0)
    run = simulate(AFLBoost(pool(), 3, 2), clients, 150, evaluation_clients=0)
    assert gap(central, run.weights) < 0.02


@pytest.mark.parametrize("settings", [{}, {"ledger": False}, {"cache": 1}, {"cache": "10B"}])
def test_nothing_travels_twice(settings):
    grid = Wire(sites())
    weights_on(grid, FedBoost(pool(), 3, 2, **settings), 16)
    sent = Counter((e.client, p) for e in grid.rounds() for p in e.fields.get("predictors", ()))
    assert sent == {(name, packed.payload): 1 for name in SITES for packed in pool().packed}
    assert max(len(each.fields.get("predictors", ())) for each in grid.rounds()) == 3
    assert sum("plan" in each.fields for each in grid.rounds()) == len(SITES)
    assert len(grid.log[-1].reply.content["fedboost"]["values"]) == 8 * 10


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("in_bytes", [False, True])
def test_a_small_cache_is_never_overfull_and_changes_no_weight(resident, in_bytes, tmp_path):
    room, fullest = 3 * max(pool().sizes) if in_bytes else 3, []

    def measure(name, message, reply):
        files = list((tmp_path / name).glob("predictors/*"))
        fullest.append(sum(file.stat().st_size if in_bytes else 1 for file in files))
        return reply

    def strategy():
        return AFLBoost(pool(), 4, 3, cache=f"{room}B" if in_bytes else room)

    weights = weights_on(stored(tmp_path, measure, resident), real := strategy(), 10)
    assert 0.9 * room < max(fullest) <= room
    assert real.faults == []
    unlimited = simulate(AFLBoost(pool(), 4, 3), sites(), 10)
    assert weights == pytest.approx(unlimited.weights, abs=1e-9)


@pytest.mark.parametrize("ledger", [True, False])
def test_every_message_keeps_to_a_budget_in_bytes_that_holds_one_predictor(ledger):
    with pytest.raises(FedBoostError, match="at least") as refusal:
        weights_on(Wire(sites()), FedBoost(pool(), "2kB"), 1)
    least = int(str(refusal.value).split()[-1].removesuffix("kB"))
    grid = Wire(sites())
    weights_on(grid, FedBoost(pool(), f"{least}kB", ledger=ledger), 11)
    assert max(transferred(m) for e in grid.rounds() for m in (e.message, e.reply)) <= 1000 * least
    assert grid.predictors_sent() == dict.fromkeys(SITES, 10)


def test_clients_keep_nothing_if_a_number_for_each_predictor_would_not_fit_the_budget():
    masses = [Categorical({symbol: 1}) for symbol in range(400)]
    runs = [
        simulate(FedBoost(masses, "4kB", **cache), {"a": (None, [1, 2])}, 3, evaluation_clients=0)
        for cache in ({}, {"cache": 0})
    ]
    assert runs[0].history.equals(runs[1].history)


def test_a_small_cache_is_sent_for_the_test_only_what_it_dropped(tmp_path):
    clients = {name: ClientData(name, *own, test=own) for name, own in sites().items()}
    grid = Wire(clients, config=lambda name: {"store": str(tmp_path / name)})
    strategy = FedBoost(pool(), 4, cache=3)
    assert strategy.start(grid, ArrayRecord(), 4).evaluate_metrics_clientapp
    assert grid.predictors_sent() == dict.fromkeys(SITES, 10 + 7)
    assert strategy.faults == []


@pytest.mark.parametrize("resident", [False, True])
def test_scores_that_are_lost_with_their_predictors_are_worked_out_again(resident, tmp_path):
    weights_on(
        grid := stored(tmp_path, resident=resident), strategy := FedBoost(pool(), cache=3), 2
    )
    shutil.rmtree(tmp_path / "bern/scores", ignore_errors=True)
    again = stored(tmp_path, resident=resident)  # as after a restart
    for number in (3, 4, 5):
        messages = strategy.configure_train(number, ArrayRecord(), ConfigRecord(), grid)
        _, metrics = strategy.aggregate_train(number, again.send_and_receive(messages))
    assert again.predictors_sent()["bern"] == 7
    assert len(again.log[-1].reply.content["fedboost"]["values"]) == 8 * 10
    assert metrics["replies"] == len(SITES)


@pytest.mark.parametrize("kind", [FedBoost, AFLBoost])
def test_keeping_does_no_harm_among_clients_that_seldom_return(kind):
    parts = {f"{at:03}": rows(at, 4, shift=at % 4 / 2) for at in range(220)}
    clients = {name: ClientData(name, X, y, X[:, 0] > 0) for name, (X, y) in parts.items()}
    domains = np.concatenate([client.domain for client in clients.values()]).astype(int)
    cap = 1.0 if kind is AFLBoost else None
    central = Pooled(pooled(parts).scores, np.ones(len(domains)), domains, cap=cap)
    grid = ReplayGrid(SimulatedClients(Population(clients)))
    kept, none = (
        gap(central, weights_on(grid, kind(pool(), 4, 2, cache=cache), 150)) for cache in ("all", 0)
    )
    assert kept < min(none + 0.05, 0.5)


def test_clients_that_are_too_many_to_return_keep_nothing(monkeypatch):
    monkeypatch.setattr("fedboost.strategies.federation.roll_call.SAMPLE", 20)
    runs = [
        simulate(FedBoost(pool(), 4, **cache), Multitude(10**7), 3, evaluation_clients=0)
        for cache in ({}, {"cache": 5}, {"cache": 0})
    ]
    assert all(run.history.equals(runs[-1].history) for run in runs)


@pytest.mark.parametrize(("loss", "resent"), [("", 10), ("scores", 0), ("one predictor", 1)])
def test_a_client_that_loses_its_store_is_sent_just_what_it_lost(loss, resent, tmp_path):
    def meddle(name, message, reply):
        if (name, message.metadata.group_id) == ("bern", "round 4"):
            shutil.rmtree(tmp_path / "bern" / ("scores" if loss else ""))
            if loss == "one predictor":
                next((tmp_path / "bern/predictors").iterdir()).write_bytes(b"damaged")
        return reply

    grid, strategy = stored(tmp_path, meddle), FedBoost(pool(), 4)
    assert gap(pooled(sites()), weights_on(grid, strategy, 50)) < 0.05
    assert grid.predictors_sent() == dict.fromkeys(SITES, 10) | {"bern": 10 + resent}
    faults = [(fault.client, fault.kind, fault.count) for fault in strategy.faults]
    assert faults == ([("bern", "lost its store", 1)] if resent else [])


@pytest.mark.parametrize("lost", ["message", "reply"])
def test_what_is_lost_on_the_way_is_sent_again(lost, tmp_path):
    class Lossy(Wire):
        def send_and_receive(self, messages, *, timeout=None):
            failing = messages[0].metadata.group_id in ("round 1", "round 3", "round 4")
            replies = super().send_and_receive(messages[failing and lost == "message" :])
            return replies[failing and lost == "reply" :]

    strategy = FedBoost(pool(), 4, cache=5)
    weights = weights_on(Lossy(sites()), strategy, 50)
    assert [(fault.kind, fault.count) for fault in strategy.faults] == [("missing", 3)]
    assert gap(pooled(sites()), weights) < 0.1


@pytest.mark.parametrize("cache", [4, "all"])
def test_a_resumed_run_sends_and_finds_what_an_unbroken_one_does(cache, tmp_path):
    def run(rounds, **settings):
        return simulate(AFLBoost(pool(), 3, 2, cache=cache), sites(), rounds, **settings)

    run(5, out=tmp_path, dropout=0.2)
    resumed, whole = run(12, out=tmp_path, resume=True, dropout=0.2), run(12, dropout=0.2)
    assert resumed.weights.tolist() == whole.weights.tolist()
    assert resumed.history["bytes_down"].tolist() == whole.history["bytes_down"].tolist()


def test_twin_predictors_share_a_file(tmp_path):
    twins = Pool([*models()[:3], *models()[:3]])
    weights = weights_on(stored(tmp_path), real := FedBoost(twins, 2, cache=2), 8)
    assert real.faults == []
    assert weights == pytest.approx(simulate(FedBoost(twins, 2, cache=2), sites(), 8).weights)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"cache": -1}, "cache: -1 is not a whole number"),
        ({"cache": "lots"}, "not a size"),
        ({"cache": 5, "method": "exact"}, "cache is for method adaptive"),
        ({"secure": True, "clients_per_round": 2}, "leave out clients-per-round"),
        ({"joint": True, "clients_per_round": 2}, "leave out clients-per-round"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(settings, words):
    with pytest.raises(FedBoostError, match=words):
        FedBoost(pool(), **settings)


def test_an_item_that_is_too_large_is_passed_over():
    assert fitting(np.array([3.0, 8, 4, 4, 2, 2]), 10).tolist() == [1, 0, 1, 0, 1, 0]
