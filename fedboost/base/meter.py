"""A line now and then on how far some long scoring has come."""

import logging
import time

from fedboost.base.log import log

SECONDS_BETWEEN_LINES = 10.0
_PAUSE = 5.0  # seconds without scoring, after which the wait for a line begins again


class Meter:
    """Counts one piece of work. Pieces that follow each other closely share one clock."""

    _due = 0.0
    _busy_at = -_PAUSE

    def __init__(self, doing: str, total: int, unit: str) -> None:
        self._doing = doing
        self._total = total
        self._unit = unit
        self._done = 0
        self._began = time.monotonic()
        if self._began - Meter._busy_at > _PAUSE:
            Meter._due = self._began + SECONDS_BETWEEN_LINES

    def advance(self, count: int) -> None:
        self._done += count
        now = Meter._busy_at = time.monotonic()
        if now < Meter._due:
            return
        Meter._due = now + SECONDS_BETWEEN_LINES
        rate = self._done / max(now - self._began, 1e-9)
        progress = f"{self._done:,} of {self._total:,} {self._unit}, at {rate:,.0f} a second"
        log.log(shown_level(), "%s: %s.", self._doing, progress)


def shown_level() -> int:
    """Return the level for a line of progress. If logging is not set up, only warnings show."""
    return logging.INFO if log.hasHandlers() else logging.WARNING
