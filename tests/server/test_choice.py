"""Which way a run takes, where its settings leave that open."""

import logging

import pytest

import fedboost
from fedboost.base.config import Experiment
from fedboost.data.check import examine
from fedboost.server.choice import chosen
from tests.support import table

QUICK = {"target": "outcome", "client": "site", "models": "tests.support:linear_only"}


@pytest.mark.parametrize(
    ("settings", "because"),
    [
        ({}, None),
        ({"strategy": "aflboost", "rounds": 9, "budget": "1MB"}, None),
        ({"secure": True, "method": "exact"}, None),
        ({"joint": True, "pool": "models"}, None),
        ({"joint": False}, "no joint models."),
        ({"pool": "models"}, "--pool is given"),
        ({"pool": "models", "secure": True}, "--pool is given"),
        ({"method": "exact"}, "--method is given"),
        ({"clients_per_round": 10}, "--clients-per-round is given"),
        ({"budget": 32}, "the budget counts predictors"),
        ({"budget": "9kB"}, "the budget is too small"),
        ({"cache": 0}, "--cache is given"),
        ({"loss": "brier"}, "--loss is given"),
        ({"text": "line"}, "for a table with a target"),
    ],
)
def test_joint_models_unless_a_setting_asks_otherwise(caplog, settings, because):
    with caplog.at_level(logging.INFO, "fedboost"):
        found = chosen(Experiment(**settings))
    (line,) = caplog.messages
    assert found.joint == (because is None)
    assert (because or "The sites fit joint models") in line
    assert found.method == "exact" or because


@pytest.mark.parametrize(
    "limit",
    [
        "strategies.stages.joining.MOST_JOINT_CLIENTS",
        "models.joint.limits.MOST_LABELS",
        "models.joint.limits.MOST_COLUMNS",
        "models.joint.limits.MOST_WEIGHTS",
    ],
)
def test_data_past_a_limit_is_sampled(tmp_path, monkeypatch, limit):
    table().to_csv(file := tmp_path / "rows.csv", index=False)
    experiment = Experiment(data=file, **QUICK)
    assert chosen(experiment, data := examine(experiment)).joint
    monkeypatch.setattr(f"fedboost.{limit}", 1)
    assert not chosen(experiment, data).joint


def test_a_density_is_sampled():
    summary = fedboost.run(table(), target="ward", task="density", client="site", rounds=2).summary
    assert summary["method"] == "adaptive" and "joint" not in summary


@pytest.mark.parametrize("said", [{}, {"joint": False}])
def test_a_run_resumes_as_what_it_was(tmp_path, monkeypatch, said):
    monkeypatch.setattr("fedboost.runs.report.page.write_report", lambda *_: None)  # which is slow
    first = fedboost.run(table(), **QUICK, **said, rounds=2, out=tmp_path / "run")
    again = fedboost.run(table(), **QUICK, rounds=4, out=tmp_path / "run", resume=True)
    assert ("joint" in first.summary) == ("joint" in again.summary) == (not said)
    assert again.summary["method"] == ("adaptive" if said else "exact")
    assert again.pool.names == first.pool.names
