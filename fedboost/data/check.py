"""Reading the data as a run would, to find what will hurt before any training."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedboost.config import Data
from fedboost.data.agree import agree
from fedboost.data.client_data import TEST_SET, ClientData
from fedboost.data.client_rows import ClientRows
from fedboost.data.describe import MOST_ASKED, SAMPLE, Description, describe
from fedboost.data.folders import FolderClients
from fedboost.data.inputs import label_places
from fedboost.data.leaks import telling_columns
from fedboost.data.remarks import column_remarks, hazards
from fedboost.data.schema import Label, Schema
from fedboost.data.sources import open_clients, shortened
from fedboost.data.values import column_key
from fedboost.errors import listing

_ROWS_FOR_LEAKS = 200_000
_ROWS_FOR_CONSTANT = 10  # with fewer, a column may be constant by chance


@dataclass(frozen=True)
class CheckedClient:
    """One client, by its training rows."""

    description: Description
    labels: Counter[Label]  # rows by label


@dataclass(frozen=True)
class CheckedData:
    schema: Schema
    sites: tuple[CheckedClient, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    samples: tuple[ClientRows, ...]  # each client's training rows, or of a large table some


def examine(settings: Data) -> CheckedData:
    """Test rows are counted, and touch nothing else."""
    task = "text" if settings.text is not None else settings.task
    source = open_clients(settings)
    names, notes = sorted(source.clients), list(source.notes)
    if len(names) > MOST_ASKED:
        notes.append(f"Read a random {SAMPLE:,} of the {len(names):,} clients.")
        names = sorted(random.Random(settings.seed).sample(names, SAMPLE))
    descriptions, counts, parts = [], [], []
    for name in names:
        client, remarks_on_reading = _read(source.clients, name)
        notes += remarks_on_reading
        description, part = describe(client, task, settings.seed), ClientRows.training(client)
        descriptions.append(description)
        counts.append(pd.Series(part.y if description.labels else []).value_counts())
        if len(part):
            parts.append(part.take(np.argsort(part.hashes)[: _ROWS_FOR_LEAKS // len(names)]))
    schema = agree(descriptions, task)
    sites = [
        CheckedClient(description, _label_counts(schema, count))
        for description, count in zip(descriptions, counts, strict=True)
    ]
    warnings = [
        *hazards(schema, descriptions),
        *(
            f"Column {name!r} gives the target away: alone, it explains {share:.0%} of it. "
            f"Unless it is known when you predict, use --drop {name!r}."
            for name, share in telling_columns(schema, parts)
        ),
        *_missing_labels(schema, sites),
        *_idle_columns(schema, descriptions),
        *_missing_rows(descriptions),
    ]
    notes = [*shortened(notes), *column_remarks(schema, descriptions)]
    return CheckedData(schema, tuple(sites), tuple(notes), tuple(warnings), tuple(parts))


def _read(clients: Mapping[str, ClientData], name: str) -> tuple[ClientData, list[str]]:
    """A client, with the notes that a run never sees because it reads on demand."""
    return clients.open(name) if isinstance(clients, FolderClients) else (clients[name], [])


def _label_counts(schema: Schema, by_value: "pd.Series[int]") -> Counter[Label]:
    counts: Counter[Label] = Counter()
    for place, count in zip(label_places(by_value.index, schema.labels), by_value, strict=True):
        counts.update({schema.labels[place]: count} if place >= 0 else {})
    return counts


def _missing_labels(schema: Schema, sites: Sequence[CheckedClient]) -> Iterator[str]:
    for label in schema.labels:
        names = [s.description.name for s in sites if s.description.rows and not s.labels[label]]
        if names:
            yield f"Label {label!r} is missing at {listing(names)}."


def _idle_columns(schema: Schema, descriptions: Sequence[Description]) -> Iterator[str]:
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
    for agreed in schema.columns:
        for state, names in idle[column_key(agreed.name)].items():
            yield f"Column {agreed.name!r} is {state} at {listing(names)}."


def _missing_rows(descriptions: Sequence[Description]) -> Iterator[str]:
    if untrained := [each.name for each in descriptions if not each.rows and each.name != TEST_SET]:
        yield f"No training rows at {listing(untrained)}."
    untested = [each.name for each in descriptions if not each.test_rows]
    if untested and all(each.name != TEST_SET for each in descriptions):
        where = "any client" if len(untested) == len(descriptions) else listing(untested)
        yield f"No test rows at {where}."
