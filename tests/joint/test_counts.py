"""Counts and exposures. A group's best rate is its events over its time."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_poisson_deviance

import fedboost as fb
from fedboost import ClientData, FedBoost, simulate
from fedboost.data.agree import agree
from fedboost.data.describe import describe
from tests.privacy.consortium import Consortium
from tests.support import pool, sites

RUN = "run --data falls.csv --target falls --exposure days --client site --importance 0"
WARDS = pd.DataFrame({"ward": [0, 1]})


def falls(count=1500, rates=(0.05, 0.2)):
    rng = np.random.default_rng(0)
    ward = rng.integers(2, size=count)
    days = rng.lognormal(2 - ward, 1).round(2) + 0.01  # the riskier ward has the shorter stays
    events = rng.poisson(days * np.take(rates, ward))
    site = rng.choice(["a", "b", "c"], count)
    return pd.DataFrame({"site": site, "ward": ward, "days": days, "falls": events})


def best_rates(table):
    totals = table.groupby("ward")[["falls", "days"]].sum()
    return (totals["falls"] / totals["days"]).to_numpy()


def test_rates_are_learned_predicted_exported_and_adapted(fedboost):
    table = falls()
    table.to_csv("falls.csv", index=False)
    fedboost(f"{RUN} --secure --test-fraction 0")
    assert fb.load("run").predict(WARDS) == pytest.approx(best_rates(table), rel=0.03)
    assert fb.Run.load("run").summary["outcome"] == "falls for each unit of days"

    fedboost("predict run falls.csv --out predicted.csv")
    predicted = pd.read_csv("predicted.csv")
    assert predicted["expected_count"].tolist() == pytest.approx(
        (predicted["prediction"] * table["days"]).tolist()
    )
    assert predicted["expected_count"].sum() == pytest.approx(table["falls"].sum(), rel=0.02)
    fedboost("export run --like falls.csv --out model.onnx")  # which checks its own answers

    other = falls(rates=(0.15, 0.6)).drop(columns="site")
    other.to_csv("other.csv", index=False)
    fedboost("adapt run other.csv --out adapted.fedboost")
    assert fb.load("adapted.fedboost").predict(WARDS) == pytest.approx(best_rates(other), rel=0.1)


def test_rare_events_are_not_clipped_away_and_the_loss_is_the_deviance():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"ward": rng.integers(2, size=30_000)})
    y = rng.poisson(np.where(X["ward"], 0.008, 0.002))
    clients = [ClientData(str(at), X[at::2], y[at::2], test=(X[:900], y[:900])) for at in (0, 1)]
    run = simulate(FedBoost(joint=True, task="count"), clients, importance=0)
    means = [y[X["ward"] == ward].mean() for ward in (0, 1)]
    assert run.ensemble.predict(WARDS) == pytest.approx(means, rel=0.15)
    deviance = mean_poisson_deviance(y[:900], run.ensemble.predict(X[:900]))
    assert run.summary["test"]["ensemble"]["loss"] == pytest.approx(deviance)


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        ({"days": -1}, "", "an exposure must be"),
        ({"days": np.nan}, "", "an exposure must be"),
        ({"days": 0, "falls": 1}, "", "the exposure is 0, but the count is not"),
        ({"falls": -1}, "", "a count cannot be negative"),
        ({}, "--task regression", "--exposure is for --task count"),
        ({}, "--weight days", "both --weight and --exposure"),
    ],
)
def test_what_is_no_count_over_an_exposure_is_refused(fedboost, change, flags, cause):
    table = falls(90)
    table.loc[7, list(change)] = list(change.values())
    table.to_csv("falls.csv", index=False)
    assert cause in fedboost(f"{RUN} {flags} --test-fraction 0", fails=True)


def test_counts_have_no_private_form():
    strategy = FedBoost(pool("regression"), task="count", epsilon=1, unit="client")
    with pytest.raises(fb.FedBoostError, match="the task count has no private form"):
        simulate(strategy, sites("regression"))


def test_a_site_gives_exposures_only_if_its_config_allows(tmp_path):
    tables = {name: rows.drop(columns="site") for name, rows in falls(300).groupby("site")}
    (tmp_path / "wards").mkdir()
    for name, rows in tables.items():
        rows.to_csv(tmp_path / f"wards/{name}.csv", index=False)
    grid = Consortium(tmp_path, {"data": tmp_path / "wards", "target": "falls", "exposure": "days"})
    assert grid.serve().summary["task"] == "count"
    grid.configure("a", **{"allow-weights": None})
    with pytest.raises(fb.FedBoostError, match="weights or exposures"):
        grid.serve(overwrite=True)


def test_a_run_fits_counts_through_a_logarithm():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(2, size=(4000, 3)), columns=list("abc"))
    y = rng.poisson(3.0 ** X.sum(axis=1))
    clients = [ClientData(str(at), X[at::2], y[at::2]) for at in (0, 1)]
    run = simulate(FedBoost(joint=True), clients, evaluation_clients=0)
    assert run.summary["task"] == "count"
    linear = run.pool.packed[run.pool.names.index("joint/linear")].model
    assert linear.predict(np.tri(4, 3, -1)) == pytest.approx([1, 3, 9, 27], rel=0.1)


@pytest.mark.parametrize(
    ("draw", "task"),
    [
        (lambda rng: rng.poisson(2, 900), "count"),
        (lambda rng: rng.negative_binomial(1, 0.15, 900), "count"),
        (lambda rng: rng.integers(10, size=900), "classification"),  # digits
        (
            lambda rng: rng.choice(5, 900, p=[0.45, 0.3, 0.12, 0.1, 0.03]),
            "classification",
        ),  # stages
        (
            lambda rng: rng.choice(7, 900, p=[0.7, 0.01, 0.01, 0.2, 0.07, 0.005, 0.005]),
            "classification",
        ),
        (lambda rng: rng.integers(18, 90, 900), "regression"),  # ages
        (lambda rng: rng.lognormal(12, 0.5, 900).round(), "regression"),  # prices
        (lambda rng: rng.poisson(2, 900) - 1, "classification"),
        (lambda rng: rng.exponential(3, 900), "regression"),
    ],
)
def test_only_what_looks_like_counts_is_taken_for_them(draw, task):
    y = draw(np.random.default_rng(0))
    halves = [ClientData(str(at), np.ones((450, 1)), y[at::2]) for at in (0, 1)]
    assert agree([describe(each, may_be_counts=True) for each in halves]).task == task


@pytest.mark.parametrize(
    ("flags", "task"),
    [("--secure", "count"), ("--loss huber:2", "regression"), ("--task regression", "regression")],
)
def test_the_guess_is_said_and_gives_way_to_other_settings(fedboost, flags, task):
    table = falls(300).assign(falls=np.random.default_rng(0).negative_binomial(1, 0.12, 300))
    table.to_csv("falls.csv", index=False)
    said = fedboost(f"run --data falls.csv --target falls --client site --rounds 3 {flags}")
    summary = fb.Run.load("run").summary
    assert summary["task"] == task
    assert ("rmse" in summary["test"]["ensemble"]) == ("--loss" not in flags)
    assert ("looks like counts" in said) == (task == "count")
