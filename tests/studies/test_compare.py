import sys
from dataclasses import astuple, replace
from itertools import product

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from click.testing import CliRunner
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedXgbBagging, FedXgbCyclic
from sklearn import linear_model, metrics, tree
from sklearn.model_selection import KFold

from fedboost.base.errors import FedBoostError
from fedboost.base.manifest import OwnedFolder
from fedboost.cli.compare import compare
from fedboost.protocol.flower_internals import DirectMessages
from fedboost.server.experiment import resolve
from fedboost.sims.simulation import run_experiment
from fedboost.studies.compare import (
    averaging,
    contenders,
    flower_trees,
    joint_run,
    mixtures,
    pooled,
    write_up,
)
from fedboost.studies.compare.boosters import CodedRows
from fedboost.studies.compare.split import NotApplicable, Split

MODELS = f"{__name__}:linear_and_tree"
SIZES = {"=1+1": 200, "b": 100, "c": 60}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(sum(SIZES.values()), 2))
    rows = pd.DataFrame(X, columns=["u", "v"]).assign(
        y=5 + X @ [2, -1] + rng.normal(size=len(X)),
        site=np.repeat(*zip(*SIZES.items(), strict=True)),
    )
    rows.to_csv(path := tmp_path_factory.mktemp("data") / "rows.csv", index=False)
    return path


def linear_and_tree(task):
    if task == "regression":
        return {"linear": linear_model.Ridge()}
    return {"linear": linear_model.LogisticRegression(), "tree": tree.DecisionTreeClassifier()}


def settings(table, target, **more):
    flags = {"data": table, "target": target, "client": "site", "cross_fit": True, "rounds": 60}
    return resolve(None, flags | {"models": MODELS} | more)


@pytest.fixture(scope="module")
def split(table):
    return Split(settings(table, "y>5", budget=4), {})


@pytest.mark.parametrize(("strategy", "method"), [("fedboost", "exact"), ("aflboost", "adaptive")])
def test_the_bench_gives_what_a_run_gives(split, tmp_path, strategy, method):
    changes = {"strategy": strategy, "method": method}
    run = run_experiment(split.experiment.model_copy(update=changes | {"out": tmp_path}))
    attempt, summary = mixtures.boosted(split, **changes), run.summary
    end, sent = attempt.marks[-1], summary["bytes_down"] + summary["bytes_up"]
    assert attempt.weights == pytest.approx(run.weights, abs=1e-6)
    assert end.rounds == summary["rounds"]
    assert end.bytes == pytest.approx(sent + sum(summary["setup_bytes"].values()), rel=1e-3)
    rivals = {"uniform": mixtures.uniform(split)}
    if method == "exact":
        rivals |= {"alone": mixtures.alone(split), "best_single": mixtures.best_single(split)}
        rivals["personal"] = mixtures.personal(split, attempt)
    for name, rival in rivals.items():
        expected = summary["test"][name]
        assert rival.marks[-1].test_loss == pytest.approx(expected["loss"])
        assert rival.marks[-1].worst_domain_loss == pytest.approx(expected["worst_domain_loss"])


def test_the_joint_contenders_are_a_run_on_the_same_test_rows(table):
    split = Split(settings(table, "y>5", models=None, cross_fit=False), {})
    summary = joint_run.summarised(split)
    changes = {"joint": True, "method": "exact", "cross_fit": True, "out": table.with_name("joint")}
    changes["task"] = "classification"  # as the comparison names it, so that none is guessed anew
    run = run_experiment(split.experiment.model_copy(update=changes))
    (shared,), (own,) = (joint_run.entry(summary, key).marks for key in ("ensemble", "personal"))

    def judged(model_for):
        chances = [model_for(site.name).predict_proba(site.test.inputs.X) for site in split.sites]
        scores = np.vstack(chances)[np.arange(len(split.test_rows)), split.test_rows.y]
        stages = run.summary, run.summary["joint"]
        sent = sum(stage["bytes_down"] + stage["bytes_up"] for stage in stages)
        sent += sum(run.summary["setup_bytes"].values())
        return astuple(split.mark(scores, sum(stage["rounds"] for stage in stages), sent))

    assert astuple(shared) == pytest.approx(judged(lambda _: run.ensemble))
    assert astuple(own) == pytest.approx(judged(run.ensemble_for))


def test_trees_are_left_out_of_a_comparison_on_text(tmp_path):
    lines = [f"the {a} {b} sat" for a, b in product("bcdfghjk", "lmnpqrst")]
    pd.DataFrame({"line": lines, "site": ["a", "b"] * 32}).to_csv(path := tmp_path / "lines.csv")
    split = Split(resolve(None, {"data": path, "text": "line", "client": "site"}), {})
    for enter in (joint_run.summarised, pooled.lightgbm, flower_trees.cyclic):
        with pytest.raises(NotApplicable, match=r"text|classification and regression"):
            enter(split)


def test_em_is_the_textbook_iteration_and_pays_for_delivery(split):
    attempt, scores = mixtures.expectation_maximisation(split), split.fitting.scores
    weights = np.full(6, 1 / 6)
    for _ in range(attempt.marks[-1].rounds - 1):  # six predictors, four a message: one more round
        weights *= (scores / (weights @ scores)).mean(axis=1)
    assert attempt.weights == pytest.approx(weights)
    assert attempt.marks[2].bytes > split.setup_bytes + 3 * sum(split.pool.sizes)


def test_the_best_single_predictor_pays_for_delivery(split):
    (mark,) = mixtures.best_single(split).marks
    assert mark.bytes > split.setup_bytes + len(split.sites) * sum(split.pool.sizes)


def test_weights_by_size_follow_the_training_rows(split):
    rows = np.repeat([len(site.training) for site in split.sites], 2)
    expected = -np.log(rows / rows.sum() @ split.test.scores).mean()
    assert mixtures.by_training_size(split).marks[-1].test_loss == pytest.approx(expected)


def test_fedavg_reaches_least_squares_and_counts_its_model_both_ways(table):
    split = Split(settings(table, "y", rounds=30), {})
    X, y = (
        pd.concat(s.training.X for s in split.sites),
        np.hstack([s.training.y for s in split.sites]),
    )
    solution = linear_model.LinearRegression().fit(X, y)
    attempt = averaging.federated_averaging(split)
    assert attempt.objective == pytest.approx(np.mean((solution.predict(X) - y) ** 2), rel=0.005)
    array = 128 + 3 * 4 + len("linear")  # NumPy's header, three float32 and the key
    assert attempt.marks[1].bytes == 3 * (2 * array + len("num-examples") + 8)
    with pytest.raises(NotApplicable, match="log loss"):
        mixtures.expectation_maximisation(split)


def test_a_model_of_all_sites_uses_a_column_that_is_constant_at_each(table, tmp_path):
    rows = pd.read_csv(table).assign(age=lambda rows: rows["site"].map(SIZES))
    rows.assign(y=rows["y"] + rows["age"] / 10).to_csv(tmp_path / "aged.csv", index=False)
    split = Split(settings(tmp_path / "aged.csv", "y", rounds=15), {})
    # The noise has variance 1, and age adds over 30 to a model that cannot see it.
    assert mixtures.uniform(split).marks[-1].test_loss > 20
    assert averaging.federated_averaging(split).marks[-1].test_loss < 2
    assert pooled.pooled_model(split).marks[-1].test_loss < 2


@pytest.fixture(scope="module")
def wards(table):
    """The table with a category that shifts the target, and three grades of that target."""
    rows = pd.read_csv(table)
    ward = np.random.default_rng(1).integers(3, size=len(rows))
    rows = rows.assign(ward=np.array(["x", "y", "z"])[ward], y=rows["y"] + 4 * (ward == 1))
    rows["grade"] = pd.qcut(rows["y"], 3, labels=["low", "fair", "high"])
    rows.to_csv(path := table.with_name("wards.csv"), index=False)
    return path


@pytest.mark.parametrize("strategy", [FedXgbBagging, FedXgbCyclic])
@pytest.mark.parametrize(("target", "drop"), [("y", "grade"), ("y>6", "grade"), ("grade", "y")])
def test_trees_and_bytes_are_those_of_sending_the_whole_model(wards, strategy, target, drop):
    split = Split(settings(wards, target, drop=drop, rounds=5, cross_fit=False), {})
    training = flower_trees.TreeTraining(split, cyclic := strategy is FedXgbCyclic)
    table, everyone = training.table, np.ones_like(training.held)
    setting = flower_trees.TreeSetting(rate=0.6, depth=3)
    *_, (_, predicted, counted) = training.rounds(setting, everyone, table.X[:0])

    def matrix(rows):
        found = training._matrix(table.X[rows], table.y[rows])
        found.set_base_margin(np.full((rows.sum(), *np.shape(training._start)), training._start))
        return found

    parameters = training._objective | {"eta": 0.6 if cyclic else 0.2, "max_depth": 3, "nthread": 1}
    server, model, sent = strategy(), b"", 0
    request = DirectMessages().request("train", 1, "", {})
    for number in range(5):
        replies, server.current_bst = [], model
        for site in [number % 3] if cyclic else range(3):
            rows = matrix(training.owners == site)
            grown = xgboost.train(parameters, rows, 1, xgb_model=bytearray(model) or None)
            reply = (grown if cyclic else grown[grown.num_boosted_rounds() - 1 :]).save_raw("json")
            down, up = (ArrayRecord([np.frombuffer(each, np.uint8)]) for each in (model, reply))
            content = RecordDict({"arrays": up, "metrics": MetricRecord({"num-examples": 1})})
            sent += down.count_bytes() + sum(record.count_bytes() for record in content.values())
            replies.append(Message(content, reply_to=request))
        model = server.aggregate_train(number + 1, replies)[0]["0"].numpy().tobytes()
    expected = xgboost.Booster({"nthread": 1}, model_file=bytearray(model)).predict(
        matrix(everyone)
    )
    assert predicted == pytest.approx(expected, abs=1e-5)
    assert counted == pytest.approx(sent, rel=0.01)


def test_trees_are_tuned_on_rows_that_they_were_not_fitted_to(table, tmp_path):
    rows = pd.read_csv(table)
    noise = np.random.default_rng(2).normal(size=len(rows))
    rows.assign(y=noise).to_csv(tmp_path / "noise.csv", index=False)
    split = Split(settings(tmp_path / "noise.csv", "y", rounds=8, cross_fit=False), {})
    # Deep trees learn their rows' noise by heart, so on other rows no tree at all is best.
    training = flower_trees.TreeTraining(split, cyclic=True)
    y, held = training.table.rows.y, training.held
    expected = pytest.approx(np.mean((y[held] - y.mean()) ** 2)), 0
    assert training.validated(flower_trees.TreeSetting(rate=1, depth=6)) == expected


def test_lightgbm_has_the_number_of_trees_that_is_best_across_folds(wards):
    split = Split(settings(wards, "y>6", drop="grade", cross_fit=False), {})
    table = CodedRows(split.plan.data, [site.training for site in split.sites])
    trees, test = pooled.tuned_lightgbm(table, 0).current_iteration(), split.test_rows

    def fitted(rows, count):
        model = lightgbm.LGBMClassifier(
            n_estimators=count, learning_rate=0.05, n_jobs=1, verbose=-1
        )
        return model.fit(table.X[rows], table.y[rows], categorical_feature=[2]).booster_

    losses = np.zeros(3)
    for kept, held in KFold(5, shuffle=True, random_state=0).split(table.X):
        model = fitted(kept, 2 * trees)
        for at, count in enumerate((trees // 2, trees, 2 * trees)):
            chances = model.predict(table.X[held], num_iteration=count)
            losses[at] += metrics.log_loss(table.y[held], chances)
    assert losses.argmin() == 1
    expected = metrics.log_loss(test.y, fitted(slice(None), trees).predict(table.coded(test)))
    assert pooled.lightgbm(split).marks[-1].test_loss == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("enter", "name"), [(pooled.lightgbm, "lightgbm"), (flower_trees.bagging, "xgboost")]
)
def test_a_contender_without_its_library_names_the_extra(split, monkeypatch, enter, name):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(NotApplicable, match=rf"needs {name}: pip install 'fedboost\[compare\]'"):
        enter(split)


@pytest.mark.parametrize(
    ("ideal", "added", "chosen"),
    [(2, [], 2), (8, [8, 16], 8), (0.5, [0.5, 0.25], 0.5), (1000, [8, 16, 32, 64], 64)],
)
def test_a_grid_grows_past_its_best_and_later_seeds_keep_that(split, ideal, added, chosen):
    tried, some = [], mixtures.uniform(split)

    def attempt(step, handicap):
        tried.append((step, handicap))
        return replace(some, setting=(step, handicap), objective=abs(step - ideal) + handicap)

    for _ in range(2):
        assert split.tuned(f"to {ideal}", (1, 2, 4), (1, 0), attempt).setting == (chosen, 0)
    assert tried == [*product([1, 2, 4, *added], (1, 0)), (chosen, 0)]


@pytest.mark.long
def test_the_command_writes_every_method_and_names_each_winner(table, tmp_path):
    flags = ["--data", table, "--target", "y>5", "--client", "site", "--rounds", 5, "--seeds", 2]
    flags += ["--models", MODELS, "--out", tmp_path]
    printed = CliRunner().invoke(compare, list(map(str, flags)), catch_exceptions=False).output
    results = pd.read_csv(tmp_path / "comparison.csv")
    assert results.groupby("method").size().tolist() == [2] * 21
    assert results["bytes"].isna().eq(results["kind"] == contenders.CENTRAL).all()
    assert not results["setting"].dropna().str.startswith("=").any()
    means = results.groupby(["kind", "method"])["test_loss"].mean()
    for method in (contenders.JOINT, contenders.MEAN):
        ours, rivals = means[contenders.OURS, method], means[contenders.FEDERATED]
        line = next(line for line in printed.splitlines() if line.startswith(f"{method}: "))
        named = {name for name in rivals.index if f" {name} (" in line.partition("Beaten by")[2]}
        assert named == set(rivals.index[rivals < 0.999 * ours])
    assert (tmp_path / "figures/test-loss-against-bytes.pdf").exists()
    assert all(OwnedFolder(tmp_path).lists(path.name) for path in tmp_path.glob("c*.csv"))
    with pytest.raises(FedBoostError, match="give --overwrite"):
        CliRunner().invoke(compare, list(map(str, flags)), catch_exceptions=False)


def test_a_baseline_that_wins_is_named_with_its_seeds():
    losses = {contenders.MEAN: (2, 2), contenders.PERSONAL: (1, 1), contenders.WORST: (2, 2)}
    rows = [(name, contenders.OURS, each) for name, each in losses.items()]
    rows += [("rival", contenders.FEDERATED, (0.5, 2.5)), ("oracle", contenders.CENTRAL, (3, 3))]
    marks = pd.DataFrame(
        {"seed": seed, "method": name, "kind": kind, "bytes": 1, "test_loss": loss}
        for name, kind, each in rows
        for seed, loss in enumerate(each)
    ).assign(worst_domain_loss=1.0)
    shared, personal, *_ = write_up.verdict(contenders.Comparison(marks, {}))
    assert "Beaten by a baseline: rival (1.500, in 1 of 2 seeds)" in shared
    assert "No baseline is lower" in personal


def test_a_comparison_needs_test_rows(table):
    with pytest.raises(FedBoostError, match="needs test rows"):
        Split(settings(table, "y", test_fraction=0), {})
