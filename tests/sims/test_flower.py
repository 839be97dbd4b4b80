"""Flower's own runtime. Where the system allows it, with loopback as the whole network."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from fedboost import FedBoost, FedBoostError, Run, simulate
from fedboost.base import offline
from fedboost.base.manifest import MANIFEST
from fedboost.sims import flower_engine, ray_session
from tests.support import command, pool, sites, table

ROOT = Path(__file__).parents[2]
# Brings loopback up, runs the command, and prints the kernel's counts of what found no route.
INSIDE = """
import fcntl, socket, struct, subprocess, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))
status = subprocess.call(sys.argv[1:])
print(open("/proc/net/snmp").read())
sys.exit(status)
"""
NAMESPACE = ["unshare", "--map-root-user", "--net"]


def can_isolate():
    return shutil.which("unshare") and not subprocess.call([*NAMESPACE, "true"])


def launch(line, cwd, home):
    """Run a command with none of the guard's variables set, and see that nothing is left of it."""
    mark = uuid.uuid4().hex
    guard = {*offline.SETTINGS, *ray_session.LOCAL_RAY}
    variables = {name: value for name, value in os.environ.items() if name not in guard}
    variables |= {"HOME": str(home), "TEST_MARK": mark}
    home.mkdir()
    prefix = [*NAMESPACE, sys.executable, "-c", INSIDE] if can_isolate() else []
    done = subprocess.run(
        [*prefix, *map(str, line)], cwd=cwd, env=variables, capture_output=True, text=True
    )
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            assert process.environ().get("TEST_MARK") != mark, process.cmdline()
    if prefix:
        assert counter(done.stdout, "Ip", "OutNoRoutes") == 0
        assert counter(done.stdout, "Udp", "NoPorts") == 0  # a name server on loopback
    return done


def counter(text, protocol, name):
    names, values = (line.split() for line in re.findall(rf"^{protocol}: (.*)", text, re.M))
    return int(values[names.index(name)])


@pytest.mark.parametrize("engine", ["flower", pytest.param("sites", marks=pytest.mark.slow)])
@pytest.mark.long
def test_an_engine_gives_locals_weights_contacts_nobody_and_leaves_nothing(engine, tmp_path):
    table().to_csv(tmp_path / "table.csv", index=False)
    words = shlex.split("run --data table.csv --target outcome --client site")
    words += ["--no-secure", "--budget", "6", "--rounds", "10"]
    assert command(*words, "--out", "local", cwd=tmp_path).returncode == 0
    line = [sys.executable, "-m", "fedboost", *words, "--engine", engine, "--out", "flower"]
    done = launch(line, tmp_path, tmp_path / "home")
    assert done.returncode == 0, done.stderr
    local, flower = Run.load(tmp_path / "local"), Run.load(tmp_path / "flower")
    assert flower.weights == pytest.approx(local.weights, abs=1e-6)
    assert flower.history["bytes_down"].equals(local.history["bytes_down"])
    assert flower.summary["test"]["ensemble"] == pytest.approx(local.summary["test"]["ensemble"])
    assert not [path for path in (tmp_path / "home").iterdir() if not path.name.startswith(".c")]
    assert {path.name for path in (tmp_path / "flower").glob(".*")} == {".fedboost-lock", MANIFEST}


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["ray", "flower", "sites"])
def test_every_engine_fits_the_same_joint_models(engine, tmp_path):
    table().to_csv(tmp_path / "table.csv", index=False)
    words = shlex.split("run --data table.csv --target outcome --client site --joint --no-secure")
    assert command(*words, "--out", "local", cwd=tmp_path).returncode == 0
    line = [sys.executable, "-m", "fedboost", *words, "--engine", engine, "--out", engine]
    done = launch(line, tmp_path, tmp_path / "home")
    assert done.returncode == 0, done.stderr
    local, other = Run.load(tmp_path / "local"), Run.load(tmp_path / engine)
    assert other.pool.packed == local.pool.packed
    assert other.summary["joint"] == local.summary["joint"]
    assert other.ensemble_for("bern").weights == pytest.approx(local.ensemble_for("bern").weights)


@pytest.mark.long
def test_engine_ray_contacts_nobody_either(tmp_path):
    line = [sys.executable, "-m", "fedboost", "demo", "--engine", "ray", "--workers", 1]
    done = launch([*line, "--rounds", 2, "--contributors", 1], tmp_path, tmp_path / "home")
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_flwr_run_in_the_checkout_runs_the_demo(tmp_path):
    settings = [
        f"{name}={value}" for name, value in ray_session.local_ray_environment(tmp_path).items()
    ]
    line = ["env", *settings, f"PATH={Path(sys.executable).parent}:{os.environ['PATH']}"]
    line += [sys.executable, "-m", "fedboost.sims.supervisor", "--until-exit"]
    line += ["flwr", "run", ".", "--stream", "--run-config", f'out="{tmp_path}/run"']
    done = launch(line, ROOT, tmp_path / "home")
    assert done.returncode == 0, done.stderr
    test = json.loads((tmp_path / "run/summary.json").read_text())["test"]
    assert test["ensemble"]["loss"] < test["uniform"]["loss"]
    assert "uniform weights" in done.stdout


@pytest.mark.parametrize("file", ["Makefile", "docs/how-to/flower-app.md"])
def test_the_settings_for_a_bare_flwr_run_are_given(file):
    text = (ROOT / file).read_text()
    for name, value in (offline.SETTINGS | ray_session.LOCAL_RAY).items():
        assert f"{name}={value}" in text
    assert "ray_bootstrap_config.yaml" in text


@pytest.mark.slow
def test_an_app_that_fails_is_an_error():
    narrow = {name: (X[:, :2], y) for name, (X, y) in sites().items()}
    before = set(psutil.Process().children(recursive=True))
    with pytest.raises(FedBoostError, match="it takes 3 features"):
        simulate(FedBoost(pool()), narrow, 2, "flower", workers=1)
    assert set(psutil.Process().children(recursive=True)) <= before


def test_an_app_that_never_starts_is_an_error(monkeypatch):
    monkeypatch.setattr(flower_engine, "app_manifest", lambda *apps: "[project]")
    with pytest.raises(FedBoostError, match="the Flower app never started"):
        simulate(FedBoost(pool()), sites(), 2, "flower")


def test_telemetry_is_off_even_if_flower_was_imported_first():
    code = (
        "import flwr.supercore.telemetry as t, fedboost; before = t.FLWR_TELEMETRY_ENABLED;"
        "fedboost.FedBoost(); print(before, t.FLWR_TELEMETRY_ENABLED)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], env={}, text=True) == "1 0\n"
