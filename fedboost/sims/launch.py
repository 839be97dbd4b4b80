"""What engines `flower` and `sites` share: a job for a SuperLink that lives for one run."""

import json
import os
import re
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
from fedboost.base.meter import shown_level
from fedboost.base.run_files import STORES
from fedboost.runs.folder import RunFolder
from fedboost.sims.population import SimulatedClients
from fedboost.sims.supervisor import EACH_ALONE, NEXT, SCRATCH_VARIABLE
from fedboost.strategies.boost import FedBoost, unstarted
from fedboost.strategies.stages.context import RunOptions
from fedboost.strategies.stages.state import Progress

SERVER_APP = "fedboost.sims.flower_app:server"
START_SECONDS = 240
# These two files are in the scratch folder.
JOB = "job"
EVENTS = "events"
_PROGRESS = re.compile(r"Scoring with .* a second\.")  # as the clients' processes print it


@dataclass(frozen=True)
class Job:
    """All that Flower's processes need for a run.

    It is handed to them through a scratch folder that is closed to others, as Ray hands over tasks.
    """

    strategy: FedBoost
    simulated: SimulatedClients
    options: RunOptions
    stores: Path


class Launch:
    """Starts commands, and follows the ServerApp. `flwr run` exits with 0 even if the app fails."""

    def __init__(
        self, scratch: Path, out: Path, stores: Path, progress: Progress | None, stack: ExitStack
    ) -> None:
        self.scratch = scratch
        self.out = out
        self.stores = stores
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
        self._progress = progress
        self._stack = stack
        self._log = stack.enter_context((scratch / "log").open("wb"))
        self._events: IO[str] = stack.enter_context((scratch / EVENTS).open("w+"))
        self._printed = stack.enter_context((scratch / "log").open(errors="replace"))
        self._unread = ""
        self._started = False
        self._supervisors: list[subprocess.Popen[bytes]] = []
        self._deadline = time.monotonic() + START_SECONDS

    def start(self, *commands: list[str], each_alone: bool = False) -> None:
        """Start commands, which end when the launch does.

        Unless `each_alone`, they also end when one of them does.
        """
        words = [word for command in commands for word in (NEXT, *command)][1:]
        if each_alone:
            words.insert(0, EACH_ALONE)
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
        """Return the lines that the commands have printed."""
        return (self.scratch / "log").read_text(errors="replace").strip().splitlines()

    def wait(self, done: Callable[[], bool]) -> None:
        """Wait until `done`, or raise if the commands stop or the app never starts."""
        while True:
            stopped = any(each.poll() is not None for each in self._supervisors)
            if done():
                return
            if stopped or (not self._started and time.monotonic() > self._deadline):
                what = "stopped" if self._started else "never started"
                raise FedBoostError(f"the Flower app {what}: " + "\n".join(self.logged()[-6:]))
            time.sleep(0.1)

    def listening(self) -> bool:
        """Return whether the SuperLink takes connections yet."""
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def finished(self) -> bool:
        """Pass on the ServerApp's log records and progress, and return whether it has finished."""
        for line in _PROGRESS.findall(self._printed.read()):
            log.log(shown_level(), "%s", line)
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
    """Yield a launch with its job written, and afterwards end its processes and tidy up."""
    with tempfile.TemporaryDirectory(prefix="fedboost-") as name:
        scratch = Path(name)
        out = options.out or scratch / "run"
        with RunFolder(out).claimed(options.overwrite, options.resume):
            if not options.resume:
                shutil.rmtree(out / STORES, ignore_errors=True)
        # What a client has stored shows that it was asked, so that must not outlast a hidden one.
        stores = (scratch if strategy.settings.mode.client_terms else out) / STORES
        job = Job(unstarted(strategy), simulated, replace(options, out=out), stores)
        (scratch / JOB).write_bytes(cloudpickle.dumps(job))
        try:
            with ExitStack() as stack:
                yield Launch(scratch, out, stores, progress, stack)
        finally:  # a resumed run needs the ledgers, and can work the rows' copies out again
            for copies in (*job.stores.glob("*/joint"), *job.stores.glob("*/scores")):
                shutil.rmtree(copies, ignore_errors=True)
        shutil.rmtree(job.stores, ignore_errors=True)
