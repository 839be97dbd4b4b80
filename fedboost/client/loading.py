"""A real site's rows for a run, from its own file or its own loader."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fedboost.base.config import Columns
from fedboost.base.errors import FedBoostError, listing
from fedboost.base.log import log
from fedboost.base.plugins import import_named
from fedboost.base.refusals import Reason, Refusal
from fedboost.client.config import NodeConfig
from fedboost.client.permissions import features_of, permit_for
from fedboost.data.client_data import ClientData, as_client, as_test
from fedboost.data.client_rows import ClientRows
from fedboost.data.describe import has_names
from fedboost.data.holdout import hold_out, hold_out_units
from fedboost.data.identifiers import identifiers_of
from fedboost.data.persons import pseudonyms, with_persons
from fedboost.data.populations import identified, one_client
from fedboost.data.rows import Rows, read_rows
from fedboost.data.sources import check_columns
from fedboost.data.values import column_key, row_hashes
from fedboost.protocol.privacy.ledger import PrivacyLedger


def site_rows(config: NodeConfig, asked: Columns) -> ClientData:
    """Return a site's rows as the run asks for them, with its test rows set aside."""
    name = str(config.name)
    if config.max_epsilon:
        return _private_rows(config, asked)
    if asked.person and column_key(asked.person) != column_key(config.person or ""):
        raise Refusal(Reason.PERSON, f"it was asked for {asked.person!r}, not {config.person!r}")
    if config.data is None:
        client = _without_identifiers(as_client(name, _loaded(config)), config)
        return hold_out(_with_pseudonyms(client), asked.test_fraction, asked.seed)
    rows, settings, notes = read_own_file(config, asked)
    for note in notes:
        log.info("%s", note)
    if rows.person is not None:
        rows = replace(rows, person=pseudonyms(rows.person, row_hashes(rows.X, rows.y)))
    return one_client(name, rows, settings)


def read_own_file(config: NodeConfig, asked: Columns) -> tuple[Rows, Columns, list[str]]:
    """Return the rows, the settings that they were read with, and notes for the site alone."""
    assert config.data is not None
    permit = permit_for(config, asked)
    settings = permit.settings
    fixed = config.max_epsilon is not None  # nothing about the file is then guessed from its rows
    try:
        check_columns(settings)
        rows, notes = read_rows(config.data, settings, None, None, permit.columns, fixed)
    except FedBoostError as error:
        raise Refusal(Reason.UNREADABLE, str(error)) from None
    # A schema's columns are declared public, and under epsilon no row may decide on a column.
    if settings.person or not settings.schema:
        rows = identified(_with_allowed_only(rows, config), settings)
    found = [] if settings.schema else list(identifiers_of(rows.X))
    if found:
        notes.append(
            f"These columns name persons or records, so no run has them: {listing(found)}."
        )
        rows = replace(rows, X=rows.X.drop(columns=found))
    return rows, settings, notes


def _with_allowed_only(rows: Rows, config: NodeConfig) -> Rows:
    """Keep, of the dropped columns, only those that a run may learn from.

    Persons are sought among them, and a column that is allowed only for another use, such as
    domains, must not name persons.
    """
    if rows.dropped is None:
        return rows
    allowed = set(map(column_key, features_of(config)))
    kept = [name for name in rows.dropped if column_key(name) in allowed]
    return replace(rows, dropped=rows.dropped[kept])


def _private_rows(config: NodeConfig, asked: Columns) -> ClientData:
    """Return the rows of a site under epsilon, where a secret of its own chooses the test rows.

    The run's seed is known to the server, which could otherwise leave just one person on either
    side.
    """
    name = str(config.name)
    secret = PrivacyLedger(config.record, may_create=False).secret()
    is_own_choice = "test_fraction" in config.model_fields_set
    if not is_own_choice and asked.test_fraction != config.test_fraction:
        raise Refusal(Reason.READING, f"test-fraction = {asked.test_fraction}")
    if config.data is None:
        client = _with_targets(as_client(name, _loaded(config)))
    else:
        rows, _, notes = read_own_file(config, asked)
        client = ClientData(name, rows.X, rows.y)
        for note in notes:
            log.info("%s", note)
    return hold_out_units(client, config.test_fraction, secret, config.person)


def _loaded(config: NodeConfig) -> object:
    """Return whatever the site's own loader does."""
    try:
        return import_named(str(config.loader))()
    except Exception as error:
        raise Refusal(Reason.UNREADABLE, f"{config.loader} raised {error!r}") from None


def _with_pseudonyms(client: ClientData) -> ClientData:
    """Replace the numbers of persons and groups, so that no split can show which a site has."""
    if client.person is None and client.group is None:
        return client
    given = ClientRows.training(replace(client, weight=None))
    groups = None if given.groups is None else pseudonyms(given.groups, given.hashes)
    if given.persons is None:
        return replace(client, group=groups)
    persons = pseudonyms(given.persons, given.hashes)
    if client.test is not None:  # a person among the test rows too must still be the same one
        test = ClientRows.test(client)
        known = dict(zip(given.persons, persons, strict=True))
        if test.persons is not None:
            tested = np.array([known.get(each, each) for each in test.persons], np.uint64)
            renamed = as_test(test.X, test.y, test.domains, test.weights, tested, test.groups)
            client = replace(client, test=renamed)
    return replace(client, person=persons, group=groups)


def _undeclared(X: pd.DataFrame, config: NodeConfig) -> list[str]:
    """Return the columns that the site's config does not let a run learn from."""
    declared = set(map(column_key, features_of(config)))
    return [str(name) for name in X if column_key(name) not in declared] if has_names(X) else []


def _without_identifiers(client: ClientData, config: NodeConfig) -> ClientData:
    """Drop the columns of a loader's table that name persons or records, or are undeclared.

    The column of persons still says whose each row is.
    """
    if not isinstance(client.X, pd.DataFrame):
        return client
    if config.person or not config.schema:
        client = with_persons(client, config.person)
    found = [name for name in client.X if column_key(name) == column_key(config.person or "")]
    found += _undeclared(client.X, config) if config.schema else identifiers_of(client.X)
    if client.test and isinstance(client.test[0], pd.DataFrame):
        X, *rest = client.test
        client = replace(client, test=(X.drop(columns=found, errors="ignore"), *rest))
    return replace(client, X=client.X.drop(columns=found))


def _with_targets(client: ClientData) -> ClientData:
    """Leave out the rows that have no target, which would otherwise be an error."""
    y = np.ravel(np.asarray(client.y))
    kept = np.isfinite(y) if y.dtype.kind == "f" else ~pd.isna(y)
    if kept.all():
        return client
    X = client.X[kept] if isinstance(client.X, pd.DataFrame) else np.asarray(client.X)[kept]
    return ClientData(client.name, X, y[kept], test=client.test, weight=client.weight)
