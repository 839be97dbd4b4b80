"""Driving real compose files, for the tests and the benchmark."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from fedboost.protocol import keys
from tests.compose import standins

PATIENCE = 900  # seconds, only so that a hang ends
SLOWLY = """
# So that a fault strikes in the stage that it is meant for.
import time
from fedboost.client.record import SiteRecord
note = SiteRecord.note
SiteRecord.note = lambda record, reply: (time.sleep(1), note(record, reply))
"""


def docker(*arguments, check=True):
    done = _run(["docker", *arguments])
    assert not (check and done.returncode), done.stdout
    return done.stdout.strip()


def has_engine():
    return bool(shutil.which("docker")) and _run(["docker", "info"]).returncode == 0


def stand_ins(proxy=True, private=False):
    """The variables that make compose files use base images made here."""
    python = {"PYTHON_IMAGE": standins.python_image(["privacy"] * private)}
    return python | {"PROXY_IMAGE": standins.proxy_image()} if proxy else python


def fedboost(*arguments):
    done = _run([sys.executable, "-m", "fedboost", *arguments])
    assert done.returncode == 0, done.stdout
    return done.stdout


def slow_down(deployment):
    for site in (deployment / "sites").iterdir():
        (site / "slowly.py").write_text(SLOWLY)
        (site / "node.toml").write_text('plugin = "slowly"\n' + (site / "node.toml").read_text())


def kill(container):
    docker("kill", container)
    docker("start", container)


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.5)
    return value


class Project:
    """A folder with a compose file. Leaving the block removes all that it has started."""

    def __init__(self, folder, variables):
        self.folder, self._variables = folder, variables

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        if failure[0]:
            print(self.compose("logs", "--no-color", "--tail=60", check=False).stdout)
        self.compose("down", "--volumes", "--timeout=2")

    def compose(self, *arguments, check=True):
        done = _run([*_compose(), *arguments], cwd=self.folder, env=os.environ | self._variables)
        assert not (check and done.returncode), done.stdout
        return done

    def container(self, service):
        return self.compose("ps", "--all", "--quiet", service).stdout.split()[-1]

    def override(self, content):
        (self.folder / "docker-compose.override.yml").write_text(json.dumps(content))


class Deployment:
    """What `fedboost deploy` wrote, running."""

    def __init__(self, server, sites):
        self.server, self.projects = server, sites
        self.run = server.folder / "runs/run"
        self.sites = {label: site.container("site") for label, site in sites.items()}
        self.superlink, self.job, self.proxy = map(server.container, ("superlink", "job", "proxy"))

    def rounds_pass(self, stage):
        """Wait until two more have ended."""
        count = docker("logs", self.job).count(stage)

        def passed():
            assert inspect(self.job)["State"]["Running"], docker("logs", self.job)
            return docker("logs", self.job).count(stage) >= count + 2

        until(passed, stage)

    def wait(self):
        """The job's status, and its output."""
        until(lambda: not inspect(self.job)["State"]["Running"], "the job to end")
        return inspect(self.job)["State"]["ExitCode"], docker("logs", self.job)


def exchange_keys(server, sites):
    """As the READMEs say. Only each site's line and the list of peers go between the folders."""
    with tempfile.TemporaryDirectory() as inbox:
        for label, site in sites.items():
            Path(inbox, label).write_text(site.compose("run", "--rm", "key").stdout)
            site.compose("down")  # docker-compose 1.29 makes a network that the key does not use
        fedboost("admit", *Path(inbox).iterdir(), "--deployment", server.folder)
    if (peers := server.folder / keys.PEERS).exists():
        for site in sites.values():
            shutil.copyfile(peers, site.folder / keys.PEERS)


@contextmanager
def running(folder, variables, host=None, sites_at=None):
    """Start a deployment on internal networks. One stands for the internet, with `host` on it.

    `sites_at` holds the sites' folders, if they have been moved away from the server's.
    """
    with ExitStack() as stack:
        server = stack.enter_context(Project(folder / "server", variables))
        sites = {
            site.name: stack.enter_context(Project(site, variables))
            for site in sorted((sites_at or folder / "sites").iterdir())
        }
        if not keys.read_register(server.folder / keys.REGISTER):
            exchange_keys(server, sites)
        if host:
            outside = {"name": host}
            proxy = {"networks": {"default": {"aliases": [host]}}}
            networks = {"default": outside | {"internal": True}}
            server.override({"services": {"proxy": proxy}, "networks": networks})
            for site in sites.values():
                site.override({"networks": {"default": outside | {"external": True}}})
        else:
            server.override({"networks": {"default": {"internal": True}}})
        server.compose("up", "--detach", "--build")
        for site in sites.values():
            site.compose("up", "--detach")
        yield Deployment(server, sites)


def inspect(container):
    return json.loads(docker("inspect", container))[0]


def users(container):
    """The ids of the users that its processes run as, but for its health check."""
    lines = docker("top", container, "-o", "pid,uid,args").splitlines()[1:]
    own = (line for line in lines if not re.search("bash -c|runc|date |stat ", line))
    return {int(line.split()[1]) for line in own}


@cache
def _compose():
    plugin = _run(["docker", "compose", "version"]).returncode == 0
    return ["docker", "compose"] if plugin else ["docker-compose"]


def _run(command, **options):
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(list(map(str, command)), timeout=PATIENCE, **merged, **options)
