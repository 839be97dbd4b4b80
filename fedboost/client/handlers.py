"""The ClientApp's handlers. Those of a round import NumPy alone; the rest import what they need."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from fedboost import protocol
from fedboost.client.disk import DiskStore
from fedboost.client.store import Lacking, Store
from fedboost.core import losses
from fedboost.core.paper import FLOOR
from fedboost.core.pruning import losses_by_count
from fedboost.data.client_data import ClientData
from fedboost.errors import FedBoostError
from fedboost.mods import refuse_privacy_tools
from fedboost.offline import stay_offline
from fedboost.plugins import import_named
from fedboost.protocol import Fields, Plan, reply_fields

if TYPE_CHECKING:
    from fedboost.client.recipes import Chooser
    from fedboost.client.site import Site

Loader = Callable[[Context], ClientData]
Handler = Callable[[Context, Fields], Fields]


def client_app(
    load: Loader, *, app: ClientApp | None = None, models: "Chooser | None" = None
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
    return Handlers(load, models).attach(app or ClientApp(), modded=app is not None)


class Handlers:
    def __init__(self, load: Loader, models: "Chooser | None", store: Store | None = None) -> None:
        stay_offline()
        self._load = load
        self._models = models
        self.store: Store = store or DiskStore(self.open_site)

    def attach(self, app: ClientApp, modded: bool = False) -> ClientApp:
        for kind, handler in {
            protocol.NAME: self._name,
            protocol.DESCRIBE: self._describe,
            protocol.HOLDS: self._holds,
            protocol.CONTRIBUTE: self._contribute,
            protocol.JUDGE: self._judge,
            protocol.GRADIENT: self._gradient,
            protocol.DELIVER: self._deliver,
            protocol.EXACT: self._exact,
            protocol.MEASURE: self._measure,
            protocol.SURVEY: self._survey,
            protocol.TEST: self._test,
        }.items():
            category, action = kind.split(".")
            getattr(app, category)(action)(_answering(handler, modded))
        return app

    def open_site(self, context: Context, plan: Plan) -> "Site":
        from fedboost.client.site import Site

        if "plugin" in context.node_config:
            import_named(str(context.node_config["plugin"]))
        return Site(self._data(context), plan, self.models_for(context))

    def models_for(self, context: Context) -> "Chooser | None":
        named = context.node_config.get("models")
        return import_named(str(named)) if named else self._models

    def _data(self, context: Context) -> ClientData:
        client = self._load(context)
        if not isinstance(client, ClientData):
            raise FedBoostError(f"the loader must return ClientData, not {type(client).__name__}")
        return client

    def _name(self, context: Context, fields: Fields) -> Fields:
        return {"name": str(self._data(context).name), "version": protocol.versions()}

    def _describe(self, context: Context, fields: Fields) -> Fields:
        from fedboost.data.describe import describe

        client = self._data(context)
        description = describe(client, fields.get("task"), fields["seed"], fields["vocabulary"])
        return {
            "name": description.name,
            "version": protocol.versions(),
            "description": protocol.squeezed(description),
            "offers": int("model" in context.node_config),
        }

    def _holds(self, context: Context, fields: Fields) -> Fields:
        """Whether the training rows had this digest, perhaps before more were added at one end."""
        from fedboost.data.part import Part
        from fedboost.data.values import fingerprint

        hashes = Part.training(self._data(context)).hashes
        ends = [
            np.cumsum(rows)[protocol.FEWEST_ROWS_TO_FIT - 1 :] for rows in (hashes, hashes[::-1])
        ]
        sums = ends[0][-1:] if fields["alone"] else np.concatenate(ends)
        return {"holds": int(int(fields["digest"], 16) in map(fingerprint, sums.tolist()))}

    def _contribute(self, context: Context, fields: Fields) -> Fields:
        from fedboost.client.contribute import contribute

        site = self.open_site(context, protocol.read_plan(fields["plan"]))
        own = Path(str(context.node_config["model"])) if "model" in context.node_config else None
        return contribute(site, fields["fit"], fields["first"], own, fields.get("limit", np.inf))

    def _judge(self, context: Context, fields: Fields) -> Fields:
        examples, scores = self.store.open(context, fields).scored()
        weights, chances = np.frombuffer(fields["weights"]), np.frombuffer(fields["chances"])
        return reply_fields(*losses.judge(examples, scores, weights, chances), examples.sizes)

    def _gradient(self, context: Context, fields: Fields) -> Fields:
        examples, scores = self.store.open(context, fields).scored()
        weights = np.frombuffer(fields["weights"])
        return reply_fields(*losses.gradient(examples, scores, weights, FLOOR), examples.sizes)

    def _deliver(self, context: Context, fields: Fields) -> Fields:
        self.store.keep(context, fields)
        return {"kept": 1}

    def _exact(self, context: Context, fields: Fields) -> Fields:
        examples, scores = self.store.open(context, fields).scored()
        weights = np.frombuffer(fields["weights"])
        return reply_fields(*losses.gradient(examples, scores, weights), examples.sizes)

    def _measure(self, context: Context, fields: Fields) -> Fields:
        examples, scores = self.store.open(context, fields).scored()
        mixtures = np.frombuffer(fields["weights"]).reshape(-1, len(scores))
        values = examples.losses(mixtures @ scores)
        return reply_fields(values.T, values[-1], examples.sizes)

    def _survey(self, context: Context, fields: Fields) -> Fields:
        examples, scores = self.store.open(context, fields).scored()
        pruned = losses_by_count(examples, scores, np.frombuffer(fields["weights"]))
        values = np.vstack([[examples.losses(row) for row in scores], pruned])
        return reply_fields(values.T, pruned[-1], examples.sizes)

    def _test(self, context: Context, fields: Fields) -> Fields:
        from fedboost.client.testing import report_on_test_rows

        shelf, weights = self.store.open(context, fields), np.frombuffer(fields["weights"])
        report = report_on_test_rows(shelf, weights, fields["kept"], fields["best"])
        return {"report": protocol.squeezed(report)}


def _answering(handler: Handler, modded: bool) -> Callable[[Message, Context], Message]:
    """Wrap a handler so that the server gets one plain sentence, not a traceback, if it fails."""

    def answer(message: Message, context: Context) -> Message:
        try:
            if modded:
                refuse_privacy_tools()
            fields = protocol.fields_of(message)
            reply = handler(context, fields)
            if "limit" in fields and (size := protocol.framed_size(reply)) > fields["limit"]:
                raise FedBoostError(f"its reply needs a budget of {size:,} bytes")
        except Lacking as lacking:
            reply = lacking.reply
        except Exception as error:
            kind = "" if isinstance(error, FedBoostError) else f"{type(error).__name__}: "
            failure = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, f"{kind}{error}"[:600])
            return Message(failure, reply_to=message)
        return protocol.reply_to(message, reply)

    return answer
