import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier, is_regressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error, roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

from fedboost import FedBoost, FedBoostError, simulate
from tests.support import linear_only, pool, pooled, rows, sites, table

# Those that make sense for an estimator that is born fitted, and the width of X that each uses.
CHECKS = {
    "check_estimator_cloneable": 3,
    "check_estimator_repr": 3,
    "check_estimator_tags_renamed": 3,
    "check_valid_tag_types": 3,
    "check_mixin_order": 3,
    "check_get_params_invariance": 3,
    "check_estimators_fit_returns_self": 2,
    "check_estimators_overwrite_params": 2,
    "check_estimators_pickle": 3,
    "check_estimators_dtypes": 5,
    "check_fit_score_takes_y": 3,
    "check_fit_idempotent": 2,
    "check_fit2d_predict1d": 3,
    "check_dict_unchanged": 3,
    "check_dont_overwrite_parameters": 3,
    "check_methods_sample_order_invariance": 3,
    "check_methods_subset_invariance": 3,
    "check_pipeline_consistency": 3,
    "check_readonly_memmap_input": 2,
    "check_f_contiguous_array_estimator": 3,
    "check_n_features_in_after_fitting": 4,
}


@pytest.mark.parametrize("kind", [LogisticRegression, Ridge])
@pytest.mark.parametrize("check", CHECKS)
def test_scikit_learns_checks(check, kind):
    X = np.random.default_rng(0).normal(size=(30, CHECKS[check]))
    y = np.arange(30) % 3
    model = simulate(FedBoost([kind().fit(X, y)]), {"a": (X, y)}, 1).ensemble
    assert is_classifier(model) if kind is LogisticRegression else is_regressor(model)
    getattr(estimator_checks, check)(type(model).__name__, model)


def test_columns_are_matched_by_name():
    frame = table()
    X = frame[["age", "dose", "ward"]]
    y = frame["outcome"]
    model = simulate(FedBoost(), {"a": (X, y)}, 2, models=linear_only).ensemble
    expected = model.predict_proba(X)
    shuffled = frame.iloc[:, ::-1].rename(columns=lambda name: f" {name.title()}")
    assert model.predict_proba(shuffled).tolist() == expected.tolist()
    assert model.predict_proba(X.to_numpy()).tolist() == expected.tolist()
    assert model.feature_names_in_.tolist() == ["age", "dose", "ward"]
    assert model.score(X, y) == np.mean(model.classes_[expected.argmax(axis=1)] == y) > 0.7
    with pytest.raises(FedBoostError, match="lacks these columns: ward"):
        model.predict(X[["age", "dose"]])
    with pytest.raises(FedBoostError, match="column 'age' must hold numbers"):
        model.predict(X.assign(age="old"))


def test_it_stays_fitted_inside_a_pipeline_and_cross_validation():
    model = simulate(FedBoost(pool()), sites(), 20).ensemble
    X, y = rows(7, 60)
    pipeline = make_pipeline(FunctionTransformer(np.negative), model)
    assert pipeline.fit(-X, y).predict(-X).tolist() == model.predict(X).tolist()
    assert cross_val_score(pipeline, -X, y, cv=2).mean() == pytest.approx(model.score(X, y))


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_the_summary_agrees_with_scikit_learns_metrics(task):
    test = {name: rows(50 + at, 100, task, at / 2) for at, name in enumerate(sites())}
    run = simulate(FedBoost(pool(task), 8), sites(task), 30, test=test)
    X, y = (np.concatenate(part) for part in zip(*test.values(), strict=True))
    found = run.summary["test"]
    central = pooled(test, task)
    if task == "regression":
        error = mean_squared_error(y, run.ensemble.predict(X))
        assert (found["ensemble"]["loss"], found["ensemble"]["rmse"] ** 2) == pytest.approx(
            [error] * 2
        )
    else:
        chances = run.ensemble.predict_proba(X)
        assert found["ensemble"]["loss"] == pytest.approx(log_loss(y, chances))
        assert found["ensemble"]["accuracy"] == pytest.approx(run.ensemble.score(X, y))
        assert found["ensemble"]["auc"] == pytest.approx(roc_auc_score(y, chances[:, 1]), abs=1e-3)
    uniform = np.full(10, 0.1)
    singles = np.eye(10)
    best = min(singles, key=pooled(sites(task), task).objective)
    assert found["uniform"]["worst_domain_loss"] == pytest.approx(
        central.domain_losses(uniform).max()
    )
    assert found["best_single"]["loss"] == pytest.approx(central.objective(best))
    true_loss = run.history["true_loss"].iloc[-1]
    assert true_loss == pytest.approx(pooled(sites(task), task).objective(run.weights))


def test_one_test_set_may_serve_all_clients():
    X, y = rows(9, 50)
    run = simulate(FedBoost(pool()), sites(), 3, test=(pd.DataFrame(X), y))
    assert run.summary["clients"] == 4
    loss = log_loss(y, run.ensemble.predict_proba(X))
    assert run.summary["test"]["ensemble"]["loss"] == pytest.approx(loss)
