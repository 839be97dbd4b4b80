"""The ClientApp of a real site.

Paths and code come only from the node's own config. The server's experiment says only what the
columns are for.
"""

import json
from pathlib import Path

from flwr.app import Context

from fedboost.client.handlers import client_app
from fedboost.config import Columns, Reading, checked
from fedboost.data.client_data import ClientData, as_client
from fedboost.errors import FedBoostError


def load_site(context: Context) -> ClientData:
    from fedboost.data.holdout import hold_out
    from fedboost.data.sources import import_named, open_site

    config = context.node_config
    if "name" not in config or ("data" in config) == ("loader" in config):
        raise FedBoostError("the node's config must give its name, and either data or loader")
    name = str(config["name"])
    given = {key.replace("-", "_"): value for key, value in json.loads(_settings(context)).items()}
    own = {key.replace("-", "_"): value for key, value in config.items()}
    chosen = {key: given[key] for key in Columns.model_fields if key in given}
    chosen |= {key: own[key] for key in Reading.model_fields if key in own}
    settings = checked(Columns, chosen)
    if "data" in config:
        return open_site(name, Path(str(config["data"])), settings)[0]
    client = as_client(name, import_named(str(config["loader"]))())
    return hold_out(client, settings.test_fraction, settings.seed)


def _settings(context: Context) -> str:
    return str(context.run_config.get("settings") or "{}")


app = client_app(load_site)
