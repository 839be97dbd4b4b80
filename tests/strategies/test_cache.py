"""Method `adaptive` with a cache at each client."""

import shutil
from collections import Counter

import numpy as np
import pytest

from fedboost import AFLBoost, ClientData, FedBoost, FedBoostError, Pool, simulate
from fedboost.client.handlers import serving
from fedboost.client.resident import ResidentStore
from fedboost.core.sampling import fitting
from fedboost.studies.central import Pooled, optimum
from tests.sims.test_large_population import Crowd
from tests.strategies.test_messages import transferred
from tests.support import SITES, Wire, models, pool, pooled, sites, weights_on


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
        (FedBoost, {"cache": 5}, 0.01),
        (FedBoost, {"ledger": False}, 0.02),
        (AFLBoost, {}, 0.03),
        (AFLBoost, {"domain_cap": 0.4}, 0.02),
        (AFLBoost, {"ledger": False}, 0.15),
    ],
)
def test_it_nears_the_central_optimum(task, kind, settings, most):
    strategy = kind(pool(task), 3, 2, **{"cache": 10} | settings)
    run = simulate(strategy, sites(task), 150, evaluation_clients=0)
    cap = settings.get("domain_cap", 1.0) if kind is AFLBoost else None
    assert gap(pooled(sites(task), task, cap), run.weights) < most
    assert run.summary["ledger"] == settings.get("ledger", True)


def test_domains_may_span_clients():
    clients = {name: ClientData(name, X, y, X[:, 0] > 0.5) for name, (X, y) in sites().items()}
    domains = np.concatenate([client.domain for client in clients.values()]).astype(int)
    central = Pooled(pooled(sites()).scores, np.ones(len(domains)), domains, cap=1.0)
    run = simulate(AFLBoost(pool(), 3, 2, cache=10), clients, 150, evaluation_clients=0)
    assert gap(central, run.weights) < 0.02


def test_nothing_travels_twice_to_a_cache_that_holds_the_pool():
    grid = Wire(sites())
    weights_on(grid, FedBoost(pool(), 3, 2, cache="1MB"), 16)
    sent = Counter((e.client, p) for e in grid.rounds() for p in e.fields.get("predictors", ()))
    assert sent == {(name, packed.payload): 1 for name in SITES for packed in pool().packed}
    assert max(len(each.fields.get("predictors", ())) for each in grid.rounds()) == 3
    assert sum("plan" in each.fields for each in grid.rounds()) == len(SITES)
    assert len(grid.log[-1].reply.content["fedboost"]["values"]) == 8 * 10


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("in_bytes", [False, True])
def test_a_small_cache_is_never_overfull_and_gives_the_simulators_weights(
    resident, in_bytes, tmp_path
):
    room, fullest = 3 * max(pool().sizes) if in_bytes else 3, []

    def measure(name, message, reply):
        files = list((tmp_path / name).glob("predictors/*"))
        fullest.append(sum(file.stat().st_size if in_bytes else 1 for file in files))
        assert len(list((tmp_path / name).glob("scores/*/*.npy"))) <= len(files)
        return reply

    def strategy():
        return AFLBoost(pool(), 4, 3, cache=f"{room}B" if in_bytes else room)

    weights = weights_on(stored(tmp_path, measure, resident), real := strategy(), 10)
    assert 0.9 * room < max(fullest) <= room
    assert real.faults == []
    assert weights == pytest.approx(simulate(strategy(), sites(), 10).weights, abs=1e-9)


def test_every_message_keeps_to_a_budget_in_bytes():
    with pytest.raises(FedBoostError, match="at least") as refusal:
        weights_on(Wire(sites()), FedBoost(pool(), "2kB", cache=10), 1)
    least = int(str(refusal.value).split()[-1].removesuffix("kB"))
    grid = Wire(sites())
    weights_on(grid, FedBoost(pool(), f"{least}kB", cache=10), 8)
    assert max(transferred(m) for e in grid.rounds() for m in (e.message, e.reply)) <= 1000 * least
    assert grid.predictors_sent() == dict.fromkeys(SITES, 10)


@pytest.mark.parametrize(("loss", "resent"), [("", 10), ("scores", 0), ("one predictor", 1)])
def test_a_client_that_loses_its_store_is_sent_just_what_it_lost(loss, resent, tmp_path):
    def meddle(name, message, reply):
        if (name, message.metadata.group_id) == ("bern", "round 4"):
            shutil.rmtree(tmp_path / "bern" / ("scores" if loss else ""))
            if loss == "one predictor":
                next((tmp_path / "bern/predictors").iterdir()).write_bytes(b"damaged")
        return reply

    grid, strategy = stored(tmp_path, meddle), FedBoost(pool(), 4, cache=10)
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


@pytest.mark.parametrize("cache", [4, 10])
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


def test_a_run_that_would_gain_says_so_and_its_advice_holds(monkeypatch):
    def run(rounds, **settings):
        return simulate(FedBoost(pool(), 8, **settings), sites(), rounds).summary

    assert run(40)["notes"] == []  # under a megabyte is not worth a word
    monkeypatch.setattr("fedboost.stages.weighing.BYTES_WORTH_TELLING", 0)
    assert run(2)["notes"] == []
    (note,) = (plain := run(40))["notes"]
    cached = run(40, cache=note.partition("--cache ")[2].split()[0])
    assert cached["bytes_down"] < plain["bytes_down"] / 3
    assert cached["notes"] == []
    assert "do not fit in the cache" in run(5, cache=2)["notes"][0]


@pytest.mark.parametrize(
    ("settings", "clients", "words"),
    [
        ({"cache": "10B"}, sites(), "holds no predictor"),
        ({"cache": -1}, sites(), "cache: -1 is not a whole number"),
        ({"cache": "lots"}, sites(), "not a size"),
        ({"cache": 5, "method": "exact"}, sites(), "cache is for method adaptive"),
        ({"cache": 5}, Crowd(10_001), "at most 10,000"),
    ],
)
def test_a_cache_that_cannot_work_is_refused(settings, clients, words):
    with pytest.raises(FedBoostError, match=words):
        simulate(FedBoost(pool(), **settings), clients, 1)


def test_an_item_that_is_too_large_is_passed_over():
    assert fitting(np.array([3.0, 8, 4, 4, 2, 2]), 10).tolist() == [1, 0, 1, 0, 1, 0]
