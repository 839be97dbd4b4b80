"""The ClientApp: one handler, which decodes any query and has it answered."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from fedboost.client.disk import DiskStore
from fedboost.data.client_data import ClientData
from fedboost.errors import FedBoostError, Refusal
from fedboost.flower_internals import (
    CLIENT_FAILED,
    Messages,
    keep_flower_offline,
    refuse_privacy_tools,
)
from fedboost.log import log
from fedboost.methods import METHODS
from fedboost.methods.cached import JudgeHeld
from fedboost.methods.private import SumGradients
from fedboost.protocol import Lacking, Parcel, Query, decode, encode, framed_size
from fedboost.queries.census import (
    Consent,
    CountColumns,
    CountNames,
    CountRows,
    CountTargets,
    Outline,
    ShowCard,
)
from fedboost.queries.evaluation import FetchHomeModels, Measure, ScoreTestRows, Survey
from fedboost.queries.joint import FitJointly
from fedboost.queries.secret import CountTestRows, ShowVerdict, SumSteps, SumTestRows, TuneAtHome
from fedboost.queries.setup import Contribute, Deliver, Describe, Holds, Name, Piece
from fedboost.site.view import Site

if TYPE_CHECKING:
    from fedboost.client.guard import Guard
    from fedboost.site.recipes import Chooser

OpenSite = Callable[[Context, Parcel], Site]
GuardOf = Callable[[], "Guard | None"]  # of the site that is being asked
FAILED = "it failed, and its own log says why"

# Every query that a client answers, beside that of each method.
QUERIES: list[type[Query[Any]]] = [
    *(Name, Describe, Holds, Contribute, Deliver, Piece, FitJointly, JudgeHeld),
    *(Survey, ScoreTestRows, Measure, FetchHomeModels),
    *(ShowCard, Consent, Outline, CountColumns, CountTargets, CountNames, CountRows),
    *(SumSteps, SumGradients, SumTestRows, CountTestRows, TuneAtHome, ShowVerdict),
]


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
) -> ClientApp:
    keep_flower_offline()
    answer = partial(_answer, open_site, guard_of, messages or Messages(), app is not None)
    app = app or ClientApp()
    for query in {*QUERIES, *(method.query for method in METHODS.values())}:
        category, action = query.kind.split(".")
        getattr(app, category)(action)(partial(answer, query))
    return app


def _answer(
    open_site: OpenSite,
    guard_of: GuardOf | None,
    messages: Messages,
    may_have_mods: bool,
    query: type[Query[Any]],
    message: Message,
    context: Context,
) -> Message:
    """If it fails, the server gets one plain sentence, not a traceback.

    In a secure run it gets not even that, since an error can quote a cell.
    """
    guard = guard_of() if guard_of else None
    discreet = bool(guard and guard.policy.secure)
    try:
        if may_have_mods:
            refuse_privacy_tools()
        fields = messages.fields(message)
        parcel = decode(Parcel, fields)
        discreet |= parcel.session is not None
        if parcel.session is not None and not guard:
            raise Refusal("a secure run needs `fedboost site`, which runs no code from the server")
        asked, site = decode(query, fields), open_site(context, parcel)
        reply = encode(guard.answer(asked, site, parcel, context) if guard else asked.answer(site))
        if parcel.limit and (size := framed_size(reply)) > parcel.limit:
            raise FedBoostError(f"its reply needs a budget of {size:,} bytes")
    except Lacking as lacking:
        reply = encode(lacking.receipt)
    except Exception as error:
        kind = "" if isinstance(error, FedBoostError) else f"{type(error).__name__}: "
        reason = f"{kind}{error}"[:600]
        if discreet and not isinstance(error, Refusal):
            log.error("Site %r: %s", guard.policy.name if guard else "", reason)
            reason = FAILED
        return Message(Error(CLIENT_FAILED, reason), reply_to=message)
    return messages.reply(message, reply)
