import errno
import json
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from fedboost import AFLBoost, FedBoost, FedBoostError, Run, simulate
from fedboost.runs.folder import RunFolder
from fedboost.strategies.stages import state
from fedboost.strategies.stages.state import RunState
from tests.support import linear_only, models, pool, sites

STRATEGIES = {
    "ledger": lambda: AFLBoost(pool(), 4, 2),
    "no ledger": lambda: FedBoost(pool(), "12kB", 2, ledger=False),
    "paper": lambda: AFLBoost(pool(), 4, 2, "paper", mirror="euclidean"),
    "exact": lambda: AFLBoost(pool(), 3, method="exact"),
    "em": lambda: FedBoost(pool(), 3, method="em"),
    "contributed": lambda: FedBoost(budget=2, method="exact", tolerance=0),
}


def same_run(first, second):
    keys = ("bytes_down", "bytes_up", "setup_bytes", "evaluation_bytes", "rounds", "faults")
    return (
        first.weights.tolist() == second.weights.tolist()
        and first.history.equals(second.history)
        and [first.summary[key] for key in keys] == [second.summary[key] for key in keys]
    )


@pytest.mark.long
@pytest.mark.parametrize("name", STRATEGIES)
def test_a_run_interrupted_again_and_again_equals_an_unbroken_one(name, tmp_path, monkeypatch):
    options = {"test": sites(), "dropout": 0.2, "models": linear_only, "resume": True}
    unbroken = simulate(STRATEGIES[name](), sites(), 30, out=tmp_path / "unbroken", **options)
    end_round, stops = RunState.end_round, [1, 3, 4, 17]

    def interrupted(run, number, *rest):
        if stops and number == stops[0]:
            raise KeyboardInterrupt(stops.pop(0))
        row = end_round(run, number, *rest)
        run.checkpoint()
        return row

    monkeypatch.setattr(RunState, "end_round", interrupted)
    while stops:
        with pytest.raises(KeyboardInterrupt):
            simulate(STRATEGIES[name](), sites(), 30, out=tmp_path / "broken", **options)
    assert not (tmp_path / "broken/summary.json").exists()
    assert same_run(
        simulate(STRATEGIES[name](), sites(), 30, out=tmp_path / "broken", **options), unbroken
    )


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    savez, written = np.savez, []

    def filling_up(path, **arrays):
        written.append(path)
        if len(written) < 5:
            return savez(path, **arrays)
        path.write_bytes(b"PK half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(state, "time", SimpleNamespace(monotonic=count(step=100).__next__))
        patch.setattr(state, "SLOWEST_SHARE", np.inf)
        patch.setattr(np, "savez", filling_up)
        simulate(FedBoost(pool(), 4), sites(), 10, out=tmp_path)
    resumed = simulate(FedBoost(pool(), 4), sites(), 10, out=tmp_path, resume=True)
    assert same_run(resumed, simulate(FedBoost(pool(), 4), sites(), 10))


def test_a_finished_run_can_be_given_more_rounds(tmp_path):
    simulate(FedBoost(pool(), 4), sites(), 5, out=tmp_path)
    simulate(FedBoost(pool(), 4), sites(), 12, out=tmp_path, resume=True)
    assert same_run(Run.load(tmp_path), simulate(FedBoost(pool(), 4), sites(), 12))


def test_another_pool_schema_or_setting_is_refused_by_name_and_nothing_is_lost(tmp_path):
    simulate(FedBoost(pool(), 4), sites(), 5, out=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()}
    narrower = {name: (X[:, :2], y) for name, (X, y) in sites().items()}
    for strategy, clients, message in [
        (FedBoost(pool(), 5), sites(), "budget was 4 and is now 5"),
        (AFLBoost(pool(), 4), sites(), "strategy was 'fedboost'"),
        (FedBoost(models()[1:], 4), sites(), "the pool is not the one"),
        (FedBoost(pool(), 4), narrower, "the rows or the schema have changed at basel, bern"),
        (FedBoost(pool(), 4), sites() | {"new": sites()["zug"]}, "not in the run: new"),
        (FedBoost(pool(), 4), {"zug": sites()["zug"]}, "clients are gone: basel, bern, chur"),
    ]:
        with pytest.raises(FedBoostError, match=f"cannot resume: .*{message}"):
            simulate(strategy, clients, 9, out=tmp_path, resume=True)
    with pytest.raises(FedBoostError, match="it takes 3 features"):
        simulate(FedBoost(pool()), narrower, 9, out=tmp_path, overwrite=True)
    assert before == {path: path.read_bytes() for path in before}


def test_who_may_write_to_a_folder(tmp_path):
    def run(**options):
        return simulate(FedBoost(pool()), sites(), 2, out=tmp_path, **options)

    (tmp_path / "weights.csv").write_text("mine")
    with pytest.raises(FedBoostError, match=r"no run's folder, but has weights\.csv"):
        run(overwrite=True)
    (tmp_path / "weights.csv").rename(tmp_path / "notes.txt")
    run()
    with pytest.raises(FedBoostError, match="holds a finished run"):
        run()
    with RunFolder(tmp_path).claimed(True, False), pytest.raises(FedBoostError, match="in use"):
        run(resume=True)
    (tmp_path / "summary.json").unlink()
    with pytest.raises(FedBoostError, match="holds an unfinished run"):
        run()
    run(overwrite=True)
    assert json.loads((tmp_path / "summary.json").read_text())["rounds"] == 2
    assert (tmp_path / "notes.txt").read_text() == "mine"
