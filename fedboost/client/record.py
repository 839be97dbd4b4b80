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
    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / SENT

    def prepare(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        if is_occupied(self.path) and not Mark.SENT.is_on(self.path):
            raise FedBoostError(f"{self.path} is not as fedboost wrote it; move it elsewhere")
        self.path.touch()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self.prepare()
        try:
            held = FileLock(self.folder / "site.lock").acquire(blocking=False)
        except Timeout:
            raise FedBoostError(f"a site is already running with {self.folder}") from None
        with held:
            try:
                yield
            finally:
                (self.folder / "alive").unlink(missing_ok=True)

    def note(self, reply: Message) -> None:
        """The file is opened anew each time, so it can be moved away while the site runs."""
        about, error = reply.metadata, reply.error.reason or "" if reply.has_error() else ""
        fields = {} if reply.has_error() else Messages().fields(reply)
        kind = about.message_type.rpartition("fedboost_")[2]
        texts = [about.group_id[:_LONGEST], kind[:_LONGEST], " ".join(fields), error]
        stage, kind, holds, error = (as_cell(printable(" ".join(t.split()))) for t in texts)
        now, size = datetime.now(UTC).isoformat(timespec="seconds"), size_of(fields) + len(error)
        with self.path.open("a", encoding="utf-8", newline="") as file:
            rows = [] if file.tell() else [COLUMNS]
            line = now, f"run {about.run_id}", stage, kind, size, holds, error, FORMAT
            csv.writer(file).writerows([*rows, line])
            file.flush()
            os.fsync(file.fileno())

    def mark_alive(self) -> None:
        (self.folder / "alive").touch()

    def alive_within(self, seconds: float) -> bool:
        alive = self.folder / "alive"
        return alive.exists() and time.time() - alive.stat().st_mtime < seconds
