"""The short cuts that messages take give what Flower's own constructors would."""

import pickle
import time

import pytest
from flwr.app import ConfigRecord, Message, Metadata, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto

from fedboost import FedBoost, protocol, simulate
from fedboost.sims import simulation
from fedboost.sims.grid import SimulatedGrid
from fedboost.sims.ray_shard import Shard, as_message, bundled
from fedboost.sims.worker import Worker
from tests import support

FIELDS = {"keys": b"\0\1", "predictors": [b"one", b"two"], "name": "zug", "first": 3}


def metadata():
    return Metadata(5, "id", 1, 9, "", "round 2", time.time() - 10, 60, protocol.JUDGE, 7, 8)


def flowers_content():
    return RecordDict({protocol.RECORD: ConfigRecord(FIELDS)})


def test_a_message_is_as_flower_would_build_it():
    ours = protocol.message_of(metadata(), FIELDS)
    copied = pickle.loads(pickle.dumps(ours.metadata))
    theirs = Message(content=flowers_content(), metadata=copied)
    assert vars(ours) == vars(theirs)
    assert vars(ours.content) == vars(theirs.content)
    assert vars(ours.content[protocol.RECORD]) == vars(theirs.content[protocol.RECORD])
    assert protocol.fields_of(message_from_proto(message_to_proto(ours))) == FIELDS
    assert protocol.size_of(FIELDS) == theirs.content[protocol.RECORD].count_bytes()


def test_an_address_is_as_flower_would_write_it():
    template, before = metadata(), time.time()
    ours = protocol.readdressed(template, 4)
    assert ours == Metadata(5, "id", 1, 4, "", "round 2", ours.created_at, 60, protocol.JUDGE, 7, 8)
    assert ours.created_at >= before
    assert template.dst_node_id == 9


def test_a_reply_is_as_flower_would_build_it():
    request = Message(content=flowers_content(), metadata=metadata())
    ours, theirs = protocol.reply_to(request, FIELDS), Message(flowers_content(), reply_to=request)
    assert ours.content == theirs.content
    own, expected = dict(vars(ours.metadata)), dict(vars(theirs.metadata))
    expiries = [each.pop("_created_at") + each.pop("_ttl") for each in (own, expected)]
    assert own == expected
    assert expiries[0] == pytest.approx(expiries[1], rel=0, abs=1e-3)


class Pickling(SimulatedGrid):
    """One shard in this process, with every call pickled as Ray would."""

    def __init__(self, cast, memory):
        super().__init__(cast)
        self.shard, self.plan, self.calls, self.sent = Shard(), None, [], []
        self.shard.load(cast, memory)

    def share(self, plan, pool):
        super().share(plan, pool)
        self.plan = plan
        self.shard.share((plan, pool))

    def _handle(self, groups):
        self.sent += [protocol.fields_of(each) for group in groups for each in group.messages]
        call = pickle.dumps([bundled(group, self.plan) for group in groups])
        self.calls += [call] if self.plan else []
        return [as_message(letter) for letter in self.shard.handle(pickle.loads(call))]


@pytest.mark.parametrize("method", ["adaptive", "exact"])
def test_calls_carry_no_predictor_yet_clients_get_the_whole_message(monkeypatch, method):
    grids, seen, handle = [], [], Worker.handle

    def watched(worker, group):
        seen.extend(map(protocol.fields_of, group.messages))
        return handle(worker, group)

    def make_grid(cast, memory):
        grids.append(Pickling(cast, memory))
        return grids[0]

    monkeypatch.setattr(Worker, "handle", watched)
    monkeypatch.setattr(simulation, "LocalGrid", make_grid)
    simulate(FedBoost(support.pool(), 8, method=method), support.sites(), 3)

    [grid] = grids
    assert seen == grid.sent
    assert any("predictors" in fields for fields in seen)
    bulky = [grid.plan, *(packed.payload for packed in support.pool().packed)]
    assert not any(part in call for part in bulky for call in grid.calls)
