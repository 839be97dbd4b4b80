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
from fedboost.server.deploy.parties import drafts_for, new_site
from fedboost.server.deploy.statement import write_statements
from fedboost.server.experiment import resolve


class Deployment:
    def __init__(self, folder: Path) -> None:
        """`folder` is the whole deployment, or its server's folder."""
        self.server = folder if (folder / keys.REGISTER).exists() else folder / "server"
        if not (self.server / keys.REGISTER).exists():
            raise FedBoostError(f"{folder} is no deployment; name its folder with --deployment")
        self.root = self.server.resolve().parent
        self._admitted = keys.read_register(self.server / keys.REGISTER)
        self._experiment = resolve(self.server / EXPERIMENT, {})

    @property
    def secure(self) -> bool:
        return self._experiment.mode.only_sums

    def awaits(self, name: str) -> bool:
        return unicodedata.normalize("NFC", name) in self._experiment.sites

    def keyless(self) -> list[str]:
        """The sites of the run whose keys have yet to come."""
        sites = resolve(self.server / EXPERIMENT, {}).sites
        return sorted(set(sites).difference(keys.read_register(self.server / keys.REGISTER)))

    def admit(self, texts: Mapping[str, str]) -> list[str]:
        """Admit each site whose line is in one of these texts, by their source. All or none."""
        register, admitted = self._document(keys.REGISTER), []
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
        """Return the site's folder, if one was written, and whether its key is now admitted."""
        name, private, line = unicodedata.normalize("NFC", name), None, None
        if name in self._admitted:
            raise FedBoostError(f"{name!r} has a key already; to change it, remove the site first")
        if data and not data.is_file():
            raise FedBoostError(f"--data: {data} is not a file")
        if public:
            with reading(public, "public key"):
                line = keys.public_line(keys.public_key(public.read_text("utf-8-sig"), "it"))
        sites = self.root / "sites"
        site = new_site(name, data, {path.name for path in sites.glob("*")})
        blueprint = None if self.awaits(name) else self._blueprint()
        if not line and not blueprint:
            raise FedBoostError(f"give the public half of the key of {name!r} with --public-key")
        if not line and blueprint and not blueprint.own_keys:
            private, line = keys.site_key()
        register, experiment = self._document(keys.REGISTER), self._document(EXPERIMENT)
        if line:
            register["keys"][name] = line
            keys.registered(register["keys"])  # refuses another site's key
        if blueprint:
            authority = keys.read_authority(self.server / "keys" / keys.AUTHORITY)
            stock, place = blueprint.stock_nodes, len(self._experiment.sites)
            files = common_files(self._experiment, authority, self.server)
            files |= copies(self.server / "image", "image")
            draft = drafts_for([site], self._experiment).get(name)
            files |= blueprint.site_files(site, self._experiment, draft, private, stock, place)
            sites.mkdir(mode=0o700, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=sites, prefix=SCRATCH) as scratch:
                write_files(Path(scratch, "site"), files)
                Path(scratch, "site").rename(sites / site.label)
        if not self.awaits(name):
            experiment["sites"] = [*self._experiment.sites, name]
        self._save(register, experiment)
        return sites / site.label if blueprint else None, bool(line)

    def remove(self, name: str) -> None:
        name, known = unicodedata.normalize("NFC", name), {*self._admitted, *self._experiment.sites}
        if name not in known:
            raise FedBoostError(f"there is no site {name!r}, only {listing(sorted(known), 30)}")
        register, experiment = self._document(keys.REGISTER), self._document(EXPERIMENT)
        register["keys"].pop(name, None)
        experiment["sites"] = [other for other in self._experiment.sites if other != name]
        self._save(register, experiment)

    def renew(self, new_authority: bool) -> datetime:
        """A new key and certificate for the server's same names. Return when it will end."""
        folder, signer = self.server / "keys", self.root / "authority" / keys.AUTHORITY_KEY
        with reading(folder / keys.CERTIFICATE, "certificate"):
            hosts = keys.hosts_of((folder / keys.CERTIFICATE).read_bytes())
        if new_authority:
            own = keys.certify(hosts, authority := keys.new_authority())
            write_authority(self.root, authority)
            trusted = keys.read_authority(folder / keys.AUTHORITY)
            for path in (
                folder / keys.AUTHORITY,
                *self.root.glob(f"sites/*/keys/{keys.AUTHORITY}"),
            ):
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

    def _blueprint(self) -> Blueprint | None:
        """A deployment of release 0.1 has none."""
        if not (path := self.server / BLUEPRINT).exists():
            return None
        with reading(path, "TOML file"):
            return checked(Blueprint, read_toml(path, FORMAT))

    def _document(self, name: str) -> Any:
        """With the user's comments and layout."""
        return tomlkit.parse((self.server / name).read_text("utf-8-sig"))

    def _save(self, register: Any, experiment: Any) -> None:
        replace_file(self.server / keys.REGISTER, tomlkit.dumps(register).encode())
        replace_file(self.server / EXPERIMENT, tomlkit.dumps(experiment).encode())
        sites, blueprint = list(experiment.get("sites", ())), self._blueprint()
        if self.secure:
            tell_peers(self.server, sites, register["keys"].unwrap())
        own_keys = blueprint is not None and blueprint.own_keys
        write_statements(self.server, self._experiment, sites, own_keys)
