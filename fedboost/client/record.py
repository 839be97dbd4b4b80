"""A site's record of all that it has sent, and the signs that it is running.

sent.csv     a line for each reply, written before the reply leaves
alive        touched while the server counts the site in
site.lock    held while it runs
"""

import csv
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout
from flwr.app import Message

from fedboost.base.errors import FedBoostError, printable
from fedboost.base.files import as_cell
from fedboost.base.ownership import Mark, is_occupied
from fedboost.protocol.flower_internals import Messages
from fedboost.protocol.messages import size_of

SENT = "sent.csv"
FORMAT = 1
COLUMNS = ("time", "run", "stage", "kind", "bytes", "holds", "error", "format")
_LONGEST = 100  # characters of what the server wrote


class SiteRecord:
    """The folder in which a site accounts for its replies."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / SENT
        self._alive = folder / "alive"

    def prepare(self) -> None:
        """Make the folder and its list, or raise if a user's file has the list's name."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if is_occupied(self.path) and not Mark.SENT.is_on(self.path):
            raise FedBoostError(f"{self.path} is not as fedboost wrote it; move it elsewhere")
        self.path.touch()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against another site's process."""
        self.prepare()
        try:
            held = FileLock(self.folder / "site.lock").acquire(blocking=False)
        except Timeout:
            raise FedBoostError(f"a site is already running with {self.folder}") from None
        with held:
            try:
                yield
            finally:
                self._alive.unlink(missing_ok=True)

    def note(self, reply: Message) -> None:
        """Add a line for a reply, and wait until it is on the disk.

        The file is opened anew each time, so it can be moved away while the site runs.
        """
        if reply.has_error():
            fields = {}
            error = _as_one_cell(reply.error.reason or "")
        else:
            fields = Messages().fields(reply)
            error = ""
        about = reply.metadata
        kind = about.message_type.rpartition("fedboost_")[2]
        line = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "run": f"run {about.run_id}",
            "stage": _as_one_cell(about.group_id[:_LONGEST]),
            "kind": _as_one_cell(kind[:_LONGEST]),
            "bytes": size_of(fields) + len(error),
            "holds": _as_one_cell(" ".join(fields)),
            "error": error,
            "format": FORMAT,
        }
        with self.path.open("a", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, COLUMNS)
            if not file.tell():
                writer.writeheader()
            writer.writerow(line)
            file.flush()
            os.fsync(file.fileno())

    def mark_alive(self) -> None:
        """Note that the server counts the site in."""
        self._alive.touch()

    def alive_within(self, seconds: float) -> bool:
        """Return whether the server counted the site in this recently."""
        return self._alive.exists() and time.time() - self._alive.stat().st_mtime < seconds


def _as_one_cell(text: str) -> str:
    """Return text on one line, such that neither a terminal nor a spreadsheet acts on it."""
    return as_cell(printable(" ".join(text.split())))
