"""Sites that arrive late, die and return, on a grid that behaves as a SuperLink's does."""

import time
import uuid

import pytest
from flwr.app import Error, Message
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.proto.node_pb2 import NodeInfo

from fedboost import ClientData, FedBoost, FedBoostError
from fedboost.base.config import Running
from fedboost.protocol.flower_internals import Abilities
from fedboost.server.run import run_on_grid
from fedboost.strategies.stages.context import RunOptions
from tests.support import SITES, Wire, pool, sites, weights_on

BERN = 12  # its node


class Live(Wire):
    """A dead node stays online until a message to it fails. `script` runs before each push."""

    abilities = Abilities(live=True)

    def __init__(self, script=None, keyed=False, **options):
        super().__init__(sites(), **options)
        self.script, self.dead, self.slow, self.inbox = script, set(), set(), {}
        self.keys = dict(zip(self.contexts, SITES, strict=True)) if keyed else {}
        self.returns = {}  # by node: who joins, as which node, once it is offline

    def get_nodes(self):
        return [NodeInfo(node_id=node, name=self.keys.get(node)) for node in self.get_node_ids()]

    def push_messages(self, messages):
        if self.script:
            self.script(self, messages[0].metadata.group_id)
        for message in messages:
            message.metadata.__dict__["_message_id"] = uuid.uuid4().hex
            if message.metadata.dst_node_id not in self.slow:
                self.inbox[message.metadata.message_id] = self._answer(message)
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, identifiers):
        return [self.inbox.pop(each) for each in identifiers if each in self.inbox]

    def _answer(self, message):
        node = message.metadata.dst_node_id
        if node in self.contexts and node not in self.dead:
            return self.send_and_receive([message])[0]
        self.dead.discard(node)
        self.contexts.pop(node, None)
        if node in self.returns:
            self.join(*self.returns.pop(node))
        failure = Message(Error(ErrorCode.NODE_UNAVAILABLE, "unavailable"), reply_to=message)
        failure.metadata.__dict__["_src_node_id"] = SUPERLINK_NODE_ID
        return failure


def strategy(method="exact", **settings):
    return FedBoost(pool(), method=method, **{"sites": SITES, **settings})


def restart_bern(when, as_node):
    def script(grid, stage):
        if stage == when:
            grid.dead.add(BERN)
            grid.returns[BERN] = as_node, "bern"

    return script


@pytest.mark.parametrize("stage", ["set-up 1", "round 1", "round 4"])
@pytest.mark.parametrize("keyed", [True, False])
def test_a_site_that_restarts_rejoins_under_its_name(stage, keyed):
    grid, broken = Live(restart_bern(stage, BERN if keyed else 99), keyed), strategy()
    weights = weights_on(grid, broken, 100)
    assert weights == pytest.approx(weights_on(Live(), strategy(), 100), abs=1e-7)
    assert "missing" in {fault.kind for fault in broken.faults}
    assert "left" not in {fault.kind for fault in broken.faults}


def test_a_site_that_restarts_in_the_roll_call_is_not_its_own_twin():
    def meddle(name, message, reply):
        if (name, message.metadata.group_id) == ("bern", "set-up 1"):
            grid.dead.add(BERN)
            grid.join(99, "bern")
        return reply

    grid = Live(meddle=meddle)
    weights_on(grid, strategy(), 2)
    assert 99 in {each.message.metadata.dst_node_id for each in grid.rounds()}


def test_a_site_that_comes_while_others_are_asked_is_not_absent():
    def script(grid, stage):
        if stage == "set-up 1":
            time.sleep(0.3)
            grid.join(BERN, "bern")

    grid = Live(script)
    del grid.contexts[BERN]
    weights_on(grid, strategy(wait=0.2), 1)
    assert {each.client for each in grid.rounds()} == set(SITES)


def with_twin(grid):
    grid.clients["twin"] = ClientData("bern", *sites()["zug"])
    grid.join(99, "twin")


def test_a_twin_that_arrives_in_the_roll_call_is_reported():
    grid = Live(lambda grid, stage: stage == "set-up 1" and with_twin(grid))
    with pytest.raises(FedBoostError, match="two clients are named 'bern'"):
        weights_on(grid, strategy(), 2)
    assert not grid.rounds()


def test_a_later_twin_displaces_nobody():
    def script(grid, stage):
        if stage == "round 2":
            with_twin(grid)
            grid.dead.add(13)
            grid.returns[13] = 98, "chur"

    grid = Live(script)
    weights_on(grid, strategy(), 8)
    assert {each.client for each in grid.rounds()} == set(SITES)


def test_a_site_cannot_take_another_name_than_its_keys():
    grid = Live(keyed=True)
    grid.keys |= {11: "bern", BERN: "basel"}
    with pytest.raises(FedBoostError, match="the key of 'basel' is 'bern'"):
        weights_on(grid, strategy(), 1)


def test_a_later_key_cannot_take_the_name_of_a_site_that_is_down():
    grid = Live(restart_bern("round 2", 99), keyed=True)
    grid.keys[99] = "sion"
    weights_on(grid, strategy("adaptive"), 5)
    assert 99 not in {each.message.metadata.dst_node_id for each in grid.rounds()}


def test_a_site_that_returns_with_another_version_stays_out():
    def meddle(name, message, reply):
        if message.metadata.dst_node_id == 99:
            reply.content["fedboost"]["version"] = "fedboost 9"
        return reply

    grid, run = Live(restart_bern("round 2", 99), meddle=meddle), strategy("adaptive")
    weights_on(grid, run, 5)
    assert 99 not in {each.message.metadata.dst_node_id for each in grid.rounds()}
    assert any("fedboost 9" in fault.detail for fault in run.faults)


def test_a_slow_site_misses_the_round_and_no_more():
    def script(grid, stage):
        grid.slow = {BERN} if stage == "round 2" else set()

    orders = RunOptions(Running(rounds=3, timeout=0.5, evaluation_clients=0), {})
    run = run_on_grid(strategy("adaptive"), Live(script), orders)
    assert run.history["replies"].tolist() == [4, 3, 4]


def test_a_resumed_run_needs_its_sites_but_not_their_old_nodes(tmp_path):
    def run(grid, rounds):
        orders = RunOptions(Running(rounds=rounds, evaluation_clients=0), {}, tmp_path, resume=True)
        return run_on_grid(strategy("adaptive", wait=0.3), grid, orders)

    run(Live(), 2)
    grid = Live()
    del grid.contexts[BERN]
    with pytest.raises(FedBoostError, match=r"cannot resume.*bern"):
        run(grid, 4)
    grid.join(99, "bern")
    assert run(grid, 4).history["replies"].tolist() == [4, 4, 4, 4]
