"""Changing a deployment that is written: its sites, and its certificate."""

import tempfile
import unicodedata
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import tomlkit

from fedboost.base.config import checked
from fedboost.base.errors import FedBoostError, listing
from fedboost.base.files import SCRATCH, read_toml, reading
from fedboost.base.run_files import EXPERIMENT
from fedboost.protocol import keys
from fedboost.server.deploy.blueprint import (
    BLUEPRINT,
    FORMAT,
    Blueprint,
    common_files,
    copies,
    replace_file,
    tell_peers,
    write_files,
)
from fedboost.server.deploy.folders import write_authority
from fedboost.server.deploy.parties import SiteEntry, drafts_for, new_site
from fedboost.server.deploy.statement import write_statements
from fedboost.server.experiment import resolve


class Deployment:
    """A deployment on disk, which is opened for one change."""

    def __init__(self, folder: Path) -> None:
        """Open `folder`, which is the whole deployment or its server's folder."""
        self.server = folder if (folder / keys.REGISTER).exists() else folder / "server"
        if not (self.server / keys.REGISTER).exists():
            raise FedBoostError(f"{folder} is no deployment; name its folder with --deployment")
        self.root = self.server.resolve().parent
        self._admitted = keys.read_register(self.server / keys.REGISTER)
        self._experiment = resolve(self.server / EXPERIMENT, {})
        with reading(self.server / BLUEPRINT, "TOML file"):
            self._blueprint = checked(Blueprint, read_toml(self.server / BLUEPRINT, FORMAT))

    @property
    def secure(self) -> bool:
        return self._experiment.mode.only_sums

    def awaits(self, name: str) -> bool:
        """Return whether the experiment named this site when the deployment was opened."""
        return unicodedata.normalize("NFC", name) in self._experiment.sites

    def keyless(self) -> list[str]:
        """Return the sites of the run whose keys have yet to come."""
        sites = resolve(self.server / EXPERIMENT, {}).sites
        return sorted(set(sites).difference(keys.read_register(self.server / keys.REGISTER)))

    def admit(self, texts: Mapping[str, str]) -> list[str]:
        """Admit each site whose line is in one of these texts, by their source. All or none."""
        register = self._document(keys.REGISTER)
        admitted = []
        for source, text in texts.items():
            for name, line in keys.named_keys(text, self._experiment.sites, source):
                known = register["keys"].get(name)
                if known and keys.public_key(known, name) != keys.public_key(line, name):
                    raise FedBoostError(
                        f"{name!r} has another key already; to change it, remove the site first"
                    )
                register["keys"][name] = line
                admitted.append(name)
        keys.registered(register["keys"])  # refuses another site's key
        self._save(register, self._document(EXPERIMENT))
        return sorted(set(admitted))

    def add(self, name: str, public: Path | None, data: Path | None) -> tuple[Path | None, bool]:
        """Add a site, and return its folder if one was written, and whether it is admitted."""
        name = unicodedata.normalize("NFC", name)
        if name in self._admitted:
            raise FedBoostError(f"{name!r} has a key already; to change it, remove the site first")
        if data and not data.is_file():
            raise FedBoostError(f"--data: {data} is not a file")
        line = None
        if public:
            with reading(public, "public key"):
                line = keys.public_line(keys.public_key(public.read_text("utf-8-sig"), "it"))
        taken = {path.name for path in (self.root / "sites").glob("*")}
        site = new_site(name, data, taken)
        is_new = not self.awaits(name)
        if not line and not is_new:
            raise FedBoostError(f"give the public half of the key of {name!r} with --public-key")
        site_key = None
        if not line and not self._blueprint.own_keys:
            site_key, line = keys.site_key()
        register = self._document(keys.REGISTER)
        experiment = self._document(EXPERIMENT)
        if line:
            register["keys"][name] = line
            keys.registered(register["keys"])  # refuses another site's key
        folder = None
        if is_new:
            folder = self._write_site(site, site_key)
            experiment["sites"] = [*self._experiment.sites, name]
        self._save(register, experiment)
        return folder, bool(line)

    def remove(self, name: str) -> None:
        """Take a site out of the register and the experiment."""
        name = unicodedata.normalize("NFC", name)
        known = {*self._admitted, *self._experiment.sites}
        if name not in known:
            raise FedBoostError(f"there is no site {name!r}, only {listing(sorted(known), 30)}")
        register = self._document(keys.REGISTER)
        experiment = self._document(EXPERIMENT)
        register["keys"].pop(name, None)
        experiment["sites"] = [other for other in self._experiment.sites if other != name]
        self._save(register, experiment)

    def renew(self, new_authority: bool) -> datetime:
        """Make a new key and certificate for the server's same names, and return their expiry."""
        folder = self.server / "keys"
        signer = self.root / "authority" / keys.AUTHORITY_KEY
        with reading(folder / keys.CERTIFICATE, "certificate"):
            hosts = keys.hosts_of((folder / keys.CERTIFICATE).read_bytes())
        if new_authority:
            authority = keys.new_authority()
            own = keys.certify(hosts, authority)
            write_authority(self.root, authority)
            trusted = keys.read_authority(folder / keys.AUTHORITY)
            at_sites = self.root.glob(f"sites/*/keys/{keys.AUTHORITY}")
            for path in (folder / keys.AUTHORITY, *at_sites):
                if path.read_bytes().split() == trusted.split():
                    replace_file(path, authority.certificate)
        elif not signer.exists():
            raise FedBoostError(
                f"{signer} is absent. Put it back, or use --new-authority, after which every "
                f"site needs the new {keys.AUTHORITY}"
            )
        else:
            trusted = keys.read_authority(folder / keys.AUTHORITY)
            with reading(signer, "private key"):
                own = keys.certify(hosts, keys.Certified(trusted, signer.read_bytes()))
        keys.write_private(folder / keys.SERVER_KEY, own.key)
        replace_file(folder / keys.CERTIFICATE, own.certificate)
        return min(
            keys.expiry(own.certificate), keys.expiry((folder / keys.AUTHORITY).read_bytes())
        )

    def _write_site(self, site: SiteEntry, key: bytes | None) -> Path:
        """Write a new site's folder whole or not at all, and return it."""
        blueprint = self._blueprint
        authority = keys.read_authority(self.server / "keys" / keys.AUTHORITY)
        files = common_files(self._experiment, authority, self.server)
        files |= copies(self.server / "image", "image")
        draft = drafts_for([site], self._experiment).get(site.name)
        place = len(self._experiment.sites)
        files |= blueprint.site_files(
            site, self._experiment, draft, key, blueprint.stock_nodes, place
        )
        sites = self.root / "sites"
        sites.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=sites, prefix=SCRATCH) as scratch:
            write_files(Path(scratch, "site"), files)
            Path(scratch, "site").rename(sites / site.label)
        return sites / site.label

    def _document(self, name: str) -> Any:
        """Return one of the server's TOML files, with the user's comments and layout."""
        return tomlkit.parse((self.server / name).read_text("utf-8-sig"))

    def _save(self, register: Any, experiment: Any) -> None:
        """Save the register and the experiment, and write anew what follows from them."""
        replace_file(self.server / keys.REGISTER, tomlkit.dumps(register).encode())
        replace_file(self.server / EXPERIMENT, tomlkit.dumps(experiment).encode())
        sites = list(experiment.get("sites", ()))
        if self.secure:
            tell_peers(self.server, sites, register["keys"].unwrap())
        write_statements(self.server, self._experiment, sites, self._blueprint.own_keys)
