"""How often to ask a SuperLink for news. It cannot push, and each poll costs it milliseconds."""

import time
from collections import deque

QUICKEST_SECONDS = 0.01


class Polling:
    """A pace of polling: a few times within the usual wait, and ever more rarely in a long one."""

    def __init__(self, slowest: float) -> None:
        self._slowest = slowest
        self._waits: deque[float] = deque(maxlen=4)
        self.start()

    def start(self) -> None:
        """Note that a wait begins."""
        self._since = time.monotonic()

    def stop(self) -> None:
        """Note that what was awaited has come."""
        self._waits.append(self.waited)

    @property
    def waited(self) -> float:
        """The seconds since the wait began."""
        return time.monotonic() - self._since

    @property
    def pause(self) -> float:
        """The seconds to sleep before the next poll."""
        usual = min(self._waits, default=0)
        return min(max(usual / 4, self.waited / 10, QUICKEST_SECONDS), self._slowest)
