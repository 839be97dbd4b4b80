"""Which node each client is on. On a real network, a site may come back as another node."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from fedboost.protocol.queries.setup import Greeting
from fedboost.runs.plan import versions

GREETINGS = 3

Online = Callable[[], Iterable[tuple[int, str]]]  # each node, and the name of its key if it has one
Greet = Callable[[list[int]], dict[int, Greeting]]


class Directory:
    def __init__(self, online: Online, greet: Greet, blame: Callable[..., None]) -> None:
        self._online = online
        self._greet = greet
        self._blame = blame
        self.nodes: dict[str, int] = {}
        self.silent: set[str] = set()  # they missed their last reply, so may be on another node
        self._greetings: Counter[int] = Counter()  # how often a new node was asked its name
        self._claims: dict[int, str] = {}  # the names that new nodes gave

    def name_of(self, node: int) -> str | None:
        return next((name for name, known in self.nodes.items() if known == node), None)

    def offline(self, names: Collection[str], wait: float) -> set[str]:
        """Return those of these clients that are offline. If all are, wait for one.

        A site that restarts without a key comes back as a new node. It takes over its name only
        from a node that has fallen silent, so a second site of that name displaces nobody. A node
        whose key is registered under one name can take no other.
        """
        deadline = time.monotonic() + wait
        while True:
            online = dict(self._online())
            self._meet(set(online).difference(self.nodes.values(), self._claims))
            for node, name in list(self._claims.items()):
                if name in self.silent and online.get(node) in ("", name):
                    self._greetings[self.nodes.get(name, 0)] = GREETINGS  # it may linger
                    self.nodes[self._claims.pop(node)] = node
            absent = {name for name in names if self.nodes.get(name) not in online}
            if len(absent) < len(names) or time.monotonic() >= deadline:
                return absent
            time.sleep(0.5)

    def _meet(self, strangers: set[int]) -> None:
        nodes = [node for node in strangers if self._greetings[node] < GREETINGS]
        self._greetings.update(nodes)
        for node, greeting in self._greet(nodes).items():
            if greeting.version == versions():
                self._claims[node] = greeting.name
            else:
                self._greetings[node] = GREETINGS
                self._blame(greeting.name, "failed", f"it has come back with {greeting.version}")


def stranger(node: int) -> str:
    """Return what a node is called until it has given its name."""
    return f"node {node}"
