"""What travels, and what it costs, seen from a grid that is not the product's."""

import io
import random
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.serde import message_to_proto
from flwr.serverapp.strategy import Strategy
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects
from hypothesis import given, settings
from hypothesis import strategies as st

from fedboost import (
    AFLBoost,
    Categorical,
    ClientData,
    FedBoost,
    FedBoostError,
    client_app,
    simulate,
)
from fedboost.base.config import Running
from fedboost.server.run import run_on_grid
from fedboost.strategies.stages.context import RunOptions
from fedboost.studies.central import optimum
from tests.support import SITES, Wire, linear_only, models, pool, pooled, rows, sites, weights_on

METHODS = ["adaptive", "paper", "exact"]


def transferred(message):
    """The larger of the two forms in which Flower moves a message."""
    objects = get_all_nested_objects(message).values()
    return max(message_to_proto(message).ByteSize(), sum(len(each.deflate()) for each in objects))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", [FedBoost, AFLBoost])
def test_node_ids_reply_order_and_engine_change_nothing(kind, method):
    def strategy():
        return kind(pool(), budget=4, clients_per_round=3, method=method, seed=1)

    plain = weights_on(Wire(sites()), strategy(), 8)
    other = Wire(sites(), node_ids=[2**63, 7, 900, 31], shuffle=random.Random(0))
    assert weights_on(other, strategy(), 8).tolist() == plain.tolist()
    assert simulate(strategy(), sites(), 8).weights == pytest.approx(plain, abs=1e-9)
    assert plain != pytest.approx(np.full(10, 0.1), abs=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_the_bytes_agree_with_flowers_own_count(method):
    grid = Wire(sites())
    result = FedBoost(pool(), 4, method=method).start(grid, ArrayRecord(), 6)
    history = simulate(FedBoost(pool(), 4, method=method), sites(), 6).history
    down, up = Counter(), Counter()
    for each in grid.rounds():
        down[each.stage] += each.fields.count_bytes()
        up[each.stage] += each.reply.content["fedboost"].count_bytes()
    for number, metrics in result.train_metrics_clientapp.items():
        counted = down[f"round {number}"], up[f"round {number}"]
        assert (metrics["bytes-down"], metrics["bytes-up"]) == counted
        assert tuple(history.loc[number - 1, ["bytes_down", "bytes_up"]]) == counted
    assert len(result.train_metrics_clientapp) == 6


def test_a_client_that_keeps_nothing_returns_only_numbers_about_its_own_draw():
    grid = Wire(sites())
    weights_on(grid, FedBoost(pool(), budget=4, cache=0), 5)
    payloads = {packed.payload for packed in pool().packed}
    for each in grid.rounds():
        assert len(set(each.fields["predictors"]) & payloads) == len(each.fields["predictors"]) == 4
        sizes = {key: len(value) // 8 for key, value in each.reply.content["fedboost"].items()}
        assert sizes == {"values": 4, "loss": 1, "num-examples": 1}
    assert len({each.fields["keys"] for each in grid.rounds()[:4]}) > 1


def numbers_in(thing):
    """Every number in a reply, through compression, JSON, archives and arrays."""
    if isinstance(thing, Mapping | list):
        for part in thing.values() if isinstance(thing, Mapping) else thing:
            yield from numbers_in(part)
    elif isinstance(thing, str):
        yield from map(float, re.findall(r"-?\d+\.\d+(?:e[+-]?\d+)?", thing))
    elif not isinstance(thing, bytes):
        yield thing
    elif zipfile.is_zipfile(io.BytesIO(thing)):
        with zipfile.ZipFile(io.BytesIO(thing)) as archive:
            yield from numbers_in([archive.read(name) for name in archive.namelist()])
    else:
        with suppress(zlib.error):
            thing = zlib.decompress(thing)
        yield from numbers_in(thing.decode("latin-1"))
        yield from np.frombuffer(thing[len(thing) % 8 :]).tolist()


@pytest.mark.parametrize("method", ["adaptive", "exact"])
def test_the_only_values_of_rows_that_leave_are_the_least_and_greatest_target(method):
    clients = sites("regression")
    tested = {name: ClientData(name, X, y, test=(X + 1, y + 1)) for name, (X, y) in clients.items()}
    grid = Wire(tested, models=linear_only)
    run_on_grid(FedBoost(method=method), grid, RunOptions(Running(rounds=3), {}))
    for name, (X, y) in clients.items():
        replies = [each.reply.content["fedboost"] for each in grid.log if each.client == name]
        values = np.append(X, y)
        assert {*numbers_in(replies)} & {*values, *(values + 1)} == {y.min(), y.max()}


def test_a_real_site_keeps_its_own_weights_even_without_a_store():
    run = run_on_grid(
        FedBoost(pool(), method="exact"), Wire(sites()), RunOptions(Running(rounds=2), {})
    )
    with pytest.raises(FedBoostError, match="a real site keeps its own"):
        run.ensemble_for("bern")


def test_with_no_cache_a_pool_twenty_times_as_large_costs_the_same_a_round():
    def bytes_a_round(count):
        masses = [Categorical({1000 + symbol: 1}) for symbol in range(count)]
        clients = {name: (None, np.arange(1000, 1000 + count, 7)) for name in SITES}
        history = simulate(FedBoost(masses, budget=16, cache=0), clients, 10).history
        return (history["bytes_down"] + history["bytes_up"]).mean()

    assert bytes_a_round(1000) < 1.05 * bytes_a_round(50)


@settings(max_examples=12)
@given(
    st.integers(0, 99),
    st.sampled_from(
        [{"method": "exact"}, {}, {"ledger": False}, {"cache": 0}, {"cache": 0, "ledger": False}]
    ),
    st.floats(2, 5),
)
def test_no_message_exceeds_a_byte_budget(seed, method, slack):
    rng = np.random.default_rng(seed)
    widths = np.round(10 ** rng.uniform(0, 2.3, 14)).astype(int)
    given = [Categorical(dict(enumerate(rng.dirichlet(np.ones(n)) / 2)), 1e-3) for n in widths]
    draws = {name: rng.integers(0, 9, 30) for name in SITES}
    grid = Wire({n: ClientData(n, None, y, test=(None, y)) for n, y in draws.items()})
    budget = int(slack * max(FedBoost(given).pool.sizes)) + 1500
    strategy = FedBoost(given, budget=f"{budget}B", seed=seed, **method)
    run = run_on_grid(strategy, grid, RunOptions(Running(rounds=12), {}))
    assert run.summary["test"]
    assert max(transferred(m) for each in grid.log for m in (each.message, each.reply)) <= budget


def test_contributions_are_split_to_fit_a_byte_budget():
    sizes = simulate(FedBoost(), sites(), 1).pool.sizes
    budget = max(sizes) + 1500
    assert sum(sizes[-3:]) > budget
    grid, strategy = Wire(sites()), FedBoost(budget=f"{budget}B", method="exact", cross_fit=False)
    weights_on(grid, strategy, 2)
    assert strategy.pool.sizes == sizes
    assert max(transferred(m) for each in grid.log for m in (each.message, each.reply)) <= budget


@pytest.mark.parametrize("method", ["adaptive", "exact"])
def test_a_predictor_too_large_for_the_budget_is_named_before_round_1(method):
    given = {"small": Categorical({0: 1}), "vast": Categorical(dict.fromkeys(range(900), 1e-3))}
    grid = Wire({"a": (None, [0, 1])})
    with pytest.raises(FedBoostError, match=r"predictor 'vast' takes .* at least \d+kB"):
        weights_on(grid, FedBoost(given, budget="5kB", method=method), 3)
    assert not grid.rounds()


def test_a_budget_too_small_for_the_final_evaluation_is_refused_at_the_start():
    clients = {"a": (None, np.arange(300))}
    with pytest.raises(FedBoostError, match="the final evaluation needs"):
        simulate(FedBoost(budget="3kB", point_masses=True), clients, test=clients)


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize(("kind", "cap"), [(FedBoost, None), (AFLBoost, 1.0), (AFLBoost, 0.4)])
def test_exact_sends_each_predictor_once_and_stops_at_a_proven_optimum(task, kind, cap):
    grid = Wire(sites(task))
    weights = weights_on(grid, kind(pool(task), 4, method="exact", domain_cap=cap or 1), 500)
    central = pooled(sites(task), task, cap)
    assert central.objective(weights) == pytest.approx(optimum(central).loss, rel=3e-4)
    assert grid.predictors_sent() == dict.fromkeys(SITES, 10)
    assert max(len(each.fields.get("predictors", ())) for each in grid.log) == 4
    assert {key for each in grid.rounds()[12:] for key in each.fields} == {"catalogue", "weights"}
    assert len(grid.rounds()) < 4 * 200


def test_domains_may_cut_across_clients():
    by_domain = sites()
    X, y = (np.concatenate(part) for part in zip(*by_domain.values(), strict=True))
    domain = np.repeat(SITES, [len(part[1]) for part in by_domain.values()])
    clients = {str(at): (X[at::3], y[at::3], domain[at::3]) for at in range(3)}
    central = pooled(by_domain, cap=1.0)
    for method, error in (("exact", 1e-4), ("adaptive", 0.01)):
        weights = simulate(AFLBoost(pool(), 8, method=method), clients, 300).weights
        assert central.objective(weights) == pytest.approx(optimum(central).loss, abs=error)


def test_it_is_a_flower_strategy():
    strategy, seen = FedBoost(models(), budget=4), {}

    def evaluate(number, arrays):
        seen[number] = arrays["weights"].numpy()
        return MetricRecord({"accuracy": strategy.ensemble(arrays).score(*rows(9, 50))})

    start = np.arange(1, 11) / 55
    initial = ArrayRecord({"weights": Array(start)})
    result = strategy.start(Wire(sites()), initial, num_rounds=3, evaluate_fn=evaluate)
    assert isinstance(strategy, Strategy)
    assert list(result.evaluate_metrics_serverapp) == [0, 1, 2, 3]
    assert seen[0] == pytest.approx(start)
    assert seen[3].tolist() == result.arrays["weights"].numpy().tolist()


def test_flowers_own_loop_can_drive_it():
    stock = Strategy.start(FedBoost(pool(), 4), Wire(sites()), ArrayRecord(), 4)
    ours = weights_on(Wire(sites()), FedBoost(pool(), 4), 4)
    assert stock.arrays["weights"].numpy().tolist() == ours.tolist()


def test_the_handlers_join_an_app_of_ones_own():
    app, grid = ClientApp(), Wire(sites())

    @app.train()
    def own(message, context):
        return Message(RecordDict({"own": ConfigRecord({"ran": True})}), reply_to=message)

    grid.app = client_app(lambda context: grid.clients[context.node_config["who"]], app=app)
    weights_on(grid, FedBoost(pool(), 4), 1)
    message = grid.log[-1].message
    message.metadata.message_type = "train"
    assert grid.app is app
    assert app(message, grid.contexts[11]).content["own"]["ran"]
