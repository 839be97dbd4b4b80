"""The private model on skewed numbers, its noisy figures, and whole persons in a simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import fedboost
from fedboost.server.experiment import resolve
from fedboost.sims.simulation import simulated_clients
from tests.privacy.consortium import patients, write_inputs
from tests.support import SITES


def private_run(rows, schema, tmp_path, **keys):
    (tmp_path / "schema.toml").write_text(f'format = 1\n[target]\nname = "y"\n{schema}')
    rows = rows.assign(site=np.resize(SITES, len(rows)))
    return fedboost.run(rows, client="site", joint=True, schema=tmp_path / "schema.toml", **keys)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_skewed_column_in_a_far_too_wide_range_is_learned(sign, tmp_path):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=6_000)
    chances = expit(2.5 * scores)
    rows = pd.DataFrame({"debt": sign * np.exp(5 + 2 * scores), "y": rng.binomial(1, chances)})
    schema = f"labels = [0, 1]\n[columns]\ndebt = {{ range = {sorted([0, sign * 1e9])} }}"
    model = private_run(rows[:4_000], schema, tmp_path, epsilon=8, evaluation_clients=0).ensemble
    fresh = rows[4_000:]
    best = log_loss(fresh["y"], chances[4_000:])
    assert log_loss(fresh["y"], model.predict_proba(fresh)) < best + 0.03


def test_a_loss_within_its_noise_is_given_as_a_bound(tmp_path):
    """The model is nearly exact, so its true error is far below the noise on the test figure."""
    group = np.arange(4_000) % 2
    rows = pd.DataFrame({"x": np.array(["a", "b"])[group], "y": 100.0 + 800 * group})
    schema = 'range = [0, 1000]\n[columns]\nx = { categories = ["a", "b"] }'
    summary = private_run(rows, schema, tmp_path, epsilon=4).summary
    assert summary["test"]["ensemble"]["loss"] >= 2 * summary["privacy"]["loss_noise"] > 0


@pytest.mark.parametrize("partition", ["iid", "dirichlet"])
def test_a_partition_deals_whole_persons(partition, tmp_path):
    write_inputs(tmp_path)
    patients().to_csv(tmp_path / "all.csv", index=False)
    settings = {"data": tmp_path / "all.csv", "schema": tmp_path / "schema.toml", "epsilon": 1}
    settings |= {"joint": True, "person": "patient", "partition": partition, "clients": 4}
    clients = simulated_clients(resolve(None, settings))[0].clients.values()
    held = [{*client.X["patient"], *client.test[0]["patient"]} for client in clients]
    assert sum(map(len, held)) == len(set.union(*held)) == patients()["patient"].nunique()
