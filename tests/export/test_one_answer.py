"""One table and one model give one answer: in Python, by the command, and in ONNX Runtime."""

import warnings
from dataclasses import dataclass, field
from threading import Event

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

import fedboost
from fedboost import FedBoost, simulate
from fedboost.base.errors import FedBoostError
from fedboost.cli.export import export_model
from fedboost.cli.predict import score_file
from fedboost.models.ensemble import UnknownCategoryWarning
from fedboost.models.export import converting, of_onnx

ROWS = 260
START = pd.Timestamp("2023-01-01")


@dataclass
class Written:
    """A hidden number as a user's column holds it, as an export takes it, and its keys."""

    cells: object
    fed: object
    keys: dict = field(default_factory=dict)


def as_texts(cells):
    return np.array(["" if pd.isna(cell) else str(cell) for cell in cells], object)


def dated(z, gap, form=None, **keys):
    moments = pd.Series(START + pd.to_timedelta(np.rint(z * 40), "D")).mask(gap)
    days = ((moments - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
    return Written(moments.dt.strftime(form) if form else moments, days, keys)


def categories(cells, **keys):
    return Written(cells, as_texts(cells), keys)


def numbers(values, gap, typed=lambda values: values):
    values = np.where(gap, np.nan, values)
    return Written(typed(pd.Series(values)), values)


def marked(values, gap, mark, **keys):
    values = np.where(gap, mark, values)
    return Written(values, values, keys)


def spelled(form):
    return lambda values: values.map(form, na_action="ignore")


def grades(z, gap):
    return pd.Series(np.array(["low", "mid", "high"])[np.digitize(z, [-0.5, 0.5])]).mask(gap)


KINDS = {
    "double": lambda z, gap, _: numbers(z, gap),
    "single": lambda z, gap, _: numbers(z.round(2), gap, lambda v: v.astype("float32")),
    "nullable": lambda z, gap, _: numbers(np.rint(9 * z), gap, lambda v: v.astype("Int64")),
    "arrow": lambda z, gap, _: numbers(z, gap, lambda v: v.astype("double[pyarrow]")),
    "boolean": lambda z, gap, _: numbers(z > 0, gap, lambda v: v.astype("boolean")),
    "money": lambda z, gap, _: numbers(np.rint(1e3 * z + 9e3), gap, spelled("${:,.2f}".format)),
    "duration": lambda z, gap, _: numbers(np.rint(1e4 * z), gap, lambda v: pd.to_timedelta(v, "s")),
    "marker": lambda z, gap, _: marked(z, gap, -999, missing=["-999", "?"]),
    "mapped": lambda z, gap, name: marked(np.rint(9 * z), gap, 999, map=[f"{name}:999="]),
    "recoded": lambda z, gap, name: marked(np.rint(z), gap, 7, map=[f"{name}:7=1", f"{name}:1=0"]),
    "date": lambda z, gap, _: dated(z, gap),
    "day first": lambda z, gap, _: dated(z, gap, "%d/%m/%Y", dates="day-first"),
    "text": lambda z, gap, _: categories(grades(z, gap)),
    "category": lambda z, gap, _: categories(grades(z, gap).astype("category")),
    "cut": lambda z, gap, _: categories(pd.cut(np.where(gap, np.nan, z), [-9, -0.5, 0.5, 9])),
    "renamed": lambda z, gap, name: categories(
        grades(z, gap).fillna("HIGH"), map=[f"{name}:HIGH=high"]
    ),
    "codes": lambda z, gap, name: categories(np.rint(z).astype(int), categorical=[name]),
    "comma": lambda z, gap, _: Written(
        pd.Series(np.rint(1e3 * z + 9e3)).map("{:,.0f}".format).str.replace(",", "."),
        np.rint(1e3 * z + 9e3),
        {"decimal": ","},
    ),
}


def generated(kinds, seed):
    rng = np.random.default_rng(seed)
    columns = {}
    keys = {}
    hidden = rng.normal(size=(len(kinds), ROWS))
    for at, kind in enumerate(kinds):
        columns[f"c{at}"] = column = KINDS[kind](hidden[at], rng.random(ROWS) < 0.1, f"c{at}")
        for key, value in column.keys.items():
            keys[key] = keys.get(key, []) + value if isinstance(value, list) else value
    frame = pd.DataFrame({name: each.cells for name, each in columns.items()})
    frame = frame.assign(site=rng.choice(["a", "b"], ROWS), y=hidden.sum(axis=0))
    return frame, {name: each.fed for name, each in columns.items()}, keys


def exported(model, like, folder):
    model.save(folder / "model.fedboost")
    export_model(folder / "model.fedboost", like, folder / "m.onnx", True, None, False, (), (), {})
    session = onnxruntime.InferenceSession(folder / "m.onnx")

    def answers(fed):
        feed = {each.name: np.asarray(fed[each.name])[:, None] for each in session.get_inputs()}
        return session.run(None, feed)[-1]

    return answers


def saved(frame, path):
    intervals = frame.select_dtypes("category").columns
    frame.assign(**{name: as_texts(frame[name]) for name in intervals}).to_parquet(path)
    return path


@pytest.mark.parametrize("seed", range(4))
def test_python_the_command_and_onnx_agree_on_new_rows(seed, tmp_path):
    kinds = np.random.default_rng(0).permutation(list(KINDS))[seed::4]
    frame, _, keys = generated(kinds, seed)
    way = {"models": "tests.support:linear_only"} if seed % 2 else {"method": "exact"}
    run = fedboost.run(frame, target="y>0" if seed < 2 else "y", client="site", **way, **keys)
    model = run.ensemble
    new, fed, _ = generated(kinds, seed + 100)
    in_python = model.predict_proba(new) if seed < 2 else model.predict(new)
    truth = np.where(new["y"] > 0, 1, 0) if seed < 2 else new["y"]
    assert np.corrcoef(in_python.reshape(ROWS, -1)[:, -1], truth)[0, 1] > 0.6

    by_command = score_file(model, saved(new, tmp_path / "new.parquet"), {}).select_dtypes(float)
    assert by_command.to_numpy().ravel() == pytest.approx(in_python.ravel(), abs=1e-12)
    in_onnx = exported(model, saved(frame[:40], tmp_path / "like.parquet"), tmp_path)(fed)
    assert in_onnx == pytest.approx(in_python, abs=2e-5)


def test_a_schemas_range_cuts_new_rows_on_every_route(tmp_path):
    frame = generated(["double"], 0)[0]
    schema = tmp_path / "schema.toml"
    schema.write_text(
        "format = 1\n[target]\nname = 'y'\nrange = [-9, 9]\n[columns]\nc0 = { range = [-1, 1] }"
    )
    keys = {"client": "site", "method": "exact", "models": "tests.support:linear_only"}
    model = fedboost.run(frame, schema=schema, **keys).ensemble
    new = pd.DataFrame({"c0": [1.0, 5.0]})
    within, beyond = model.predict(new)
    assert beyond == within > 0.5
    answers = exported(model, saved(new, tmp_path / "like.parquet"), tmp_path)
    assert answers(new) == pytest.approx([within] * 2)


def given(model, X, y, folder):
    """The mixture of that model alone, and its export from two rows without gaps."""
    mixture = simulate(FedBoost([model]), {"a": (X, y)}, 1).ensemble
    return mixture, exported(mixture, saved(X.dropna()[:2], folder / "like.parquet"), folder)


@pytest.fixture
def gappy():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
    return X.assign(b=X["b"].mask(rng.random(200) < 0.2)), X["a"] + rng.normal(size=200)


@pytest.mark.parametrize("fitted_with_gaps", [False, True])
def test_a_forest_sends_gaps_where_scikit_learn_does(gappy, tmp_path, fitted_with_gaps):
    X = gappy[0]
    y = gappy[1] > 0.5
    forest = RandomForestClassifier(5, random_state=0).fit(
        X if fitted_with_gaps else X.fillna(0), y
    )
    assert fitted_with_gaps == any(np.isinf(tree.tree_.threshold).any() for tree in forest)
    new = X.assign(a=X["a"].mask(X.index % 2 == 0))
    assert given(forest, X, y, tmp_path)[1](new) == pytest.approx(
        0.999 * forest.predict_proba(new) + 0.0005, abs=1e-5
    )


def test_a_gap_that_the_export_gets_wrong_is_refused_by_name(gappy, tmp_path, monkeypatch):
    monkeypatch.setattr(converting, "_route_gaps", lambda *_: None)
    tree = DecisionTreeRegressor(max_depth=1).fit([[0, 0], [0, 0], [1, 0]], [0, 0, 1])
    with pytest.raises(FedBoostError, match=r"answers differ by up to .*, on a gap in 'a'"):
        given(tree, *gappy, tmp_path)


def test_a_split_that_the_export_gets_wrong_is_refused(gappy, tmp_path, monkeypatch):
    def stump(limit):
        return DecisionTreeRegressor().fit([[limit - 1, 0], [limit + 1, 0]], [0, 1])

    limit = gappy[0].dropna()["a"][:2].mean()
    convert = of_onnx.converted
    monkeypatch.setattr(of_onnx, "converted", lambda _, types: convert(stump(limit + 1e-3), types))
    with pytest.raises(FedBoostError, match="on values beside its splits"):
        given(stump(limit), *gappy, tmp_path)


def test_an_extreme_that_the_export_gets_wrong_is_refused(gappy, tmp_path, monkeypatch):
    steps = SimpleImputer(), FunctionTransformer(np.clip, kw_args={"a_min": -50, "a_max": 50})
    model = make_pipeline(*steps, Ridge()).fit(gappy[0].to_numpy(), gappy[1] / 1e3)
    plain = make_pipeline(model[0], model[2])
    convert = of_onnx.converted
    monkeypatch.setattr(of_onnx, "converted", lambda _, types: convert(plain, types))
    fedboost.register(np.clip)
    with pytest.raises(FedBoostError, match="on extreme values in 'a'"):
        given(model, *gappy, tmp_path)


def test_a_converter_that_does_not_end_is_refused():
    ended = Event()
    with pytest.raises(FedBoostError, match="has not converted it"):
        converting._within(0, ended.wait)
    ended.set()


@pytest.mark.parametrize("secure", [False, True])
def test_categories_are_those_that_the_model_uses(tmp_path, capsys, secure):
    """No site has five rows of any, so only the joint model knows them."""
    codes = np.arange(240) % 12
    frame = pd.DataFrame({"c": [f"k{code}" for code in codes], "site": np.arange(240) // 48})
    keys = {"target": "y", "client": "site", "models": "tests.support:linear_only"}
    model = fedboost.run(frame.assign(y=np.sin(codes) + frame.index / 1e3), **keys, secure=secure)
    model = model.ensemble
    with warnings.catch_warnings(action="error"):
        model.predict(frame)
    with pytest.warns(UnknownCategoryWarning, match="100.0% of the rows") as said:
        model.predict(frame.assign(c=frame["c"].str.upper()))
    assert "In training" not in str(said[0].message)
    exported(model, saved(frame[:5], tmp_path / "like.parquet"), tmp_path)
    assert "lacks 7 of the 12 categories" in " ".join(capsys.readouterr().out.split())


def test_a_category_that_looks_like_a_gap_is_one_answer_too(tmp_path):
    X = pd.DataFrame({"region": np.resize(["NA", "EU"], 60)})
    clients = {"a": (X, (X["region"] == "NA") * 1.5)}
    model = simulate(FedBoost(method="exact"), clients, models=lambda _: {"line": Ridge()}).ensemble
    X.to_csv(tmp_path / "new.csv", index=False)
    found = score_file(model, tmp_path / "new.csv", {})["prediction"]
    assert found.tolist() == model.predict(X).tolist() and found[0] > 1.3
