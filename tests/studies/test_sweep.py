import shutil

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from fedboost.base.errors import FedBoostError
from fedboost.cli.sweep import sweep
from fedboost.server.experiment import resolve
from fedboost.sims.ray_session import ray_session
from fedboost.sims.simulation import run_experiment

GRID = ["--method", "adaptive,exact", "--seed", 0, "--seed", 1]


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    rows = pd.DataFrame({"word": rng.choice(list("aaaabbcd"), 300), "site": np.arange(300) % 3})
    rows.to_csv(folder / "rows.csv", index=False)
    (path := folder / "experiment.toml").write_text(
        'data = "rows.csv"\ntarget = "word"\nclient = "site"\ntask = "density"\n'
        "point-masses = true\nrounds = 12\nworkers = 1\n"
    )
    with ray_session(None, 1):  # a sweep uses a Ray that is already there, so it starts only once
        yield path


@pytest.fixture(scope="module")
def swept(experiment, tmp_path_factory):
    invoke(experiment, *GRID, "--out", out := tmp_path_factory.mktemp("sweep"))
    return out


def invoke(*arguments):
    return CliRunner().invoke(sweep, list(map(str, arguments)), catch_exceptions=False)


def table_in(folder):
    return pd.read_csv(folder / "sweep.csv").drop(columns="seconds")


@pytest.mark.long
def test_each_row_is_what_a_single_run_gives(experiment, swept, tmp_path):
    table = table_in(swept).set_index(["method", "seed"])
    assert table.index.tolist() == [("adaptive", 0), ("adaptive", 1), ("exact", 0), ("exact", 1)]
    summary = run_experiment(resolve(experiment, {"seed": 1, "out": tmp_path})).summary
    row = table.loc["adaptive", 1]
    assert row["test_loss"] == pytest.approx(summary["test"]["ensemble"]["loss"], abs=1e-12)
    assert row["bytes_down"] == summary["bytes_down"]


def test_it_carries_on_without_redoing_finished_runs(experiment, swept, tmp_path):
    out = shutil.copytree(swept, tmp_path / "sweep")
    finished, halfway, unbegun, _ = sorted((out / "runs").iterdir())
    written = (finished / "summary.json").stat().st_mtime_ns
    run_experiment(resolve(experiment, {"seed": 1, "rounds": 5, "out": halfway, "overwrite": True}))
    (halfway / "summary.json").unlink()
    shutil.rmtree(unbegun)
    invoke(experiment, *GRID, "--out", out)
    pd.testing.assert_frame_equal(table_in(out), table_in(swept))
    assert (finished / "summary.json").stat().st_mtime_ns == written


def test_other_settings_are_not_mixed_in(experiment, swept):
    with pytest.raises(FedBoostError, match="rounds was 12 and is now 13"):
        invoke(experiment, *GRID, "--rounds", 13, "--out", swept)
    assert len(table_in(swept)) == 4


def test_runs_on_other_rows_are_not_mixed_in(experiment, swept):
    data = experiment.with_name("rows.csv")
    original = data.read_text()
    try:
        data.write_text(f"{original}d,0\n")
        with pytest.raises(FedBoostError, match="other contents"):
            invoke(experiment, *GRID, "--out", swept)
    finally:
        data.write_text(original)
    assert invoke(experiment, *GRID, "--out", swept).exit_code == 0


def test_a_failed_run_is_a_row_and_stops_no_other(experiment, tmp_path):
    with pytest.raises(FedBoostError, match="1 of 2 runs failed"):
        invoke(experiment, "--budget", "1,4", "--cache", "0", "--out", tmp_path)
    failed, good = table_in(tmp_path).to_dict("records")
    assert "carries no information" in failed["error"]
    assert good["rounds"] == 12


def test_nothing_starts_on_a_bad_value_or_in_a_strange_folder(experiment, tmp_path):
    with pytest.raises(FedBoostError, match="method: should be"):
        invoke(experiment, "--method", "exact,best", "--out", tmp_path)
    (mine := tmp_path / "runs").mkdir()
    with pytest.raises(FedBoostError, match="no sweep's folder"):
        invoke(experiment, "--overwrite", "--out", tmp_path)
    assert mine.exists()


def test_any_setting_can_vary_and_is_never_taken_for_another_value(experiment, tmp_path):
    invoke(experiment, "--vary", "rounds=3,5", "--vary", "test_fraction=0.5", "--out", tmp_path)
    table = table_in(tmp_path)
    assert table["most_rounds"].tolist() == table["rounds"].tolist() == [3, 5]
    assert table["folder"][0] == "runs/fedboost-adaptive-32-0-rounds=3-test-fraction=0.5"
    with pytest.raises(FedBoostError, match="test-fraction was"):
        invoke(experiment, "--vary", "rounds=3", "--test-fraction", 0.5, "--out", tmp_path)
    for typed, words in {
        "cahce=1": "is it 'cache'",
        "out=a": "cannot vary",
        "l1": "KEY=LIST",
    }.items():
        with pytest.raises(FedBoostError, match=words):
            invoke(experiment, "--vary", typed, "--out", tmp_path)
