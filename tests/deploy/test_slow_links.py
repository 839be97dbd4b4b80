"""A site's end of a poor link, against Flower's own bookkeeping of uploads. No socket is opened."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from flwr.proto import fleet_pb2, message_pb2, node_pb2
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.supercore.corestate import in_memory_corestate
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.superlink.federation import NoOpFederationManager

from fedboost.client import node
from fedboost.protocol.flower_internals import Messages
from fedboost.protocol.flower_internals.wire import Fleet, UploadLost
from fedboost.strategies.federation.live import LiveExchange


class Line:
    """Each upload moves the SuperLink's clock by the time that it would take."""

    def __init__(self, monkeypatch, bits_a_second, breaks=()):
        self.seconds, self.speed, self.breaks, self.calls = 0.0, bits_a_second, breaks, 0
        now = in_memory_corestate.now
        monkeypatch.setattr(
            in_memory_corestate, "now", lambda: now() + timedelta(seconds=self.seconds)
        )
        self.state = InMemoryLinkState(NoOpFederationManager(), InMemoryObjectStore())

    def PushMessages(self, request):
        self._maybe_break()
        session = self.state.start_session(0)
        self.wanted = self.state.preregister_object_tree(request.message_object_trees[0], session)
        return fleet_pb2.PushMessagesResponse(objects_to_push=self.wanted, session_id=session)

    def PushObject(self, request):
        self._maybe_break()
        self.seconds += 8 * len(request.object_content) / self.speed
        content = request.object_id, request.object_content
        return message_pb2.PushObjectResponse(
            stored=self.state.store_object(0, request.session_id, *content)
        )

    def _maybe_break(self):
        self.calls += 1
        if self.calls in self.breaks:
            raise httpx.WriteError("the connection was reset")

    def send(self, megabytes):
        """Whether the SuperLink then has the whole reply."""
        fleet = object.__new__(Fleet)
        fleet._client, fleet._node = self, node_pb2.Node(node_id=5)
        content, messages = np.random.default_rng(0).bytes(megabytes * 10**6), Messages(600)
        with ThreadPoolExecutor(1) as fleet._uploads:
            request = messages.request("query", 5, "stage", {})
            fleet.send(messages.reply(request, {"sums": content}), may_inline=True)
        return all(self.state.object_store.get(name) for name in self.wanted)


@pytest.mark.parametrize("megabytes", [2, 9, 25])
def test_a_large_reply_arrives_over_a_slow_line(monkeypatch, megabytes):
    assert Line(monkeypatch, 250_000).send(megabytes)


def test_a_call_that_breaks_is_made_again(monkeypatch):
    assert Line(monkeypatch, 1e6, breaks={1, 4}).send(12)


def test_a_line_that_is_too_slow_for_flower_is_an_error(monkeypatch):
    with pytest.raises(UploadLost):
        Line(monkeypatch, 100_000).send(12)


def test_heartbeats_outlast_lost_ones_and_end_at_a_refusal(monkeypatch):
    outcomes = [httpx.ReadTimeout(""), httpx.ConnectError(""), True, True, False]
    heard = threading.Semaphore(0)

    def beat():
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    monkeypatch.setattr(node, "HEARTBEAT_SECONDS", 0.01)
    record = SimpleNamespace(mark_alive=heard.release)
    with node.Node._beating(SimpleNamespace(_fleet=SimpleNamespace(beat=beat), _record=record)) as (
        dropped
    ):
        dropped.wait()
    assert not outcomes
    assert [heard.acquire(blocking=False) for _ in range(4)] == [True, True, True, False]


def test_the_server_awaits_an_upload_whose_site_seems_offline():
    exchange = LiveExchange(SimpleNamespace(get_nodes=list), 600)
    exchange._mailbox = SimpleNamespace(is_arriving="uploading".__eq__)
    request = Messages().request("query", 5, "stage", {})
    assert exchange._hopeless({"uploading": request, "silent": request}) == ["silent"]
