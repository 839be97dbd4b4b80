"""The ClientApp: one handler, which decodes any query and has it answered."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from fedboost.base.errors import FedBoostError, PredictorError
from fedboost.base.log import log
from fedboost.base.refusals import Reason, Refusal
from fedboost.client.disk import DiskStore
from fedboost.data.client_data import ClientData
from fedboost.protocol.flower_internals import (
    CLIENT_FAILED,
    Messages,
    keep_flower_offline,
    refuse_privacy_tools,
)
from fedboost.protocol.messages import (
    Fields,
    Lacking,
    Malformed,
    Parcel,
    decode,
    encode,
    framed_size,
)
from fedboost.protocol.queries import all_queries
from fedboost.protocol.query import Query
from fedboost.protocol.site.view import Site

if TYPE_CHECKING:
    from fedboost.client.guard import Guard
    from fedboost.protocol.site.recipes import Chooser

OpenSite = Callable[[Context, Parcel], Site]
GuardOf = Callable[[], "Guard | None"]  # of the site that is being asked


def client_app(
    load: Callable[[Context], ClientData],
    *,
    app: ClientApp | None = None,
    models: "Chooser | None" = None,
) -> ClientApp:
    """Make a Flower ClientApp that serves `FedBoost` and `AFLBoost`.

    Parameters
    ----------
    load : callable
        Takes the node's `Context` and returns its `ClientData`.
    app : ClientApp, optional
        An app of your own to add the handlers to. Their names all begin with `fedboost_`.
    models : callable, optional
        Takes the task's name and returns the unfitted estimators, by name, that this client fits
        if it is asked to contribute.

    The node's own config may give `store`, a folder for its scores and its own ensemble; `model`,
    a file or folder of models that it already has; `models` as `module:function`; and `plugin`.
    """
    return serving(DiskStore(load, models).open, app=app)


def serving(
    open_site: OpenSite,
    messages: Messages | None = None,
    app: ClientApp | None = None,
    guard_of: GuardOf | None = None,
    discreet: bool = False,
) -> ClientApp:
    """Return a ClientApp with a handler for every query.

    A site that has a guard, or is `discreet`, tells the server no error's text.
    """
    keep_flower_offline()
    discreet |= guard_of is not None
    handler = _Handler(open_site, guard_of, messages or Messages(), app is not None, discreet)
    app = app or ClientApp()
    for query in all_queries():
        category, action = query.kind.split(".")
        getattr(app, category)(action)(partial(handler.answer, query))
    return app


@dataclass(frozen=True)
class _Handler:
    open_site: OpenSite
    guard_of: GuardOf | None
    messages: Messages
    may_have_mods: bool
    discreet: bool

    def answer(self, query: type[Query[Any]], message: Message, context: Context) -> Message:
        """Return the reply. If that fails, the server gets one plain sentence, not a traceback."""
        guard = self.guard_of() if self.guard_of else None
        try:
            reply = self._reply(query, self.messages.fields(message), context, guard)
        except Lacking as lacking:
            reply = encode(lacking.receipt)
        except Exception as error:
            kind = "" if isinstance(error, FedBoostError) else f"{type(error).__name__}: "
            text = f"{kind}{error}"[:600]
            if self.discreet:
                name = guard.policy.name if guard else context.node_config.get("name")
                log.error("Site %r: %s", name, text)
                text = _reason(error).value
            return Message(Error(CLIENT_FAILED, text), reply_to=message)
        return self.messages.reply(message, reply)

    def _reply(
        self, query: type[Query[Any]], fields: Fields, context: Context, guard: "Guard | None"
    ) -> Fields:
        if self.may_have_mods:
            refuse_privacy_tools()
        parcel = decode(Parcel, fields)
        if parcel.session is not None and not guard:
            raise Refusal(Reason.NOT_A_SITE)
        asked = decode(query, fields)
        site = self.open_site(context, parcel)
        answer = guard.answer(asked, site, parcel, context) if guard else asked.answer(site)
        return encoded_within(parcel.limit, answer, self.discreet)


def encoded_within(limit: int | None, answer: Any, discreet: bool = False) -> Fields:
    """Return a reply's fields, or raise if a budget in bytes cannot hold them."""
    reply = encode(answer)
    if limit and (size := framed_size(reply)) > limit:
        needed = f"its reply needs a budget of {size:,} bytes"
        raise Refusal(Reason.BUDGET, needed) if discreet else FedBoostError(needed)
    return reply


def _reason(error: Exception) -> Reason:
    """Return an error's kind, which may leave the site. Its text may quote a cell."""
    if isinstance(error, Refusal):
        return error.reason
    kinds = {
        Malformed: Reason.QUESTION,
        PredictorError: Reason.PREDICTOR,
        MemoryError: Reason.MEMORY,
        OSError: Reason.DISK,
        sqlite3.Error: Reason.DISK,
    }
    for kind, reason in kinds.items():
        if isinstance(error, kind):
            return reason
    return Reason.FAILED
