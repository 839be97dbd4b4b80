from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import skops.io
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from fedboost import FedBoost, FedBoostError, simulate
from fedboost.base.config import Running
from fedboost.models.guards import refuse_if_revealing
from fedboost.protocol.site import recipes
from fedboost.server.run import run_on_grid
from fedboost.strategies.stages.context import RunOptions
from tests.support import Wire, models, sites

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 2))
AMOUNT = rng.normal(size=60)
LABEL = (AMOUNT > 0).astype(int)
ONE_RARE_LABEL = np.append(LABEL[:-1], 2)


def contributed(choice, y, features=X):
    """One site's models, fitted on all its rows, by recipe; and the run's notes."""
    chooser = choice and (lambda task: choice)
    run = simulate(FedBoost(cross_fit=True), {"a": (features, y)}, 1, models=chooser)
    return {name[2:]: each.model for name, each in run.pool.items()}, str(run.summary["notes"])


def fewest_in_a_leaf(tree, drawn):
    return np.unique(tree.apply(X[np.unique(drawn)]), return_counts=True)[1].min()


def test_every_leaf_has_five_different_rows():
    chosen = {
        "share": DecisionTreeClassifier(min_samples_leaf=0.001),
        "ada": ensemble.AdaBoostClassifier(n_estimators=3),
        "bag": ensemble.BaggingClassifier(n_estimators=3, oob_score=True),
        "piped": ensemble.BaggingClassifier(make_pipeline(DecisionTreeClassifier()), 3),
        "vote": ensemble.VotingClassifier([("bag", ensemble.BaggingClassifier(n_estimators=2))]),
    }
    found, _ = contributed({name: make_pipeline(each) for name, each in chosen.items()}, LABEL)
    assert list(found) == list(chosen)
    for tree in [found["share"][0], *found["ada"][0].estimators_]:
        assert fewest_in_a_leaf(tree, np.arange(60)) >= 5
    assert all(len(set(drawn)) == len(drawn) for drawn in found["piped"][0].estimators_samples_)
    for bag in (found["bag"][0], found["vote"][0].estimators_[0]):
        for tree, columns in zip(bag.estimators_, bag.estimators_features_, strict=True):
            assert np.unique(tree.apply(X[:, columns]), return_counts=True)[1].min() >= 5


@pytest.mark.parametrize(("kind", "y"), [(LGBMRegressor, AMOUNT), (LGBMClassifier, LABEL)])
def test_lightgbm_is_held_to_five_rows(kind, y):
    loose = kind(n_estimators=2, min_child_samples=1, min_data_in_bin=1, verbose=-1)
    found, _ = contributed({"boosted": make_pipeline(loose)}, y)
    leaves = found["boosted"].predict(X, pred_leaf=True)
    assert leaves.max() > 0
    assert min(np.bincount(tree).min() for tree in leaves.T) >= 5
    with pytest.raises(FedBoostError, match=f"{kind.__name__} has a leaf of under 5 rows"):
        refuse_if_revealing(loose.fit(X, y))


def test_xgboosts_leaves_are_judged_by_their_curvature():
    def boosted(objective, cover):
        dump = ["0:leaf=0,cover=0.1\n", f"0:[f0<1] yes=1,no=2\n\t1:leaf=2,cover={cover}\n"]
        methods = {"__module__": "xgboost.core", "get_dump": lambda self, with_stats: dump}
        return SimpleNamespace(objective=objective, booster=type("Booster", (), methods)())

    for objective, of_one_row in [("reg:squarederror", 1), ("binary:logistic", 0.25)]:
        refuse_if_revealing(boosted(objective, 5 * of_one_row))
        with pytest.raises(FedBoostError, match="has a leaf of under 5 rows"):
            refuse_if_revealing(boosted(objective, 4 * of_one_row))
    with pytest.raises(FedBoostError, match="cannot show"):
        refuse_if_revealing(boosted("count:poisson", 100))


def test_a_small_sites_forest_loses_the_trees_that_drew_too_few_rows():
    clients = {"a": (X[:12], AMOUNT[:12])}
    run = simulate(FedBoost(), clients, 1)
    assert 0 < dict(run.pool.items())["a/forest"].model.model.forest.trees < 20
    chosen = {"forest": ensemble.RandomForestRegressor(20)}
    forest = simulate(FedBoost(), clients, 1, models=lambda task: chosen).pool.packed[0].model[-1]
    assert min(len(set(drawn)) for drawn in forest.estimators_samples_) >= 5


@pytest.mark.parametrize(
    ("model", "y", "reason"),
    [
        (ensemble.AdaBoostRegressor(n_estimators=2), AMOUNT, "cannot show how many rows"),
        (
            ensemble.BaggingRegressor(make_pipeline(DecisionTreeRegressor(min_samples_leaf=5)), 2),
            AMOUNT,
            "cannot show",
        ),
        (GridSearchCV(DecisionTreeRegressor(), {"min_samples_leaf": [1]}), AMOUNT, "has a leaf"),
        (ensemble.GradientBoostingRegressor(n_estimators=2), AMOUNT, "has a leaf"),
        (
            ensemble.HistGradientBoostingRegressor(max_iter=2, min_samples_leaf=1),
            AMOUNT,
            "has a leaf",
        ),
        (CalibratedClassifierCV(SVC(), cv=2), LABEL, "SVC holds its rows"),
        (make_pipeline(Nystroem(n_components=2), Ridge()), AMOUNT, "Nystroem holds its rows"),
        (
            make_pipeline(preprocessing.QuantileTransformer(n_quantiles=30), Ridge()),
            AMOUNT,
            "a statistic",
        ),
        (make_pipeline(KMeans(20), Ridge()), AMOUNT, "KMeans holds a statistic"),
        (NearestCentroid(), ONE_RARE_LABEL, "NearestCentroid holds a statistic"),
        (GaussianNB(), ONE_RARE_LABEL, "GaussianNB holds a statistic"),
        (LinearDiscriminantAnalysis(), ONE_RARE_LABEL, "holds a statistic"),
    ],
)
@pytest.mark.filterwarnings("ignore:Only one sample")
def test_what_stands_for_fewer_rows_is_refused(model, y, reason):
    with pytest.raises(FedBoostError, match=reason):
        refuse_if_revealing(model.fit(X, y), len(X), y)


def test_a_sites_own_model_is_held_to_the_guard(tmp_path):
    skops.io.dump(
        DecisionTreeClassifier().fit(rng.normal(size=(60, 3)), LABEL), tmp_path / "ours.skops"
    )
    wire = Wire(sites(), config=lambda name: {"model": str(tmp_path / "ours.skops")})
    run = run_on_grid(FedBoost(models()[:1], method="exact"), wire, RunOptions(Running(), {}))
    assert len(run.pool) == 1
    assert "basel/ours: a DecisionTreeClassifier has a leaf of under 5" in str(run.summary["notes"])


@pytest.mark.parametrize("filled", [4, 5])
def test_a_columns_statistics_need_five_rows(filled):
    load = np.where(np.arange(60) < filled, 48_000.0 + np.arange(60), np.nan)
    frame = pd.DataFrame({"age": X[:, 0], "load": load})
    own = make_pipeline(SimpleImputer(keep_empty_features=True), LogisticRegression())
    found, _ = contributed({"bare": LogisticRegression(), "own": own}, LABEL, frame)
    imputer, scaler = found["bare"][0]
    held = [imputer.statistics_[1], scaler.mean_[1], found["own"][0].statistics_[1]]
    assert held == pytest.approx([48_002 if filled == 5 else 0] * 3)


def test_the_default_models_are_limited_where_labels_are_many(monkeypatch):
    monkeypatch.setattr(recipes, "MANY_LABELS", 2)
    monkeypatch.setattr(recipes, "MOST_CELLS", 90)
    found, notes = contributed(None, np.arange(60) % 3)
    assert list(found) == ["linear", "forest"]
    run = simulate(FedBoost(cross_fit=True), {"a": (X, np.arange(60) % 3)}, 1)
    assert [each.header.origin.rows for each in run.pool.packed] == [30, 30]
    assert "a/boosting: it grows trees for each of 3 labels; the limit is 2" in notes
