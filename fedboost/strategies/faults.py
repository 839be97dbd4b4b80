"""The record of replies that were left out."""

import logging

from fedboost.errors import printable
from fedboost.summary import Fault, FaultKind

MOST_LISTED = 1_000
MOST_LOGGED = 20
log = logging.getLogger("fedboost")


def _as_text(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


log.addFilter(_as_text)


class Faults:
    """One entry for each client and kind of fault, so that memory does not grow with the rounds."""

    def __init__(self) -> None:
        self.entries: dict[tuple[str, FaultKind], Fault] = {}

    def add(self, client: str, kind: FaultKind, stage: str, detail: str = "") -> None:
        if (client, kind) not in self.entries and len(self.entries) >= MOST_LISTED:
            client, detail = "(other clients)", ""
        if (client, kind) not in self.entries:
            self.entries[client, kind] = Fault(client=client, kind=kind, first=stage, detail=detail)
            if len(self.entries) <= MOST_LOGGED or kind == "left":
                log.warning("Client %r, %s: %s%s", client, stage, kind, detail and f" ({detail})")
        self.entries[client, kind].count += 1
