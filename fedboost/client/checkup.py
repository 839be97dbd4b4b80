"""`fedboost site --check`: try what a site needs, in turn. It sends nothing of its rows."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property

import httpx

from fedboost import keys
from fedboost.client.config import NodeConfig
from fedboost.client.connection import clock_fault, explain, fleet_for
from fedboost.client.policy import policy_of
from fedboost.client.record import SiteRecord
from fedboost.config import Columns
from fedboost.data.client_data import as_client
from fedboost.data.rows import PLAIN_TEXT, read_rows
from fedboost.data.tables.unpack import suffix_of
from fedboost.data.values import column_key
from fedboost.errors import FedBoostError, listing
from fedboost.flower_internals.wire import HEARTBEAT_SECONDS, Fleet
from fedboost.plugins import import_named
from fedboost.privacy.ledger import SiteLedger
from fedboost.privacy.masks import check_roster
from fedboost.privacy.noise import allowance, epsilon_of

NOTICE = timedelta(days=30)


class Checkup:
    def __init__(self, config: NodeConfig) -> None:
        self._config = config

    def findings(self) -> Iterator[tuple[str, bool, str]]:
        """What was tried, whether it is sound, and a sentence on it."""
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
        if config.schema:
            asked = config.reading_for(Columns(target=config.declared_target))
            rows, notes = read_rows(config.data, asked, only=config.readable(asked))
            return ". ".join([f"{len(rows):,} rows", *(note.rstrip(".") for note in notes)])
        if suffix_of(config.data) in PLAIN_TEXT and not config.limits_columns:
            lines = read_rows(config.data, config.reading_for(Columns(task="text")))[0]
            return f"{len(lines):,} lines"
        table = config.reading_for(Columns(task="density"))
        rows, notes = read_rows(config.data, table, only=config.allow_columns)
        found = list(map(str, getattr(rows.X, "columns", ())))
        held = set(map(column_key, found))
        if absent := [name for name in config.allow_columns or () if column_key(name) not in held]:
            raise FedBoostError(f"allow-columns: {config.data} has no {listing(map(repr, absent))}")
        for target in config.allow_targets or ():
            asked = Columns(target=target)
            only = config.readable(asked)
            notes += read_rows(config.data, config.reading_for(asked), only=only)[1]
        said = f"{len(rows):,} rows. A run may use {listing(found, 30)}"
        return ". ".join([said, *(note.rstrip(".") for note in dict.fromkeys(notes))])

    def _models(self) -> str:
        config = self._config
        for reference in filter(None, (config.plugin, config.models)):
            import_named(reference)
        if config.model and not config.model.exists():
            raise FedBoostError(f"model: {config.model} is absent")
        return "its models may leave" if config.allow_models else "no model leaves"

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
        keys.read_site_key(private := folder / keys.SITE_KEY)
        if os.name == "posix" and private.stat().st_mode & 0o077:
            raise FedBoostError(f"others can read {private}; chmod 600 it")
        until = keys.expiry(keys.read_authority(folder / keys.AUTHORITY))
        if until < datetime.now(UTC) + NOTICE:
            raise FedBoostError(f"{keys.AUTHORITY} ends on {until:%Y-%m-%d}; ask for a new one")
        return f"both are sound, and {keys.AUTHORITY} holds until {until:%Y-%m-%d}"

    def _privacy(self) -> str:
        policy = policy_of(self._config)
        if not policy.peers:
            return "it names no peers, so it takes no part in secure runs"
        check_roster(len(policy.peers), self._config.colluding)
        said = (
            f"it sums with {listing(sorted(policy.peers.keys() - {policy.name}))}. Each of them "
            f"must see this mark too: {keys.roster_mark(policy.peers)}"
        )
        if cap := policy.cap:
            allowance(cap.epsilon, cap.delta)  # which needs the library
            spent = epsilon_of(sum(SiteLedger(policy.ledger).spent().values()), cap.delta)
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
        if "_fleet" not in vars(self) or self._fleet.clock_lead is None:
            raise FedBoostError("it cannot be compared until the server answers")
        if fault := clock_fault(self._fleet):
            raise FedBoostError(fault)
        return f"within {abs(self._fleet.clock_lead) + 1:.0f} s of the server's"

    @cached_property
    def _fleet(self) -> Fleet:
        return fleet_for(self._config)
