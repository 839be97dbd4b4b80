"""The ClientApp of a real site, and how a site finds its rows.

Paths, code and the way that its file is read come only from the node's own config. The server's
experiment chooses among the uses that the config allows.
"""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

from flwr.app import Context

from fedboost.base.config import Columns, Settings, checked
from fedboost.base.files import check_number, reading
from fedboost.base.refusals import Reason, Refusal
from fedboost.client.config import FORMAT, NodeConfig
from fedboost.client.disk import DiskStore
from fedboost.client.handlers import serving
from fedboost.data.client_data import ClientData
from fedboost.protocol.messages import Parcel
from fedboost.protocol.site.view import Site

Kind = TypeVar("Kind", bound=Settings)


def load_site(context: Context) -> ClientData:
    """Return the rows that the node's config names, with the columns that the run asks for."""
    from fedboost.client.loading import site_rows  # a site with stored scores needs no pandas

    given = json.loads(str(context.run_config.get("settings") or "{}"))
    return site_rows(_config_of(context), _settings_among(Columns, given))


def _config_of(context: Context) -> NodeConfig:
    with reading("the node's config", "config"):
        check_number(context.node_config.get("format", FORMAT), FORMAT)
    return _settings_among(NodeConfig, context.node_config)


def _settings_among(kind: type[Kind], values: Mapping[str, Any]) -> Kind:
    """Return checked settings of one kind, ignoring the keys that belong to others."""
    named = {key.replace("-", "_"): value for key, value in values.items()}
    return checked(kind, {key: named[key] for key in kind.model_fields if key in named})


_STOCK_STORE = DiskStore(load_site, guarded=True)


def _open_on_stock_node(context: Context, parcel: Parcel) -> Site:
    """Open the site, unless its config demands sums, which only `fedboost site` can keep to."""
    if _config_of(context).demands_sums:
        raise Refusal(Reason.STOCK_NODE)
    return _STOCK_STORE.open(context, parcel)


app = serving(_open_on_stock_node, discreet=True)
