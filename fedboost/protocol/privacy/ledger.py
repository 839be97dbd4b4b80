"""What a site must never forget of secure runs: its keys, its answers, and what they cost."""

import sqlite3
from datetime import UTC, datetime
from pathlib import Path
from secrets import token_bytes

from fedboost.base.files import check_number, reading
from fedboost.base.refusals import Reason, Refusal
from fedboost.protocol.privacy.masks import new_run_key

LEDGER = "ledger.sqlite"
FORMAT = 2
# What each format adds to the one before.
_TABLES = (
    """
    CREATE TABLE runs (session TEXT PRIMARY KEY, key BLOB NOT NULL, rows TEXT);
    CREATE TABLE answers (
        session TEXT, topic BLOB, time TEXT, unit TEXT, cost REAL NOT NULL, answer BLOB NOT NULL,
        PRIMARY KEY (session, topic)
    );
    """,
    "CREATE TABLE secrets (purpose TEXT PRIMARY KEY, secret BLOB NOT NULL);",
)


class PrivacyLedger:
    """A site's database of secure runs. Each change is on the disk when its call returns."""

    def __init__(self, folder: Path | None, durable: bool = True, may_create: bool = True) -> None:
        """Open the ledger in a folder, or in memory if there is none.

        If not `durable`, it outlasts a kill but no crash. A site with a cap may not create one, or
        to lose it would count as having spent nothing.
        """
        if folder and not (may_create or has_ledger(folder)):
            raise Refusal(
                Reason.LEDGER_LOST,
                f"put {folder / LEDGER} back. Only if these rows have never spent any ε, "
                "`fedboost site --new-ledger` begins one",
            )
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / LEDGER).touch(0o600)
        path = folder / LEDGER if folder else ":memory:"
        with reading(path, "site's ledger"):
            self._database = sqlite3.connect(path, isolation_level=None)
            self._execute = self._database.execute
            self._execute(f"PRAGMA synchronous = {'EXTRA' if durable else 'OFF'}")
            # On macOS, fsync stops at the drive's cache.
            self._execute(f"PRAGMA fullfsync = {durable}")
            self._bring_up_to_date()
            self.spent()

    def _bring_up_to_date(self) -> None:
        number = self._execute("PRAGMA user_version").fetchone()[0]
        if self._execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            check_number(number, FORMAT)
        if tables := "".join(_TABLES[number:]):
            self._database.executescript(f"BEGIN; {tables} PRAGMA user_version = {FORMAT}; COMMIT;")

    @classmethod
    def blank(cls) -> bytes:
        """Return the file of a site that has spent nothing, and has yet to make any secret."""
        ledger = cls(None)
        return ledger._database.serialize()

    def __del__(self) -> None:
        if hasattr(self, "_database"):
            self._database.close()

    def run_key(self, session: str) -> bytes:
        """Return the site's key for a run, which is made when it is first asked for."""
        self._execute("INSERT OR IGNORE INTO runs VALUES (?, ?, NULL)", (session, new_run_key()))
        return bytes(
            self._execute("SELECT key FROM runs WHERE session = ?", (session,)).fetchone()[0]
        )

    def secret(self) -> int:
        """Return the key that chooses the test rows under ε. It is made here, and never leaves."""
        self._execute("INSERT OR IGNORE INTO secrets VALUES ('test rows', ?)", (token_bytes(16),))
        found = self._execute("SELECT secret FROM secrets WHERE purpose = 'test rows'").fetchone()
        return int.from_bytes(found[0])

    def first_rows(self, session: str, rows: str) -> str:
        """Return the fingerprint that the site's rows had when it first answered in this run."""
        self._execute(
            "UPDATE runs SET rows = ? WHERE session = ? AND rows IS NULL", (rows, session)
        )
        return str(
            self._execute("SELECT rows FROM runs WHERE session = ?", (session,)).fetchone()[0]
        )

    def recall(self, session: str, topic: bytes) -> bytes | None:
        """Return what the site answered on this topic in this run, or None if it is new."""
        asked = "SELECT answer FROM answers WHERE session = ? AND topic = ?"
        found = self._execute(asked, (session, topic)).fetchone()
        return bytes(found[0]) if found else None

    def first_answer(self, session: str, topic: bytes, answer: bytes) -> bytes:
        """Return the site's first answer on this topic in this run. A new topic keeps `answer`."""
        before = self.recall(session, topic)
        if before is not None:
            return before
        self.keep(session, topic, answer)
        return answer

    def keep(
        self, session: str, topic: bytes, answer: bytes, cost: float = 0, unit: str | None = None
    ) -> None:
        """Record an answer, what it cost, and the unit that the cost is counted for."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        values = session, topic, now, unit, cost, answer
        self._execute("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?)", values)

    def spent(self) -> dict[str, float]:
        """Return the cost so far of each run."""
        return dict(self._execute("SELECT session, total(cost) FROM answers GROUP BY session"))

    def units(self) -> set[str]:
        """Return what the costs so far were counted for: rows, or the persons of some column."""
        return {
            unit for (unit,) in self._execute("SELECT DISTINCT unit FROM answers WHERE cost > 0")
        }


def has_ledger(folder: Path) -> bool:
    return (folder / LEDGER).is_file() and (folder / LEDGER).stat().st_size > 0
