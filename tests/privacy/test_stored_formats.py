"""What a private run and its sites stored still opens. The fixtures are never regenerated."""

import json
import shutil
from contextlib import chdir, closing
from pathlib import Path
from sqlite3 import connect

import pytest

from fedboost import FedBoost, Run, load, simulate
from fedboost.client.config import read_node
from fedboost.client.tuning import tune
from fedboost.protocol import keys
from fedboost.protocol.privacy.ledger import PrivacyLedger
from fedboost.protocol.privacy.noise import epsilon_of
from fedboost.runs.summary import SiteResult
from tests.server.test_stored_formats import CLIENTS, FIRST, TABLE, expected
from tests.support import SITES, linear_only

STORED = FIRST.with_name("privacy-1")


def test_a_finished_run_opens_whole():
    folder = STORED / "finished"
    assert load(folder).predict_proba(TABLE[:5])[:, 0] == pytest.approx(expected(STORED, "shared"))
    assert load(folder).privacy == (folder / "privacy.txt").read_text(encoding="utf-8")
    assert Run.load(folder).summary == json.loads((folder / "summary.json").read_text())


def test_an_unfinished_run_resumes_and_pays_for_no_sum_twice(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    strategy = FedBoost(joint=True, epsilon=4, schema="schema.toml")
    run = simulate(strategy, CLIENTS, out="unfinished", resume=True, models=linear_only)
    assert run.summary["privacy"]["sums"] == 62
    assert run.summary["privacy"]["epsilon"] == pytest.approx(4, abs=1e-3)


def test_a_sites_files_open(tmp_path):
    shutil.copy(STORED / "ledger.sqlite", tmp_path)
    (spent,) = PrivacyLedger(tmp_path).spent().values()
    assert epsilon_of(spent, 1e-5) == pytest.approx(4, abs=1e-3)
    assert PrivacyLedger(tmp_path).secret() == PrivacyLedger(tmp_path).secret()  # format 2 adds it
    with closing(connect(tmp_path / "ledger.sqlite")) as ledger:
        assert ledger.execute("SELECT count(*) FROM answers WHERE cost > 0").fetchone() == (31,)
    assert read_node(STORED / "node.toml", {}).max_epsilon == 4
    assert sorted(keys.read_lines(STORED / "peers.toml")) == sorted(SITES)
    assert SiteResult.model_validate_json((STORED / "verdict.json").read_bytes()).test_rows == 21


def test_a_stopped_site_keeps_its_spending_and_its_test_rows_and_makes_its_own_model(tmp_path):
    stored = STORED.with_name("site-3")
    with chdir(shutil.copytree(stored, tmp_path / "site")):
        (spent,) = PrivacyLedger(Path("record"), may_create=False).spent().values()
        assert epsilon_of(spent, 1e-5) == pytest.approx(4, abs=1e-3)
        tune(read_node(Path("node.toml"), {}).as_node_config())
        verdict = SiteResult.model_validate_json(Path("store/verdict.json").read_bytes())
        assert verdict.test_rows == expected(stored, "test rows")
        assert load("store/model.fedboost").classes_.tolist() == ["ill", "well"]
