"""The baseline, curves and importances, against scikit-learn on the pooled test rows."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.inspection import permutation_importance

import fedboost
from fedboost.runs.diagnosis import THRESHOLDS
from tests.support import table

TEST = table(1, 1500)


def diagnosed(target, **keys):
    run = fedboost.run(table(0, 900), test=TEST, target=target, client="site", joint=True, **keys)
    return run.ensemble, run.summary["diagnosis"], run.summary


def importances(model, target, scoring):
    X = TEST[model.feature_names_in_]
    found = permutation_importance(model, X, TEST[target], scoring=scoring, random_state=0)
    return dict(zip(X, found.importances_mean, strict=True))


@pytest.mark.parametrize("secure", [False, True])
def test_two_labels(secure):
    model, found, summary = diagnosed("outcome", secure=secure)
    y, chances, curves = TEST["outcome"] == "well", model.predict_proba(TEST)[:, 1], found["curves"]
    assert found["baseline"]["accuracy"] == pytest.approx(max(y.mean(), 1 - y.mean()))
    assert found["baseline"]["loss"] == pytest.approx(metrics.log_loss(y, np.full(1500, y.mean())))
    precision = metrics.average_precision_score(y, chances)
    assert curves["average_precision"] == pytest.approx(precision, abs=0.003)
    assert set(THRESHOLDS) < set(curves["thresholds"])
    for at, threshold in enumerate(curves["thresholds"]):
        point = curves["false_alarms"][at], curves["recall"][at]
        expected = metrics.confusion_matrix(y, chances >= threshold, normalize="true")[:, 1]
        assert point == pytest.approx(expected, abs=0.01)
    observed, promised = calibration_curve(y, chances, n_bins=10, strategy="quantile")
    assert curves["promised"] == pytest.approx(promised, abs=0.01)
    assert curves["observed"] == pytest.approx(observed, abs=0.02)
    expected = importances(model, "outcome", "neg_log_loss")
    assert found["importance"] == pytest.approx(expected, rel=0.1, abs=0.003)
    for site in summary["sites"]:
        held = TEST["site"] == site["name"]
        auc = metrics.roc_auc_score(y[held], chances[held])
        assert site["auc"]["ensemble"] == pytest.approx(auc, abs=0.002)


@pytest.mark.parametrize("secure", [False, True])
def test_regression(secure):
    model, found, _ = diagnosed("age", secure=secure)
    assert found["baseline"]["loss"] == pytest.approx(TEST["age"].var(ddof=0))
    errors = found["errors"]
    groups = (TEST["age"] - model.predict(TEST)).groupby(model.predict(TEST) > 50)
    means, centres = np.array(errors["means"]), np.array(errors["predictions"])
    nearest = np.abs(np.subtract.outer(model.predict(TEST), centres)).argmin(axis=1)
    for high, part in groups:
        reported = means[nearest[(centres[nearest] > 50) == high]]
        assert reported.mean() == pytest.approx(part.mean(), abs=0.7)
    assert np.mean(errors["deviations"]) == pytest.approx(groups.std().mean(), rel=0.05)
    expected = importances(model, "age", "neg_mean_squared_error")
    assert found["importance"] == pytest.approx(expected, rel=0.15, abs=2)


def test_several_labels_and_no_shuffling():
    model, found, _ = diagnosed("ward", importance=0)
    table = metrics.confusion_matrix(TEST["ward"], model.predict(TEST), normalize="all")
    expected = np.column_stack([table.sum(axis=1), table.sum(axis=0), table.diagonal()])
    assert np.array(list(found["labels"].values())) == pytest.approx(expected)
    assert "importance" not in found


def test_predict_applies_a_threshold(fedboost):
    fedboost("run --data table.csv --target outcome --client site --rounds 2")
    for flag, label, least in ("0.2", "well", 0.2), ("ill=30%", "ill", 0.3):
        found = pd.read_csv(io.StringIO(fedboost(f"predict run table.csv --threshold {flag}")))
        assert (found["prediction"] == label).equals(found[f"probability_{label}"] >= least)
    assert "from 0 to 1" in fedboost("predict run table.csv --threshold 20", fails=True)
    assert "not one of ill" in fedboost("predict run table.csv --threshold a=0.2", fails=True)
