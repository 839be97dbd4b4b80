"""Rows' weights and class weights, through fitting, weighing and testing."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, log_loss, roc_auc_score
from sklearn.neighbors import NearestCentroid

import fedboost
from fedboost import AFLBoost, ClientData, FedBoost, FedBoostError, simulate
from tests.support import pool, rows, sites, table


def counts(y):
    return np.arange(len(y)) % 3


def with_weights(task, repeat):
    clients = {}
    for at, (name, (X, y)) in enumerate(sites(task).items()):
        test = rows(50 + at, 30, task)
        if repeat:
            (X, y), test = (
                [each.repeat(counts(part[1]), 0) for each in part] for part in ((X, y), test)
            )
            clients[name] = ClientData(name, X, y, test=tuple(test))
        else:
            clients[name] = ClientData(name, X, y, None, (*test, None, counts(test[1])), counts(y))
    return clients


@pytest.mark.parametrize(
    ("kind", "task", "settings"),
    [
        (FedBoost, "classification", {"method": "exact"}),
        (FedBoost, "classification", {"secure": True}),
        (FedBoost, "classification", {"budget": 4}),
        (AFLBoost, "regression", {"method": "paper", "budget": 4}),
    ],
)
def test_a_weight_of_two_is_a_repeated_row(kind, task, settings):
    weighted, repeated = (
        simulate(kind(pool(task), **settings), with_weights(task, repeat), 30)
        for repeat in (False, True)
    )
    assert weighted.weights == pytest.approx(repeated.weights, abs=1e-6)
    for name, score in repeated.summary["test"].items():
        found = weighted.summary["test"][name]
        if name == "site_rate":  # a weight adds no evidence, as a repeated row seems to
            assert found.pop("margin") > score.pop("margin")
        assert found == pytest.approx(score | {"rows": 80}, abs=1e-6)


def two_kinds(seed):
    """Half the rows go by x, and half against it. The weights say which count."""
    frame = table(seed, 600)[["site", "age"]].assign(heavy=np.arange(600) % 2)
    return frame.assign(y=(frame["age"] > 50) == frame["heavy"], heavy=frame["heavy"] * 3e4 + 1e3)


@pytest.mark.parametrize(
    "keys", [{"method": "exact"}, {"joint": True}, {"joint": True, "secure": True}]
)
def test_models_are_fitted_and_tested_by_weight(keys):
    test = two_kinds(1)
    run = fedboost.run(two_kinds(0), test=test, target="y", client="site", weight="heavy", **keys)
    assert run.ensemble.feature_names_in_.tolist() == ["age"]
    chances, score = run.ensemble.predict_proba(test)[:, 1], run.summary["test"]["ensemble"]
    assert chances[test["age"] > 55].mean() == pytest.approx(31 / 32, abs=0.03)
    by_weight = {"sample_weight": test["heavy"]}
    assert score["rows"] == 600
    assert score["loss"] == pytest.approx(log_loss(test["y"], chances, **by_weight))
    assert score["accuracy"] == pytest.approx(accuracy_score(test["y"], chances > 0.5, **by_weight))
    assert score["auc"] == pytest.approx(roc_auc_score(test["y"], chances, **by_weight), abs=0.01)


@pytest.mark.parametrize("keys", [{"rounds": 30}, {"joint": True}, {"joint": True, "secure": True}])
def test_balanced_class_weights_are_those_of_all_sites_together(keys):
    frame = table(count=1500)
    frame = frame[(frame["outcome"] == "well") | (frame.index % 8 == 0)]
    keys = keys | {"target": "outcome", "client": "site", "class_weight": "balanced"}
    run = fedboost.run(frame, test=frame, **keys)
    balanced = balanced_accuracy_score(frame["outcome"], run.ensemble.predict(frame))
    assert run.summary["test"]["ensemble"]["accuracy"] == pytest.approx(balanced)
    assert run.summary["diagnosis"]["baseline"]["loss"] == pytest.approx(np.log(2))
    assert balanced > 0.75


def test_bad_weights_are_refused(fedboost):
    line = "run --data table.csv --target outcome --client site"
    assert "column 'dose': a weight must be" in fedboost(f"{line} --weight dose", fails=True)
    assert "is for classification" in fedboost(
        "run --data table.csv --target age --client site --class-weight balanced", fails=True
    )
    for flag in "--weight age", "--class-weight balanced":
        private = f"{line} --joint --epsilon 1 --schema s.toml {flag}"
        assert "each row counts once" in fedboost(private, fails=True)
    X, y = rows(0, 30)
    with pytest.raises(FedBoostError, match="30 weights are not 0 or a number"):
        simulate(FedBoost(pool()), {"a": ClientData("a", X, y, weight=-np.ones(30))}, 1)
    client, chosen = ClientData("a", X, y, weight=1 + counts(y)), {"near": NearestCentroid()}
    with pytest.raises(FedBoostError, match="cannot be fitted on rows with weights"):
        simulate(FedBoost(), {"a": client}, 1, models=lambda task: chosen)
