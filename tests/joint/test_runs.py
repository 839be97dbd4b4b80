"""Whole runs with `joint=True`."""

import shutil

import numpy as np
import pandas as pd
import pytest
from flwr.app import ArrayRecord, Error, Message
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsClassifier

from fedboost import AFLBoost, ClientData, FedBoost, FedBoostError, Pool, Run, load, simulate
from fedboost.base.config import Running
from fedboost.protocol.messages import framed_size
from fedboost.runs.folder import RunFolder
from fedboost.server.run import run_on_grid
from fedboost.strategies.stages import state
from fedboost.strategies.stages.context import RunOptions
from fedboost.strategies.stages.state import RunState
from tests.support import Wire, linear_only, pool, rows, sites, table

FEATURES = ["age", "dose", "ward", "seen"]
TABLE = table(count=300).assign(seen=pd.date_range("2024-01-01", periods=300))


def divided(by="site", frame=TABLE):
    return {str(name): (part[FEATURES], part["outcome"]) for name, part in frame.groupby(by)}


def joint_run(clients=None, strategy=None, **options):
    strategy = strategy or FedBoost(joint=True)
    return simulate(strategy, clients or divided(), **{"models": linear_only} | options)


def on_wire(grid, out=None, **settings):
    options = RunOptions(Running(), {}, out, resume=bool(out))
    return run_on_grid(FedBoost(joint=True, **settings), grid, options)


def bodies(run):
    return [packed.body for name, packed in run.pool.items() if name.startswith("joint/")]


@pytest.fixture(scope="module")
def plain(tmp_path_factory, short_forests):
    folder = tmp_path_factory.mktemp("joint")
    return joint_run(test=divided(frame=TABLE[:90]), out=folder), folder


def test_the_same_rows_give_the_same_models_however_they_are_divided(plain):
    assert plain[0].pool.names == ("joint/trees", "joint/linear", "joint/both")
    for clients in (
        divided("ward"),
        divided(np.arange(300) % 17),
        {"all": divided(np.zeros(300))["0.0"]},
    ):
        assert bodies(joint_run(clients, evaluation_clients=0)) == bodies(plain[0])


def test_the_summary_has_the_losses_of_the_saved_models(plain):
    run, test = Run.load(plain[1]), TABLE[:90]
    shared = log_loss(test["outcome"], load(plain[1]).predict_proba(test))
    assert run.summary["test"]["ensemble"]["loss"] == pytest.approx(shared)
    for site in run.summary["sites"]:
        own = test[test["site"] == site["name"]]
        found = log_loss(own["outcome"], run.ensemble_for(site["name"]).predict_proba(own))
        assert site["personal"] == pytest.approx(found)


def test_the_report_shows_the_trees_loss_in_the_targets_unit(tmp_path):
    clients = {name: (X, 1e3 * y) for name, (X, y) in sites("regression").items()}
    summary = joint_run(clients, out=tmp_path, test=clients).summary
    variance = np.concatenate([y for _, y in clients.values()]).var()
    assert summary["tree_losses"][0] == pytest.approx(variance, rel=0.02)
    assert "Joint trees" in (tmp_path / "report.html").read_text()


def test_joint_models_are_weighed_on_rows_that_they_never_saw():
    rng = np.random.default_rng(0)
    noise = {name: (rng.normal(size=(150, 8)), rng.integers(2, size=150)) for name in "ab"}
    assert joint_run(noise).summary["fit"]["ensemble"] > np.log(2) - 0.01


def test_a_table_of_few_distinct_rows_is_learned():
    rng, chances = np.random.default_rng(0), np.array([0.9, 0.1, 0.2, 0.8])
    cells = rng.integers(4, size=(8, 100))
    clients = {
        at: (pd.DataFrame({"kind": np.array([*"abcd"])[each]}), rng.random(100) < chances[each])
        for at, each in enumerate(cells)
    }
    found = joint_run(clients).ensemble.predict_proba(pd.DataFrame({"kind": [*"abcd"]}))
    assert found[:, 1] == pytest.approx(chances, abs=0.07)


def test_sites_that_each_see_one_slope_learn_them_all_together():
    clients, (X, y) = sites("regression", 200), rows(9, 2000, "regression", 0.75)
    error = np.mean((joint_run(clients).ensemble.predict(X) - y) ** 2)
    assert error < 1.1 * np.pi**2 / 3  # the variance of the noise


def test_a_real_site_keeps_its_own_model_and_sends_none(plain, tmp_path):
    def choose(task):
        return {"rows": KNeighborsClassifier()}

    Pool({"had": plain[0].pool.packed[1]}).save(tmp_path / "had")
    clients = {n: ClientData(n, *each, test=each) for n, each in divided().items()}
    grid = Wire(
        clients,
        config=lambda name: {"store": str(tmp_path / name), "model": str(tmp_path / "had")},
        models=choose,
    )
    run = on_wire(grid)
    assert bodies(run) == bodies(plain[0]) and len(run.pool) == 3
    assert not any("predictors" in each.reply.content["fedboost"] for each in grid.log)
    X, y = divided()["bern"]
    found = log_loss(y, load(tmp_path / "bern").predict_proba(X))
    assert run.summary["sites"][1]["personal"] == pytest.approx(found)
    assert not list(tmp_path.glob("*/joint/*"))
    joint = [each for each in grid.log if each.stage.startswith("joint")]
    assert run.summary["joint"] == {
        "rounds": len(joint) // 3,
        "bytes_down": sum(each.message.content["fedboost"].count_bytes() for each in joint),
        "bytes_up": sum(each.reply.content["fedboost"].count_bytes() for each in joint),
    }


def test_a_bare_strategy_fits_the_same_models(plain):
    strategy = FedBoost(joint=True)
    result = strategy.start(Wire(divided()), ArrayRecord(), 100)
    assert strategy.pool.packed == plain[0].pool.packed
    assert result.arrays["weights"].numpy() == pytest.approx(plain[0].weights)


def test_a_site_may_fail_fall_silent_or_lose_its_store(plain, tmp_path):
    def meddle(name, message, reply):
        stage = message.metadata.group_id
        if name == "bern" and stage in ("joint 3", "joint 15", "joint 22"):
            shutil.rmtree(tmp_path / name)
        if name == "chur" and stage in ("joint 9", "joint 20"):
            return Message(Error(2, "busy"), reply_to=message) if stage == "joint 9" else None
        return reply

    grid = Wire(divided(), meddle=meddle, config=lambda name: {"store": str(tmp_path / name)})
    assert bodies(on_wire(grid)) == bodies(plain[0])


def test_without_a_site_that_has_left_the_models_start_again(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(state, "SLOWEST_SHARE", np.inf)

    def meddle(name, message, reply):
        stage, _, number = message.metadata.group_id.partition(" ")
        if (stage, number) == ("joint", "40"):
            raise KeyboardInterrupt
        return None if name == "bern" and stage == "joint" and int(number) > 12 else reply

    with pytest.raises(KeyboardInterrupt):
        on_wire(Wire(divided(), meddle=meddle), tmp_path)
    rest = {name: each for name, each in divided().items() if name != "bern"}
    run = on_wire(Wire(rest, models=linear_only), tmp_path)
    assert bodies(run) == bodies(joint_run(rest, evaluation_clients=0))
    assert ("bern", "left") in {(each["client"], each["kind"]) for each in run.summary["faults"]}


@pytest.mark.long
def test_no_message_exceeds_a_budget_even_if_the_models_do(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2, 5000, 24))
    clients = {name: (x, np.abs(x).sum(axis=1)) for name, x in zip("ab", X, strict=True)}

    def meddle(name, message, reply):
        if name == "a" and message.metadata.group_id in ("joint 30", "joint 52", "round 2"):
            shutil.rmtree(tmp_path / name)
        return reply

    grid = Wire(
        clients,
        meddle=meddle,
        config=lambda name: {"store": str(tmp_path / name)},
        models=linear_only,
    )
    run = on_wire(grid, budget="24kB")
    for each in grid.log:
        assert framed_size(each.fields) <= 24_000 >= framed_size(each.reply.content["fedboost"])
    pieces = {each.stage.split()[0] for each in grid.log if "piece" in each.fields}
    assert pieces == {"joint", "round"} and run.summary["certificate"]["proven"]
    simulated = joint_run(clients, FedBoost(joint=True, budget="24kB"), evaluation_clients=0)
    assert bodies(simulated) == bodies(run) and simulated.weights == pytest.approx(run.weights)


def test_a_run_interrupted_again_and_again_equals_an_unbroken_one(plain, tmp_path, monkeypatch):
    end, stops, extend = RunState.end_joint_round, [2, 9, 10, 21], RunFolder.extend_pool

    def interrupted(run):
        end(run)
        run.checkpoint()
        if stops and run.joint_rounds == stops[0]:
            raise KeyboardInterrupt(stops.pop(0))

    def half_written(folder, pool):
        manifest = (folder.path / "pool/pool.json").read_bytes()
        extend(folder, pool)
        (folder.path / "pool/pool.json").write_bytes(manifest)
        monkeypatch.setattr(RunFolder, "extend_pool", extend)
        raise KeyboardInterrupt

    monkeypatch.setattr(RunState, "end_joint_round", interrupted)
    monkeypatch.setattr(RunFolder, "extend_pool", half_written)
    options = {"test": divided(frame=TABLE[:90]), "out": tmp_path, "resume": True}
    for _ in range(5):
        with pytest.raises(KeyboardInterrupt):
            joint_run(**options)
    for run in joint_run(**options), joint_run(**options):
        assert run.pool.packed == plain[0].pool.packed
        assert run.summary | {"seconds": 0} == plain[0].summary | {"seconds": 0}


def test_starting_from_a_run_fits_again_only_if_the_rows_have_changed(plain):
    same = joint_run(start_from=plain[1], evaluation_clients=0)
    assert same.summary["joint"]["rounds"] == 0 and same.pool.packed == plain[0].pool.packed
    fewer = divided(frame=TABLE[10:])
    changed = joint_run(fewer, start_from=plain[1], evaluation_clients=0)
    assert bodies(changed) == bodies(joint_run(fewer, evaluation_clients=0)) != bodies(same)
    with pytest.raises(FedBoostError, match="was fitted at client 'basel'"):
        simulate(FedBoost(plain[0].pool), divided())


@pytest.mark.parametrize(
    ("strategy", "others"),
    [
        (lambda: AFLBoost(joint=True), 4),
        (lambda: FedBoost(joint=True, contributors=1), 1),
        (lambda: FedBoost(pool(), joint=True), 10),
    ],
)
def test_joint_models_are_weighed_with_the_rest(strategy, others):
    run = joint_run(sites(), strategy(), test=sites())
    assert len(run.pool) == others + 3 and run.summary["certificate"]["proven"]
    assert all(site["alone"] and site["personal"] for site in run.summary["sites"])


@pytest.mark.parametrize(
    ("settings", "clients", "message"),
    [
        ({"method": "adaptive"}, sites(), "method adaptive samples"),
        ({"method": "paper"}, sites(), "method paper samples"),
        ({"cross_fit": False}, sites(), "need cross-fit"),
        ({"budget": "10kB"}, sites(), "budget of 10,000 bytes is too small"),
        ({}, {"a": (["to be or not", "to be"], None)}, "not for text"),
        ({"task": "density"}, {"a": (None, ["heads", "tails"])}, "not for density"),
        ({"task": "classification"}, {"a": (np.eye(101), range(101))}, "at most 100 labels"),
        ({}, {"a": (np.arange(4002.0).reshape(2, -1), [0, 1])}, "at most 2,000 columns"),
    ],
)
def test_what_joint_models_cannot_do_is_refused_by_name(settings, clients, message, tmp_path):
    with pytest.raises(FedBoostError, match=message):
        simulate(FedBoost(joint=True, **settings), clients, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
