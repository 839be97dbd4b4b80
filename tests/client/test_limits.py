"""What a site's own config decides, and what it keeps a record of."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from flwr.app import ArrayRecord, Context, Error, Message, RecordDict

from fedboost import FedBoost, FedBoostError, keys
from fedboost.client.app import app, load_site
from fedboost.client.config import read_node
from fedboost.client.record import SiteRecord
from fedboost.flower_internals import Messages
from tests import support

STORED = Path(__file__).parents[1] / "fixtures/deployment-1"
LIMITS = {"allow-columns": "age\ndose", "allow-targets": "outcome"}


@pytest.fixture
def ask(tmp_path):
    support.table().to_csv(tmp_path / "own.csv", index=False)

    def context(limits, **settings):
        node = {"name": "own", "data": str(tmp_path / "own.csv"), "who": "own", **limits}
        return Context(1, 11, node, RecordDict(), {"settings": json.dumps(settings)})

    return context


def test_a_misspelt_key_is_named(tmp_path):
    (tmp_path / "node.toml").write_text('name = "a"\ndata = "a.csv"\nalow-models = false\n')
    with pytest.raises(FedBoostError, match=r"alow-models.*allow-models"):
        read_node(tmp_path / "node.toml", {})


def test_other_columns_are_never_read(ask):
    assert list(load_site(ask(LIMITS, target="outcome")).X.columns) == ["age", "dose"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "ward"}, "does not allow 'ward' as the target"),
        ({"target": "age>50"}, "does not allow"),
        ({"task": "density"}, "names no target"),
        ({"target": "outcome", "domain": "ward"}, "does not allow the column 'ward'"),
        ({"target": "outcome", "test-group": "site"}, "does not allow the column 'site'"),
        ({"target": "outcome", "header-row": 2}, "`header-row` must be set in its own"),
        ({"target": "outcome", "map": ["ill=well"]}, "`map` must be set in its own"),
    ],
)
def test_what_lies_beyond_the_limits_is_refused(ask, settings, message):
    with pytest.raises(FedBoostError, match=message):
        load_site(ask(LIMITS, **settings))


def test_no_model_leaves_a_site_that_says_so(ask):
    grid = support.Wire({})
    grid.app, grid.contexts = app, {11: ask({"allow-models": False}, target="outcome")}
    with pytest.raises(FedBoostError, match="lets no model leave"):
        FedBoost().start(grid, ArrayRecord(), 1)
    assert not any(each.reply.content["fedboost"].get("predictors") for each in grid.log)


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


def test_a_site_makes_its_key_once(tmp_path):
    made = []
    for _ in range(2):
        assert support.command("site", "--make-key", cwd=tmp_path).returncode == 0
        made.append((tmp_path / "keys/site.key.pub").read_text().strip())
    private = keys.read_site_key(tmp_path / "keys/site.key")
    assert made == [keys.public_line(private.public_key())] * 2
    assert (tmp_path / "keys/site.key").stat().st_mode & 0o777 == 0o600
