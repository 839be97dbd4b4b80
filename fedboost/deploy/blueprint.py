"""What all the folders of a deployment have in common, and a site's folder made from that."""

import shlex
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jinja2
import tomli_w

from fedboost import keys
from fedboost.address import Address
from fedboost.client.config import FORMAT as NODE_FORMAT
from fedboost.client.config import NODE, demands_for
from fedboost.config import Experiment, Reading, Settings
from fedboost.deploy.parties import SiteEntry
from fedboost.files import replacing
from fedboost.offline import SETTINGS

Files = dict[str, bytes | str | Path]  # by path in the folder: the content, or a file to copy

BLUEPRINT = "deployment.toml"
FORMAT = 1
SCHEMA = "schema.toml"
FIRST_NODE_PORT = 9094
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("fedboost.deploy"),
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
)


class Blueprint(Settings):
    """Kept in the server's folder, so that a site added later gets a folder like the others."""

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
        self, site: SiteEntry, experiment: Experiment, key: bytes | None, stock: bool, place: int
    ) -> Files:
        """Without a `key`, the site makes its own. Stock nodes on one host differ in `place`."""
        data = f"data/{site.data.name}" if site.data else "data.csv"
        node = {"name": site.name, "data": data, "store": "store", "server": self.server}
        node |= {"models": experiment.models} if experiment.models else {}
        node |= {"plugin": experiment.plugin[0]} if experiment.plugin else {}
        demands, public = _privacy(experiment)
        settings = tomli_w.dumps({"format": NODE_FORMAT, **node, **demands})
        facts = {"site": site, "stock": stock, "keyless": key is None, "settings": settings}
        facts |= {"secure": experiment.secure, "epsilon": experiment.epsilon}
        commands = plain_commands(self.address, stock, place)
        files: Files = {
            ".env": f"COMPOSE_PROJECT_NAME={self.project}-{site.label}\n",
            "docker-compose.yml": self.render("site-compose.yml", **facts),
            "README.md": self.render("site-README.md", commands=commands, **facts),
            NODE: self.render(NODE, **facts),
            "store/.gitignore": "*\n",
            "record/.gitignore": "*\n",
        }
        files |= public | ({f"keys/{keys.SITE_KEY}": key} if key else {})
        return files | ({data: site.data, "data/.gitignore": "*\n"} if site.data else {})


def _privacy(experiment: Experiment) -> tuple[dict[str, Any], Files]:
    """The keys by which a site holds the server to the experiment, and the files that they name."""
    schema, pools = experiment.schema, pool_places(experiment) if experiment.epsilon else {}
    demands = demands_for(
        experiment, Path(keys.PEERS), schema and Path(SCHEMA), [*map(Path, pools)]
    )
    if experiment.epsilon:  # then it takes nobody else's word on how its file is written
        reading = Reading(**experiment.part(Reading))
        demands |= reading.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    files: Files = {SCHEMA: schema} if schema else {}
    files |= {keys.PEERS: keys.register_text({}, of_peers=True)} if experiment.secure else {}
    for name, source in pools.items():
        files |= copies(source, name)
    return demands, files


def pool_places(experiment: Experiment) -> dict[str, Path]:
    return {f"pools/{at}/{pool.name}": pool for at, pool in enumerate(experiment.pool, 1)}


def tell_peers(root: Path, public_keys: Mapping[str, str]) -> None:
    """Rewrite the list of peers in each site's folder that has one."""
    for path in root.glob(f"sites/*/{keys.PEERS}"):
        replace_file(path, keys.register_text(public_keys, of_peers=True).encode())


def replace_file(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)
        scratch.chmod(0o644)  # a container's user reads it


def common_files(experiment: Experiment, authority: bytes, modules: Path) -> Files:
    """What every folder has beside its image. The user's own modules are found in `modules`."""
    rule = str(experiment.sampling) if ":" in str(experiment.sampling) else ""
    return {
        **_own_modules([*experiment.plugin, experiment.models or "", rule], modules),
        f"keys/{keys.AUTHORITY}": authority,
        "keys/.gitignore": "*\n",
        ".gitattributes": "* -text\n",  # or a Windows checkout would break the shell script
    }


def plain_commands(address: Address, stock: bool, place: int = 0) -> str:
    """What runs a site in its folder without Docker."""
    install = (
        "python3 -m venv .venv && . .venv/bin/activate\n"
        "pip install --constraint image/constraints.txt './image[onnx]'\n"
    )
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
    """Each side will look for them in its working directory."""
    files: Files = {}
    for module in {reference.partition(":")[0].partition(".")[0] for reference in references}:
        for path in (folder / module, folder / f"{module}.py") if module else ():
            found = copies(path, path.name).items()
            files |= {name: file for name, file in found if file.suffix == ".py"}
    return files


def copies(source: Path, name: str) -> dict[str, Path]:
    found = [path for path in (source, *source.rglob("*")) if path.is_file()]
    return {Path(name, path.relative_to(source)).as_posix(): path for path in found}


def write_files(folder: Path, files: Mapping[str, bytes | str | Path]) -> None:
    """Into a private scratch folder. A container's user must be able to read all but the keys."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o600 if path.suffix == ".key" else 0o644)
