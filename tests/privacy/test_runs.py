import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from fedboost import AFLBoost, FedBoost, FedBoostError, Run, load, simulate
from fedboost.protocol.privacy import noise
from fedboost.protocol.queries.private import CountTestRows, SumSteps
from fedboost.strategies.stages.state import RunState
from fedboost.studies.central import optimum
from tests.privacy.accounts import renyi_epsilon
from tests.privacy.consortium import (
    Consortium,
    patients,
    private,
    public_models,
    stop_at,
    write_inputs,
    write_pool,
)
from tests.support import SITES, linear_only, pool, pooled, sites

FEATURES = ["age", "dose", "ward"]


def clients(seed=0, count=400, target="outcome"):
    groups = patients(seed, count).groupby("site")
    return {
        name: (own[FEATURES].drop(columns=target, errors="ignore"), own[target])
        for name, own in groups
    }


@pytest.fixture
def schema(tmp_path):
    write_inputs(tmp_path)
    return tmp_path / "schema.toml"


@pytest.mark.parametrize("target", ["outcome", "age"])
def test_secure_sums_give_the_same_joint_models(target):
    given = {"test": clients(1, 100, target), "models": linear_only}
    plain, secure = (
        simulate(FedBoost(joint=True, secure=secure), clients(0, 300, target), **given)
        for secure in (False, True)
    )
    assert [each.payload.partition(b"\n")[2] for each in secure.pool.packed] == [
        each.payload.partition(b"\n")[2] for each in plain.pool.packed
    ]
    for mixture, score in plain.summary["test"].items():
        del score["worst_domain_loss"]
        if mixture == "site_rate":  # its sums would show each site's rate
            score.pop("auc", None)
        assert score == pytest.approx({key: secure.summary["test"][mixture][key] for key in score})
    assert "Secure sums" in secure.ensemble.privacy
    assert plain.ensemble.privacy is secure.ensemble_for("bern").privacy is None


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_secure_weights_are_the_optimum(task):
    run = simulate(FedBoost(pool(task), 3, secure=True, tolerance=1e-7), sites(task))
    scores = pooled(sites(task), task)
    assert scores.objective(run.weights) == pytest.approx(
        scores.objective(optimum(scores).weights), abs=1e-5
    )


def test_secure_aflboost_equals_the_plain_one_and_refuses_sites_as_domains():
    own = {name: (X, y, np.where(X[:, 0] > 0.5, "high", "low")) for name, (X, y) in sites().items()}
    plain, secure = (
        simulate(AFLBoost(pool(), method="exact", secure=secure), own, test=own)
        for secure in (False, True)
    )
    assert secure.weights == pytest.approx(plain.weights, abs=1e-6)
    pd.testing.assert_frame_equal(
        *(pd.json_normalize(run.summary["domains"]) for run in (plain, secure)), atol=1e-5
    )
    with pytest.raises(FedBoostError, match="sites as its domains"):
        simulate(AFLBoost(pool(), secure=True), sites())


def test_a_private_model_learns_and_no_two_runs_are_alike(schema):
    fresh = patients(5, 2_000)
    chances = [
        simulate(
            FedBoost(joint=True, epsilon=8, schema=schema),
            clients(0, 2_000),
            models=linear_only,
            evaluation_clients=0,
        ).ensemble.predict_proba(fresh)[:, 0]
        for _ in range(2)
    ]
    ill, risk = fresh["outcome"] == "ill", fresh["age"] / 10 + 2 * (fresh["ward"] == "north")
    assert min(roc_auc_score(ill, each) for each in chances) > roc_auc_score(ill, risk) - 0.02
    assert (chances[0] != chances[1]).all()


def test_private_weights_and_test_figures_are_near_the_true_ones(schema):
    own, test = clients(0, 4_000), clients(1, 4_000)
    run = simulate(
        FedBoost(public_models(), epsilon=20, schema=schema), own, test=test, models=linear_only
    )
    exact = simulate(FedBoost(public_models(), method="exact"), own, test=test, models=linear_only)
    assert run.weights == pytest.approx(exact.weights, abs=0.1)
    found, true = (each.summary["test"]["ensemble"] for each in (run, exact))
    for key in ("loss", "accuracy", "auc"):
        assert found[key] == pytest.approx(true[key], abs=0.04)
    assert "certificate" not in run.summary
    assert run.history["loss"].isna().all()


def test_faults_neither_spend_twice_nor_forget(tmp_path):
    grid = Consortium(tmp_path, private(tmp_path, pool=write_pool(tmp_path), colluding=2))
    stop_at(grid, SumSteps, 5)  # the server is killed once one site has answered the sixth
    for name in SITES:
        grid.restart(name)
        shutil.rmtree(grid.folder(name) / "store", ignore_errors=True)
    lost = set()

    def lose_once(name, message, reply):
        if name == "chur" and (kind := message.metadata.message_type) not in lost:
            lost.add(kind)
            grid.restart(name)
            return None
        return reply

    grid.meddle = lose_once
    run = grid.serve(resume=True)
    assert {SumSteps.kind, CountTestRows.kind} <= lost

    # From the wire alone: the noise that each different question asked for.
    asked = {
        (e.fields["noise"], *(e.fields.get(key) for key in ("question", "point", "weights")))
        for e in grid.log
        if "noise" in e.fields
    }
    rho = sum(noise.SENSITIVITY**2 / (2 * 2 * deviation**2) for deviation, *_ in asked)
    privacy = run.summary["privacy"]
    assert privacy["sums"] == len(asked) == 63 + 30 + 1
    assert privacy["epsilon"] == pytest.approx(renyi_epsilon(rho, 1e-5), rel=1e-4)
    assert 3.99 < privacy["epsilon"] <= 4
    assert [grid.cost(name) for name in SITES] == pytest.approx([rho] * 4)

    count = len(grid.log)
    assert grid.serve(resume=True).summary == run.summary
    assert len(grid.log) == count
    with pytest.raises(FedBoostError, match="past its cap"):
        grid.serve(resume=False, overwrite=True)
    assert Run.load(tmp_path / "run").summary == run.summary

    # Each site has its own model and verdict, and the server has neither.
    store = grid.folder("bern") / "store"
    assert not (store / "verdict.json").exists()  # or the last reply would have waited for it
    grid.configure("chur", **{"allow-pool": None})
    grid.tune("chur")  # which checks the whole catalogue again
    assert not (grid.folder("chur") / "store/verdict.json").exists()
    grid.tune("bern")
    assert not (store / "tuning.json").exists()
    assert json.loads((store / "verdict.json").read_text())["name"] == "bern"
    assert load(store / "model.fedboost").privacy is None
    assert not run.summary["sites"]
    statement = (tmp_path / "run/privacy.txt").read_text(encoding="utf-8")
    assert load(tmp_path / "run").privacy == statement
    assert "ε = 4 and δ = 1e-05" in statement
    assert "help of 2 sites" in " ".join(statement.split())
    assert "simulation" not in statement
    assert "no outside audit" in (tmp_path / "run/report.html").read_text(encoding="utf-8")


def test_an_absent_site_stops_the_run_and_it_can_be_resumed(tmp_path):
    settings = {"secure": True, "pool": write_pool(tmp_path), "wait": 1e-6}
    grid = Consortium(tmp_path, settings | {"strategy": "aflboost", "domain": "ward"})
    unbroken = grid.serve(out=tmp_path / "unbroken")
    away = {("zug", f"round {number}") for number in range(2, 500)}
    grid.meddle = lambda name, sent, reply: (
        None if (name, sent.metadata.group_id) in away else reply
    )
    with pytest.raises(FedBoostError, match=r"needs every site, and these are absent: .?zug"):
        grid.serve()
    grid.meddle = None
    assert grid.serve(resume=True, rounds=500).weights.tolist() == unbroken.weights.tolist()


def test_an_interrupted_simulation_spends_its_budget_once(schema, tmp_path, monkeypatch):
    end, stops = RunState.end_joint_round, [1, 30]

    def interrupted(run):
        if stops and run.joint_rounds == stops[0]:
            raise KeyboardInterrupt(stops.pop(0))
        end(run)

    def attempt():
        strategy = FedBoost(joint=True, epsilon=1, schema=schema)
        return simulate(strategy, clients(), out=tmp_path / "run", resume=True, models=linear_only)

    monkeypatch.setattr(RunState, "end_joint_round", interrupted)
    while stops:
        with pytest.raises(KeyboardInterrupt):
            attempt()
    privacy = attempt().summary["privacy"]
    assert (privacy["sums"], privacy["epsilon"]) == (64, pytest.approx(1, abs=1e-3))
    assert not list((tmp_path / "run").rglob("*.sqlite"))


@pytest.mark.parametrize(
    ("flags", "refusal"),
    [
        ("--secure --no-joint", "needs --joint or a pool"),
        ("--secure --joint --contributors 2", "no contributors"),
        ("--secure --pool pool --method paper", "samples them"),
        ("--secure --joint --engine flower", "engine flower has no secure runs"),
        ("--joint --epsilon 1", "--write-schema"),
        ("--joint --colluding 2", "nothing without epsilon"),
        ("--joint --epsilon 0 --schema schema.toml", "epsilon"),
        ("--joint --epsilon 1 --schema schema.toml --no-secure", "needs secure sums"),
        ("--joint --epsilon 1 --schema schema.toml --delta 0.5", "delta"),
        ("--joint --epsilon 1 --schema schema.toml --colluding 4", "fewer than the 4 sites"),
        ("--joint --epsilon 1 --schema schema.toml --strategy aflboost", "no private form"),
        ("--joint --epsilon 1 --schema schema.toml --test-group patient", "give --person"),
        ("--joint --epsilon 1 --schema schema.toml --person age", "'age' is no feature"),
        ("--joint --epsilon 1 --schema schema.toml --person nobody", "nobody"),
        ("--joint --epsilon 1 --schema schema.toml --prune-tolerance 0.1", "use keep"),
    ],
)
def test_what_cannot_be_protected_is_refused_by_name(fedboost, schema, tmp_path, flags, refusal):
    write_pool(tmp_path)
    assert refusal in fedboost(f"run --data data --target outcome {flags}", fails=True)
    assert not (tmp_path / "run").exists()


def test_two_sites_are_enough_and_are_told_what_that_means():
    two = dict(list(sites().items())[:2])
    run, scores = simulate(FedBoost(pool(), secure=True, tolerance=1e-7), two), pooled(two)
    assert scores.objective(run.weights) == pytest.approx(optimum(scores).loss, abs=1e-5)
    assert "work out the other's" in " ".join(run.ensemble.privacy.split())
    with pytest.raises(FedBoostError, match="2 to 200 sites, not 1"):
        simulate(FedBoost(pool(), secure=True), {"bern": two["bern"]})


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["ray", "sites"])
def test_other_engines_run_both_levels(engine, schema):
    given = {"test": clients(1, 100), "models": linear_only}
    local, other = (
        simulate(FedBoost(joint=True, secure=True), clients(), engine=each, **given)
        for each in ("local", engine)
    )
    assert [each.body for each in other.pool.packed] == [each.body for each in local.pool.packed]
    assert other.weights == pytest.approx(local.weights, abs=1e-9)
    strategy = FedBoost(public_models(), joint=True, epsilon=2, schema=schema)
    privacy = simulate(strategy, clients(), engine=engine, **given).summary["privacy"]
    assert (privacy["sums"], privacy["epsilon"]) == (94, pytest.approx(2, abs=2e-3))
    assert privacy["simulated"]
