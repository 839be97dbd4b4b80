"""A site's config file, its key, and the record of what it has sent."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from flwr.app import Error, Message

from fedboost import FedBoostError
from fedboost.client.config import read_node
from fedboost.client.record import SiteRecord
from fedboost.protocol import keys
from fedboost.protocol.flower_internals import Messages
from tests import support

STORED = Path(__file__).parents[1] / "fixtures/deployment-1"


def test_a_misspelt_key_is_named(tmp_path):
    (tmp_path / "node.toml").write_text('name = "a"\ndata = "a.csv"\nalow-models = false\n')
    with pytest.raises(FedBoostError, match=r"alow-models.*allow-models"):
        read_node(tmp_path / "node.toml", {})


def test_a_stored_record_is_carried_on_and_the_servers_words_stay_text(tmp_path):
    shutil.copy(STORED / "sent.csv", tmp_path)
    record, request = SiteRecord(tmp_path), Messages().request("train.fedboost_x", 4, "=1+1", {})
    with record.claimed():
        record.note(Messages().reply(request, {"loss": bytes(8)}))
        record.note(Message(Error(0, "two\nlines"), reply_to=request))
        with pytest.raises(FedBoostError, match="already running"), SiteRecord(tmp_path).claimed():
            pass
    sent = pd.read_csv(tmp_path / "sent.csv").fillna("")
    assert sent[["stage", "kind", "bytes", "holds", "error"]].to_numpy().tolist()[-2:] == [
        ["'=1+1", "x", len("loss") + 8, "loss", ""],
        ["'=1+1", "x", 9, "", "two lines"],
    ]
    assert sent["stage"][0] == "set-up 1"


def test_a_stored_node_config_opens():
    config = read_node(STORED / "node.toml", {})
    assert (config.server, config.allow_columns) == ("fed.example.org:8443", ("age", "dose"))


def test_a_stored_config_of_format_3_opens():
    config = read_node(STORED.with_name("site-3") / "node.toml", {})
    assert (config.allow_targets, config.person, config.max_epsilon) == (("outcome",), "patient", 4)
    assert (config.encoding, config.test_fraction) == ("utf-8", 0.2)


def test_a_site_makes_its_key_once(tmp_path):
    made = []
    for _ in range(2):
        assert support.command("site", "--make-key", cwd=tmp_path).returncode == 0
        made.append((tmp_path / "keys/site.key.pub").read_text().strip())
    private = keys.read_site_key(tmp_path / "keys/site.key")
    assert made == [keys.public_line(private.public_key())] * 2
    assert (tmp_path / "keys/site.key").stat().st_mode & 0o777 == 0o600
