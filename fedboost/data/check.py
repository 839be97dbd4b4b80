"""Reading the data as a run would, to find what will hurt before any training."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fedboost.base.config import Data
from fedboost.base.errors import FedBoostError, listing
from fedboost.base.mode import MOST_JOINT_CLIENTS
from fedboost.data.agree import agree
from fedboost.data.client_data import TEST_SET, ClientData
from fedboost.data.client_rows import ClientRows
from fedboost.data.describe import MOST_ASKED, SAMPLE, Description, describe
from fedboost.data.disagreement import PlaceholderError
from fedboost.data.folders import FolderClients
from fedboost.data.habits import guessed_target, habits_of
from fedboost.data.inputs import label_places
from fedboost.data.leaks import follow_up, leaks
from fedboost.data.remarks import column_remarks, compared, hazards, person_remarks
from fedboost.data.rows import is_private
from fedboost.data.schema import Label, Schema
from fedboost.data.sources import open_clients, shortened
from fedboost.data.values import column_key

_ROWS_FOR_LEAKS = 200_000
_ROWS_FOR_CONSTANT = 10  # with fewer, a column may be constant by chance
_MOST_SENTENCES = 3  # of one kind; more are given as one
NO_PERSONS = (
    "No column names persons, so each row counts as one. If a person can have several rows, add "
    "a column that says whose each is and give --person, or keep one row of each."
)


@dataclass(frozen=True)
class CheckedClient:
    """One client, by its training rows."""

    description: Description
    labels: Counter[Label]  # rows by label
    events: int = 0  # where the target is a time


@dataclass(frozen=True)
class CheckedData:
    schema: Schema
    clients: int
    sites: tuple[CheckedClient, ...]  # of a large population, a sample
    notes: tuple[str, ...]  # on the reading and the columns
    persons: tuple[str, ...]  # notes on whose the rows are
    warnings: tuple[str, ...]
    samples: tuple[ClientRows, ...]  # each client's training rows, or of a large table some


def examine(settings: Data) -> CheckedData:
    """What `fedboost check` shows."""
    source = open_clients(settings)
    notes = list(source.notes)

    def read(name: str) -> ClientData:
        client, remarks_on_reading = _read(source.clients, name)
        notes.extend(remarks_on_reading)
        return client

    names = _sampled(source.clients, settings.seed)
    if len(names) < len(source.clients):
        notes.append(f"Read a random {len(names):,} of the {len(source.clients):,} clients.")
    found = _examined(settings, source.clients, map(read, names))
    return replace(found, notes=(*shortened(notes), *found.notes))


def preview(settings: Data, clients: Mapping[str, ClientData]) -> CheckedData | None:
    """The same, before a run. It is left to the run to deal with what cannot be read or agreed."""

    def readable() -> Iterator[ClientData]:
        for name in _sampled(clients, settings.seed):
            with suppress(FedBoostError):
                yield clients[name]

    try:
        return _examined(settings, clients, readable())
    except PlaceholderError:
        raise
    except FedBoostError:
        return None


def _sampled(clients: Mapping[str, ClientData], seed: int) -> list[str]:
    names = sorted(clients)
    return sorted(random.Random(seed).sample(names, SAMPLE)) if len(names) > MOST_ASKED else names


def _examined(settings: Data, every: Collection[str], clients: Iterable[ClientData]) -> CheckedData:
    """Describe the clients and find what to tell of them. Test rows are only counted."""
    task = "text" if settings.text is not None else settings.task
    rows_each = _ROWS_FOR_LEAKS // (SAMPLE if len(every) > MOST_ASKED else max(len(every), 1))
    descriptions = []
    counts = []
    events = []
    parts = []
    for client in clients:
        description = describe(client, task, settings.seed, may_be_counts=not settings.schema)
        part = ClientRows.training(client)
        habits = habits_of(client, guessed_target(task, settings.schema))
        descriptions.append(description.model_copy(update={"habits": habits}))
        counts.append(pd.Series(part.y if description.labels else []).value_counts())
        events.append(int(part.y[:, 1].sum()) if part.y is not None and part.y.ndim == 2 else 0)
        if len(part):
            parts.append(part.take(np.argsort(part.hashes)[:rows_each]))
    schema = compared(agree(descriptions, task), descriptions)
    schema = schema.model_copy(update={"target": settings.target})
    sites = [
        CheckedClient(description, _label_counts(schema, count), had)
        for description, count, had in zip(descriptions, counts, events, strict=True)
    ]
    warnings = [
        *leaks(schema, parts),
        *follow_up(schema, settings.drop),
        *hazards(schema, descriptions),
        *_missing_labels(schema, sites),
        *_idle_columns(schema, descriptions, "absent", "empty"),
        *_missing_rows(descriptions),
    ]
    persons = person_remarks(descriptions)
    if schema.family.supervised and not any(each.grouped for each in descriptions):
        persons = [] if is_private(settings) and settings.person else [NO_PERSONS]
    count = len(every) - (TEST_SET in every)
    is_joint = schema.family.supervised and count <= MOST_JOINT_CLIENTS
    used = schema.across_sites() if is_joint else schema
    notes = column_remarks(used, [each for each in descriptions if each.rows])
    notes += _idle_columns(schema, descriptions, "constant")
    return CheckedData(
        used, count, tuple(sites), tuple(notes), tuple(persons), tuple(warnings), tuple(parts)
    )


def _read(clients: Mapping[str, ClientData], name: str) -> tuple[ClientData, list[str]]:
    """Return a client, with the notes that a run never sees because it reads on demand."""
    return clients.open(name) if isinstance(clients, FolderClients) else (clients[name], [])


def _label_counts(schema: Schema, by_value: "pd.Series[int]") -> Counter[Label]:
    counts: Counter[Label] = Counter()
    for place, count in zip(label_places(by_value.index, schema.labels), by_value, strict=True):
        counts.update({schema.labels[place]: count} if place >= 0 else {})
    return counts


def _missing_labels(schema: Schema, sites: Sequence[CheckedClient]) -> Iterator[str]:
    lacking = {
        label: [s.description.name for s in sites if s.description.rows and not s.labels[label]]
        for label in schema.labels
    }
    yield from _where("Label", "missing", {key: names for key, names in lacking.items() if names})


def _where(noun: str, state: str, sites: Mapping[Any, list[str]]) -> Iterator[str]:
    if len(sites) > _MOST_SENTENCES:
        names = sorted({name for each in sites.values() for name in each})
        yield (
            f"{noun}s {listing(map(repr, sites), 5)} are each {state} at one or more of "
            f"{listing(names, 5)}."
        )
    else:
        for key, names in sites.items():
            yield f"{noun} {key!r} is {state} at {listing(names)}."


def _idle_columns(
    schema: Schema, descriptions: Sequence[Description], *states: str
) -> Iterator[str]:
    idle: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    keys = {column_key(column.name) for column in schema.columns}
    for description in descriptions:
        for column in description.columns if description.rows else ():
            if not column.present:
                idle[column_key(column.name)]["empty"].append(description.name)
            elif column.distinct == 1 and column.present >= _ROWS_FOR_CONSTANT:
                idle[column_key(column.name)]["constant"].append(description.name)
        held = {column_key(column.name) for column in description.columns}
        for key in keys - held if description.rows and not description.sparse else ():
            idle[key]["absent"].append(description.name)
    used = [name for name, _ in schema.features]
    for state in states:
        sites = {name: idle[column_key(name)][state] for name in used}
        yield from _where("Column", state, {name: each for name, each in sites.items() if each})


def _missing_rows(descriptions: Sequence[Description]) -> Iterator[str]:
    if untrained := [each.name for each in descriptions if not each.rows and each.name != TEST_SET]:
        yield f"No training rows at {listing(untrained)}."
    untested = [each.name for each in descriptions if not each.test_rows]
    if untested and all(each.name != TEST_SET for each in descriptions):
        where = "any client" if len(untested) == len(descriptions) else listing(untested)
        yield f"No test rows at {where}."
