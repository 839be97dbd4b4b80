"""Calls to Ray's workers leave out what a worker has, and lose nothing."""

import pickle

import pytest

from fedboost import FedBoost, simulate
from fedboost.sims import simulation
from fedboost.sims.grid import SimulatedGrid
from fedboost.sims.ray_shard import Shard, lightened
from fedboost.sims.worker import Worker
from tests import support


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
        self.sent += [each.fields for group in groups for each in group.letters]
        call = pickle.dumps([lightened(group, self.plan) for group in groups])
        self.calls += [call] if self.plan else []
        return self.shard.handle(pickle.loads(call))


@pytest.mark.parametrize("method", ["adaptive", "exact"])
def test_calls_carry_no_predictor_yet_clients_get_the_whole_message(monkeypatch, method):
    grids, seen, handle = [], [], Worker.handle

    def watched(worker, groups):
        seen.extend(letter.fields for group in groups for letter in group.letters)
        return handle(worker, groups)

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
