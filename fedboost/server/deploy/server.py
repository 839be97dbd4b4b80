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


def serve(experiment: Experiment, key_folder: Path | None) -> int:
    """Run the SuperLink until it ends. Without a folder of keys it admits anyone."""
    register = Path(keys.REGISTER)
    wanted = keys.read_register(register) if key_folder else {}
    superlink = subprocess.Popen(superlink_command("0.0.0.0", PORT, key_folder))
    try:
        link = Link("127.0.0.1", key_folder / keys.AUTHORITY if key_folder else None)
        patiently(link.statuses, START_SECONDS)
        admitted = Admitted(link)
        admitted.match(wanted)
        folder = RunFolder(experiment.out)
        if folder.resumable and not folder.finished:
            start_or_join(link, experiment)
        while True:
            with suppress(subprocess.TimeoutExpired):
                return superlink.wait(WATCH_SECONDS if key_folder else None)
            admitted.follow(register)
    finally:
        superlink.kill()


class Admitted:
    """The keys that a running SuperLink knows."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._complaint = ""
        self._nodes: dict[tuple[str, bytes], int] = {}

    def match(self, wanted: dict[str, bytes]) -> None:
        """Register and unregister keys until the SuperLink knows just these."""
        for entry in self._nodes.keys() - wanted.items():
            self._link.unregister(self._nodes[entry])
            del self._nodes[entry]
        for entry in wanted.items() - self._nodes.keys():
            self._nodes[entry] = self._link.register(*entry)

    def follow(self, register: Path) -> None:
        """Match the register's file.

        One that cannot be read, perhaps since it is being edited, changes nothing.
        """
        try:
            self.match(keys.read_register(register))
        except FedBoostError as error:
            complaint = f"The sites stay as they were. {error}"
            if complaint != self._complaint:
                print(complaint)
                self._complaint = complaint
        except httpx.HTTPError:
            raise FedBoostError("a key has come back, so the SuperLink must start anew") from None
