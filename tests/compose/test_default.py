"""The plainest deployment for several hosts, run as its READMEs say."""

import os
import uuid
from pathlib import Path

import pytest

from fedboost import Run, load
from fedboost.protocol import keys
from tests.compose.harness import docker, fedboost, inspect, running, stand_ins

pytestmark = pytest.mark.faults

SETTINGS = [
    "--data",
    Path(__file__).parents[2] / "fedboost/server/deploy/demo",
    "--target",
    "diagnosis",
]
HOST = f"fedboost-{uuid.uuid4().hex[:8]}.test"
USER = os.getuid() or 4321


@pytest.fixture(scope="module")
def deployment(docker_engine, tmp_path_factory):
    """Run to its end. The sites' folders lie where no command of the server's can reach them."""
    folder, sites = (
        tmp_path_factory.mktemp("default") / "deployment",
        tmp_path_factory.mktemp("far"),
    )
    fedboost("deploy", *SETTINGS, "--server", HOST, "--out", folder)
    assert not list(folder.rglob(keys.SITE_KEY))
    sites = (folder / "sites").rename(sites / "sites")
    for path in (sites / "north", *(sites / "north").rglob("*")):
        os.chown(path, USER, -1)
    with running(folder, stand_ins(), HOST, sites) as started:
        status, output = started.wait()
        assert status == 0, output
        yield started


def test_secure_sums_give_the_simulations_joint_models(deployment, tmp_path):
    fedboost("run", *SETTINGS, "--joint", "--out", tmp_path / "run")
    real, simulated = Run.load(deployment.run), Run.load(tmp_path / "run")
    assert real.pool.names == simulated.pool.names == ("joint/trees", "joint/linear")
    assert [each.body for each in real.pool.packed] == [each.body for each in simulated.pool.packed]
    assert real.weights == pytest.approx(simulated.weights, abs=1e-6)
    assert real.summary["privacy"]["sites"] == ["north", "south", "west"]
    assert "Secure run" in docker("logs", deployment.job)
    docker("cp", f"{deployment.sites['north']}:/work/store/model.fedboost", tmp_path / "own")
    own = simulated.ensemble_for("north").weights
    assert load(tmp_path / "own").weights == pytest.approx(own, abs=1e-3)


def test_a_key_is_its_sites_alone(deployment):
    admitted = keys.read_lines(deployment.server.folder / keys.REGISTER)
    for name, site in deployment.projects.items():
        private = site.folder / "keys" / keys.SITE_KEY
        assert keys.public_line(keys.read_site_key(private).public_key()) == admitted[name]
        assert private.stat().st_mode & 0o777 == 0o600
        mounts = inspect(deployment.sites[name])["Mounts"]
        writable = {mount["Destination"] for mount in mounts if mount["RW"]}
        assert writable == {"/work/record", "/work/store"}
    assert (deployment.projects["north"].folder / "keys" / keys.SITE_KEY).stat().st_uid == USER
    assert not list(deployment.server.folder.parent.rglob(keys.SITE_KEY))


def test_a_sites_check_passes_and_shows_the_servers_mark(deployment):
    output = deployment.projects["north"].compose("run", "--rm", "site", "--check").stdout
    assert keys.roster_mark(keys.read_lines(deployment.server.folder / keys.PEERS)) in output
