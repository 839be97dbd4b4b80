from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from fedboost import FedBoost, FedBoostError, Pool, Run, load, simulate
from fedboost.base.config import Running
from fedboost.server.experiment import resolve
from fedboost.server.run import run_on_grid
from fedboost.sims.simulation import run_experiment
from fedboost.strategies.stages.context import RunOptions
from fedboost.studies.central import optimum
from tests.support import SITES, Wire, linear_only, models, pool, pooled, rows, sites

NAMED = dict(zip(pool().names, models(), strict=True))


@pytest.mark.parametrize("store_kept", [True, False])
def test_sites_are_sent_only_what_they_lack(tmp_path, store_kept):
    def run(given, clients, stores, **orders):
        grid = Wire(clients, config=lambda name: {"store": str(tmp_path / stores / name)})
        orders = RunOptions(Running(), {}, **orders)
        return run_on_grid(FedBoost(given, method="exact"), grid, orders), grid.predictors_sent()

    run(dict(list(NAMED.items())[:8]), sites(), "stores", out=tmp_path / "first")
    drifted = sites(count=60) | {"new": rows(77, 50)}
    stores = "stores" if store_kept else "empty"
    second, sent = run(
        dict(list(NAMED.items())[8:]), drifted, stores, start_from=tmp_path / "first"
    )
    assert sent == dict.fromkeys(SITES, 2 if store_kept else 10) | {"new": 10}
    central = pooled(drifted)
    assert central.objective(second.weights) == pytest.approx(optimum(central).loss, abs=1e-4)


def test_the_earlier_weights_are_the_starting_point(tmp_path):
    first = simulate(FedBoost(pool(), method="exact"), sites(), out=tmp_path)
    again = simulate(FedBoost(method="exact"), sites(), start_from=tmp_path)
    assert again.history["loss"][0] < first.history["loss"][2]
    assert again.summary["bytes_down"] < first.summary["bytes_down"] / 5
    sampled = simulate(FedBoost(), sites(), 1, start_from=tmp_path)
    assert sampled.weights == pytest.approx(first.weights, abs=0.02)


@pytest.mark.parametrize(("method", "refitted"), [("exact", {"bern/linear"}), ("adaptive", set())])
def test_a_new_site_contributes_and_a_changed_one_never_scores_its_old_rows(
    method, refitted, tmp_path
):
    first = simulate(FedBoost(method=method), sites(), 20, models=linear_only, out=tmp_path)
    grown = tuple(map(np.concatenate, zip(sites()["bern"], rows(8, 20), strict=True)))
    clients = sites() | {"bern": grown, "new": rows(77, 50)}
    second = simulate(FedBoost(method="exact"), clients, models=linear_only, start_from=tmp_path)
    fresh = {name for name, each in second.pool.items() if each not in first.pool.packed}
    assert fresh == {"new/linear"} | refitted
    assert not second.summary["faults"]


def test_contributed_models_cannot_come_back_under_another_split(tmp_path):
    first = simulate(FedBoost(), sites(), 1, models=linear_only, out=tmp_path)
    with pytest.raises(FedBoostError, match="seed must stay 0"):
        simulate(FedBoost(seed=1), sites(), 1, start_from=tmp_path)
    with pytest.raises(FedBoostError, match="'basel/linear' was fitted at client 'basel'"):
        simulate(FedBoost(first.pool), sites(), 1)
    assert len(simulate(FedBoost(first.pool), {"other": rows(3, 9)}, 1).weights) == 4


@pytest.mark.parametrize("keep", [2, "by size"])
def test_pruning_to_a_size_reports_its_cost_and_leaves_the_weights(keep, tmp_path):
    keep = f"{2 * max(pool().sizes)}B" if keep == "by size" else keep
    run = simulate(FedBoost(pool()), sites(), 30, test=sites(), keep=keep, out=tmp_path)
    saved, central = load(tmp_path), pooled(sites())
    kept = np.isin(run.pool.names, saved.pool.names)
    cost = central.objective(kept * run.weights / run.weights[kept].sum())
    assert run.summary["model"]["cost"] == pytest.approx(cost - central.objective(run.weights))
    assert len(saved.pool) == 2
    assert np.count_nonzero(Run.load(tmp_path).weights) == len(Pool.load(tmp_path / "pool")) == 10


@pytest.mark.parametrize("tolerance", [None, 0.01])
def test_pruning_keeps_within_its_tolerance(tolerance):
    run = simulate(FedBoost(pool(), method="exact"), sites(), prune_tolerance=tolerance)
    assert run.summary["model"]["cost"] <= (tolerance or 1e-4)
    assert len(run.ensemble.pool) <= np.count_nonzero(optimum(pooled(sites())).weights > 1e-9) + 1


def coin_flips(count=240):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(count, 2)).round(4), columns=["mark", "x"])
    frame["site"], frame["region"] = np.resize(["a", "b"], count), np.resize([*"pqr"], count)
    return frame.assign(day=np.arange(count), y=rng.integers(0, 2, count))


class Spy(ClassifierMixin, BaseEstimator):
    """Notes whether each row that it is asked about trained it."""

    leaks: ClassVar[list] = []

    def fit(self, X, y):
        self.seen_, self.classes_ = X["mark"].to_numpy(), np.unique(y)
        return self

    def predict_proba(self, X):
        self.leaks.append(np.isin(X["mark"], self.seen_).any())
        return np.full((len(X), 2), 0.5)


def spies(task):
    return {"spy": make_pipeline(FunctionTransformer(), Spy())}


@pytest.mark.parametrize(
    ("change", "first", "second"),
    [
        (lambda rows: rows.assign(batch=1), {}, {}),
        (lambda rows: rows.assign(x=rows["x"] * 2), {}, {}),
        (lambda rows: rows.assign(y=1 - rows["y"]), {}, {}),
        (
            lambda rows: pd.concat(
                [rows.assign(x=rows["x"].round(1)), rows[:40].assign(mark=rows.day + 9)]
            ),
            {},
            {},
        ),
        (lambda rows: rows[:150], {"test_latest": "day"}, {}),
        (lambda rows: rows, {}, {"client": "region"}),
        (lambda rows: rows.replace({"site": {"a": "z"}}), {}, {}),
        (lambda rows: rows.assign(batch=1, site=rows["site"] + "2"), {}, {}),
    ],
)
def test_no_inherited_model_meets_a_row_that_trained_it(
    change, first, second, tmp_path, monkeypatch
):
    monkeypatch.setattr("fedboost.protocol.site.recipes.default_estimators", spies)
    coin_flips().to_csv(tmp_path / "old.csv", index=False)
    change(coin_flips()).to_csv(tmp_path / "new.csv", index=False)
    flags = {"target": "y", "client": "site", "rounds": 2, "joint": False}
    flags["out"] = tmp_path / "first"
    monkeypatch.setattr("fedboost.runs.report.page.write_report", lambda *_: None)
    run_experiment(resolve(None, flags | first | {"data": tmp_path / "old.csv"}))
    Spy.leaks.clear()
    flags = {"start_from": tmp_path / "first", "data": tmp_path / "new.csv", "out": tmp_path / "b"}
    assert run_experiment(resolve(None, flags | second)).summary["test"]
    assert Spy.leaks and not any(Spy.leaks)
