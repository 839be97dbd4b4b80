"""What earlier releases stored still opens. The fixtures are never regenerated."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedboost import AFLBoost, Categorical, FedBoost, FedBoostError, Pool, Run, load, simulate
from fedboost.server.experiment import resolve
from tests.support import linear_only

FIRST = Path(__file__).parents[1] / "fixtures/format-1"
SECOND = FIRST.with_name("format-2")
TABLE = pd.read_csv(FIRST / "table.csv")
EXPECTED = json.loads((FIRST / "expected.json").read_text())  # as the storing release gave them
CLIENTS = {
    name: (rows[["age", "dose", "ward"]], rows["outcome"]) for name, rows in TABLE.groupby("site")
}


def test_a_finished_run_opens_whole():
    run = Run.load(FIRST / "finished")
    assert load(FIRST / "finished").predict_proba(TABLE[:5])[:, 0] == pytest.approx(
        EXPECTED["shared"]
    )
    assert run.ensemble_for("bern").predict_proba(TABLE[:5])[:, 0] == pytest.approx(
        EXPECTED["bern"]
    )
    assert run.weights == pytest.approx(pd.read_csv(FIRST / "finished/weights.csv")["weight"])
    assert run.summary == json.loads((FIRST / "finished/summary.json").read_text())
    assert resolve(FIRST / "finished/experiment.toml", {}).method == "exact"
    again = simulate(FedBoost(method="exact"), CLIENTS, start_from=FIRST / "finished")
    assert again.pool.packed == run.pool.packed


def expected(folder, key):
    return json.loads((folder / "expected.json").read_text())[key]


def test_a_finished_joint_run_opens_whole():
    run = Run.load(SECOND / "joint-finished")
    for key, model in (
        ("shared", load(SECOND / "joint-finished")),
        ("bern", run.ensemble_for("bern")),
    ):
        assert model.predict_proba(TABLE[:5])[:, 0] == pytest.approx(expected(SECOND, key))
    assert run.summary == json.loads((SECOND / "joint-finished/summary.json").read_text())


def test_a_checkpoint_among_the_joint_rounds_resumes(tmp_path, caplog, monkeypatch):
    # The expected figures are from a release that grew no trees on the linear model.
    monkeypatch.setattr("fedboost.models.joint.Fitting._is_linear_close", lambda *_: False)
    caplog.set_level("INFO", "fedboost")
    out = shutil.copytree(SECOND / "joint", tmp_path / "run")
    run = simulate(FedBoost(joint=True), CLIENTS, out=out, resume=True, models=linear_only)
    assert "Resuming after joint round 12" in caplog.text
    found = run.ensemble.predict_proba(TABLE[:5])[:, 0]
    assert found == pytest.approx(expected(SECOND, "shared"), abs=0.01)  # on any processor


@pytest.mark.parametrize(
    ("folder", "method"),
    [
        (FIRST, "adaptive"),
        (FIRST, "exact"),
        (FIRST, "paper"),
        (SECOND, "adaptive"),
        (SECOND, "exact"),
    ],
)
def test_a_checkpoint_resumes(folder, method, tmp_path):
    shutil.copytree(folder / method, tmp_path / "run")
    strategy = AFLBoost(budget=2, method=method)
    run = simulate(strategy, CLIENTS, 8, out=tmp_path / "run", resume=True, models=linear_only)
    assert run.weights == pytest.approx(expected(folder, method), abs=1e-6)


COINS = {f"{p}": Categorical({"heads": p, "tails": 1 - p}) for p in (0.1, 0.4, 0.9)}
TOSSES = {
    name: (None, ["heads"] * n + ["tails"] * 3) for name, n in (("a", 1), ("b", 6), ("c", 14))
}


@pytest.mark.parametrize(
    ("stored", "settings"),
    [
        ("sampled-2/default", {}),
        ("sampled-2/steady", {"method": "steady"}),
        ("sampled-2/no-ledger", {"ledger": False}),
        ("sampled-2/cache", {"cache": 3}),
        ("sampled-3/small-cache", {"cache": 1}),
    ],
)
def test_sampled_rounds_resume_by_the_rule_that_they_began_with(stored, settings, tmp_path):
    folder = FIRST.parent / stored
    out = shutil.copytree(folder, tmp_path / "run")
    run = simulate(FedBoost(COINS, 2, 2, **settings), TOSSES, 8, out=out, resume=True)
    assert run.weights == pytest.approx(expected(folder.parent, folder.name), abs=1e-9)
    assert resolve(out / "experiment.toml", {}).cache == settings.get("cache", 0)


def test_a_pool_opens():
    pool = Pool.load(FIRST / "pool")
    assert pool.names == ("coin", "verse")
    coin, verse = (Pool({name: packed}) for name, packed in pool.items())
    density = simulate(FedBoost(coin), {"a": (None, ["heads"])}, 1).ensemble
    assert np.exp(density.score_samples(["heads", "tails"])) == pytest.approx([0.25, 0.75])
    language = simulate(FedBoost(verse), {"a": (["to be or not to be"] * 2, None)}, 1).ensemble
    assert language.next_words("not to")[0][0] == "be"


def test_a_later_releases_files_are_refused_as_such(tmp_path):
    shutil.copytree(FIRST / "pool", tmp_path / "pool")
    (tmp_path / "pool/pool.json").write_text('{"format": 9}')
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("model.json", '{"format": 9}')
    for read, path in ((Pool.load, "pool"), (load, "model")):
        with pytest.raises(FedBoostError, match=r"has format 9.*upgrade"):
            read(tmp_path / path)
