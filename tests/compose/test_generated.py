"""What `fedboost deploy` writes for several hosts: closed to outsiders, and hard to stop."""

import os
import re
import shutil
import uuid
from pathlib import Path

import pytest

from fedboost import Run, keys
from tests.compose.harness import docker, fedboost, inspect, running, until, users

pytestmark = pytest.mark.faults

DATA = Path(__file__).parents[2] / "fedboost/deploy/demo"
HOST = f"fedboost-{uuid.uuid4().hex[:8]}.test"
TOLERANCE = 1e-8  # so that the run has rounds enough for every fault
SETTINGS = ["--target", "diagnosis", "--method", "exact", "--tolerance", TOLERANCE]
USER = os.getuid() or 4321
REQUEST = """
import http.client, ssl, sys
trust = ssl.create_default_context(cafile="keys/ca.crt")
for path in sys.argv[2:]:
    connection = http.client.HTTPSConnection(sys.argv[1], 8443, context=trust)
    connection.request("POST", path, b"", {"content-type": "application/protobuf"})
    print(connection.getresponse().status)
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    shutil.copy(DATA / "north.csv", folder / "north.csv")
    shutil.copy(DATA / "south.csv", folder / "St. Mary's $HOME.csv")
    return folder


@pytest.fixture(scope="module")
def deployment(images, data, tmp_path_factory):
    """The server's folder and one site's are a user's. The other stays root's, if we are root."""
    folder = tmp_path_factory.mktemp("generated") / "deployment"
    fedboost("deploy", "--data", data, "--server", HOST, "--out", folder, *SETTINGS)
    for part in (folder / "server", folder / "sites/north"):
        for path in (part, *part.rglob("*")):
            os.chown(path, USER, -1)
    with running(folder, images, HOST) as started:
        yield started


def test_faults_leave_the_loss_of_an_unbroken_run(deployment, data, tmp_path):
    north, mary = deployment.sites["north"], deployment.sites["st-mary-s-home"]
    superlink, job = deployment.superlink, deployment.job

    def await_log(pattern):
        def found():
            assert inspect(job)["State"]["Running"], docker("logs", job)
            return re.search(pattern, docker("logs", job), re.DOTALL)

        until(found, pattern)

    def await_recovery(fault):
        """The round of the fault ends, and so does the next."""
        await_log(f"{fault}.*Round [0-9]+ took.*Round [0-9]+ took")

    await_log("Round 1 took")
    docker("exec", "--user", USER, north, "sh", "-c", "rm -r /work/store/*")
    await_recovery("lost its store")

    received = docker("logs", north).count("Received successfully")
    until(lambda: docker("logs", north).count("Received successfully") > received, "a message")
    docker("kill", north)
    docker("start", north)
    await_recovery("'north'[^:]*: missing")

    docker("network", "disconnect", HOST, mary)
    await_log("HOME[^:]*: missing")
    docker("network", "connect", HOST, mary)
    await_recovery("HOME[^:]*: missing")

    # The job goes too, as in a reboot, so the server must take the run up by itself.
    docker("kill", superlink, job)
    docker("start", superlink)
    until(lambda: docker("logs", superlink).count("Created run") == 2, "the server to resume")
    docker("start", job)
    await_log("Resuming after round")

    # This time the job lives through it.
    docker("kill", superlink)
    docker("start", superlink)
    status, output = deployment.wait()
    print(output)
    assert status == 0
    assert output.count("Resuming after round") == 2

    fedboost("run", "--data", data, "--out", tmp_path, *SETTINGS)
    summary, unbroken = Run.load(deployment.run).summary, Run.load(tmp_path).summary
    loss, expected = summary["certificate"]["loss"], unbroken["certificate"]["loss"]
    print(f"After the faults the loss is {loss!r}; unbroken, {expected!r}.")
    assert summary["certificate"]["proven"]
    assert loss == pytest.approx(expected, abs=TOLERANCE)
    assert {(fault["client"], fault["kind"]) for fault in summary["faults"]} == {
        ("north", "lost its store"),
        ("north", "missing"),
        ("St. Mary's $HOME", "missing"),
    }
    assert {path.stat().st_uid for path in deployment.run.rglob("*")} == {USER}


def test_a_site_cannot_start_a_run_or_register_a_key(deployment):
    refused = [
        "/v1/control/start-run",
        "/v1/control/register-node",
        "/v1/runtime/acquire-task",
        "/v1/fleet/../control/start-run",
        "/v1/fleet/%2e%2e%2fcontrol/register-node",
    ]
    paths = [*refused, "/v1/fleet/pull-messages"]
    answers = docker("exec", deployment.sites["north"], "python", "-c", REQUEST, HOST, *paths)
    # 401 is the SuperLink's own answer to a request that is not signed.
    assert answers.split() == ["403"] * len(refused) + ["401"]


def test_a_site_cannot_go_round_the_proxy(deployment):
    details = inspect(deployment.superlink)
    assert not details["HostConfig"]["PortBindings"]
    [network] = details["NetworkSettings"]["Networks"].values()
    probe = (
        "import socket, sys; s = socket.socket(); s.settimeout(3); "
        "print(s.connect_ex((sys.argv[1], 8000)) == 0)"
    )
    for container, reached in ((deployment.superlink, True), (deployment.sites["north"], False)):
        assert docker("exec", container, "python", "-c", probe, network["IPAddress"]) == str(
            reached
        )


def test_an_unregistered_key_cannot_join(deployment):
    (deployment.projects["north"].folder / "other.key").write_bytes(keys.site_key()[0])
    node = ["flower-supernode", "--superlink", f"{HOST}:8443", "--port", "9095"]
    node += ["--root-certificates", "keys/ca.crt"]
    for key in (["--auth-supernode-private-key", "other.key"], []):
        output = docker("exec", "--user", USER, deployment.sites["north"], *node, *key, check=False)
        assert "Failed to initialize the connection" in output
        assert ("Failed to activate" if key else "authentication is enabled") in output
        assert "SuperNode ID" not in output


def test_nothing_runs_as_root_and_all_is_healthy(deployment):
    owned = [deployment.superlink, deployment.proxy, deployment.sites["north"]]
    roots = deployment.sites["st-mary-s-home"]
    assert [users(container) for container in owned] == [{USER}] * 3
    assert users(roots) == {os.getuid() or 10001}
    states = [*owned, roots]
    until(
        lambda: all(inspect(c)["State"]["Health"]["Status"] == "healthy" for c in states), "health"
    )


def test_no_key_is_in_the_image(deployment):
    image = inspect(deployment.superlink)["Image"]
    listing = (
        "import pathlib; print(*pathlib.Path('/source').rglob('*'), *pathlib.Path().rglob('*'))"
    )
    names = docker("run", "--rm", "--network=none", image, "python", "-c", listing).split()
    assert "/source/fedboost/protocol.py" in names
    assert not [name for name in names if name.endswith((".key", ".csv"))]
