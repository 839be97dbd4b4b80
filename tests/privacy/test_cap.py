"""A site with a cap on ε: its ledger, its split, its faults and its timing."""

import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from flwr.app import Error, Message

from fedboost.base.config import Columns
from fedboost.base.refusals import Reason, Refusal
from fedboost.client import node
from fedboost.client.config import read_node
from fedboost.client.loading import site_rows
from fedboost.protocol.flower_internals import Messages
from fedboost.protocol.privacy.ledger import LEDGER, PrivacyLedger
from fedboost.protocol.queries.private import SumSteps
from tests.privacy.consortium import Consortium, private, stop_at


@pytest.fixture
def grid(tmp_path):
    return stop_at(Consortium(tmp_path, private(tmp_path, person="patient")), SumSteps)


def patients_tested(folder, seed):
    with chdir(folder):
        client = site_rows(read_node(Path("node.toml"), {}), Columns(seed=seed))
    assert not set(client.X["patient"]) & set(client.test[0]["patient"])
    return set(client.test[0]["patient"])


def test_a_secret_of_the_sites_chooses_its_test_rows(grid, tmp_path):
    own = patients_tested(grid.folder("bern"), 0)
    assert patients_tested(grid.folder("bern"), 1) == own
    twin = shutil.copytree(grid.folder("bern"), tmp_path / "twin")
    (twin / "record" / LEDGER).write_bytes(PrivacyLedger.blank())
    assert patients_tested(twin, 0) != own


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_lost_ledger_is_not_taken_for_nothing_spent(grid, lose, fedboost):
    config = grid.folder("bern") / "node.toml"
    assert "holds what the site has spent" in fedboost("site --new-ledger", config, fails=True)
    lose(grid.folder("bern") / "record" / LEDGER)
    grid.restart("bern")
    assert grid.ask("bern", SumSteps, grid.asked(SumSteps)) == Reason.LEDGER_LOST
    with pytest.raises(Refusal, match="--new-ledger"):
        node.Node(read_node(config, {}))
    fedboost("site --new-ledger", config)
    assert grid.cost("bern") == 0


def test_a_fault_among_the_rows_gives_noise_at_the_usual_charge(grid, monkeypatch, caplog):
    def fail(query, site):
        raise ValueError("Ursula Meier")

    fields, before = grid.asked(SumSteps), grid.cost("bern")
    usual = grid.ask("bern", SumSteps, fields)
    monkeypatch.setattr(SumSteps, "vectors", fail)
    reply = grid.ask("bern", SumSteps, fields | {"noise": fields["noise"] + 1})
    assert len(reply["sums"]) == len(usual["sums"])
    assert grid.cost("bern") == pytest.approx(2 * before, rel=1e-4)
    assert "Ursula Meier" in caplog.text


@pytest.mark.parametrize(("work", "leaves"), [(0.01, 0.5), (0.49, 0.5), (0.6, 1), (5, 8)])
def test_a_reply_leaves_at_the_next_step(work, leaves, monkeypatch):
    class Clock:
        now = work

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(node, "time", clock := Clock())
    request = Messages().request(SumSteps.kind, 1, "any", {})
    held = node.held_back(Message(Error(0, "no"), reply_to=request), request, started=0)
    assert (clock.now, held.error.reason) == (pytest.approx(leaves), "no")
