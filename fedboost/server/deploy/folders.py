"""Writing a deployment: a folder for the server, and one to hand to each site."""

import secrets
import sys
import tempfile
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import tomli_w

from fedboost.base.address import Address
from fedboost.base.config import Experiment, Simulating
from fedboost.base.errors import FedBoostError
from fedboost.base.files import SCRATCH
from fedboost.base.mode import with_implied
from fedboost.base.plugins import import_named
from fedboost.base.run_files import EXPERIMENT, FORMAT, POOL
from fedboost.client.drafting import Draft
from fedboost.data.drafting import refuse_draft
from fedboost.models.pool import Pool
from fedboost.models.predictors.boosters import LIBRARIES
from fedboost.protocol import keys
from fedboost.server.choice import for_deployment
from fedboost.server.deploy.blueprint import (
    BLUEPRINT,
    SCHEMA,
    Blueprint,
    Files,
    common_files,
    copies,
    pool_copies,
    pool_places,
    tell_peers,
    write_files,
)
from fedboost.server.deploy.context import build_context, image_name
from fedboost.server.deploy.parties import SiteEntry, drafts_for, sites_of
from fedboost.server.deploy.statement import write_statements
from fedboost.server.experiment import as_toml
from fedboost.server.preparation import strategy_for
from fedboost.strategies.stages.agreement import given_text

# A simulation's ways to make up clients and test rows. A real site has its own rows.
REFUSED = ("loader", "test", "client", "partition")
IGNORED = (*Simulating.model_fields, "clients", "concentration", "out", "overwrite", "resume")


@dataclass(frozen=True)
class Written:
    """What a deployment was written for."""

    experiment: Experiment  # as the server will run it
    sites: list[SiteEntry]
    drafts: dict[str, Draft]  # of the sites whose files were at hand


def write_deployment(
    experiment: Experiment,
    address: Address,
    out: Path,
    own_keys: bool = False,
    stock_nodes: bool = False,
    stock_sites: Collection[str] = (),
) -> Written:
    """Write `out` whole or not at all. The run is secure, unless the experiment says otherwise."""
    _check(experiment, out)
    sites = sites_of(experiment)
    authority = keys.new_authority()
    names = [site.name for site in sites]
    stock = {unicodedata.normalize("NFC", name) for name in stock_sites}
    if unknown := stock.difference(names):
        raise FedBoostError(f"--stock-site: there is no site {min(unknown)!r}")
    experiment = for_deployment(experiment, names, stock_nodes or bool(stock))
    strategy_for(experiment)  # refuse now what would fail only once every site has started
    if text := given_text(map(Pool.load, experiment.pool)):  # or a site would read 01 as 1
        experiment = experiment.model_copy(
            update={"categorical": tuple(sorted({*experiment.categorical, *text}))}
        )
    drafted = drafts_for(sites, experiment)
    if implied := {draft.target for draft in drafted.values()} - {None}:
        experiment = experiment.model_copy(update={"target": experiment.target or implied.pop()})
    context = build_context(_extras(experiment))
    blueprint = Blueprint(
        server=str(address),
        project=f"fedboost-{secrets.token_hex(3)}",
        image=image_name(context),
        version=version("fedboost"),
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        own_keys=own_keys,
        stock_nodes=stock_nodes,
    )
    common = common_files(experiment, authority.certificate, Path())
    common |= {f"image/{name}": content for name, content in context.items()}
    pairs = {} if own_keys else {name: keys.site_key() for name in names}
    server = _server_files(blueprint, experiment, names, authority)
    public_keys = {name: pair[1] for name, pair in pairs.items()}
    server[keys.REGISTER] = keys.register_text(public_keys)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=SCRATCH) as scratch:
        whole = Path(scratch, "deployment")
        write_files(whole / "server", common | server)
        write_authority(whole, authority)
        for place, site in enumerate(sites):
            key = None if own_keys else pairs[site.name][0]
            is_stock = stock_nodes or site.name in stock
            draft = drafted.get(site.name)
            own = blueprint.site_files(site, experiment, draft, key, is_stock, place)
            write_files(whole / "sites" / site.label, common | own)
        if experiment.mode.only_sums:
            tell_peers(whole / "server", names, public_keys)
        write_statements(whole / "server", experiment, names, own_keys)
        (whole / "sites").chmod(0o755)
        whole.chmod(0o700)
        whole.rename(out)
    return Written(experiment, sites, drafted)


def write_authority(root: Path, authority: keys.Certified) -> None:
    """Save the authority's key outside the server's folder, since only a renewal needs it."""
    folder = root / "authority"
    folder.mkdir(mode=0o700, exist_ok=True)
    keys.write_private(folder / ".gitignore", b"*\n")
    keys.write_private(folder / keys.AUTHORITY_KEY, authority.key)


def _server_files(
    blueprint: Blueprint, experiment: Experiment, sites: list[str], authority: keys.Certified
) -> Files:
    """Return the files that are the server's own."""
    pools = pool_places(experiment)
    inputs: dict[str, Path] = {}
    # Defaults are left unsaid, unless an earlier run's settings would take their place.
    defaults = {} if experiment.start_from else as_toml(Experiment())
    left_out = {"data", *(name.replace("_", "-") for name in IGNORED)}
    whole = as_toml(experiment)
    settings = {
        key: value
        for key, value in whole.items()
        if key not in left_out and value != defaults.get(key)
    }
    # A default must be said where the other settings would imply something else.
    implied = (key.replace("_", "-") for key in with_implied(settings))
    settings |= {key: whole[key] for key in implied}
    settings |= {"sites": sites, "out": "runs/run"}
    if experiment.pool:
        settings["pool"] = list(pools)
    if experiment.schema:
        settings["schema"] = SCHEMA
        inputs[SCHEMA] = experiment.schema
    if experiment.start_from:
        settings["start-from"] = "earlier"
        inputs["earlier"] = experiment.start_from
    local = ["proxy", "localhost"] if blueprint.address.local else []
    own = keys.certify([blueprint.address.host, *local, "superlink", "127.0.0.1"], authority)
    facts = {"wait": f"{experiment.wait:g}", "expiry": keys.expiry(own.certificate).date()}
    files: Files = {
        ".env": f"COMPOSE_PROJECT_NAME={blueprint.project}\n",
        "docker-compose.yml": blueprint.render("server-compose.yml"),
        "README.md": blueprint.render("server-README.md", mode=experiment.mode, **facts),
        "nginx.conf": blueprint.render("nginx.conf"),
        BLUEPRINT: blueprint.text(),
        EXPERIMENT: tomli_w.dumps({"format": FORMAT, **settings}),
        f"keys/{keys.CERTIFICATE}": own.certificate,
        f"keys/{keys.SERVER_KEY}": own.key,
        "runs/.gitignore": "*\n",
    }
    for name, source in inputs.items():
        files |= copies(source, name)
    for name, source in pools.items():
        files |= pool_copies(source, name)
    return files


def _extras(experiment: Experiment) -> list[str]:
    """Return the extras that a run needs for its noise, its given models and its sites' own."""
    folders = list(experiment.pool)
    if experiment.start_from and (experiment.start_from / POOL).exists():
        folders.append(experiment.start_from / POOL)
    given = [each for folder in folders for each in Pool.load(folder).packed]
    found = {each.model.notes.library for each in given if each.header.format == "booster"}
    found |= {each.format.extra for each in given if each.format.extra}
    if experiment.models:
        import_named(experiment.models)
        found |= LIBRARIES.keys() & sys.modules.keys()
    extras = sorted(found)
    if experiment.mode.spends_epsilon:
        extras.append("privacy")
    return extras


def _check(experiment: Experiment, out: Path) -> None:
    """Refuse now what would otherwise fail only once every site has started."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise FedBoostError(f"{out} already exists, and may hold keys in use; choose another --out")
    for name in REFUSED:
        if getattr(experiment, name):
            raise FedBoostError(f"{name} is for simulations: a real site brings its own rows")
    if len(experiment.plugin) > 1:
        raise FedBoostError("a site takes one plugin; let that module import the others")
    if experiment.schema:
        refuse_draft(experiment.schema)
