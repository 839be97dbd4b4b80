"""A run's progress in one file: the method's arrays, and the history so far."""

import json
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedboost.files import check_format, reading, replacing
from fedboost.strategies.exchange import Traffic
from fedboost.strategies.remembered import RememberedRounds
from fedboost.strategies.session import Session
from fedboost.summary import Fault

FORMAT = 1


def write_checkpoint(path: Path, session: Session) -> None:
    arrays = {key: getattr(owner, name) for key, owner, name in _leaves(session)}
    columns = list(session.history[0]) if session.history else []
    arrays["history"] = np.array([list(row.values()) for row in session.history], float)
    arrays["snapshots"] = np.array(list(session.snapshots.values()))
    record = {
        "format": FORMAT,
        "columns": columns,
        "snapshot_rounds": list(session.snapshots),
        "setup_bytes": vars(session.setup_traffic),
        "faults": [fault.model_dump() for fault in session.exchange.faults.entries.values()],
    }
    arrays["record"] = np.frombuffer(json.dumps(record).encode(), np.uint8)
    with replacing(path) as scratch:
        np.savez(scratch, **arrays)


def restore_checkpoint(path: Path, session: Session) -> None:
    with reading(path, "checkpoint"), np.load(path, allow_pickle=False) as arrays:
        record = check_format(arrays["record"].tobytes(), FORMAT)
        for key, owner, name in _leaves(session):
            setattr(owner, name, arrays[key] if arrays[key].ndim else arrays[key].item())
        columns = record["columns"]
        session.history = [
            dict(zip(columns, row, strict=True)) for row in arrays["history"].tolist()
        ]
        session.snapshots = dict(zip(record["snapshot_rounds"], arrays["snapshots"], strict=True))
        session.setup_traffic = Traffic(**record["setup_bytes"])
        faults = [Fault.model_validate(fault) for fault in record["faults"]]
        session.exchange.faults.entries = {(fault.client, fault.kind): fault for fault in faults}


def _leaves(session: Session) -> Iterator[tuple[str, Any, str]]:
    """Every array and number of the state: its key in the file, its dataclass and its field."""
    yield from _walk("state", session.rounds.state)
    if isinstance(session.rounds, RememberedRounds):
        yield from _walk("holdings", session.courier.holdings)


def _walk(prefix: str, state: Any) -> Iterator[tuple[str, Any, str]]:
    for field in fields(state):
        value, key = getattr(state, field.name), f"{prefix}.{field.name}"
        if is_dataclass(value):
            yield from _walk(key, value)
        elif value is not None:
            yield key, state, field.name
