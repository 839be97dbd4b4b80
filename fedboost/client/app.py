"""The ClientApp of a real site.

Paths and code come only from the node's own config. The server's experiment says only what the
columns are for.
"""

import json
from collections.abc import Mapping
from typing import Any

from flwr.app import Context

from fedboost.client.handlers import client_app
from fedboost.config import Columns, Settings, checked
from fedboost.data.client_data import ClientData, as_client
from fedboost.errors import FedBoostError, Refusal
from fedboost.files import check_number, reading
from fedboost.log import log
from fedboost.plugins import import_named


def load_site(context: Context) -> ClientData:
    from fedboost.client.config import FORMAT, NodeConfig
    from fedboost.data.holdout import hold_out
    from fedboost.data.sources import open_site

    with reading("the node's config", "config"):
        check_number(context.node_config.get("format", FORMAT), FORMAT)
    config = checked(NodeConfig, _those_of(NodeConfig, context.node_config))
    given = json.loads(str(context.run_config.get("settings") or "{}"))
    name, asked = str(config.name), checked(Columns, _those_of(Columns, given))
    if config.data is None:
        client = as_client(name, import_named(str(config.loader))())
        return hold_out(client, asked.test_fraction, asked.seed)
    only = config.readable(settings := config.reading_for(asked))
    try:
        client, notes = open_site(name, config.data, settings, only)
    except FedBoostError as error:
        if not config.limits_columns:
            raise
        log.error("%s", error)  # it may name any column, or quote any cell
        raise FedBoostError("the site cannot read its rows as asked; its log says why") from None
    for note in notes:
        log.info("%s", note)
    return client


def _load_on_stock_node(context: Context) -> ClientData:
    if any(context.node_config.get(key) for key in ("secure", "max-epsilon", "max_epsilon")):
        raise Refusal("a stock node cannot keep to `secure` or `max-epsilon`; run `fedboost site`")
    return load_site(context)


def _those_of(kind: type[Settings], values: Mapping[str, Any]) -> dict[str, Any]:
    named = {key.replace("-", "_"): value for key, value in values.items()}
    return {key: named[key] for key in kind.model_fields if key in named}


app = client_app(_load_on_stock_node)
