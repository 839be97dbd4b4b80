"""Engine `flower`: Flower's own simulation runtime, on a SuperLink that lives for one run."""

import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import tomli_w
from ray import cloudpickle

from fedboost.errors import FedBoostError
from fedboost.log import log
from fedboost.runs.folder import RunFolder
from fedboost.runs.result import Run
from fedboost.server.experiment import app_manifest
from fedboost.server.run import RunOptions
from fedboost.sims.population import SimulatedClients
from fedboost.sims.ray_session import local_ray_environment
from fedboost.stages.state import Progress
from fedboost.strategies.boost import FedBoost, unstarted

JOB_VARIABLE = "FEDBOOST_FLOWER_JOB"
START_SECONDS = 240
STORES = ".fedboost-sites"  # the clients' stores: kept for a resume, removed at the end


@dataclass(frozen=True)
class Job:
    """Handed to Flower's processes through a private scratch folder, as Ray hands over tasks."""

    strategy: FedBoost
    simulated: SimulatedClients
    options: RunOptions
    stores: Path
    events: Path  # lines of JSON from the ServerApp: log records, progress, and how it ended


def run_on_flower(
    strategy: FedBoost,
    simulated: SimulatedClients,
    options: RunOptions,
    workers: int | None,
    progress: Progress | None,
) -> Run:
    with tempfile.TemporaryDirectory(prefix="fedboost-") as name:
        scratch = Path(name)
        out = options.out or scratch / "run"
        with RunFolder(out).claimed(options.overwrite, options.resume):
            if not options.resume:
                shutil.rmtree(out / STORES, ignore_errors=True)
        options = replace(options, out=out)
        job = Job(unstarted(strategy), simulated, options, out / STORES, scratch / "events")
        job.events.touch()
        (scratch / "job").write_bytes(cloudpickle.dumps(job))  # type: ignore[no-untyped-call]
        _launch(scratch, job, workers, progress)
        shutil.rmtree(job.stores, ignore_errors=True)
        return Run.load(out)


def _launch(scratch: Path, job: Job, workers: int | None, progress: Progress | None) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = _write_app(scratch, port)
    federation = f"num-supernodes={len(job.simulated.clients)} client-resources-num-cpus=1"
    federation += f" init-args-num-cpus={workers}" if workers else ""
    link = ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1"]
    link += ["--port", str(port), "--disable-runtime-dependency-installation"]
    run = ["flwr", "run", str(scratch / "app"), "--stream", "--federation-config", federation]
    deadline = time.monotonic() + START_SECONDS

    with (scratch / "log").open("wb") as output, job.events.open() as events:
        follower = _EventReader(events, progress)

        def wait(done: Callable[[], bool], *processes: subprocess.Popen[bytes]) -> None:
            while True:
                stopped = any(process.poll() is not None for process in processes)
                if done():
                    return
                if stopped or (not follower.started and time.monotonic() > deadline):
                    what = "stopped" if follower.started else "never started"
                    lines = (scratch / "log").read_text(errors="replace").strip().splitlines()
                    raise FedBoostError(f"the Flower app {what}: " + "\n".join(lines[-6:]))
                time.sleep(0.1)

        with _supervised(link, environment, output) as superlink:
            wait(lambda: _listening(port), superlink)
            with _supervised(run, environment, output) as submitter:
                wait(follower.finished, superlink, submitter)


class _EventReader:
    """Passes on the ServerApp's events. `flwr run` exits with 0 even if the app fails."""

    def __init__(self, events: IO[str], progress: Progress | None) -> None:
        self._events, self._progress = events, progress
        self._unread = ""
        self.started = False

    def finished(self) -> bool:
        *lines, self._unread = (self._unread + self._events.read()).split("\n")
        for event in map(json.loads, lines):
            self.started = True
            if "log" in event:
                log.log(event["level"], "%s", event["log"])
            elif "round" in event and self._progress:
                self._progress(event["stage"], event["round"])
            elif "error" in event:
                raise FedBoostError(event["error"])
            elif "finished" in event:
                return True
        return False


def _write_app(scratch: Path, port: int) -> dict[str, str]:
    """Write a Flower app and a Flower home that name our SuperLink; return their environment."""
    apps = "fedboost.sims.flower_app:server", "fedboost.sims.flower_app:client"
    link = {"default": "own", "own": {"address": f"127.0.0.1:{port}", "insecure": True}}
    files = {"app/pyproject.toml": app_manifest(*apps)}
    for path, content in (files | {"flwr/config.toml": tomli_w.dumps({"superlink": link})}).items():
        (scratch / path).parent.mkdir()
        (scratch / path).write_text(content)
    return {
        **os.environ,
        **local_ray_environment(scratch),
        JOB_VARIABLE: str(scratch / "job"),
        "FLWR_HOME": str(scratch / "flwr"),
        "OMP_NUM_THREADS": "1",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
        # Flower finds its programs on the PATH, and the user's modules as they are found here.
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
    }


@contextmanager
def _supervised(
    command: list[str], environment: dict[str, str], output: IO[bytes]
) -> Iterator[subprocess.Popen[bytes]]:
    """Leaving the block closes the supervisor's input and waits for it to clean up."""
    with subprocess.Popen(
        [sys.executable, "-m", "fedboost.sims.supervisor", *command],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=subprocess.STDOUT,
        env=environment,
        start_new_session=True,  # so that Ctrl-C reaches us alone, and we end it in good order
    ) as process:
        try:
            yield process
        finally:
            process.communicate()


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
