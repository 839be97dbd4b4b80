"""Writing a deployment: a folder for the server, and one to hand to each site."""

import secrets
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import tomli_w

from fedboost.config import Experiment, Simulating
from fedboost.deploy import keys
from fedboost.deploy.context import build_context, image_name
from fedboost.deploy.parties import Address, SiteEntry, sites_of
from fedboost.errors import FedBoostError
from fedboost.files import SCRATCH
from fedboost.offline import SETTINGS
from fedboost.predictors.pool import Pool
from fedboost.run_files import EXPERIMENT, FORMAT
from fedboost.server.experiment import as_toml, strategy_for
from fedboost.stages.agreement import given_text

Files = dict[str, bytes | str | Path]  # by path in the folder: the content, or a file to copy

# A simulation's ways to make up clients and test rows. A real site has its own rows.
REFUSED = ("loader", "test", "client", "partition")
IGNORED = (*Simulating.model_fields, "clients", "concentration", "out", "overwrite", "resume")
FIRST_NODE_PORT = 9094
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("fedboost.deploy"),
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
)


def write_deployment(experiment: Experiment, address: Address, out: Path) -> list[SiteEntry]:
    """Write `out` whole or not at all."""
    _check(experiment, out)
    sites = sites_of(experiment)
    deployment = _Deployment(experiment, address, sites)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=SCRATCH) as scratch:
        whole = Path(scratch, "deployment")
        _write(whole / "server", deployment.server_files())
        for place, site in enumerate(sites):
            _write(whole / "sites" / site.label, deployment.site_files(site, place))
        _set_permissions(whole)
        whole.rename(out)
    return sites


def plain_commands(address: Address, place: int = 0) -> str:
    """What runs a site in its folder without Docker. Sites on one host differ in `place`."""
    switches = " ".join(f"{key}={value}" for key, value in SETTINGS.items() if "FLWR" in key)
    return (
        "python3 -m venv .venv && . .venv/bin/activate\n"
        "pip install --constraint image/constraints.txt './image[onnx]'\n"
        f"export {switches}\n"
        "while :; do  # it exits whenever the server restarts\n"
        f"  flower-supernode --superlink {shlex.quote(str(address))} --node-config node.toml \\\n"
        f"    --root-certificates keys/{keys.AUTHORITY} --port {FIRST_NODE_PORT + place} \\\n"
        f"    --auth-supernode-private-key keys/{keys.SITE_KEY}\n"
        "  sleep 5\n"
        "done"
    )


class _Deployment:
    def __init__(self, experiment: Experiment, address: Address, sites: list[SiteEntry]) -> None:
        self._experiment, self._address = experiment, address
        self._project = f"fedboost-{secrets.token_hex(3)}"
        self._keys = {site.name: keys.site_key() for site in sites}
        local = ["proxy", "localhost"] if address.local else []
        self._certificates = keys.certify([address.host, *local, "superlink", "127.0.0.1"])
        context = build_context()
        self._common: Files = {f"image/{name}": content for name, content in context.items()}
        self._common |= _own_modules([*experiment.plugin, experiment.models or ""])
        self._common[f"keys/{keys.AUTHORITY}"] = self._certificates.authority
        self._common["keys/.gitignore"] = "*\n"
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        self._facts = {
            "address": address,
            "project": self._project,
            "image": image_name(context),
            "version": version("fedboost"),
            "python": python,
            "python_image": f"python:{python}-slim",
        }

    def server_files(self) -> Files:
        experiment, inputs = self._experiment, self._server_inputs()
        # Defaults are left unsaid, unless an earlier run's settings would take their place.
        defaults = {} if experiment.start_from else as_toml(Experiment())
        left_out = {"data", *(name.replace("_", "-") for name in IGNORED)}
        settings = {
            key: value
            for key, value in as_toml(experiment).items()
            if key not in left_out and value != defaults.get(key)
        }
        settings |= {"sites": list(self._keys), "out": "runs/run"}
        if text := given_text(map(Pool.load, experiment.pool)):  # or a site would read 01 as 1
            settings["categorical"] = sorted({*experiment.categorical, *text})
        if experiment.pool:
            settings["pool"] = [name for name in inputs if name != "earlier"]
        if experiment.start_from:
            settings["start-from"] = "earlier"
        public = {name: public for name, (_, public) in self._keys.items()}
        files: Files = {
            **self._common,
            ".env": f"COMPOSE_PROJECT_NAME={self._project}\n",
            "docker-compose.yml": self._render("server-compose.yml"),
            "README.md": self._render("server-README.md", wait=f"{experiment.wait:g}"),
            "nginx.conf": self._render("nginx.conf"),
            EXPERIMENT: tomli_w.dumps({"format": FORMAT, **settings}),
            keys.REGISTER: keys.register_text(public),
            f"keys/{keys.CERTIFICATE}": self._certificates.server,
            f"keys/{keys.SERVER_KEY}": self._certificates.server_key,
            "runs/.gitignore": "*\n",
        }
        for name, source in inputs.items():
            files |= _copies(source, name)
        return files

    def site_files(self, site: SiteEntry, place: int) -> Files:
        experiment, data = self._experiment, site.data.name if site.data else "data.csv"
        node = {"name": site.name, "data": f"data/{data}" if site.data else data, "store": "store"}
        node |= {"models": experiment.models} if experiment.models else {}
        node |= {"plugin": experiment.plugin[0]} if experiment.plugin else {}
        commands = plain_commands(self._address, place)
        files: Files = {
            **self._common,
            ".env": f"COMPOSE_PROJECT_NAME={self._project}-{site.label}\n",
            "docker-compose.yml": self._render("site-compose.yml"),
            "README.md": self._render("site-README.md", site=site, commands=commands),
            "node.toml": tomli_w.dumps({"format": FORMAT, **node}),
            f"keys/{keys.SITE_KEY}": self._keys[site.name][0],
            "store/.gitignore": "*\n",
        }
        if site.data:
            files |= {node["data"]: site.data, "data/.gitignore": "*\n"}
        return files

    def _server_inputs(self) -> dict[str, Path]:
        """What the experiment reads on the server, by its place in the server's folder."""
        experiment = self._experiment
        inputs = {f"pools/{at}/{pool.name}": pool for at, pool in enumerate(experiment.pool, 1)}
        return inputs | ({"earlier": experiment.start_from} if experiment.start_from else {})

    def _render(self, template: str, **facts: Any) -> str:
        return _TEMPLATES.get_template(f"{template}.j2").render(self._facts | facts)


def _check(experiment: Experiment, out: Path) -> None:
    """Refuse now what would otherwise fail only once every site has started."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise FedBoostError(f"{out} already exists, and may hold keys in use; choose another --out")
    for name in REFUSED:
        if getattr(experiment, name):
            raise FedBoostError(f"{name} is for simulations: a real site brings its own rows")
    if len(experiment.plugin) > 1:
        raise FedBoostError("a site takes one plugin; let that module import the others")
    strategy_for(experiment)


def _own_modules(references: Iterable[str]) -> Files:
    """The user's modules that lie in the working directory, where each side will look too."""
    files: Files = {}
    for module in {reference.partition(":")[0].partition(".")[0] for reference in references}:
        for path in (Path(module), Path(f"{module}.py")) if module else ():
            files |= {
                name: file
                for name, file in _copies(path, path.name).items()
                if file.suffix == ".py"
            }
    return files


def _copies(source: Path, name: str) -> dict[str, Path]:
    found = [path for path in (source, *source.rglob("*")) if path.is_file()]
    return {Path(name, path.relative_to(source)).as_posix(): path for path in found}


def _write(folder: Path, files: Mapping[str, bytes | str | Path]) -> None:
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)


def _set_permissions(whole: Path) -> None:
    """The whole is its owner's alone. Within, a container's user must read all but the keys."""
    whole.chmod(0o700)
    for path in whole.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o600 if path.suffix == ".key" else 0o644)
