"""What earlier releases stored still opens. The fixtures are never regenerated."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedboost import AFLBoost, FedBoost, FedBoostError, Pool, Run, load, simulate
from fedboost.server.experiment import resolve
from tests.support import linear_only

FIRST = Path(__file__).parents[1] / "fixtures/format-1"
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


@pytest.mark.parametrize("method", ["adaptive", "exact", "paper"])
def test_a_checkpoint_resumes(method, tmp_path):
    shutil.copytree(FIRST / method, tmp_path / "run")
    strategy = AFLBoost(budget=2, method=method)
    run = simulate(strategy, CLIENTS, 8, out=tmp_path / "run", resume=True, models=linear_only)
    assert run.weights == pytest.approx(EXPECTED[method], abs=1e-6)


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
