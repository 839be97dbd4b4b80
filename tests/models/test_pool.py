import io
import json
import pickle
import subprocess
import sys
import zipfile

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from lightgbm import LGBMClassifier
from sklearn import ensemble, linear_model, svm
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from fedboost import Categorical, FedBoost, FedBoostError, Pool, load, register, simulate
from fedboost.models import archive
from fedboost.models.formats.scikit import skops_file
from fedboost.models.pool_folder import read_saved
from fedboost.models.predictors import custom
from fedboost.models.vetting import text_columns
from tests.models import ordinary
from tests.support import models, rows, sites, table

Logistic = linear_model.LogisticRegression
X, Y = rows(0, 80)
NEW_PROCESS = """
import sys, numpy, pandas, fedboost
for name, packed in fedboost.Pool.load(sys.argv[1] + "/pool").items():
    at, method = name.split()
    rows = pandas.read_parquet(sys.argv[1] + "/rows.parquet")[packed.model.feature_names_in_]
    numpy.save(f"{sys.argv[1]}/{at}.npy", getattr(packed.model, method)(rows))
"""


@pytest.fixture
def new_process(monkeypatch):
    """Forget what this process has been told to trust."""

    def forget():
        names = set()
        monkeypatch.setattr(skops_file, "TRUSTED_NAMES", names)
        monkeypatch.setattr(custom, "TRUSTED_NAMES", names)

    return forget


def refusal(given, clients=None):
    with pytest.raises(FedBoostError) as caught:
        simulate(FedBoost(given), clients or sites(), 1)
    return str(caught.value)


@pytest.mark.filterwarnings("ignore")
def test_ordinary_models_load_in_a_new_process_and_predict_as_before(tmp_path):
    np.random.seed(0)  # most of the models have no seed of their own
    fitted = list(ordinary.fitted())
    Pool({f"{at} {method}": model for at, (model, _, method) in enumerate(fitted)}).save(
        tmp_path / "pool"
    )
    ordinary.MIXED.to_parquet(tmp_path / "rows.parquet")
    subprocess.run([sys.executable, "-c", NEW_PROCESS, tmp_path], check=True)
    assert len(fitted) >= 60
    for at, (model, features, method) in enumerate(fitted):
        found = np.load(tmp_path / f"{at}.npy")
        expected = getattr(model, method)(features)
        assert found.ravel() == pytest.approx(expected.ravel(), abs=1e-6), model


def own_score(model, features, y):
    return model.score(features, y)


def test_what_only_fitting_needs_is_no_reason_to_refuse_a_file(tmp_path, new_process):
    search = GridSearchCV(Logistic(), {"C": [1, 2]}, cv=ShuffleSplit(2), scoring=own_score)
    skops.io.dump(search.fit(X, Y), tmp_path / "tuned.skops")
    new_process()
    run = simulate(FedBoost(Pool.load(tmp_path)), sites(), 1)
    assert run.ensemble.predict(X).tolist() == search.predict(X).tolist()
    assert "new process" not in str(run.summary["notes"])


def test_the_run_says_what_a_new_process_must_register():
    boosted = make_pipeline(LGBMClassifier(n_estimators=2, verbose=-1))
    given = {"boosted": boosted.fit(X, Y), "rule": Threshold(0), "plain": models()[0]}
    strategy = FedBoost(given, contributors=1)
    run = simulate(strategy, sites(), 1, models=lambda task: {"own": boosted, "linear": Logistic()})
    notes = [note for note in run.summary["notes"] if "new process" in note]
    assert [note.split()[-1].split("/")[-1] for note in notes] == ["boosted.", "rule.", "own."]
    assert "on lightgbm.basic.Booster, lightgbm.sklearn.LGBMClassifier," in notes[0]
    nameless = make_pipeline(FunctionTransformer(lambda values: values), Logistic())
    assert "must be defined by name" in refusal([nameless.fit(X, Y)])


def test_equal_models_give_equal_bytes():
    first, second = (ensemble.RandomForestClassifier(5, random_state=0).fit(X, Y) for _ in "ab")
    assert Pool([first]).packed == Pool([second]).packed


def test_labels_are_aligned_and_nothing_is_refitted(monkeypatch):
    labels = np.array(["b", "c", "a"])[np.arange(80) % 3]
    given = {
        "ab": Logistic().fit(X[labels != "c"], labels[labels != "c"]),
        "bc": Logistic().fit(X[labels != "a"], labels[labels != "a"]),
        "svm": svm.LinearSVC().fit(X, labels),
    }
    monkeypatch.setattr(Logistic, "fit", None)
    clients = {"many": (X, labels), "one class": (X[:3], ["c"] * 3), "one row": (X[:1], ["a"])}
    run = simulate(FedBoost(given), clients, 5)
    expected = np.zeros((80, 3))
    expected[:, :2] += run.weights[0] * given["ab"].predict_proba(X)
    expected[:, 1:] += run.weights[1] * given["bc"].predict_proba(X)
    expected += run.weights[2] * (given["svm"].predict(X)[:, None] == ["a", "b", "c"])
    assert run.ensemble.classes_.tolist() == ["a", "b", "c"]
    assert run.ensemble.predict_proba(X) == pytest.approx(0.999 * expected + 0.001 / 3)
    assert run.history["replies"].tolist() == [3] * 5


def test_pipelines_get_the_columns_they_were_fitted_on(new_process):
    frame = table()
    features = frame[["ward", "age", "dose"]]
    y = frame["outcome"]
    prepare = make_column_transformer(
        (OneHotEncoder(), ["ward"]), (SimpleImputer(), make_column_selector(dtype_include="number"))
    )
    given = [make_pipeline(prepare, Logistic(max_iter=500)), Logistic()]
    given = Pool([given[0].fit(features, y), given[1].fit(features[["age"]], y)])
    expected = [
        model.predict_proba(features[model.feature_names_in_]) for model in given_models(given)
    ]
    shouting = features[["dose", "ward", "age"]].rename(columns=str.upper)
    run = simulate(FedBoost(given), {"a": (shouting[:99], y[:99]), "b": (features[99:], y[99:])}, 3)
    mixed = 0.999 * np.tensordot(run.weights, expected, 1) + 0.0005
    assert run.ensemble.predict_proba(features) == pytest.approx(mixed)


def test_the_columns_that_a_pool_takes_as_text():
    frame = pd.DataFrame({"ward": ["01", "02"], "bed": ["1", "2"], "floor": [1, 2], "age": [3, 4]})
    filled = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    prepare = make_column_transformer(
        (OneHotEncoder(), ["ward", "floor"]), (filled, ["bed"]), remainder="passthrough"
    )
    model = make_pipeline(prepare, Logistic()).fit(frame, [0, 1])
    assert text_columns(Pool([model, models()[0]])) == {"ward", "bed"}
    numbers = {"a": (frame.astype({"ward": float}), [0, 1])}
    only_wards = make_pipeline(OneHotEncoder(), Logistic()).fit(frame[["ward"]], [0, 1])
    assert "it takes text, but these hold numbers: ward" in refusal([only_wards], numbers)
    banded = make_pipeline(FunctionTransformer(bands), OneHotEncoder(), Logistic())
    assert text_columns(Pool([banded.fit(frame[["age"]], [0, 1])])) == set()


def bands(ages):
    return np.where(ages > 3, "old", "young")


def given_models(pool):
    return [each.model for each in pool.packed]


def test_a_pipeline_may_take_lines_of_text():
    lines = ["good fine", "bad poor", "fine", "poor"]
    y = [1, 0, 1, 0]
    model = make_pipeline(TfidfVectorizer(), Logistic()).fit(lines, y)
    run = simulate(FedBoost([model]), {"a": (lines, y)}, 1)
    assert run.ensemble.predict(["good", "bad"]).tolist() == [1, 0]


def test_density_estimators_mix_by_their_likelihoods():
    near = X[:60]
    far = X[60:] + 50
    given = [GaussianMixture().fit(part) for part in (near, far)]
    run = simulate(FedBoost(given, method="exact"), {"a": (near, None), "b": (far, None)})
    assert run.weights == pytest.approx([0.75, 0.25], abs=1e-3)


def test_a_wild_regressor_is_clipped_in_serving_too():
    wild = linear_model.Ridge().fit(X, 1e9 * X[:, 0])
    y = np.linspace(0, 1, 80)
    predictions = simulate(FedBoost([wild]), {"a": (X, y)}, 1).ensemble.predict(X)
    assert (predictions.min(), predictions.max()) == (0, 2)  # no target is below zero


def test_models_that_do_not_fit_are_named_before_round_1():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    named = {"site": (frame, Y)}
    gaps = {"site": (frame.assign(b=frame["b"].where(Y == 1)), Y)}
    good = Logistic().fit(frame, Y)
    assert "'m': it takes 2 features" in refusal({"m": Logistic().fit(X[:, :2], Y)})
    assert "'m': it takes columns that the data lacks: z" in refusal(
        {"m": Logistic().fit(frame.rename(columns={"c": "z"}), Y)}, named
    )
    assert "'m': its labels (no, yes) are not the data's (0, 1)" in refusal(
        {"m": Logistic().fit(X, np.where(Y, "yes", "no"))}
    )
    assert "'m': it cannot take missing values, which occur in b" in refusal({"m": good}, gaps)
    assert "'m': it takes numbers only" in refusal({"m": good}, {"s": (frame.assign(a="x"), Y)})
    assert "mixes tasks" in refusal([models()[0], models("regression")[0]])
    assert "'m': it has not been fitted" in refusal({"m": Logistic()})
    assert "'m': a str is not a scikit-learn model" in refusal({"m": "model.pkl"})
    assert "the pool is empty" in refusal([])
    assert "the clients hold a table" in refusal([Categorical({0: 1})])


def test_a_saved_pool_comes_back_the_same_with_files_added_to_it(tmp_path):
    pool = Pool({"../=odd name": models()[0], "ODD name": models()[1], "c": Categorical({1: 1})})
    pool.save(tmp_path / "pool")
    skops.io.dump(models()[2], tmp_path / "pool/added.skops")
    again = Pool.load(tmp_path / "pool")
    assert again.names == (*pool.names, "added")
    assert again.packed == (*pool.packed, *Pool(models()[2:3]).packed)
    assert [path.name for path in tmp_path.iterdir()] == ["pool"]
    with pytest.raises(FedBoostError, match="exists already"):
        pool.save(tmp_path / "pool")


def test_files_that_are_not_read_are_named_and_replaced_ones_refused(tmp_path, caplog):
    pool = Pool(models()[:2])
    pool.save(tmp_path)
    first, second = sorted(tmp_path.glob("*.skops"))
    (tmp_path / "xgb.json").write_text('[{"nodeid": 0}]')
    (tmp_path / "more").mkdir()
    assert Pool.load(tmp_path).packed == pool.packed
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert "'more', 'xgb.json'." in caplog.text
    with pytest.raises(FedBoostError, match="A dump cannot be loaded"):
        Pool.load(tmp_path / "xgb.json")
    (tmp_path / "mine.pkl").write_bytes(b"")
    assert Pool(read_saved(tmp_path)).packed == pool.packed
    first.write_bytes(second.read_bytes())
    with pytest.raises(FedBoostError, match=rf"{first.name}: .* not the file that was saved"):
        read_saved(tmp_path)


@pytest.mark.parametrize("name", ["model.pkl", "model.joblib", "disguised.skops"])
def test_a_pickle_is_refused_with_lines_that_convert_it(tmp_path, name, monkeypatch):
    joblib.dump(models()[0], tmp_path / name)
    with monkeypatch.context() as patch, pytest.raises(FedBoostError, match="a pickle") as caught:
        patch.setattr(pickle, "loads", None)
        Pool.load(tmp_path)
    exec("\n".join(line.strip() for line in str(caught.value).splitlines()[1:]))
    assert Pool.load(tmp_path).packed == Pool(models()[:1]).packed


def rewritten(content, change):
    buffer = io.BytesIO()
    source = zipfile.ZipFile(io.BytesIO(content))
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, change(name, source.read(name)))
    return buffer.getvalue()


def test_damaged_and_foreign_model_files_are_named(tmp_path, monkeypatch):
    content = skops.io.dumps(models()[0])
    old = rewritten(content, lambda name, data: data.replace(b'\\"1.9.', b'\\"1.2.'))
    for data, message in [
        (b"", "is damaged"),
        (content[:300], "is damaged"),
        (old, r"saved by scikit-learn 1\.2"),
    ]:
        (tmp_path / "m.skops").write_bytes(data)
        with pytest.raises(FedBoostError, match=rf"m\.skops.* {message}"):
            Pool.load(tmp_path)
    (tmp_path / "m.skops").write_bytes(content)
    monkeypatch.setattr(archive.open_archive, "__defaults__", (100,))
    with pytest.raises(FedBoostError, match=r"m\.skops: it unpacks to"):
        Pool.load(tmp_path)


@pytest.mark.parametrize(
    ("model", "field", "value"),
    [
        (DecisionTreeClassifier(), "left_child", 10**6),
        (DecisionTreeClassifier(), "right_child", 0),
        (ensemble.RandomForestClassifier(2), "feature", 3),
        (ensemble.HistGradientBoostingClassifier(max_iter=1), "feature_idx", 3),
        (KNeighborsClassifier(), "idx_end", 10**6),
    ],
)
def test_a_tree_that_points_outside_itself_is_never_walked(model, field, value, tmp_path):
    def damage(name, data):
        if f"'{field}'".encode() not in data[:600] or not name.endswith("npy"):
            return data
        nodes = np.load(io.BytesIO(data))
        nodes[field][0] = value
        buffer = io.BytesIO()
        np.save(buffer, nodes)
        return buffer.getvalue()

    (tmp_path / "m.skops").write_bytes(rewritten(skops.io.dumps(model.fit(X, Y)), damage))
    with pytest.raises(FedBoostError, match=r"m\.skops.*damaged|m\.skops.*cannot be loaded"):
        Pool.load(tmp_path)


def doubled(values):
    return 2 * values


def test_code_in_a_pipeline_loads_only_where_it_is_registered(tmp_path, new_process):
    model = make_pipeline(FunctionTransformer(doubled), Logistic()).fit(X, Y)
    simulate(FedBoost([model]), sites(), 1).ensemble.save(tmp_path / "model")
    new_process()
    with pytest.raises(FedBoostError, match=r"doubled, which this process has not been told"):
        load(tmp_path / "model").predict(X)
    register(doubled)
    assert load(tmp_path / "model").predict(X).tolist() == model.predict(X).tolist()


class Threshold:
    classes_ = (0, 1)

    def __init__(self, column):
        self.column = column

    def predict_proba(self, X):
        return np.where(X[:, [self.column]] > 0, [0.2, 0.8], [0.8, 0.2])

    def to_bytes(self):
        return json.dumps(self.column).encode()

    @classmethod
    def from_bytes(cls, data):
        return cls(json.loads(data))


def test_a_predictor_of_ones_own(tmp_path, monkeypatch):
    run = simulate(FedBoost([Threshold(0), Threshold(2)], method="exact"), {"a": (X, X[:, 2] > 0)})
    run.save(tmp_path)
    assert load(tmp_path).predict(X).tolist() == (X[:, 2] > 0).tolist()
    monkeypatch.delitem(custom.PREDICTOR_CLASSES, custom.full_name(Threshold))
    with pytest.raises(FedBoostError, match=r"fedboost\.register"):
        load(tmp_path).predict(X)
