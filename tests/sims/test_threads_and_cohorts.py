"""Neither threads nor a cohort at a time changes a bit of a run, or a byte of its traffic."""

import time

import pytest

from fedboost import FedBoost, simulate
from fedboost.base import cores
from fedboost.protocol.site import home
from fedboost.sims.worker import Worker
from tests import support
from tests.joint.test_runs import divided


@pytest.fixture
def threads(monkeypatch):
    def use(count):
        monkeypatch.setenv("OMP_NUM_THREADS", str(count))
        cores._pool.cache_clear()

    yield use
    cores._pool.cache_clear()


def outcome(run):
    traffic = run.history[["bytes_down", "bytes_up"]].to_numpy().tolist()
    sites = run.summary["sites"]
    return run.weights.tobytes(), [each.payload for each in run.pool.packed], traffic, sites


def test_a_joint_run_is_the_same_on_one_thread_and_on_three(threads, monkeypatch):
    monkeypatch.setattr("fedboost.models.joint.participant.BLOCK_ROWS", 40)
    found = []
    for count in 1, 3:
        threads(count)
        found.append(outcome(simulate(FedBoost(joint=True), divided(), test=divided())))
    assert found[0] == found[1]
    assert all(site["personal"] for site in found[0][-1])


class Looking(FedBoost):
    """It has the messages made, as a user's subclass may."""

    def configure_train(self, *arguments):
        return list(super().configure_train(*arguments))


@pytest.mark.parametrize(
    "settings", [{"method": "adaptive"}, {"method": "adaptive", "cache": 0}, {"method": "exact"}]
)
def test_letters_in_a_cohort_give_what_messages_do_one_by_one(settings, monkeypatch):
    def run(strategy):
        return outcome(simulate(strategy(support.pool(), 8, **settings), support.sites(), 5))

    cohorts = []
    as_cohort = Worker._as_cohort
    monkeypatch.setattr(
        Worker, "_as_cohort", lambda *all: cohorts.append(as_cohort(*all)) or cohorts[-1]
    )
    quick = run(FedBoost)
    assert cohorts
    monkeypatch.setattr(Worker, "_kind_for_cohorts", lambda *_: None)
    assert run(Looking) == quick


def test_no_task_is_still_running_when_another_has_failed(threads):
    threads(2)
    begun, ended = [], []

    def work(number):
        begun.append(number)
        time.sleep(0.05 if number else 0.01)
        ended.append(number)
        return 1 / number

    with pytest.raises(ZeroDivisionError):
        cores.in_threads(work, range(6))
    assert sorted(begun) == sorted(ended) and len(begun) > 1


def test_a_sites_own_models_are_fitted_once_however_little_memory_there_is(monkeypatch):
    sites, settle = [], home._settle
    monkeypatch.setattr(home, "_settle", lambda at: sites.append(at.rows.name) or settle(at))
    simulate(FedBoost(joint=True), divided(), test=divided(), store_memory="1kB")
    assert sorted(sites) == sorted(divided())
