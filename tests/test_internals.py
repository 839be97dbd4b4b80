"""The private parts of Flower and Ray are still as the two files that use them expect."""

import inspect
import pickle
import time
from pathlib import Path

import pytest
import ray
from flwr.app import ConfigRecord, Error, Message, Metadata, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.superlink.grid import HttpGrid, InMemoryGrid

from fedboost.protocol import flower_internals
from fedboost.protocol.flower_internals import RECORD, DirectMessages, Messages, abilities_of, wire
from fedboost.protocol.messages import size_of
from fedboost.sims import ray_session
from tests.support import Wire

FIELDS = {"keys": b"\0\1", "predictors": [b"one", b"two"], "name": "zug", "first": 3}


def metadata():
    return Metadata(5, "id", 1, 9, "", "round 2", time.time() - 10, 60, "train.own", 7, 8)


def test_a_message_that_is_filled_directly_is_as_flower_would_build_it():
    ours = DirectMessages().of(metadata(), FIELDS)
    content = RecordDict({RECORD: ConfigRecord(FIELDS)})
    theirs = Message(content=content, metadata=pickle.loads(pickle.dumps(ours.metadata)))
    assert vars(ours) == vars(theirs)
    assert vars(ours.content) == vars(content)
    assert vars(ours.content[RECORD]) == vars(content[RECORD])
    carried = message_from_proto(message_to_proto(ours))
    assert DirectMessages().fields(carried) == Messages().fields(carried) == FIELDS
    assert size_of(FIELDS) == content[RECORD].count_bytes()
    assert DirectMessages().of(metadata(), Error(2, "no")).error.reason == "no"


@pytest.mark.parametrize(
    "make",
    [
        lambda messages, _: messages.request("train.own", 4, "round 2", FIELDS),
        lambda messages, request: messages.reply(request, FIELDS),
    ],
)
def test_direct_requests_and_replies_are_addressed_as_flowers(make):
    request = Messages().of(metadata(), FIELDS)
    ours, theirs = (make(kind(30), request) for kind in (DirectMessages, Messages))
    own, expected = dict(vars(ours.metadata)), dict(vars(theirs.metadata))
    expiries = [each.pop("_created_at") + each.pop("_ttl") for each in (own, expected)]
    assert (ours.content, own) == (theirs.content, expected)
    assert expiries[0] == pytest.approx(expiries[1], rel=0, abs=1)


def test_a_request_has_the_address_that_it_was_given():
    address = Messages(30).request("train.own", 4, "round 2", FIELDS).metadata
    assert (address.src_node_id, address.dst_node_id, address.ttl) == (1, 4, 90)
    assert (address.group_id, address.message_type) == ("round 2", "train.own")


def test_flowers_own_grids_are_live_and_no_other_is():
    assert all(abilities_of(object.__new__(kind)).live for kind in (HttpGrid, InMemoryGrid))
    assert not abilities_of(Wire({})).live


def test_flowers_telemetry_reads_the_switch_that_we_set():
    source = inspect.getsource(flower_internals.telemetry.create_event)
    assert 'FLWR_TELEMETRY_ENABLED == "1"' in source


def test_flowers_control_client_has_the_calls_that_a_deployment_makes():
    client, requests, *_ = flower_internals.control_interface()
    for call in ("RegisterNode", "ListRuns", "StartRun", "StreamLogs"):
        assert hasattr(client, call) and hasattr(requests, f"{call}Request")


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("_private/worker.py", "ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV"),
        ("_private/worker.py", '"_temp_dir"'),
        ("_private/worker.py", '"_system_config"'),
        ("_private/worker.py", "_global_node.kill_all_processes"),
        ("_private/node.py", "self.all_processes"),
        ("_private/services.py", "ray_constants.ENABLE_RAY_CLUSTER"),
        ("_private/ray_constants.py", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"),
        ("dashboard/modules/usage_stats/usage_stats_head.py", "~/ray_bootstrap_config.yaml"),
    ],
)
def test_ray_still_reads_what_we_set(file, name):
    assert name in Path(ray.__file__).parent.joinpath(file).read_text()


def test_rays_constants_are_put_back():
    before = ray_session.ray_constants.ENABLE_RAY_CLUSTER
    with ray_session._constants(ENABLE_RAY_CLUSTER="changed"):
        assert ray_session.ray_constants.ENABLE_RAY_CLUSTER == "changed"
    assert before is ray_session.ray_constants.ENABLE_RAY_CLUSTER


@pytest.mark.parametrize("size", [0, 100, 2 * wire.INLINE_BYTES])
def test_a_message_with_an_empty_field_can_be_sized(size):
    message = Messages().request(
        "train.fedboost_x", 2, "round 1", {"sums": b"1" * size, "reals": b""}
    )
    assert wire._is_small(message) == (size <= 100)
