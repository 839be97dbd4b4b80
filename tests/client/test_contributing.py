import subprocess
import sys
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from fedboost import ClientData, FedBoost, FedBoostError, load, simulate
from fedboost.base.config import Running
from fedboost.server.run import run_on_grid
from fedboost.strategies.stages.context import RunOptions
from tests.support import SITES, Wire, linear_only, models, pool, rows, sites, table, weights_on


class Tattler(RegressorMixin, BaseEstimator):
    """Notes every row that it is asked about, and whether that row trained it."""

    asked: ClassVar[list] = []

    def fit(self, X, y):
        self.seen_, self.mean_ = np.array(X[:, 0]), float(np.mean(y))
        return self

    def predict(self, X):
        self.asked.extend(zip(X[:, 0], np.isin(X[:, 0], self.seen_), strict=True))
        return np.full(len(X), self.mean_)


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize(("method", "share"), [("adaptive", 0.5), ("exact", 1)])
def test_no_model_is_scored_on_a_row_that_trained_it(method, share, on_disk):
    def choose(task):
        return {"tattler": make_pipeline(Tattler())}

    Tattler.asked.clear()
    strategy, clients = FedBoost(method=method), sites("regression")
    if on_disk:
        weights_on(Wire(clients, models=choose), strategy, 3)
    else:
        simulate(strategy, clients, 3, models=choose)
    scored, trained = zip(
        *(each for each in Tattler.asked if each[0] != 1), strict=True
    )  # 1: a try-out
    fitted_on = sum(len(each.model[0].seen_) for each in strategy.pool.packed)
    assert not any(trained)
    assert len(set(scored)) / 220 == pytest.approx(share, abs=0.1)
    assert fitted_on == (220 if method == "exact" else 220 - len(set(scored)))


@pytest.mark.parametrize("method", ["adaptive", "exact"])
def test_clients_with_one_class_one_row_or_an_empty_column_work(method):
    frame = table()
    X, y = frame[["age", "dose", "ward"]], frame["outcome"]
    clients = {
        "plain": (X[:100], y[:100]),
        "one class": (X[y == "ill"][-30:], ["ill"] * 30),
        "one row": (X[100:101], y[100:101]),
        "no rows": (X[:0], y[:0]),
        "no doses": (X[101:150].assign(dose=np.nan), y[101:150]),
        "no wards": (X[150:190].drop(columns="ward"), y[150:190]),
    }
    run = simulate(FedBoost(method=method), clients, 30, test=(X[190:], y[190:]))
    makers = {name.split("/")[0] for name in run.pool.names}
    assert makers == {"plain", "one class", "no doses", "no wards"}
    assert not run.summary["faults"]
    assert run.history["replies"].iloc[0] == 5
    assert run.summary["test"]["ensemble"]["accuracy"] > 0.7


def test_the_order_of_rows_and_columns_changes_nothing():
    frame = table()

    def weights(frame):
        groups = frame.groupby("site")
        clients = {n: (g.drop(columns=["site", "outcome"]), g["outcome"]) for n, g in groups}
        return simulate(FedBoost(budget=8), clients, 10).weights

    assert weights(frame.iloc[::-1, ::-1]) == pytest.approx(weights(frame), abs=1e-9)


def test_what_would_give_rows_away_stays_home():
    def choose(task):
        return {"near": KNeighborsClassifier(), "svm": SVC(), "tree": DecisionTreeClassifier()}

    run = simulate(FedBoost(), sites(), 1, models=choose)
    assert run.pool.names == tuple(f"{site}/tree" for site in SITES)
    assert "Not contributed: basel/near: a KNeighborsClassifier holds its rows" in str(run.summary)
    assert min(each.model[-1].tree_.n_node_samples.min() for each in run.pool.packed) >= 5


def test_a_failed_fit_is_named_and_no_model_at_all_is_an_error():
    def choose(task):
        return {"broken": LogisticRegression(C=-1)}

    with pytest.raises(FedBoostError, match=r"no predictor.*basel/broken.*'C' parameter"):
        simulate(FedBoost(), sites(), 1, models=choose)


def test_a_seeded_sample_contributes_beside_a_given_pool():
    clients = {f"{at:02}": rows(at, 30) for at in range(12)}
    names = [
        simulate(
            FedBoost(pool(), contributors=3, seed=seed), clients, 1, models=linear_only
        ).pool.names
        for seed in (0, 0, 1)
    ]
    assert names[0] == names[1] != names[2]
    assert (names[0][:10], len(names[0])) == (pool().names, 13)


def test_a_site_offers_its_own_model_and_keeps_its_own_ensemble(tmp_path):
    skops.io.dump(models()[3], tmp_path / "ours.skops")

    def config(name):
        own = {"model": str(tmp_path / "ours.skops")} if name == "chur" else {}
        return {"store": str(tmp_path / name), **own}

    X, y = rows(5, 40)
    clients = {name: ClientData(name, *part, test=(X, y)) for name, part in sites().items()}
    strategy = FedBoost(models()[:2], method="exact")
    run = run_on_grid(strategy, Wire(clients, config=config), RunOptions(Running(), {}))
    assert run.pool.names[2:] == ("chur/ours",)
    own_loss = -np.log(load(tmp_path / "chur").predict_proba(X)[np.arange(40), y]).mean()
    assert run.summary["sites"][2]["personal"] == pytest.approx(own_loss)
    with pytest.raises(FedBoostError, match="a real site keeps its own"):
        run.ensemble_for("chur")


def test_sites_that_disagree_gain_from_their_own_weights_and_small_ones_from_sharing():
    shifts = {"east": (400, 0), "west": (400, 3), "hamlet": (25, 0)}

    def noisy(seed, count, shift):
        """Twenty useless features, which a small site cannot tell from the three that matter."""
        X, y = rows(seed, count, shift=shift)
        return np.hstack([X, np.random.default_rng(seed + 99).normal(size=(count, 20))]), y

    clients = {name: noisy(at, *shifts[name]) for at, name in enumerate(shifts)}
    test = {name: noisy(9 + at, 400, shifts[name][1]) for at, name in enumerate(shifts)}
    run = simulate(FedBoost(method="exact"), clients, test=test, models=linear_only)
    found = {site["name"]: site for site in run.summary["sites"]}
    assert found["hamlet"]["verdict"] == "gains"
    assert found["west"]["shared_gain"]["verdict"] == "loses"
    assert found["west"]["personal"] == pytest.approx(found["west"]["alone"], abs=0.02)
    X, y = test["west"]
    loss = -np.log(run.ensemble_for("west").predict_proba(X)[np.arange(400), y]).mean()
    assert found["west"]["personal"] == pytest.approx(loss)


def test_dates_are_used_and_useless_columns_are_set_aside():
    rng, count = np.random.default_rng(0), 200
    X = pd.DataFrame(
        {
            "visit": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 999, count), "D"),
            "patient_id": np.arange(count),
            "code": [f"k{at}" for at in range(count)],
            "remark": [f"seen by doctor {at} today" for at in range(count)],
            "unit": "mg",
        }
    )
    y = X["visit"] > "2021-05-01"
    run = simulate(FedBoost(), {"a": (X, y)}, 1, models=linear_only)
    assert run.summary["notes"] == [
        "Dates, used as a count of days: visit.",
        "Set aside as identifiers: patient_id, code.",
        "Set aside as free text: remark.",
        "Set aside as constant within each client: unit.",
    ]
    assert run.ensemble.score(X[["visit"]], y) > 0.9


def test_a_client_with_stored_scores_imports_no_table_or_model_library():
    code = "import sys, fedboost.client.app; print({'pandas', 'sklearn', 'scipy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
