"""The top-level compose file, run as docs/how-to/deploy.md says, in a copy of the checkout."""

import json
import os
import shutil
from pathlib import Path

import pytest

from fedboost import Run, load
from tests.compose.harness import Project, docker, fedboost, inspect, stand_ins, until, users

ROOT = Path(__file__).parents[2]
FILES = ["docker-compose.yml", ".dockerignore", "pyproject.toml", "constraints.txt"]
COMMAND = ["up", "--build", "--exit-code-from", "job"]
SITES = ["north", "south", "west"]
USER = os.getuid() or 4321


@pytest.fixture(scope="module")
def demo(docker_engine, tmp_path_factory):
    clone = tmp_path_factory.mktemp("fedboost-clone")
    for name in FILES:
        shutil.copy(ROOT / name, clone)
    shutil.copytree(ROOT / "fedboost", clone / "fedboost")
    for path in (clone / "fedboost/server/deploy/demo").iterdir():
        os.chown(path, USER, -1)
    with Project(clone, stand_ins(proxy=False)) as project:
        project.output = project.compose(*COMMAND).stdout
        yield project


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    out, data = tmp_path_factory.mktemp("simulated"), ROOT / "fedboost/server/deploy/demo"
    fedboost("run", data / "experiment.toml", "--data", data, "--out", out)
    return Run.load(out)


def edit_experiment(demo, **changes):
    original = (ROOT / "fedboost/server/deploy/demo/experiment.toml").read_text().splitlines()
    kept = [line for line in original if line.partition(" ")[0] not in changes]
    lines = [*kept, *(f"{key} = {json.dumps(value)}" for key, value in changes.items())]
    (demo.folder / "fedboost/server/deploy/demo/experiment.toml").write_text("\n".join(lines))


def assert_same_loss(folder, simulated):
    proof, expected = Run.load(folder).summary["certificate"], simulated.summary["certificate"]
    assert proof["proven"]
    assert proof["loss"] == pytest.approx(expected["loss"], abs=1e-3)  # the demo's tolerance


def test_one_command_gives_the_simulations_result(demo, simulated):
    folder = demo.folder / "runs/compose"
    assert_same_loss(folder, simulated)
    summary = Run.load(folder).summary
    assert (summary["clients"], summary["rows"], summary["faults"]) == (3, 569, [])
    assert set(load(folder).classes_) == {"benign", "malignant"}
    assert "Run folder: runs/compose" in demo.output


def test_the_run_folder_is_the_users(demo):
    runs = demo.folder / "runs"
    assert {path.stat().st_uid for path in (runs, *runs.rglob("*"))} == {USER}


def test_a_site_has_its_own_file_and_store_alone(demo, tmp_path):
    for site in SITES:
        container = demo.container(site)
        mounts = {mount["Destination"]: mount for mount in inspect(container)["Mounts"]}
        assert set(mounts) == {"/work/data.csv", "/work/store"}
        assert Path(mounts["/work/data.csv"]["Source"]).name == f"{site}.csv"
        assert not mounts["/work/data.csv"]["RW"]
        docker("cp", f"{container}:/work/store/model.fedboost", tmp_path / site)
        assert set(load(tmp_path / site).classes_) == {"benign", "malignant"}


def test_nothing_is_published(demo):
    for service in ("superlink", "job", *SITES):
        details = inspect(demo.container(service))
        assert not details["HostConfig"]["PortBindings"]
        assert all(inspect(name)["Internal"] for name in details["NetworkSettings"]["Networks"])


@pytest.mark.faults
def test_a_finished_run_is_not_run_again(demo):
    summary = demo.folder / "runs/compose/summary.json"
    written = summary.stat().st_mtime_ns
    output = demo.compose("up", "--exit-code-from", "job", "job").stdout
    assert "already holds this run" in output
    assert summary.stat().st_mtime_ns == written


@pytest.mark.faults
def test_the_job_fails_as_the_run_does(demo):
    edit_experiment(demo, out="runs/absent", wait=10)
    done = demo.compose("up", "--exit-code-from", "job", "job", check=False)
    assert done.returncode == 1
    assert "Error: nobody connected within 10 s; absent: north, south, west" in done.stdout
    assert "Traceback" not in done.stdout


@pytest.mark.faults
def test_a_site_rejoins_as_a_new_node(demo, simulated):
    """Without a key, a node has another id each time that it starts."""
    edit_experiment(demo, out="runs/rejoined", tolerance=1e-9)
    demo.compose("up", "--detach")
    superlink, job, west = map(demo.container, ("superlink", "job", "west"))
    since = inspect(job)["State"]["StartedAt"]
    until(lambda: "Set-up took" in docker("logs", "--since", since, job), "the set-up")
    docker("kill", west)
    assert [users(container) for container in (superlink, job)] == [{USER}] * 2
    docker("start", west)

    assert docker("wait", job) == "0"
    assert_same_loss(demo.folder / "runs/rejoined", simulated)
    faults = Run.load(demo.folder / "runs/rejoined").summary["faults"]
    assert [(fault["client"], fault["kind"]) for fault in faults] == [("west", "missing")]
