"""Playing simulated clients: the real ClientApp, with the simulators' store behind it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from threadpoolctl import threadpool_limits

from fedboost.client.handlers import Handlers
from fedboost.client.site import Site
from fedboost.data.client_data import ClientData
from fedboost.protocol import Plan
from fedboost.sims.population import Cast
from fedboost.sims.store import Group, SimulatedStore

OBJECTS_A_COLLECTION = 10_000


def one_thread() -> Any:
    """Limit numerical libraries to a thread each: for good, or as a context manager.

    Clients' arrays are small, so more threads only fight each other, and change the last bits.
    """
    import_module("sklearn")  # a limit holds only for the libraries that are loaded by then
    return threadpool_limits(1)


@contextmanager
def rare_collections() -> Iterator[None]:
    """Let a round's messages come and go without waking the garbage collector.

    They hold no cycles. But they live long enough to set off passes over every object of the
    process, which took a seventh of a light round's time.
    """
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], OBJECTS_A_COLLECTION), *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)


class Worker:
    def __init__(self, cast: Cast, memory: float) -> None:
        cast.install()
        self._cast = cast
        self.store = SimulatedStore(self._open_site, memory)
        self._app = Handlers(self._load, cast.models, self.store).attach(ClientApp())
        # The handlers keep nothing in a context, so one serves every client in turn.
        self._context = Context(0, 0, {}, RecordDict(), {})

    def handle(self, group: Group) -> list[Message]:
        self.store.turn_to(group)
        context, replies = self._context, []
        for name, message in zip(group.names, group.messages, strict=True):
            context.node_id, context.node_config["name"] = message.metadata.dst_node_id, name
            replies.append(self._app(message, context))
        return replies

    def _load(self, context: Context) -> ClientData:
        return self._cast.clients[str(context.node_config["name"])]

    def _open_site(self, name: str, plan: Plan) -> Site:
        return Site(self._cast.clients[name], plan, self._cast.models)
