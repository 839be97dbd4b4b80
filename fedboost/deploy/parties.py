"""Who takes part in a deployment: the server's address, and the sites."""

import ipaddress
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from fedboost.config import Experiment
from fedboost.data.folders import client_files
from fedboost.errors import FedBoostError, listing

PORT = 8443
_HOST_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?")


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        try:
            parts = urlsplit(f"//{text}")
            host, port = parts.hostname or "", parts.port
            if ":" in host:
                host = str(ipaddress.IPv6Address(host))
            sound = (":" in host and "%" not in host) or _HOST_NAME.fullmatch(host)
            if sound and parts.netloc == text and "@" not in text and port != 0:
                return cls(host, port or PORT)
        except ValueError:
            pass
        raise FedBoostError(f"--server: {text!r} is not HOST or HOST:PORT, as in example.org:8443")

    @property
    def local(self) -> bool:
        """Whether everything runs on one host."""
        return self.host in ("localhost", "127.0.0.1")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class SiteEntry:
    name: str  # any text. It goes only into TOML files.
    label: str  # plain letters and digits, for its folder and its containers
    data: Path | None


def sites_of(experiment: Experiment) -> list[SiteEntry]:
    """Those named by `sites`, and one for each file of the folder `data`."""
    names = [unicodedata.normalize("NFC", name) for name in experiment.sites]
    files: dict[str, Path] = {}
    if folder := experiment.data:
        if not folder.is_dir():
            raise FedBoostError(f"--data: {folder} is not a folder, with a file for each site")
        entries = client_files(folder, experiment)[0]
        files = {name: folder / file for name, file in entries}
        names = [name for name, _ in entries] + [name for name in names if name not in files]
    if not names:
        raise FedBoostError("name each site with --sites, or give a folder of files with --data")
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise FedBoostError(f"each site needs a name of its own: {listing(map(repr, twice))}")
    if unfit := [name for name in names if not (name.strip() and name.isprintable())]:
        raise FedBoostError(f"a site's name must be printable text, not {unfit[0]!r}")

    sites: dict[str, SiteEntry] = {}
    for name in sorted(names):
        plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
        label = stem = re.sub(r"[^a-z0-9]+", "-", plain)[:24].strip("-") or "site"
        number = 1
        while label in sites:
            label = f"{stem}-{(number := number + 1)}"
        sites[label] = SiteEntry(name, label, files.get(name))
    return list(sites.values())
