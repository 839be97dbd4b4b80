"""Drafting the keys of a site's config: from an experiment, and from the site's file."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from fedboost.base.config import Columns, Experiment, Learning, Reading
from fedboost.base.errors import FedBoostError
from fedboost.data.agree import unfit_columns
from fedboost.data.client_data import ClientData
from fedboost.data.describe import describe
from fedboost.data.persons import person_columns
from fedboost.data.provenance import Provenance
from fedboost.data.rows import feature_frame, outcome_columns, wants_symbols, wants_text
from fedboost.data.tables.cells import Cells, ReadRequest
from fedboost.data.tables.columns import ColumnReader
from fedboost.data.tables.formats import read_cells
from fedboost.data.tables.unpack import best_decoding, read_bytes
from fedboost.data.target import possible_columns
from fedboost.data.values import column_key


@dataclass(frozen=True)
class Draft:
    """What one site's file suggests."""

    columns: list[str]  # that a run could learn from
    left_out: dict[str, str]  # the others, each with the reason
    person: str | None = None
    target: str | None = None  # if its format names one
    reading: dict[str, Any] = field(default_factory=dict)  # how it seems to be written

    def keys(self) -> dict[str, Any]:
        return {"allow-columns": self.columns} | ({"person": self.person} if self.person else {})


def drafts(files: Mapping[str, Path], settings: Columns) -> dict[str, Draft]:
    """By site. A column that names persons at one site is left out at all of them."""
    tables = {site: _SiteFile(path, settings) for site, path in files.items()}
    described = [describe(ClientData(site, table.features)) for site, table in tables.items()]
    unfit = unfit_columns(described)
    found = {}
    for site, table in tables.items():
        names = Provenance.of(table.features).order
        left_out = {name: unfit[column_key(name)] for name in names if column_key(name) in unfit}
        found[site] = Draft(
            columns=[name for name in names if name not in left_out],
            left_out=left_out,
            person=table.person,
            target=table.cells.implied.get("--target"),
            reading=table.reading(),
        )
    return found


class _SiteFile:
    """A file's columns but for the target. A bad cell is no error here: a check will name it."""

    def __init__(self, path: Path, settings: Columns) -> None:
        targets = possible_columns(settings.target) if settings.target else []
        self.cells: Cells = read_cells(ReadRequest(path, settings, outcome_columns(settings)))
        self._reader = ColumnReader(self.cells, settings)
        cells = self.cells
        target = next(filter(cells.match, targets), cells.implied.get("--target", ""))
        roles = [target, cells.implied.get("--client", ""), settings.weight or ""]
        roles.append(settings.exposure or "")
        roles.append(next(filter(cells.match, possible_columns(settings.event or "")), ""))
        names = [name for name in cells.columns if name not in map(cells.match, roles)]
        columns = {name: self._read(name) for name in names}
        origin = Provenance(settings=settings)
        found = person_columns(feature_frame(columns, len(cells.lines), origin))
        self.person = cells.match(settings.person or "") or next(iter(found), None)
        aside = set(map(cells.match, [*settings.drop, settings.person or ""]))
        kept = {name: values for name, values in columns.items() if name not in aside}
        self.features = feature_frame(kept, len(cells.lines), replace(origin, person=found))

    def _read(self, name: str) -> Any:
        try:
            return self._reader.read_typed(name)
        except FedBoostError:
            texts = pd.Series(self._reader.read(name, "text"))
            return pd.to_numeric(texts, errors="coerce").to_numpy(float)

    def reading(self) -> dict[str, Any]:
        cells = self.cells
        shown = set(self._reader.notations.values())
        found: dict[str, Any] = {}
        if cells.separator:
            encoding = self._reader.reading.encoding
            if encoding is None:
                decoding = best_decoding(read_bytes(cells.path))
                encoding = decoding.encoding if decoding else None
            found["encoding"] = codecs.lookup(encoding or "utf-8").name
            found["separator"] = {"\t": "tab", " ": "space"}.get(cells.separator, cells.separator)
        if cells.header_line > 1:
            found["header-row"] = cells.header_line
        if "," in shown:
            found["decimal"] = ","
        orders = shown & {"day-first", "month-first"}
        if len(orders) == 1:
            found["dates"] = orders.pop()
        return found


def reading_keys(experiment: Experiment, draft: Draft | None) -> dict[str, Any]:
    """Under ε a site guesses nothing from its rows, so what a guess would give is written down."""
    own = Reading(**experiment.part(Reading)).model_dump(
        mode="json", by_alias=True, exclude_none=True
    )
    keys = {key: value for key, value in own.items() if value != []}
    if not experiment.mode.terms:
        return keys
    return (draft.reading if draft else {"encoding": "utf-8", "separator": ","}) | keys


def use_keys(experiment: Experiment, is_prose: bool) -> dict[str, Any]:
    """Return the config's keys that allow what the experiment does with its columns."""
    uses: dict[str, Any] = {}
    if is_prose or (wants_text(experiment) and not experiment.text):
        uses["allow-text"] = True
    elif experiment.text:
        uses["allow-text"] = [experiment.text]
    elif experiment.target:
        key = "allow-symbols" if wants_symbols(experiment) else "allow-targets"
        uses[key] = [experiment.target, *filter(None, [experiment.event])]
    others = {
        "allow-domains": [experiment.domain],
        "allow-weights": [experiment.weight, experiment.exposure],
        "allow-splits": [experiment.test_latest or experiment.test_group],
    }
    return uses | {key: [*filter(None, names)] for key, names in others.items() if any(names)}


def protection_keys(
    settings: Learning, peers: Path, schema: Path | None, pools: Sequence[Path], gives_models: bool
) -> dict[str, Any]:
    """Return the keys by which a site holds the server to an experiment's privacy."""
    mode = settings.mode
    found: dict[str, Any] = {"secure": mode.only_sums}
    if mode.only_sums:
        found["peers"] = peers.as_posix()
    else:
        found["allow-models"] = gives_models
    if schema:
        found["schema"] = schema.as_posix()
    if mode.terms:
        found["max-epsilon"] = mode.terms.epsilon
        found |= mode.terms.model_dump(exclude={"epsilon"}, exclude_none=True)
    if pools:
        found["allow-pool"] = [pool.as_posix() for pool in pools]
    return found
