"""What all the folders of a deployment have in common, and a site's folder made from that."""

import shlex
import shutil
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import jinja2
import tomli_w

from fedboost.base.address import Address
from fedboost.base.config import HUB, Experiment, Settings
from fedboost.base.files import replacing
from fedboost.base.offline import SETTINGS
from fedboost.client.config import FORMAT as NODE_FORMAT
from fedboost.client.config import NODE
from fedboost.client.drafting import Draft, protection_keys, reading_keys, use_keys
from fedboost.data.declared import read_declared
from fedboost.data.rows import is_prose, wants_text
from fedboost.models.large.parts import path_of
from fedboost.models.pool import Pool
from fedboost.models.pool_folder import PART, write_folder
from fedboost.protocol import keys
from fedboost.protocol.privacy.ledger import LEDGER, PrivacyLedger
from fedboost.runs.report.privacy import what_leaves
from fedboost.server.choice import contributes
from fedboost.server.deploy.parties import SiteEntry
from fedboost.server.deploy.statement import disclosure_of

Files = dict[str, bytes | str | Path]  # by path in the folder: the content, or a file to copy

BLUEPRINT = "deployment.toml"
FORMAT = 1
SCHEMA = "schema.toml"
FIRST_NODE_PORT = 9094
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("fedboost.server.deploy"),
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
)


class Blueprint(Settings):
    """What a deployment's folders have in common.

    It is kept in the server's folder, so that a site added later gets a folder like the others.
    """

    server: str
    project: str
    image: str
    version: str
    python: str
    own_keys: bool  # whether each site makes its key
    stock_nodes: bool

    @property
    def address(self) -> Address:
        return Address.parse(self.server)

    def text(self) -> str:
        heading = "# `fedboost add-site` writes a site's folder from this.\n"
        return heading + tomli_w.dumps({"format": FORMAT, **self.model_dump(by_alias=True)})

    def render(self, template: str, **facts: Any) -> str:
        own = {"address": self.address, "python_image": f"python:{self.python}-slim"}
        return _TEMPLATES.get_template(f"{template}.j2").render(self.model_dump() | own | facts)

    def site_files(
        self,
        site: SiteEntry,
        experiment: Experiment,
        draft: Draft | None,
        key: bytes | None,
        stock: bool,
        place: int,
    ) -> Files:
        """Return the files that are a site's own.

        Without a `key`, the site makes its own. Stock nodes on one host differ in `place`.
        """
        data = f"data/{site.data.name}" if site.data else "data.csv"
        identity = {"format": NODE_FORMAT, "name": site.name, "data": data, "store": "store"}
        identity["server"] = self.server
        if experiment.models:
            identity["models"] = experiment.models
        if experiment.plugin:
            identity["plugin"] = experiment.plugin[0]
        uses = _uses(site, experiment, draft)
        protection, public = _protection(experiment)
        parts = {
            "identity": _toml(identity, stock),
            "reading": _toml(reading_keys(experiment, draft), stock),
            "uses": _toml(uses, stock),
            "protection": _toml(protection, stock),
        }
        disclosure = disclosure_of(experiment, [site.name])
        facts = {
            "site": site,
            "stock": stock,
            "keyless": key is None,
            "mode": experiment.mode,
            "has_pool": "allow-pool" in protection,
            "unapproved": disclosure.form == "table" and "allow-columns" not in uses,
            "leaves": what_leaves(disclosure),
            "models": disclosure.models,
            "commands": plain_commands(self.address, stock, key is None, place),
        }
        files: Files = {
            ".env": f"COMPOSE_PROJECT_NAME={self.project}-{site.label}\n",
            "docker-compose.yml": self.render("site-compose.yml", **facts),
            "README.md": self.render("site-README.md", **facts),
            NODE: self.render(NODE, **facts, **parts),
            "store/.gitignore": "*\n",
            "record/.gitignore": "*\n",
        }
        files |= public
        if key:
            files[f"keys/{keys.SITE_KEY}"] = key
        if site.data:
            files |= {data: site.data, "data/.gitignore": "*\n"}
        return files


def _uses(site: SiteEntry, experiment: Experiment, draft: Draft | None) -> dict[str, Any]:
    """Return the keys of a site's config that allow this experiment's uses of its columns."""
    prose = site.data is not None and wants_text(experiment) and is_prose(site.data, experiment)
    uses = use_keys(experiment, prose) | (draft.keys() if draft else {})
    if experiment.schema:
        uses["allow-columns"] = list(read_declared(experiment.schema).columns)
    if experiment.mode.terms:  # then `person` is the unit that is protected, which the run names
        uses.pop("person", None)
    elif experiment.person:
        uses["person"] = experiment.person
    return uses


def _protection(experiment: Experiment) -> tuple[dict[str, Any], Files]:
    """Return the keys by which a site holds the server to the experiment, and their files."""
    schema = experiment.schema
    pools = {
        place: source
        for place, source in pool_places(experiment).items()
        if experiment.mode.terms or Pool.load(source).has_programs
    }
    own_schema = Path(SCHEMA) if schema else None
    own_pools = [Path(place) for place in pools]
    found = protection_keys(
        experiment, Path(keys.PEERS), own_schema, own_pools, contributes(experiment)
    )
    if experiment.validate and experiment.mode.only_sums:
        found["allow-validation"] = True
    files: Files = {SCHEMA: schema} if schema else {}
    if experiment.mode.only_sums:
        files[keys.PEERS] = keys.register_text({}, of_peers=True)
    if experiment.mode.terms:
        found["test-fraction"] = experiment.test_fraction
        files[f"record/{LEDGER}"] = PrivacyLedger.blank()
    for name, source in pools.items():
        files |= pool_copies(source, name)
    return found, files


def _toml(values: Mapping[str, Any], stock: bool) -> str:
    """Return keys as TOML. A stock node takes no lists, so there each entry is a line of text."""
    if stock:
        values = {
            key: "\n".join(value) if isinstance(value, list) else value
            for key, value in values.items()
        }
    return tomli_w.dumps(values, multiline_strings=True)


def pool_places(experiment: Experiment) -> dict[str, Path]:
    """Return each given pool, by the place of its copy in a deployment's folder."""
    return {
        f"pools/{at}/{pool.name.removeprefix(HUB)}": pool
        for at, pool in enumerate(experiment.pool, 1)
    }


def tell_peers(server: Path, sites: Collection[str], public_keys: Mapping[str, str]) -> None:
    """Write the list of peers for the server to hand out, and in the sites' folders beside it.

    Until every site has a key the list is empty, so that no site sums with only some of them.
    """
    is_complete = set(sites) <= set(public_keys)
    roster = {name: public_keys[name] for name in sites} if is_complete else {}
    text = keys.register_text(roster, of_peers=True)
    for path in (server / keys.PEERS, *server.resolve().parent.glob(f"sites/*/{keys.PEERS}")):
        replace_file(path, text.encode())


def replace_file(path: Path, content: bytes) -> None:
    if path.exists() and path.read_bytes() == content:
        return
    with replacing(path) as scratch:
        scratch.write_bytes(content)
        scratch.chmod(0o644)  # a container's user reads it


def common_files(experiment: Experiment, authority: bytes, modules: Path) -> Files:
    """Return what every folder has beside its image. The user's own modules are in `modules`."""
    rule = str(experiment.sampling) if ":" in str(experiment.sampling) else ""
    return {
        **_own_modules([*experiment.plugin, experiment.models or "", rule], modules),
        f"keys/{keys.AUTHORITY}": authority,
        "keys/.gitignore": "*\n",
        ".gitattributes": "* -text\n",  # or a Windows checkout would break the shell script
    }


def plain_commands(address: Address, stock: bool, keyless: bool, place: int = 0) -> str:
    """Return the commands that run a site in its folder without Docker."""
    install = (
        "python3 -m venv .venv && . .venv/bin/activate\n"
        "pip install --constraint image/constraints.txt './image[onnx]'\n"
    )
    if keyless:
        install += "fedboost site --make-key\n"
    if not stock:
        return f"{install}fedboost site --check\nfedboost site"
    switches = " ".join(f"{key}={value}" for key, value in SETTINGS.items() if "FLWR" in key)
    return (
        f"{install}export {switches}\n"
        'export no_proxy="localhost,127.0.0.1,${no_proxy:-$NO_PROXY}"\n'
        "while :; do  # it exits whenever the server restarts\n"
        f"  flower-supernode --superlink {shlex.quote(str(address))} --node-config node.toml \\\n"
        f"    --root-certificates keys/{keys.AUTHORITY} --port {FIRST_NODE_PORT + place} \\\n"
        f"    --auth-supernode-private-key keys/{keys.SITE_KEY}\n"
        "  sleep 5\n"
        "done"
    )


def _own_modules(references: Iterable[str], folder: Path) -> Files:
    """Return the user's own modules, which each side will look for in its working directory."""
    files: Files = {}
    modules = {reference.partition(":")[0].partition(".")[0] for reference in references}
    for module in modules - {""}:
        for path in (folder / module, folder / f"{module}.py"):
            found = copies(path, path.name).items()
            files |= {name: file for name, file in found if file.suffix == ".py"}
    return files


def pool_copies(source: Path, name: str) -> Files:
    """Return the files of a pool's copy. One with large models is saved anew, with its parts."""
    pool = Pool.load(source)
    if not pool.parts:
        return {**copies(source, name)}
    with tempfile.TemporaryDirectory() as scratch:
        write_folder(Path(scratch), dict(pool.items()), ())
        files: Files = {
            file: path.read_bytes() for file, path in copies(Path(scratch), name).items()
        }
    return files | {f"{name}/{PART}{part.sha256}": path_of(part) for part in pool.parts}


def copies(source: Path, name: str) -> dict[str, Path]:
    """Return a file, or the files of a folder, by the path that each has in a copy so named."""
    found = [path for path in (source, *source.rglob("*")) if path.is_file()]
    return {Path(name, path.relative_to(source)).as_posix(): path for path in found}


def write_files(folder: Path, files: Mapping[str, bytes | str | Path]) -> None:
    """Write files into a scratch folder, which must be closed to other users.

    A container's user must be able to read all of them but the keys and the ledger.
    """
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    for path in (folder, *folder.rglob("*")):
        if path.is_dir():
            path.chmod(0o755)
        elif path.suffix == ".key" or path.name == LEDGER:
            path.chmod(0o600)
        else:
            path.chmod(0o644)
