import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from fedboost.base.errors import FedBoostError
from fedboost.base.ownership import Mark
from fedboost.cli.report import report
from fedboost.runs.report.overlay import overlay
from fedboost.runs.report.plots import Curve, Lines, as_svg
from fedboost.runs.report.record import StoredRun
from fedboost.runs.report.sections import sections
from fedboost.runs.report.verdict import against_other_mixtures


def invoke(*arguments):
    return CliRunner().invoke(report, list(map(str, arguments)), catch_exceptions=False)


def texts(svg):
    return {each.text for each in ElementTree.fromstring(svg).iterfind(".//{*}text")}


@pytest.mark.parametrize(
    ("strategy", "ensemble", "words"),
    [
        ("fedboost", 0.5, "does better than uniform weights and the best single"),
        ("fedboost", 1.5, "does worse than uniform weights but better than the best single"),
        ("fedboost", 1.0, "does about as well as uniform weights and better than the best"),
        ("fedboost", 2.5, "does worse than uniform weights and the best single"),
        ("aflboost", 0.5, "domain's test rows, the ensemble does worse than uniform weights and"),
    ],
)
def test_the_researchers_comparison_follows_the_numbers(seeded_runs, strategy, ensemble, words):
    summary = StoredRun.load(seeded_runs[0]).summary
    summary.strategy = strategy
    for name, loss in {"ensemble": ensemble, "uniform": 1.0, "best_single": 2.0}.items():
        summary.test[name].loss, summary.test[name].worst_domain_loss = loss, 10 - loss
    assert words in against_other_mixtures(summary)[0]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"tested": False}, "No test rows were scored"),
        ({"method": "exact", "budget": 2}, "No round reported a loss"),
        ({"method": "paper", "budget": 1}, "measured by the simulator"),
    ],
)
def test_a_run_of_one_round_has_a_page(make_run, tmp_path, settings, words):
    page = (make_run(tmp_path, rounds=1, **settings) / "report.html").read_text(encoding="utf-8")
    assert words in page
    assert ">nan<" not in page


def test_the_curves_are_the_history(seeded_runs):
    history = pd.read_csv(seeded_runs[0] / "history.csv")
    by_title = {each.title: each for each in sections(StoredRun.load(seeded_runs[0])) if each}
    by_round, by_bytes = by_title["Learning"].plots
    measured = history.dropna(subset="true_loss")
    assert by_round.curves[0].x.tolist() == measured["round"].tolist()
    assert by_round.curves[0].y == pytest.approx(measured["true_loss"].to_numpy())
    assert by_bytes.curves[0].x[-1] == history[["bytes_down", "bytes_up"]].to_numpy().sum()


def test_seeds_make_one_band_and_other_settings_their_own_curve(seeded_runs, make_run, tmp_path):
    folders = [*seeded_runs, make_run(tmp_path, budget=9, rounds=10)]
    eight, nine = overlay([StoredRun.load(folder) for folder in folders])[1].plots[0].curves
    ends = [pd.read_csv(folder / "history.csv")["true_loss"].iloc[-1] for folder in seeded_runs]
    assert (eight.label, nine.label, nine.band) == ("budget 8", "budget 9", None)
    assert eight.y[-1] == pytest.approx(np.mean(ends))
    assert [edge[-1] for edge in eight.band] == pytest.approx(sorted(ends))


def test_a_run_that_ends_early_stays_level_in_a_band():
    short = pd.DataFrame({"round": [1, 2], "bytes": [10, 20], "loss": [4, 2]})
    long = pd.DataFrame({"round": [1, 3], "bytes": [100, 300], "loss": [6, 0]})
    curve = Curve.over("", [short, long], "bytes", "loss", along="round")
    assert (curve.x.tolist(), curve.y.tolist()) == ([55, 110, 160], [5, 2.5, 1])


def test_names_stay_text_in_a_legend(hostile):
    curves = [Curve(name, [1, 2], [1, 2]) for name in hostile]
    assert set(hostile[:-1]) <= texts(as_svg(Lines("a", "a", "x", "y", curves, x_scale="bytes")))


def test_figures_are_saved_with_names_as_text(exact_run, tmp_path):
    invoke(exact_run, "--figures", tmp_path)
    for name in ("loss-against-rounds", "loss-against-bytes", "weights", "domains"):
        assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    for name in ("weights", "domains"):
        assert {"$x$", "=1+1", "東京病院", "NA"} <= texts((tmp_path / f"{name}.svg").read_bytes())
    with pytest.raises(FedBoostError, match="exists; choose another or give --overwrite"):
        invoke(exact_run, "--figures", tmp_path)
    assert all(Mark.FIGURE.is_on(path) for path in tmp_path.iterdir())


def test_an_overlay_replaces_no_file_unasked(seeded_runs, exact_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = shutil.copy(exact_run / "report.html", tmp_path / "report.html")
    with pytest.raises(FedBoostError, match="give --overwrite"):
        invoke(*seeded_runs)
    assert page.read_bytes() == (exact_run / "report.html").read_bytes()
    invoke(*seeded_runs, exact_run, "--overwrite")
    assert "Learning: AFLBoost" in page.read_text(encoding="utf-8")


def test_runs_of_different_tasks_are_not_overlaid(seeded_runs):
    runs = [StoredRun.load(folder) for folder in seeded_runs]
    runs[0].summary.task = "regression"
    with pytest.raises(FedBoostError, match="tasks are density, regression"):
        overlay(runs)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("summary.json", None, "not the folder of a finished run"),
        ("summary.json", '{"format": 2}', "upgrade fedboost"),
        ("history.csv", "round;loss\n1;2\n", "history.csv is damaged"),
        ("weights.csv", "predictor,weight\na,1\n", "1 predictors, but the run had 10"),
        ("experiment.toml", "= 1", "experiment.toml is damaged"),
    ],
)
def test_a_damaged_folder_is_named(seeded_runs, tmp_path, name, content, words):
    folder = shutil.copytree(seeded_runs[0], tmp_path / "run")
    (folder / name).unlink()
    if content:
        (folder / name).write_text(content)
    with pytest.raises(FedBoostError, match=words):
        invoke(folder)
