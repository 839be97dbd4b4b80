"""The sampled method under masks, in containers."""

from pathlib import Path

import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from fedboost import Pool, Run
from tests.compose.harness import docker, fedboost, running, stand_ins

pytestmark = pytest.mark.faults

DATA = Path(__file__).parents[2] / "fedboost/server/deploy/demo"


def test_masks_in_containers_give_the_weights_of_a_plain_simulation(docker_engine, tmp_path):
    rows = pd.read_csv(DATA / "north.csv")
    y = rows.pop("diagnosis")
    Pool([DecisionTreeClassifier(max_depth=2).fit(rows[[c]], y) for c in rows.columns[:6]]).save(
        tmp_path / "pool"
    )
    settings = ["--data", DATA, "--target", "diagnosis", "--pool", tmp_path / "pool"]
    settings += ["--method", "adaptive", "--budget", "2", "--rounds", "20"]
    fedboost("run", *settings, "--out", tmp_path / "run")
    fedboost("deploy", *settings, "--out", tmp_path / "deployment")
    with running(tmp_path / "deployment", stand_ins()) as started:
        status, output = started.wait()
        assert status == 0, output
        assert "Secure run" in docker("logs", started.job)
        real = Run.load(started.run)
    assert real.weights == pytest.approx(Run.load(tmp_path / "run").weights, abs=1e-7)
