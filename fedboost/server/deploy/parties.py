"""The sites of a deployment."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from fedboost.base.config import Experiment
from fedboost.base.errors import FedBoostError, listing
from fedboost.client.drafting import Draft, drafts
from fedboost.data.folders import client_files
from fedboost.data.rows import wants_symbols, wants_text
from fedboost.data.tables.fixed import fixed_reader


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
    sites: list[SiteEntry] = []
    for name in sorted(names):
        sites.append(new_site(name, files.get(name), {site.label for site in sites}))
    return sites


def drafts_for(sites: Collection[SiteEntry], experiment: Experiment) -> dict[str, Draft]:
    """Draft the config of each site whose file is at hand, if the run learns from columns."""
    if wants_text(experiment) or wants_symbols(experiment):
        return {}
    files = {site.name: site.data for site in sites if site.data}
    if experiment.mode.terms:
        for path in files.values():
            fixed_reader(path)  # which refuses now a format that the site would refuse
    return drafts(files, experiment)


def new_site(name: str, data: Path | None, taken: Collection[str]) -> SiteEntry:
    """Its label is none of those that are `taken`."""
    if not (name.strip() and name.isprintable()):
        raise FedBoostError(f"a site's name must be printable text, not {name!r}")
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    label = stem = re.sub(r"[^a-z0-9]+", "-", plain)[:24].strip("-") or "site"
    number = 1
    while label in taken:
        number += 1
        label = f"{stem}-{number}"
    return SiteEntry(name, label, data)
