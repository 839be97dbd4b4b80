"""`fedboost site`: a long-lived Flower node that serves the installed ClientApp, and no other.

Of a run it takes the messages and the settings. It never fetches the run's app, and opens no port.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import NoReturn

import httpx
from flwr.app import Context, Error, Message, RecordDict

from fedboost.base.log import log
from fedboost.base.plugins import import_named
from fedboost.base.polling import Polling
from fedboost.base.refusals import Reason
from fedboost.base.run_files import TUNING
from fedboost.client.app import load_site
from fedboost.client.config import NodeConfig
from fedboost.client.connection import explain, fleet_for
from fedboost.client.guard import Guard
from fedboost.client.handlers import serving
from fedboost.client.policy import policy_of, refuse_unready
from fedboost.client.record import SiteRecord
from fedboost.client.resident import RUNS, ResidentStore
from fedboost.models.joint.model import load_scoring
from fedboost.protocol.flower_internals import CLIENT_FAILED
from fedboost.protocol.flower_internals.wire import HEARTBEAT_SECONDS, Announced, is_passing
from fedboost.protocol.privacy.ledger import PrivacyLedger

IDLE_POLL_SECONDS = 2.0
FIRST_RETRY_SECONDS = 0.25
LAST_RETRY_SECONDS = 4.0
UPLOAD_SECONDS = 600  # for the server to upload a message that it has announced
FIRST_STEP_SECONDS = 0.5  # under epsilon, a reply leaves after this, or twice it, and so on


class Node:
    """A site that polls its server for messages, and answers each under its guard."""

    def __init__(self, config: NodeConfig) -> None:
        self._config = config
        self._fleet = fleet_for(config)
        self._record = SiteRecord(config.record)
        if config.plugin:  # it may add a method, whose query the app must know
            import_named(config.plugin)
        refuse_unready(config)
        guard = Guard(policy_of(config))
        if config.max_epsilon:
            PrivacyLedger(config.record, may_create=False)  # refuse to start if it is missing
            load_scoring()  # or the first reply's delay would show whether a row was scored
        self._store = ResidentStore(load_site, guard.policy.pool)
        self._app = serving(self._store.open, guard_of=lambda: guard)
        self._node_config = config.as_node_config() | {"store": str(config.store)}
        self._context = lru_cache(maxsize=RUNS)(self._new_context)

    def serve(self) -> NoReturn:
        """Answer the server until the process is stopped, and then take leave of it."""
        with self._record.claimed():
            if (self._config.store / TUNING).exists():
                self._store.start_tuning(self._node_config)
            try:
                self._keep_joining()
            finally:
                self._store.stop_tuning()
                with suppress(httpx.HTTPError):
                    self._fleet.leave()

    def _keep_joining(self) -> NoReturn:
        """Join again after any failure, which tells the server to ask again.

        The pause between tries grows until the site has stayed joined for a while.
        """
        pause = FIRST_RETRY_SECONDS
        last_trouble = ""  # so that a lasting one is logged once
        while True:
            joined = None
            try:
                self._fleet.join()
                log.info("Joined %s as %s.", self._config.server, self._config.name)
                joined = time.monotonic()
                last_trouble = ""
                with self._beating() as dropped:
                    self._work(dropped)
            except (httpx.HTTPError, ValueError) as error:
                trouble = explain(error, self._fleet)
                if trouble != last_trouble:
                    log.warning("Trying again: %s.", trouble)
                last_trouble = trouble
            if joined is not None and time.monotonic() - joined > LAST_RETRY_SECONDS:
                pause = FIRST_RETRY_SECONDS
            time.sleep(pause)
            pause = min(2 * pause, LAST_RETRY_SECONDS)

    def _work(self, dropped: threading.Event) -> None:
        """Answer each message that comes, until the server drops the site."""
        pace = Polling(IDLE_POLL_SECONDS)
        while not dropped.wait(pace.pause):
            if announced := self._fleet.receive():
                pace.stop()
                try:
                    self._answer(announced)
                except httpx.HTTPStatusError as error:
                    if error.response.status_code != httpx.codes.FORBIDDEN:  # the run has ended
                        raise
                pace.start()

    def _answer(self, announced: Announced) -> None:
        context = self._context(announced.metadata.run_id)
        request = _await_upload(announced)
        if request is None or request.has_error():  # the server has given it up
            return
        started = time.monotonic()
        try:
            reply = self._app(request, context)
        except ValueError:  # no handler has its type
            log.warning("Site %r: %s", self._config.name, Reason.FOREIGN_APP)
            reply = Message(Error(CLIENT_FAILED, Reason.FOREIGN_APP.value), reply_to=request)
        if self._config.max_epsilon:
            reply = held_back(reply, request, started)
        self._record.note(reply)
        self._fleet.send(reply, may_inline=announced.inline)

    def _new_context(self, run: int) -> Context:
        log.info("Run %d has begun.", run)
        return Context(run, 0, self._node_config, RecordDict(), self._fleet.run_config(run))

    @contextmanager
    def _beating(self) -> Iterator[threading.Event]:
        """Send heartbeats from another thread, and yield an event that is set when they end.

        They end if the server refuses one. One that is lost on the way is soon sent again.
        """
        over = threading.Event()

        def beat() -> None:
            pause = 0.8 * HEARTBEAT_SECONDS
            with suppress(httpx.HTTPError, OSError):
                self._record.mark_alive()
                while not over.wait(pause):
                    try:
                        if not self._fleet.beat():
                            break
                    except httpx.HTTPError as error:
                        if not is_passing(error):
                            raise
                        pause = 0.1 * HEARTBEAT_SECONDS
                    else:
                        self._record.mark_alive()
                        pause = 0.8 * HEARTBEAT_SECONDS
            over.set()

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield over
        finally:
            over.set()


def _await_upload(announced: Announced) -> Message | None:
    """Return a message once the server has uploaded it, or None if that takes too long."""
    pace = Polling(IDLE_POLL_SECONDS)
    request = announced.fetch()
    while request is None and pace.waited < UPLOAD_SECONDS:
        time.sleep(pace.pause)
        request = announced.fetch()
    return request


def held_back(reply: Message, request: Message, started: float) -> Message:
    """Return a reply at the next step of time, so that its moment hides how long it took."""
    step = FIRST_STEP_SECONDS
    while step < time.monotonic() - started:
        step *= 2
    time.sleep(max(started + step - time.monotonic(), 0))
    # A message says when it was made, so it is made again.
    if reply.has_error():
        return Message(reply.error, reply_to=request)
    return Message(reply.content, reply_to=request)
