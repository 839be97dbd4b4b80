"""A round's messages as plain letters, which become Flower's `Message`s only if someone looks.

Making and reading a `Message` takes longer than a small client's arithmetic. So between our own
strategy and our own simulators the fields travel bare. They are the same fields, of the same bytes.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from flwr.app import Error, Message

from fedboost.protocol.flower_internals import Fields

Body = Fields | Error  # of a reply


class Letter(NamedTuple):
    """A message from the server."""

    kind: str
    node: int
    fields: Fields


class _Post(Sequence[Message]):
    def __init__(self, count: int, wrap: Callable[[], list[Message]]) -> None:
        self._count = count
        self._wrap = wrap
        self._messages: list[Message] | None = None

    @property
    def is_opened(self) -> bool:
        """Whether anyone has had the messages, and so may have changed them."""
        return self._messages is not None

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, place: Any) -> Any:
        if self._messages is None:
            self._messages = self._wrap()
        return self._messages[place]


class Requests(_Post):
    def __init__(self, letters: list[Letter], wrap: Callable[[Letter], Message]) -> None:
        super().__init__(len(letters), lambda: list(map(wrap, letters)))
        self.letters = letters


class Responses(_Post):
    """The reply to each of some requests, in their order."""

    def __init__(
        self,
        requests: Sequence[Message],
        bodies: list[Body],
        wrap: Callable[[Message, Body], Message],
    ) -> None:
        super().__init__(len(bodies), lambda: list(map(wrap, requests, bodies)))
        self._requests = requests
        self.bodies = bodies

    def are_untouched_replies_to(self, requests: Requests) -> bool:
        return self._requests is requests and not (self.is_opened or requests.is_opened)
