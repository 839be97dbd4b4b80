"""Engine `ray` on a Ray of its own. Starting one takes seconds, so five runs are all there is."""

import os
import signal
import socket
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import ray

from fedboost import AFLBoost, FedBoost, FedBoostError, simulate
from fedboost.sims import ray_session
from tests import support
from tests.sims.test_large_population import Crowd

COUNTS = ["bytes_down", "bytes_up", "asked", "replies"]


class Killing(FedBoost):
    """Kills one of the run's workers after round 3."""

    def aggregate_train(self, server_round, replies):
        if server_round == 3:
            self.workers = [each for each in descendants() if each.name().startswith("ray::Shard")]
            self.listening = {
                connection.laddr.ip
                for process in descendants()
                for connection in process.net_connections()
                if connection.status == psutil.CONN_LISTEN
            }
            self.homes = {
                each.environ().get("HOME") for each in descendants() if "gcs" in each.name()
            }
            self.guarded = [
                (Path(home) / "ray_bootstrap_config.yaml").exists() for home in self.homes
            ]
            self.workers[0].kill()
        return super().aggregate_train(server_round, replies)


def descendants():
    children = psutil.Process().children(recursive=True)
    return {child for child in children if child.status() != psutil.STATUS_ZOMBIE}


def traces():
    return {
        "processes": set(psutil.Process().children(recursive=True)),  # zombies too
        "environment": {**os.environ, "PYTEST_CURRENT_TEST": ""},
        "handler": signal.getsignal(signal.SIGTERM),
        "connected": ray.is_initialized(),
    }


@pytest.fixture(scope="module")
def five():
    sites = support.sites()
    tests = {name: support.rows(50 + at, 20) for at, name in enumerate(sites)}
    broken = sites | {"zug": (np.zeros((3, 3)), np.zeros(2))}
    killing = Killing(support.pool(), budget=8, clients_per_round=60)
    contributed = AFLBoost(budget=8, clients_per_round=3)
    cases = {
        "one worker": (FedBoost(support.pool(), 8, 3), broken, {"workers": 1, "dropout": 0.2}),
        "two workers": (contributed, sites, {"test": tests, "models": support.linear_only}),
        "exact": (FedBoost(support.pool(), 4, method="exact"), sites, {"test": tests}),
        "killed": (killing, Crowd(20_000), {}),
    }
    found = SimpleNamespace(before=traces(), runs={}, killing=killing, connections=[], threads=[])
    with (
        tempfile.TemporaryDirectory(prefix="t", dir="/tmp") as scratch,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(tempfile, "tempdir", scratch)
        for name, (strategy, clients, settings) in cases.items():
            settings = {"workers": 2} | settings
            calm = FedBoost(support.pool(), 8, 60) if strategy is killing else strategy
            found.runs[name] = (
                simulate(calm, clients, 10, "local", **settings),
                simulate(strategy, clients, 10, "ray", **settings),
            )
            found.connections.append(len(psutil.Process().net_connections()))
            found.threads.append(threading.active_count())
        locked = Crowd(3)
        locked.lock = threading.Lock()
        with pytest.raises(FedBoostError) as found.failure:
            simulate(FedBoost(support.pool()), locked, 1, "ray")
        found.files = list(Path(scratch).iterdir())
    found.after = traces()
    return found


@pytest.mark.slow
def test_five_runs_match_the_local_engine_and_leave_nothing_behind(five):
    """One test, so that parallel test processes do not each make the five runs."""
    for name, (local, on_ray) in five.runs.items():
        np.testing.assert_allclose(on_ray.weights, local.weights, rtol=0, atol=1e-9, err_msg=name)
        assert np.ptp(local.weights) > 0.01
        pd.testing.assert_frame_equal(on_ray.history[COUNTS], local.history[COUNTS])
        assert on_ray._summary.faults == local._summary.faults
        assert on_ray._summary.test == local._summary.test
    assert "failed" in {fault.kind for fault in five.runs["one worker"][1]._summary.faults}
    assert len(five.killing.workers) == 2

    assert five.killing.listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert five.killing.guarded == [True]
    assert five.killing.homes != {os.environ["HOME"]}

    assert five.failure.match("clients cannot be sent to Ray's workers.*lock")
    assert five.after == five.before
    assert five.files == []
    assert five.connections[-1] <= five.connections[0]
    assert five.threads[-1] <= five.threads[0]


@pytest.mark.parametrize("address", ["nowhere", "localhost:port", ":6379"])
def test_an_address_must_have_a_host_and_a_port(address):
    with pytest.raises(FedBoostError, match="write host:port"):
        simulate(FedBoost(support.pool()), support.sites(), engine="ray", ray_address=address)


def test_a_cluster_that_does_not_listen_is_reported():
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(FedBoostError, match=f"cannot reach a Ray cluster at {address}"):
            simulate(FedBoost(support.pool()), support.sites(), engine="ray", ray_address=address)


def test_a_port_that_is_not_ray_s_is_reported(monkeypatch):
    monkeypatch.setattr(ray_session, "CONNECT_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(FedBoostError, match="does not answer as Ray does"):
            simulate(FedBoost(support.pool()), support.sites(), engine="ray", ray_address=address)


def test_an_address_is_not_ignored_by_another_engine():
    with pytest.raises(FedBoostError, match="ray-address is for engine ray"):
        simulate(FedBoost(support.pool()), support.sites(), ray_address="auto")
