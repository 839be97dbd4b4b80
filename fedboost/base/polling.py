"""How often to ask a SuperLink for news. It cannot push, and each poll costs it milliseconds."""

import time
from collections import deque

QUICKEST_SECONDS = 0.01


class Polling:
    """Polls a few times within the usual wait, and ever more rarely as a wait grows long."""

    def __init__(self, slowest: float) -> None:
        self._slowest = slowest
        self._waits: deque[float] = deque(maxlen=4)
        self.start()

    def start(self) -> None:
        self._since = time.monotonic()

    def stop(self) -> None:
        """What was awaited has come."""
        self._waits.append(self.waited)

    @property
    def waited(self) -> float:
        return time.monotonic() - self._since

    @property
    def pause(self) -> float:
        usual = min(self._waits, default=0)
        return min(max(usual / 4, self.waited / 10, QUICKEST_SECONDS), self._slowest)
