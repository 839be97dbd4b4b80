"""The SuperLink of a server folder.

It keeps its state in memory. What must outlive it is in files: the sites' keys, and the run's
checkpoint. So each start registers the keys again, and takes up a run that was cut short.
"""

import subprocess
from contextlib import suppress
from pathlib import Path

import httpx

from fedboost.base.config import Experiment
from fedboost.base.errors import FedBoostError
from fedboost.protocol import keys
from fedboost.runs.folder import RunFolder
from fedboost.server.deploy.job import start_or_join
from fedboost.server.link import PORT, Link, patiently, superlink_command

START_SECONDS = 120
WATCH_SECONDS = 2


def serve(experiment: Experiment, secrets: Path | None) -> int:
    """Run the SuperLink until it ends. Without a folder of `secrets` it admits anyone."""
    register = Path(keys.REGISTER)
    wanted = keys.read_register(register) if secrets else {}
    superlink = subprocess.Popen(superlink_command("0.0.0.0", PORT, secrets))
    try:
        link = Link("127.0.0.1", secrets and secrets / keys.AUTHORITY)
        patiently(link.statuses, START_SECONDS)
        admitted = Admitted(link)
        admitted.match(wanted)
        folder = RunFolder(experiment.out)
        if folder.resumable and not folder.finished:
            start_or_join(link, experiment)
        while True:
            with suppress(subprocess.TimeoutExpired):
                return superlink.wait(WATCH_SECONDS if secrets else None)
            admitted.follow(register)
    finally:
        superlink.kill()


class Admitted:
    """The keys that a running SuperLink knows."""

    def __init__(self, link: Link) -> None:
        self._link, self._complaint = link, ""
        self._nodes: dict[tuple[str, bytes], int] = {}

    def match(self, wanted: dict[str, bytes]) -> None:
        for entry in self._nodes.keys() - wanted.items():
            self._link.unregister(self._nodes[entry])
            del self._nodes[entry]
        for entry in wanted.items() - self._nodes.keys():
            self._nodes[entry] = self._link.register(*entry)

    def follow(self, register: Path) -> None:
        """A file that cannot be read, perhaps since it is being edited, changes nothing."""
        try:
            self.match(keys.read_register(register))
        except FedBoostError as error:
            if self._complaint != (complaint := f"The sites stay as they were. {error}"):
                print(complaint)
                self._complaint = complaint
        except httpx.HTTPError:
            raise FedBoostError("a key has come back, so the SuperLink must start anew") from None
