"""A site does only what its own config allows."""

import json
import zlib

import numpy as np
import pandas as pd
import pytest
from flwr.app import ArrayRecord, Context, RecordDict

from fedboost import FedBoost, FedBoostError
from fedboost.base.refusals import Reason, Refusal
from fedboost.client.app import app, load_site
from fedboost.data.values import category_hash
from fedboost.protocol import messages as protocol
from fedboost.protocol.flower_internals import Messages
from fedboost.protocol.queries.setup import Describe, Greeting
from tests import support
from tests.privacy.consortium import SCHEMA

LIMITS = {"allow-columns": "age\ndose", "allow-targets": "outcome"}
OPEN = LIMITS | {"secure": False}


def visits():
    """Eighty patients with three rows each. One of them alone is in a rare ward."""
    rows = support.table().assign(chart=np.arange(240) // 3, note="seen and sent home")
    rows["patient_id"] = 4_100_003 + 7_919 * rows["chart"]
    rare = rows.iloc[:40].assign(chart=0, patient_id=4_100_003, ward="isolation", note="Ursula")
    return pd.concat([rows, rare], ignore_index=True)


def loaded():
    return visits().drop(columns="outcome"), visits()["outcome"]


@pytest.fixture
def ask(tmp_path):
    visits().to_csv(tmp_path / "own.csv", index=False)

    def context(limits, **settings):
        source = {} if "loader" in limits else {"data": str(tmp_path / "own.csv")}
        node = {"name": "own", "who": "own", **source, **limits}
        return Context(1, 11, node, RecordDict(), {"settings": json.dumps(settings)})

    return context


def described(context):
    message = Messages().request(Describe.kind, 1, "any", protocol.encode(Describe(0, 100)))
    return protocol.decode(Greeting, Messages().fields(app(message, context))).described


def test_other_columns_are_never_read(ask):
    assert list(load_site(ask(LIMITS, target="outcome")).X.columns) == ["age", "dose"]


@pytest.mark.parametrize(
    ("settings", "reason", "permission"),
    [
        ({"target": "ward"}, Reason.TARGET, {"allow-targets": "Ward"}),
        ({"target": "age>50"}, Reason.TARGET, {"allow-targets": "age"}),
        ({"text": "note"}, Reason.TEXT, {"allow-text": "note"}),
        ({"task": "density", "target": "dose"}, Reason.SYMBOLS, {"allow-symbols": "dose"}),
        ({"domain": "age"}, Reason.DOMAIN, {"allow-domains": "age"}),
        ({"weight": "chart"}, Reason.WEIGHT, {"allow-weights": "chart"}),
        ({"test-group": "site"}, Reason.SPLIT, {"allow-splits": "site"}),
        ({"test-latest": "age"}, Reason.SPLIT, {"allow-splits": "age"}),
        ({"separator": ","}, Reason.READING, {"separator": ","}),
        ({"header-row": 1}, Reason.READING, {"header-row": 1}),
        ({"map": ["ill=well"]}, Reason.READING, {"map": "ill=well"}),
        ({"missing": ["ill"]}, Reason.READING, {"missing": "ill"}),
    ],
)
def test_each_use_needs_its_own_permission(ask, settings, reason, permission):
    settings = settings if "text" in settings else {"target": "outcome"} | settings
    with pytest.raises(Refusal) as refusal:
        load_site(ask(LIMITS, **settings))
    assert refusal.value.reason == reason
    assert load_site(ask(LIMITS | permission, **settings)).name == "own"


@pytest.mark.parametrize(
    "settings", [{"target": "outcome"}, {"task": "text"}, {"task": "density"}, {"header": False}]
)
def test_a_config_that_names_nothing_allows_nothing(ask, settings):
    with pytest.raises(Refusal):
        load_site(ask({"secure": False}, **settings))


def test_a_column_for_another_use_is_no_feature(ask):
    client = load_site(ask(LIMITS | {"allow-domains": "ward"}, target="outcome", domain="ward"))
    assert list(client.X.columns) == ["age", "dose"]


def test_the_server_cannot_have_the_file_read_in_another_way(ask):
    own = LIMITS | {"separator": ",", "header": True}
    client = load_site(ask(own, target="outcome", separator="|", header=False))
    assert list(client.X.columns) == ["age", "dose"]


@pytest.mark.parametrize(
    "config",
    [
        {"allow-columns": "age\npatient_id\nchart", "allow-targets": "outcome"},
        {"loader": f"{__name__}:loaded"},
    ],
)
def test_no_identifier_is_among_the_rows_even_if_it_is_allowed(ask, config):
    client = load_site(ask(config | {"person": "Chart"}, target="outcome"))
    assert "age" in client.X
    assert not {"patient_id", "chart"} & {*client.X, *client.test[0]}
    assert len(set(client.person)) < len(client.y) / 2


def test_the_persons_column_is_the_sites_own_and_no_feature(ask, tmp_path):
    (tmp_path / "schema.toml").write_text(SCHEMA, encoding="utf-8")
    config = {"schema": str(tmp_path / "schema.toml"), "person": "chart"}
    for asked in ({}, {"person": "chart"}):
        assert list(load_site(ask(config, **asked)).X.columns) == ["age", "dose", "ward"]
    with pytest.raises(Refusal, match="does not name the run's column of persons"):
        load_site(ask(config, person="patient_id"))


def test_a_category_and_a_word_need_five_persons(ask):
    config = OPEN | {"allow-columns": "ward", "allow-text": "note", "person": "chart"}
    [ward] = described(ask(config, target="outcome")).columns
    listed = {hashes[0] for hashes in (*ward.categories, *ward.test_categories)}
    assert listed == set(map(category_hash, ["north", "south", "süd"]))
    assert described(ask(config, text="note")).counts.keys() == {"seen", "and", "sent", "home"}


def test_a_numeric_targets_extremes_stay_at_the_site(ask):
    config = OPEN | {"allow-columns": "age", "allow-targets": "dose"}
    low, high = described(ask(config, target="dose", **{"test-fraction": 0})).range
    assert (low, high) == (np.floor(visits()["dose"].min()), np.ceil(visits()["dose"].max()))


@pytest.mark.parametrize(("config", "reason"), [(LIMITS, Reason.STOCK_NODE), (OPEN, Reason.MODELS)])
def test_no_model_leaves_unless_the_config_says_both(ask, config, reason):
    grid = support.Wire({})
    grid.app, grid.contexts = app, {11: ask(config, target="outcome")}
    with pytest.raises(FedBoostError, match=reason):
        FedBoost().start(grid, ArrayRecord(), 1)
    answered = [each.reply for each in grid.log if not each.reply.has_error()]
    assert not any(reply.content["fedboost"].get("predictors") for reply in answered)


def test_a_failed_run_leaves_no_readable_rows_on_a_stock_nodes_disk(ask, tmp_path):
    def stop(name, message, reply):
        if list(tmp_path.glob("store/joint/*")):
            raise KeyboardInterrupt
        return reply

    grid = support.Wire({}, meddle=stop)
    config = OPEN | {"store": str(tmp_path / "store")}
    grid.app, grid.contexts = app, {11: ask(config, target="outcome")}
    with pytest.raises(KeyboardInterrupt):
        FedBoost(joint=True).start(grid, ArrayRecord(), 1)
    [kept] = (path.read_bytes() for path in tmp_path.glob("store/joint/*"))
    assert not kept.startswith(b"PK")
    assert len(zlib.compress(kept)) > len(kept)
