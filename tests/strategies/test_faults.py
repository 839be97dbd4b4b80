import json
import shutil
import zlib

import numpy as np
import pytest
from flwr.app import Error, Message, RecordDict

from fedboost import AFLBoost, ClientData, FedBoost, FedBoostError, simulate
from fedboost.base.config import Running
from fedboost.server.run import run_on_grid
from fedboost.strategies.stages.context import RunOptions
from fedboost.studies.central import optimum
from tests.support import SITES, Wire, linear_only, pool, pooled, sites, weights_on


def changed(**fields):
    def change(message, reply):
        reply.content["fedboost"].update(fields)
        return reply

    return change


def late(message, reply):
    reply.metadata.group_id = "round 0"
    return reply


FAULTS = [
    ("missing", lambda message, reply: None),
    ("late", late),
    ("failed", lambda message, reply: Message(Error(2, "disk on fire"), reply_to=message)),
    ("malformed", lambda message, reply: Message(RecordDict(), reply_to=message)),
    ("malformed", changed(values=b"short")),
    ("malformed", changed(values="text")),
    ("malformed", changed(**{"num-examples": np.array([-3.0]).tobytes()})),
    ("non-finite", changed(values=np.full(4, np.nan).tobytes())),
    ("non-finite", changed(loss=np.array([np.inf]).tobytes())),
]


def during(stages, client, fault):
    def meddle(name, message, reply):
        hit = client in (name, "all") and message.metadata.group_id.startswith(stages)
        return fault(message, reply) if hit else reply

    return meddle


def named(strategy):
    return {(fault.client, fault.kind) for fault in strategy.faults}


@pytest.mark.parametrize(("kind", "fault"), FAULTS)
def test_a_bad_reply_is_left_out_and_named(kind, fault, caplog):
    strategy = FedBoost(pool(), 4)
    weights = weights_on(Wire(sites(), meddle=during("round", "bern", fault)), strategy, 5)
    silent = Wire(sites(), meddle=during("round", "bern", lambda *_: None))
    assert weights.tolist() == weights_on(silent, FedBoost(pool(), 4), 5).tolist()
    assert ("bern", kind) in named(strategy)
    assert {client for client, _ in named(strategy)} == {"bern"}
    assert "'bern'" in caplog.text


@pytest.mark.parametrize("method", ["adaptive", "paper", "exact"])
@pytest.mark.parametrize("stage", ["set-up", "round"])
def test_when_every_client_fails_the_run_stops_with_their_error(method, stage):
    grid = Wire(sites(), meddle=during(stage, "all", FAULTS[2][1]))
    with pytest.raises(FedBoostError, match=r"every client failed.*disk on fire"):
        weights_on(grid, FedBoost(pool(), method=method), 500)
    assert len(grid.rounds()) <= 3 * len(SITES)


def test_a_run_in_which_nobody_answers_is_no_result():
    grid = Wire(sites(), meddle=during("round", "all", lambda *_: None))
    with pytest.raises(FedBoostError, match="no client answered"):
        weights_on(grid, FedBoost(pool()), 3)


def test_a_client_whose_rows_break_a_predictor_is_named_with_it():
    clients = sites()
    clients["bern"][0][0, 0] = np.inf
    run = simulate(FedBoost(pool()), clients, 3)
    (fault,) = run.summary["faults"]
    assert fault["client"] == "bern"
    assert "predictor 'LogisticRegression-0'" in fault["detail"]
    assert run.history["replies"].tolist() == [3, 3, 3]


def test_a_client_with_unusable_data_is_left_out_at_set_up():
    run = simulate(FedBoost(pool()), sites() | {"odd": (np.ones((3, 3)), [0, 1])}, 2)
    assert run.summary["clients"] == 4
    assert "X has 3 rows and y 2" in run.summary["faults"][0]["detail"]


@pytest.mark.parametrize("kind", [FedBoost, AFLBoost])
def test_exact_asks_missing_clients_again_and_ends_at_the_same_weights(kind):
    steady = simulate(kind(pool(), 4, method="exact"), sites(), 2000)
    patchy = simulate(kind(pool(), 4, method="exact"), sites(), 2000, dropout=0.3)
    proofs = [run.summary["certificate"] for run in (steady, patchy)]
    assert proofs[1]["proven"]
    assert proofs[1]["loss"] == pytest.approx(proofs[0]["loss"], abs=1e-4)
    assert len(patchy.history) > len(steady.history)


@pytest.mark.parametrize("kind", [FedBoost, AFLBoost])
@pytest.mark.parametrize("fault", [FAULTS[0][1], FAULTS[2][1]])
def test_exact_goes_on_without_a_client_that_leaves(kind, fault):
    def meddle(name, message, reply):
        stage = message.metadata.group_id.split()
        gone = name == "zug" and stage[0] == "round" and int(stage[1]) > 6
        return fault(message, reply) if gone else reply

    strategy = kind(pool(), method="exact")
    weights = weights_on(Wire(sites(), meddle=meddle), strategy, 500)
    central = pooled(dict(list(sites().items())[:3]), cap=1.0 if kind is AFLBoost else None)
    assert central.objective(weights) == pytest.approx(optimum(central).loss, abs=1e-4)
    assert ("zug", "left") in named(strategy)


@pytest.mark.parametrize("loss", ["store", "scores", "node"])
def test_a_site_that_loses_its_store_rebuilds_it_out_of_fold(loss, tmp_path):
    def grid_in(folder, meddle=None):
        def config(name):
            return {"store": str(tmp_path / folder / name)}

        return Wire(sites(), meddle=meddle, config=config, models=linear_only)

    def meddle(name, message, reply):
        if (name, message.metadata.group_id) == ("bern", "round 3"):
            shutil.rmtree(tmp_path / "hit/bern" / ("scores" if loss == "scores" else ""))
            if loss == "node":
                del grid.contexts[12]
                grid.join(99, "bern")
        return reply

    unbroken = weights_on(grid_in("calm"), FedBoost(method="exact"), 100)
    grid = grid_in("hit", meddle)
    assert weights_on(grid, FedBoost(method="exact"), 100) == pytest.approx(unbroken, abs=1e-7)
    resent = 0 if loss == "scores" else 4
    assert grid.predictors_sent() == dict.fromkeys(SITES, 4) | {"bern": 4 + resent}


def test_two_sites_with_one_name_are_reported_before_round_1():
    grid = Wire(sites() | {"twin": ClientData("bern", *sites()["zug"])})
    with pytest.raises(FedBoostError, match="two clients are named 'bern'"):
        weights_on(grid, FedBoost(pool()), 1)


def test_a_site_of_another_version_is_reported_before_round_1():
    grid = Wire(sites(), meddle=during("set-up", "chur", changed(version="fedboost 0.0")))
    with pytest.raises(FedBoostError, match=r"site 'chur' runs fedboost 0\.0"):
        weights_on(grid, FedBoost(pool()), 1)


def test_absent_sites_are_named_at_the_deadline():
    with pytest.raises(FedBoostError, match="absent: genf, sion"):
        weights_on(Wire(sites()), FedBoost(pool(), sites=[*SITES, "sion", "genf"], wait=0.1), 1)


def test_dropouts_follow_the_seed():
    first, again, other = (
        simulate(FedBoost(pool(), 4, seed=seed), sites(), 100, dropout=0.3) for seed in (1, 1, 2)
    )
    assert first.history.equals(again.history)
    assert not first.history["replies"].equals(other.history["replies"])
    assert first.history["replies"].sum() / 400 == pytest.approx(0.7, abs=0.08)


@pytest.mark.parametrize("code", [6, 7, 8])
def test_a_mods_or_a_crashed_apps_own_reason_ends_the_run_at_once(code):
    grid = Wire(sites(), meddle=lambda _, message, __: Message(Error(code, "no"), reply_to=message))
    with pytest.raises(FedBoostError, match=r"every client failed.*: no$"):
        weights_on(grid, FedBoost(pool()), 1)
    assert len(grid.log) == len(SITES)


def test_a_bug_in_the_server_is_blamed_on_no_client(monkeypatch):
    monkeypatch.setattr(
        "fedboost.protocol.query.MixtureQuery.width", lambda *_: {}["the server's own"]
    )
    strategy = FedBoost(pool())
    with pytest.raises(KeyError, match="the server's own"):
        weights_on(Wire(sites()), strategy, 1)
    assert not strategy.faults


@pytest.mark.parametrize(
    "spoil",
    [
        lambda report: report["tallies"]["ensemble"].update(correct=1e6),
        lambda report: report["tallies"]["ensemble"].update(correct=float("nan")),
        lambda report: report["tallies"]["ensemble"].update(ranks=[[1], [2]]),
        lambda report: report["tallies"].pop("best_single"),
        lambda report: report["gains"].update(personal=[float("nan"), 0, 1]),
        lambda report: report.update(sizes=[-4]),
    ],
)
def test_test_figures_that_do_not_add_up_are_left_out(spoil):
    def meddle(name, message, reply):
        if name == "bern" and "report" in (fields := reply.content["fedboost"]):
            spoil(report := json.loads(zlib.decompress(fields["report"])))
            fields["report"] = zlib.compress(json.dumps(report).encode())
        return reply

    clients = {name: ClientData(name, *rows, test=rows) for name, rows in sites().items()}
    grid, strategy = Wire(clients, meddle=meddle), FedBoost(pool(), method="exact")
    assert (
        run_on_grid(strategy, grid, RunOptions(Running(rounds=2), {})).summary["evaluated_clients"]
        == 3
    )
    assert named(strategy) == {("bern", "malformed")}
