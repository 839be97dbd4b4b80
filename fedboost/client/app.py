"""The ClientApp of a real site.

Paths and code come only from the node's own config. The server's experiment says only what the
columns are for.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flwr.app import Context

from fedboost.client.handlers import client_app
from fedboost.config import Columns, Reading, Settings, checked
from fedboost.data.client_data import ClientData, as_client
from fedboost.errors import FedBoostError
from fedboost.files import check_number, reading
from fedboost.plugins import import_named

FORMAT = 1  # of a node's config


def load_site(context: Context) -> ClientData:
    from fedboost.data.holdout import hold_out
    from fedboost.data.sources import open_site

    config = context.node_config
    with reading("the node's config", "config"):
        check_number(config.get("format", FORMAT), FORMAT)
    if "name" not in config or ("data" in config) == ("loader" in config):
        raise FedBoostError("the node's config must give its name, and either data or loader")
    name = str(config["name"])
    given = json.loads(str(context.run_config.get("settings") or "{}"))
    shared, own = checked(Columns, _those_of(Columns, given)), _those_of(Reading, config)
    own["map"] = shared.map + checked(Reading, own).map
    settings = checked(Columns, shared.part(Columns) | own)
    if "data" in config:
        return open_site(name, Path(str(config["data"])), settings)[0]
    client = as_client(name, import_named(str(config["loader"]))())
    return hold_out(client, settings.test_fraction, settings.seed)


def _those_of(kind: type[Settings], values: Mapping[str, Any]) -> dict[str, Any]:
    named = {key.replace("-", "_"): value for key, value in values.items()}
    return {key: named[key] for key in kind.model_fields if key in named}


app = client_app(load_site)
