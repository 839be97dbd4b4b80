"""Engine `ray` on a cluster of two nodes, started here on loopback."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import ray

from fedboost import FedBoost, FedBoostError, simulate
from fedboost.sims.ray_session import local_ray_environment, ray_session
from tests import support
from tests.sims.test_large_population import Crowd

NOTICE_DEATHS_SOON = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "300",
    "RAY_worker_niceness": "0",
}
TWO_NODES = """
import signal, sys
from ray.cluster_utils import Cluster

cluster, each = Cluster(), {"num_cpus": 1, "object_store_memory": 100_000_000}
cluster.add_node(include_dashboard=False, temp_dir=sys.argv[1], **each)
second = cluster.add_node(**each)
print("ready", cluster.address, second.all_processes["raylet"][0].process.pid, flush=True)
signal.pause()
"""


@pytest.fixture
def cluster():
    """Its address and its second node. The supervisor ends it all when its input closes."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        command = [sys.executable, "-m", "fedboost.sims.supervisor"]
        command += [sys.executable, "-c", TWO_NODES, home]
        variables = os.environ | local_ray_environment(Path(home)) | NOTICE_DEATHS_SOON
        variables["PYTHONPATH"] = str(Path(__file__).parents[2])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=variables, text=True, **pipes) as process:
            try:
                ready = next(line for line in process.stdout if line.startswith("ready"))
                _, address, raylet = ready.split()
                yield address, psutil.Process(int(raylet))
            finally:
                process.communicate()


class Killing(FedBoost):
    def aggregate_train(self, server_round, replies):
        if server_round == 4:
            processes = [self.victim, *self.victim.children(recursive=True)]
            self.workers_lost = sum(each.name().startswith("ray::Shard") for each in processes)
            for process in processes:
                process.kill()
        return super().aggregate_train(server_round, replies)


class Crashing(Crowd):
    def __getitem__(self, name):
        os._exit(1)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()


@pytest.mark.slow
def test_a_run_survives_a_node_and_leaves_the_cluster_as_it_was(cluster):
    address, second = cluster
    clients, strategy = Crowd(30), Killing(support.pool(), budget=8)
    strategy.victim = second
    run = simulate(strategy, clients, 12, "ray", ray_address=address, workers=2)

    assert strategy.workers_lost == 1
    expected = simulate(FedBoost(support.pool(), budget=8), clients, 12)
    np.testing.assert_allclose(run.weights, expected.weights, rtol=0, atol=1e-9)
    assert run.history["replies"].eq(10).all()
    assert not ray.is_initialized()

    # A connection that the user made is used, and outlives even a run that fails.
    with ray_session(address, None):
        with pytest.raises(FedBoostError, match="worker died 3 times"):
            simulate(FedBoost(support.pool()), Crashing(2), 1, "ray", workers=1)
        assert ray.get(ray.put("still here")) == "still here"
        assert eventually(lambda: ray.available_resources().get("CPU") == 1)
