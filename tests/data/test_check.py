import numpy as np
import pandas as pd
import pytest

from fedboost.base.config import Data
from fedboost.cli.check import show_check
from fedboost.data import check
from fedboost.data.leaks import explained_share


@pytest.fixture
def hospitals():
    generator = np.random.default_rng(0)
    y = np.r_[np.zeros(150, int), np.ones(50, int)]  # sorted, as exports often are
    return pd.DataFrame(
        {
            "site": np.repeat(["[bold]bern", "chur[/]"], 100),
            "patient_id": range(200),
            "ward": generator.choice(["a", "b"], 200),
            "chol": np.r_[np.ones(100), generator.normal(size=100)],
            "pulse": np.r_[generator.normal(size=100), np.full(100, np.nan)],
            "bill": y * 10 + generator.random(200),
            "y": y,
        }
    )


def test_finds_what_will_hurt_and_nothing_else(hospitals, write):
    findings = check.examine(Data(data=write(hospitals), target="y", client="site"))
    assert findings.warnings[0].startswith("Column 'bill' gives the target away")
    assert findings.warnings[1:] == (
        "Label 1 is missing at [bold]bern.",
        "Column 'pulse' is empty at chur[/].",
    )
    assert findings.notes == (
        "Set aside as identifiers: patient_id.",
        "Column 'chol' is constant at [bold]bern.",
    )


def test_prints_sizes_and_balance_without_reading_markup(hospitals, write, capsys):
    show_check(Data(data=write(hospitals), target="y", client="site", test_fraction=0))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "Labels: 0: 75.0%, 1: 25.0%." in lines
    assert "[bold]bern 100 0 0: 100.0%" in lines
    assert "chur[/] 100 0 0: 50.0%, 1: 50.0%" in lines
    assert "pulse number some feature" in lines


@pytest.mark.parametrize(
    ("settings", "task"),
    [
        ({"target": "bill"}, "regression"),
        ({"text": "ward"}, "next-word prediction over 2 words"),
        ({"target": "ward", "task": "density"}, "density estimation over 2 symbols"),
        ({"task": "density"}, "density estimation"),
    ],
)
def test_other_tasks(hospitals, write, capsys, settings, task):
    show_check(Data(data=write(hospitals), client="site", **settings))
    assert f"Task: {task}" in capsys.readouterr().out


def test_samples_a_large_data_set_and_counts_its_rows_without_a_target(tmp_path, monkeypatch):
    monkeypatch.setattr(check, "MOST_ASKED", 3)
    monkeypatch.setattr(check, "SAMPLE", 2)
    frame = pd.DataFrame({"c": np.repeat(range(4), 3), "a": range(12), "y": [0, 1, None] * 4})
    frame.to_parquet(tmp_path / "set", partition_cols=["c"])
    findings = check.examine(Data(data=tmp_path / "set", target="y", test_fraction=0))
    assert len(findings.sites) == 2
    assert sum("left out 1 row without a target" in note for note in findings.notes) == 2


def test_explained_share_estimates_r_squared():
    x, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    assert explained_share(x, 2 * x + noise) == pytest.approx(4 / 5, abs=0.02)
    assert explained_share(x, noise > 1) == pytest.approx(0, abs=0.03)
    assert explained_share(x, abs(x) > 1) == pytest.approx(1, abs=0.01)


def outcomes(**columns):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"site": np.resize(["a", "b"], 600), "age": rng.normal(60, 9, 600)})
    table["died"] = (rng.random(600) < 0.3).astype(int)
    return table.assign(**columns)


@pytest.mark.parametrize("others", ["home", None])
def test_a_column_that_gives_one_label_away_is_named(write, others):
    table = outcomes()
    table["place"] = np.where((table["died"] == 1) & (table["age"] > 60), "mortuary", others)
    found = check.examine(Data(data=write(table), target="died", client="site", test_fraction=0))
    share = (table["age"][table["died"] == 1] > 60).mean()
    assert found.warnings[1:] == ("No test rows at any client.",)
    assert f"'place' gives the label 1 away: it marks {share:.0%} of" in found.warnings[0]


@pytest.mark.parametrize(
    ("name", "target", "named"),
    [
        *((name, "died", True) for name in ("time", "FollowUp_days", "os_months", "d.time")),
        *((name, "died", False) for name in ("dep_time", "days_in_ward", "weight")),
        ("time", "age>60", False),
        ("time", "time", True),
    ],
)
def test_follow_up_time_is_named(write, name, target, named):
    table = outcomes(**{name: np.random.default_rng(2).exponential(5, 600)})
    found = check.examine(Data(data=write(table), target=target, client="site"))
    assert any(f"{name!r} looks like follow-up time" in each for each in found.warnings) == named
