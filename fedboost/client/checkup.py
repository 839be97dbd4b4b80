"""`fedboost site --check`: try what a site needs, in turn. It sends nothing of its rows."""

import codecs
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import httpx
import tomli_w

from fedboost.base.config import Columns, Reading
from fedboost.base.errors import FedBoostError, listing
from fedboost.base.plugins import import_named
from fedboost.base.refusals import Refusal
from fedboost.client.config import NodeConfig
from fedboost.client.connection import clock_fault, explain, fleet_for
from fedboost.client.drafting import Draft, drafts
from fedboost.client.loading import read_own_file
from fedboost.client.permissions import targets_of
from fedboost.client.policy import policy_of, refuse_without_peers
from fedboost.client.record import SiteRecord
from fedboost.client.shelf import backbone_folder
from fedboost.data.client_data import as_client
from fedboost.data.tables.cells import ReadRequest
from fedboost.data.tables.delimited import separator_named
from fedboost.data.tables.fixed import MISFITS
from fedboost.data.tables.formats import read_cells
from fedboost.protocol import keys
from fedboost.protocol.flower_internals.wire import HEARTBEAT_SECONDS, Fleet
from fedboost.protocol.privacy.ledger import PrivacyLedger
from fedboost.protocol.privacy.masks import check_roster
from fedboost.protocol.privacy.noise import allowance, epsilon_of

NOTICE = timedelta(days=30)  # that a site is given before the server's certificate ends


class Checkup:
    """The checks of a site. Each returns a sentence if all is well, and raises one if not."""

    def __init__(self, config: NodeConfig) -> None:
        self._config = config
        self.draft = ""  # lines for the config, if the findings call for some

    def findings(self) -> Iterator[tuple[str, bool, str]]:
        """Yield what was tried, whether it is sound, and a sentence on it."""
        steps: dict[str, Callable[[], str]] = {
            "Data": self._data,
            "Models": self._models,
            "Folders": self._folders,
            "Keys": self._keys,
            "Privacy": self._privacy,
            "Connection": self._connection,
            "Clock": self._clock,
        }
        for what, step in steps.items():
            try:
                yield what, True, step()
            except (FedBoostError, OSError) as error:
                yield what, False, str(error)

    def _data(self) -> str:
        config = self._config
        if config.data is None:
            client = as_client(str(config.name), import_named(str(config.loader))())
            return f"{len(client.y if client.X is None else client.X):,} rows from {config.loader}"
        asks = self._asks()
        if not config.allows_something:
            self._draft_columns()
        if config.max_epsilon:
            self._compare_reading()
        notes: list[str] = []
        used: list[str] = []
        for asked in asks:
            try:
                rows, _, found = read_own_file(config, asked)
            except Refusal as refusal:
                raise FedBoostError(refusal.detail or refusal.reason) from None
            notes += found
            used += map(str, getattr(rows.X, "columns", ()))
        if misfits := [note for note in notes if MISFITS in note]:
            raise FedBoostError(f"{misfits[0]} Under max-epsilon each line must be one whole row")
        if not len(rows):
            raise FedBoostError(". ".join([f"{config.data} has no usable row", *notes]).rstrip("."))
        if used and not config.schema:
            self._refuse_absent_columns(config.data)

        sentences = [f"{len(rows):,} rows"]
        if features := [name for name in dict.fromkeys(used) if name != config.person]:
            sentences.append(f"A run may learn from {listing(features, 30)}")
        sentences += [note.rstrip(".") for note in dict.fromkeys(notes)]
        return ". ".join(sentences)

    def _refuse_absent_columns(self, file: Path) -> None:
        allowed = self._config.allow_columns
        cells = read_cells(ReadRequest(file, self._config, allowed))
        if absent := [name for name in allowed if not cells.match(name)]:
            raise FedBoostError(f"allow-columns: {file} has no {listing(map(repr, absent))}")

    def _asks(self) -> list[Columns]:
        """Return one experiment for each thing that the config lets a run predict."""
        config = self._config
        texts = [None] if config.allow_text is True else config.allow_text
        asks = [Columns(target=target) for target in targets_of(config)]
        asks += [Columns(task="text", text=text) for text in texts]
        asks += [Columns(task="density", target=column) for column in config.allow_symbols]
        return asks or [Columns(task="density")]

    def _drafted(self, reading: dict[str, Any]) -> Draft:
        """Return the config that the site's file suggests, when it is read in this way."""
        config = self._config
        assert config.data is not None
        roles = {"target": next(iter(targets_of(config)), None), "person": config.person}
        others = [*targets_of(config)[1:], *config.allow_weights]
        settings = Columns(**reading, **roles, drop=tuple(others))
        return drafts({"": config.data}, settings)[""]

    def _draft_columns(self) -> NoReturn:
        """Draft the lines that would allow the file's columns, and raise to say so."""
        draft = self._drafted(self._config.part(Reading))
        lines = draft.keys()
        if self._config.person:
            lines.pop("person", None)
        self.draft = tomli_w.dumps(lines)
        for name, why in draft.left_out.items():
            self.draft += f"# Left out, as {why}: {name}\n"
        if not targets_of(self._config):
            self.draft += "# Move the column to predict from that list to: allow-targets = [...]\n"
        raise FedBoostError("the config allows no column yet; a draft follows")

    def _compare_reading(self) -> None:
        """Raise if a guess at how to read the file differs from the config, which a cap obeys."""
        config = self._config
        guessed = dict.fromkeys(["encoding", "separator", "header_row"])
        try:
            seen = self._drafted(config.part(Reading) | guessed).reading
        except FedBoostError:  # the site's own way of reading is tried next
            return
        encoding = codecs.lookup(config.encoding or "utf-8").name
        separator = str(separator_named(config.separator) or ",")
        settled = {"encoding", "separator", *config.as_node_config()}
        unlike = {key: value for key, value in seen.items() if key not in settled}
        if seen.get("separator") and separator_named(seen["separator"]) != separator:
            unlike["separator"] = seen["separator"]
        if encoding.startswith("utf-8") and seen.get("encoding", "utf-8") != "utf-8":
            unlike["encoding"] = seen["encoding"]
        if unlike.get("dates") == "day-first":  # as it is read anyway
            del unlike["dates"]
        if unlike:
            self.draft = tomli_w.dumps(unlike)
            raise FedBoostError(
                "under max-epsilon nothing is guessed, and the file seems to be written otherwise "
                "than the config says. Mend the file, or use the lines that follow"
            )

    def _models(self) -> str:
        config = self._config
        for reference in filter(None, (config.plugin, config.models)):
            import_named(reference)
        if config.model and not config.model.exists():
            raise FedBoostError(f"model: {config.model} is absent")
        for entry in config.backbones:
            backbone_folder(entry)
        gives_models = config.allow_models and not config.demands_sums
        return "its models may leave" if gives_models else "no model leaves"

    def _folders(self) -> str:
        SiteRecord(self._config.record).prepare()
        self._config.store.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self._config.store, self._config.record):
            tempfile.TemporaryFile(dir=folder).close()
        return f"{self._config.store} and {self._config.record} can be written"

    def _keys(self) -> str:
        if self._config.insecure:
            return "none, since it is insecure"
        folder = self._config.keys
        private = folder / keys.SITE_KEY
        keys.read_site_key(private)
        if os.name == "posix" and private.stat().st_mode & 0o077:
            raise FedBoostError(f"others can read {private}; chmod 600 it")
        until = keys.expiry(keys.read_authority(folder / keys.AUTHORITY))
        if until < datetime.now(UTC) + NOTICE:
            raise FedBoostError(f"{keys.AUTHORITY} ends on {until:%Y-%m-%d}; ask for a new one")
        return f"both are sound, and {keys.AUTHORITY} holds until {until:%Y-%m-%d}"

    def _privacy(self) -> str:
        refuse_without_peers(self._config)
        policy = policy_of(self._config)
        if not policy.peers:
            return "NOT secure: the server sees this site's own replies"
        check_roster(len(policy.peers), self._config.colluding)
        said = (
            f"it sums with {listing(sorted(policy.peers.keys() - {policy.name}))}. Each of them "
            f"must see this mark too: {keys.roster_mark(policy.peers)}"
        )
        if cap := policy.cap:
            allowance(cap.epsilon, cap.delta)  # which needs the library
            ledger = PrivacyLedger(policy.ledger, may_create=False)
            spent = epsilon_of(sum(ledger.spent().values()), cap.delta)
            return f"{said}. It has spent ε = {spent:.3g} of {cap.epsilon:g}, at δ = {cap.delta:g}"
        return said if policy.secure else f"{said}. It also answers runs that are not secure"

    def _connection(self) -> str:
        try:
            self._fleet.join()
        except (httpx.HTTPError, ValueError) as error:
            if SiteRecord(self._config.record).alive_within(HEARTBEAT_SECONDS):
                return "the site is running, and has joined"
            if isinstance(error, FedBoostError):
                raise
            raise FedBoostError(explain(error, self._fleet)) from None
        with suppress(httpx.HTTPError):
            self._fleet.leave()
        return f"{self._config.server} admits this site"

    def _clock(self) -> str:
        has_fleet = "_fleet" in vars(self)  # not if its keys or its address could not be read
        if not has_fleet or self._fleet.clock_lead is None:
            raise FedBoostError("it cannot be compared until the server answers")
        if fault := clock_fault(self._fleet):
            raise FedBoostError(fault)
        return f"within {abs(self._fleet.clock_lead) + 1:.0f} s of the server's"

    @cached_property
    def _fleet(self) -> Fleet:
        return fleet_for(self._config)
