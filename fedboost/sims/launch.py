"""What engines `flower` and `sites` share: a job for a SuperLink that lives for one run."""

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
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import cloudpickle

from fedboost.base.errors import FedBoostError
from fedboost.base.log import log
from fedboost.base.run_files import STORES
from fedboost.runs.folder import RunFolder
from fedboost.sims.population import SimulatedClients
from fedboost.sims.supervisor import EACH_ALONE, NEXT, SCRATCH_VARIABLE
from fedboost.strategies.boost import FedBoost, unstarted
from fedboost.strategies.stages.context import RunOptions
from fedboost.strategies.stages.state import Progress

SERVER_APP = "fedboost.sims.flower_app:server"
START_SECONDS = 240
JOB, EVENTS = "job", "events"  # in the scratch folder


@dataclass(frozen=True)
class Job:
    """Handed to Flower's processes through a private scratch folder, as Ray hands over tasks."""

    strategy: FedBoost
    simulated: SimulatedClients
    options: RunOptions
    stores: Path


class Launch:
    """Starts commands, and follows the ServerApp. `flwr run` exits with 0 even if the app fails."""

    def __init__(
        self, scratch: Path, out: Path, progress: Progress | None, stack: ExitStack
    ) -> None:
        self.scratch, self.out, self.stores = scratch, out, out / STORES
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        self.environment = {
            **os.environ,
            SCRATCH_VARIABLE: str(scratch),
            "FLWR_HOME": str(scratch / "flwr"),
            "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.5",
            "OMP_NUM_THREADS": "1",
            # Flower finds its programs on the PATH, and the user's modules as they are found here.
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        }
        self._progress, self._stack = progress, stack
        self._log = stack.enter_context((scratch / "log").open("wb"))
        self._events: IO[str] = stack.enter_context((scratch / EVENTS).open("w+"))
        self._unread, self._started = "", False
        self._supervisors: list[subprocess.Popen[bytes]] = []
        self._deadline = time.monotonic() + START_SECONDS

    def start(self, *commands: list[str], each_alone: bool = False) -> None:
        """They end when the launch does and, unless `each_alone`, when one of them does."""
        words = [word for command in commands for word in (NEXT, *command)][1:]
        words = [EACH_ALONE, *words] if each_alone else words
        supervisor = subprocess.Popen(
            [sys.executable, "-m", "fedboost.sims.supervisor", *words],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            env=self.environment,
            start_new_session=True,  # so that Ctrl-C reaches us alone, and we end it in good order
        )
        self._stack.callback(supervisor.communicate)
        self._supervisors.append(supervisor)

    def logged(self) -> list[str]:
        return (self.scratch / "log").read_text(errors="replace").strip().splitlines()

    def wait(self, done: Callable[[], bool]) -> None:
        while True:
            stopped = any(each.poll() is not None for each in self._supervisors)
            if done():
                return
            if stopped or (not self._started and time.monotonic() > self._deadline):
                what = "stopped" if self._started else "never started"
                raise FedBoostError(f"the Flower app {what}: " + "\n".join(self.logged()[-6:]))
            time.sleep(0.1)

    def listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def finished(self) -> bool:
        """Pass on the ServerApp's lines of JSON: log records, progress, and how it ended."""
        *lines, self._unread = (self._unread + self._events.read()).split("\n")
        for event in map(json.loads, lines):
            self._started = True
            if "log" in event:
                log.log(event["level"], "%s", event["log"])
            elif "round" in event and self._progress:
                self._progress(event["stage"], event["round"])
            elif "error" in event:
                raise FedBoostError(event["error"])
            elif "finished" in event:
                return True
        return False


@contextmanager
def launched(
    strategy: FedBoost, simulated: SimulatedClients, options: RunOptions, progress: Progress | None
) -> Iterator[Launch]:
    with tempfile.TemporaryDirectory(prefix="fedboost-") as name:
        scratch = Path(name)
        out = options.out or scratch / "run"
        with RunFolder(out).claimed(options.overwrite, options.resume):
            if not options.resume:
                shutil.rmtree(out / STORES, ignore_errors=True)
        job = Job(unstarted(strategy), simulated, replace(options, out=out), out / STORES)
        (scratch / JOB).write_bytes(cloudpickle.dumps(job))
        try:
            with ExitStack() as stack:
                yield Launch(scratch, out, progress, stack)
        finally:  # a resumed run needs the ledgers, and can work the rows' copies out again
            for copies in (*job.stores.glob("*/joint"), *job.stores.glob("*/scores")):
                shutil.rmtree(copies, ignore_errors=True)
        shutil.rmtree(job.stores, ignore_errors=True)
