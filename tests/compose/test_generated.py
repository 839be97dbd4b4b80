"""What `fedboost deploy` writes for several hosts: closed to outsiders, and hard to stop."""

import os
import shutil
import uuid
from pathlib import Path

import pytest

from fedboost import Run, load
from fedboost.models.joint.additive import LOOKS, ROUNDS
from fedboost.protocol import keys
from tests.compose.harness import (
    docker,
    fedboost,
    inspect,
    kill,
    running,
    slow_down,
    stand_ins,
    until,
    users,
)
from tests.compose.private import through_faults

pytestmark = pytest.mark.faults

DATA = Path(__file__).parents[2] / "fedboost/server/deploy/demo"
HOST = f"fedboost-{uuid.uuid4().hex[:8]}.test"
TOLERANCE = 1e-8  # so that the run has rounds enough for every fault
SETTINGS = ["--target", "diagnosis", "--joint", "--contributors", 2, "--tolerance", TOLERANCE]
SETTINGS += ["--no-secure"]  # the sites contribute models, so a lost store has something to lose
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
def deployment(docker_engine, data, tmp_path_factory):
    """The server's folder and one site's are a user's. The other stays root's, if we are root."""
    folder = tmp_path_factory.mktemp("generated") / "deployment"
    fedboost("deploy", "--data", data, "--server", HOST, "--out", folder, *SETTINGS)
    slow_down(folder)
    for part in (folder / "server", folder / "sites/north"):
        for path in (part, *part.rglob("*")):
            os.chown(path, USER, -1)
    with running(folder, stand_ins(), HOST) as started:
        yield started


def test_faults_leave_the_result_of_an_unbroken_run(deployment, data, tmp_path):
    """Each fault strikes in the joint rounds, and again in the weighing."""
    north, mary = deployment.sites["north"], deployment.sites["st-mary-s-home"]
    superlink, job = deployment.superlink, deployment.job

    def cut_off():
        missed = docker("logs", mary).count("Trying again")
        docker("network", "disconnect", HOST, mary)
        until(lambda: docker("logs", mary).count("Trying again") > missed, "the site to notice")
        docker("network", "connect", HOST, mary)

    def reboot():
        """The job goes too, so the server must take the run up by itself."""
        runs = docker("logs", superlink).count("Created run")
        docker("kill", superlink, job)
        docker("start", superlink)
        until(lambda: docker("logs", superlink).count("Created run") > runs, "the server to resume")
        docker("start", job)

    def lose_store():
        docker("exec", "--user", USER, north, "sh", "-c", "rm -rf /work/store/*")

    for stage, lose_server in (("Joint round ", reboot), ("Round ", lambda: kill(superlink))):
        for fault in (lose_store, lambda: kill(north), cut_off, lose_server):
            deployment.rounds_pass(stage)
            fault()
    status, output = deployment.wait()
    print(output)
    assert status == 0

    fedboost("run", "--data", data, "--out", tmp_path / "run", *SETTINGS)
    real, unbroken = Run.load(deployment.run), Run.load(tmp_path / "run")
    assert real.pool.names == unbroken.pool.names
    # The joint models. A site's own linear model may differ in its last bits in another image.
    assert real.pool.packed[-2:] == unbroken.pool.packed[-2:]
    proof, expected = real.summary["certificate"], unbroken.summary["certificate"]
    assert proof["proven"]
    assert proof["loss"] == pytest.approx(expected["loss"], abs=TOLERANCE)
    faults = {(fault["client"], fault["kind"]) for fault in real.summary["faults"]}
    assert faults >= {("north", "missing"), ("St. Mary's $HOME", "missing")}
    docker("cp", f"{north}:/work/store/model.fedboost", tmp_path / "own")
    own = unbroken.ensemble_for("north").weights
    assert load(tmp_path / "own").weights == pytest.approx(own, abs=1e-3)
    assert {path.stat().st_uid for path in deployment.run.rglob("*")} == {USER}


def test_a_private_run_spends_its_budget_once(docker_engine, tmp_path):
    run, spent = through_faults(DATA, "diagnosis", 2, tmp_path, stand_ins(private=True))
    assert run.summary["privacy"]["epsilon"] == pytest.approx(2, rel=1e-3)
    assert list(spent.values()) == [(LOOKS + ROUNDS + 2, pytest.approx(2, rel=1e-3))] * 3
    assert max(epsilon for _, epsilon in spent.values()) <= 2
    assert {fault["kind"] for fault in run.summary["faults"]} >= {"missing"}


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
    assert "/source/fedboost/protocol/query.py" in names
    assert not [name for name in names if name.endswith((".key", ".csv"))]
