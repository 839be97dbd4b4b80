"""Engine `sites`: a deployment on loopback, with TLS, keys and a `fedboost site` a client."""

import json
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle
import tomli_w

from fedboost.base.errors import FedBoostError
from fedboost.base.files import read_toml
from fedboost.base.log import log
from fedboost.base.run_files import MODEL, POOL, TUNING, VERDICT
from fedboost.client.config import FORMAT, NODE
from fedboost.client.drafting import protection_keys
from fedboost.data.client_data import TEST_SET, ClientData
from fedboost.data.declared import FORMAT as SCHEMA_FORMAT
from fedboost.models.model_file import read_model
from fedboost.models.packed import Packed
from fedboost.models.pool import Pool
from fedboost.protocol import keys
from fedboost.protocol.privacy.ledger import PrivacyLedger
from fedboost.runs.result import Run, with_own_models
from fedboost.runs.summary import SiteResult
from fedboost.server.link import Link, app_bundle, superlink_command
from fedboost.sims.launch import SERVER_APP, Launch
from fedboost.sims.population import SimulatedClients
from fedboost.sims.supervisor import ENDED
from fedboost.strategies.boost import FedBoost, given_pool

MOST_SITES = 50  # each is a process of about 200 MB
MOST_ERRORS = 10
_SITE_ERROR = re.compile(r"(?<=:\d\d )Site ['\"].*")
_PLUGIN = "fedboost_rehearsal"
_PLUGIN_TEXT = f"import {__name__} as engine\n\nrows, models = engine.unpack()\n"


def run_on_sites(launch: Launch, simulated: SimulatedClients, strategy: FedBoost) -> Run:
    """Run the launch's job on a SuperLink, with a process for each site."""
    scratch = launch.scratch
    authority = keys.new_authority()
    server = keys.certify(["127.0.0.1"], authority)
    (scratch / keys.AUTHORITY).write_bytes(authority.certificate)
    (scratch / keys.CERTIFICATE).write_bytes(server.certificate)
    keys.write_private(scratch / keys.SERVER_KEY, server.key)
    launch.start(superlink_command("127.0.0.1", launch.port, scratch))

    numbers = {name: str(number) for number, name in enumerate(sorted(simulated.clients))}
    demands = _demands(strategy, scratch)
    public_keys = {}
    for name, number in numbers.items():
        folder = scratch / number
        folder.mkdir()
        site_key, public_keys[name] = keys.site_key()
        keys.write_private(folder / keys.SITE_KEY, site_key)
        (folder / keys.AUTHORITY).write_bytes(authority.certificate)
        own = replace(simulated, clients={name: simulated.clients[name]})
        _write_site(folder, own, address_for(launch.port), launch.stores / number, demands)
    (scratch / keys.PEERS).write_text(keys.register_text(public_keys), encoding="utf-8")

    launch.wait(launch.listening)
    link = Link("127.0.0.1", scratch / keys.AUTHORITY, launch.port)
    for entry in keys.registered(public_keys).items():
        link.register(*entry)
    configs = {name: str(scratch / number / NODE) for name, number in numbers.items()}
    commands = ([sys.executable, "-m", "fedboost", "site", config] for config in configs.values())
    launch.start(*commands, each_alone=True)
    stores = {name: launch.stores / number for name, number in numbers.items()}
    try:
        launch.wait(lambda: _have_joined(launch, link, len(configs)))
        link.start(json.dumps({"test-fraction": 0}), app_bundle(SERVER_APP))  # they are cut already
        launch.wait(launch.finished)
        launch.wait(lambda: bool(_ended(launch)) or not any(launch.stores.glob(f"*/{TUNING}")))
    finally:
        _show_errors(launch)
    return _with_stored_models(launch.out, stores)


def _demands(strategy: FedBoost, scratch: Path) -> dict[str, Any]:
    """Return the keys by which each site protects its rows, having saved the pool and schema."""
    settings = strategy.settings
    given = given_pool(strategy)
    pools = []
    if given.has_programs or (settings.mode.terms and len(given)):
        given.save(scratch / POOL)
        pools.append(scratch / POOL)
    schema = None
    if settings.schema:  # nothing leaves this machine, so a draft will do
        declared = tomli_w.dumps(read_toml(settings.schema.absolute(), SCHEMA_FORMAT))
        schema = scratch / "schema.toml"
        schema.write_text(declared, encoding="utf-8")
    demands = protection_keys(settings, scratch / keys.PEERS, schema, pools, gives_models=True)
    if settings.mode.terms:
        demands["test-fraction"] = 0
    else:
        demands["allow-validation"] = True  # the run itself says whether there is any
    return demands


def _ended(launch: Launch) -> list[str]:
    return [line for line in launch.logged() if line.startswith(ENDED)]


def _have_joined(launch: Launch, link: Link, sites: int) -> bool:
    if _ended(launch):
        errors = [line for line in launch.logged() if line.startswith("Error: ")]
        raise FedBoostError(f"a site ended before the run began. {''.join(errors[:1])}".strip())
    return link.online() == sites


def _show_errors(launch: Launch) -> None:
    """Log the errors that sites keep in their own logs, which in a rehearsal are the user's."""
    found = filter(None, map(_SITE_ERROR.search, launch.logged()))
    for line in list(dict.fromkeys(match[0] for match in found))[:MOST_ERRORS]:
        log.warning("%s", line)


def address_for(port: int) -> str:
    """Return where a site finds the SuperLink. A benchmark puts a slow link here."""
    return f"127.0.0.1:{port}"


def unpack() -> tuple[Callable[[], ClientData], Any]:
    """Return, in a site's process, the loader and the chooser of models that were left for it."""
    own: SimulatedClients = cloudpickle.loads(Path("rows").read_bytes())
    own.install()
    return lambda: next(iter(own.clients.values())), own.models


def _write_site(
    folder: Path, own: SimulatedClients, server: str, store: Path, demands: dict[str, Any]
) -> None:
    (folder / "rows").write_bytes(cloudpickle.dumps(own))
    (folder / f"{_PLUGIN}.py").write_text(_PLUGIN_TEXT)
    config = {"format": FORMAT, "name": next(iter(own.clients)), "server": server, "keys": "."}
    config |= {"store": str(store), "plugin": _PLUGIN, "loader": f"{_PLUGIN}:rows"}
    config |= {"record": str(store / "record"), **demands}
    if own.backbones:
        config["backbones"] = list(map(str, own.backbones))
    if own.models:
        config["models"] = f"{_PLUGIN}:models"
    if "max-epsilon" in config:  # no cap outlasts a rehearsal
        PrivacyLedger(store / "record")
    (folder / NODE).write_text(tomli_w.dumps(config), encoding="utf-8")


def _with_stored_models(out: Path, stores: dict[str, Path]) -> Run:
    """Move the sites' own models into the run, where every engine leaves them."""
    run = Run.load(out)
    personal: dict[str, dict[int, float]] = {}
    own: dict[str, Packed] = {}
    for site, store in stores.items():
        if (store / MODEL).exists():
            pool, weights, _ = read_model(store / MODEL)
            for name, packed, weight in zip(pool.names, pool.packed, weights, strict=True):
                if name.isdecimal():  # a predictor of the shared pool
                    place = int(name)
                else:
                    place = len(run.pool) + len(own)
                    own[f"{site}/{name}"] = packed
                personal.setdefault(site, {})[place] = float(weight)
    files = [store / VERDICT for site, store in stores.items() if site != TEST_SET]
    verdicts = [
        SiteResult.model_validate_json(file.read_bytes()) for file in files if file.exists()
    ]
    return with_own_models(run, personal, Pool(own), verdicts, out)
