"""Getting the parts of large models to the clients that need them, each part at most once.

A part goes ahead of the first predictor that has it, in messages of its own, each within the
budget. The client is first asked what it has, so it is sent nothing that it had already.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.base.meter import Meter
from fedboost.core.arrays import Flags, Ints
from fedboost.models.header import Part
from fedboost.models.large.parts import path_of
from fedboost.models.pool import Pool
from fedboost.protocol.messages import Receipt, encode, size_of
from fedboost.protocol.queries.parts import ListParts, SendPart, label_of
from fedboost.protocol.query import Query
from fedboost.runs.summary import Bytes
from fedboost.strategies.federation.attendance import Replies

MOST_IN_A_PIECE = 16_000_000  # bytes
_BESIDE_A_PIECE = 128

Ask = Callable[[Mapping[str, Query[Any]]], Replies[Any]]


class Supply:
    def __init__(self, pool: Pool, room: float, ask: Ask, traffic: Callable[[], Bytes]) -> None:
        """`room` is the bytes that a message has for its query, and `traffic` what `ask` costs."""
        self._parts = pool.parts
        self._needs = np.zeros((len(pool), len(self._parts)), bool)
        places = {part.sha256: place for place, part in enumerate(self._parts)}
        for needs, packed in zip(self._needs, pool.packed, strict=True):
            needs[[places[part.sha256] for part in packed.header.parts]] = True
        self._step = int(min(room - _BESIDE_A_PIECE, MOST_IN_A_PIECE))
        if self._parts and self._step < 1:
            raise FedBoostError("the budget is too small to carry a piece of a backbone")
        self._ask = ask
        self._traffic = traffic
        self._held: dict[str, Flags] = defaultdict(lambda: np.zeros(len(self._parts), bool))
        self._only_counted: set[str] = set()  # simulated clients, which cannot lose a part

    def __bool__(self) -> bool:
        """Whether any predictor has parts."""
        return bool(self._parts)

    def provide(self, predictors: Mapping[str, Ints | slice]) -> None:
        """Have each client hold the parts of some predictors, as far as it answers."""
        lacking = {
            name: np.flatnonzero(self._needs[own].any(axis=0) & ~self._held[name]).tolist()
            for name, own in predictors.items()
        }
        queries = {
            name: ListParts([label_of(self._parts[at]) for at in places])
            for name, places in lacking.items()
            if places
        }
        starts: dict[int, dict[str, int]] = defaultdict(dict)  # by part, and then by client
        for name, reply in self._ask(queries).answers.items():
            for at, held in zip(lacking[name], reply.held.tolist(), strict=True):
                part = self._parts[at]
                if reply.shares_files:
                    self._only_counted.add(name)
                    self._count(part, held)
                if reply.shares_files or held >= part.size:
                    self._held[name][at] = True
                else:
                    starts[at][name] = held
        for at, by_client in sorted(starts.items()):
            for name in self._send(self._parts[at], by_client):
                self._held[name][at] = True

    def doubt(self, name: str) -> None:
        """Ask a client again what it has, since it has failed or has lost its store."""
        if name not in self._only_counted:
            self._held.pop(name, None)

    def to_arrays(self) -> dict[str, Any]:
        """Return what a checkpoint must hold. A real site can be asked again."""
        names = sorted(self._only_counted)
        return {"clients": np.array(names, str), "held": np.array([self._held[n] for n in names])}

    def restore(self, arrays: Mapping[str, Any]) -> None:
        for name, held in zip(arrays.get("clients", ()), arrays.get("held", ()), strict=True):
            self._held[str(name)] = held
            self._only_counted.add(str(name))

    def _send(self, part: Part, starts: dict[str, int]) -> list[str]:
        """Send each client the rest of a part, and return those that took it all."""
        finished = []
        total = sum(part.size - start for start in starts.values())
        meter = Meter(f"Sending {part.name}", total, "bytes")
        with path_of(part).open("rb") as file:
            while starts:
                pieces = {}
                for start in set(starts.values()):
                    file.seek(start)
                    pieces[start] = SendPart(label_of(part), start, file.read(self._step))
                answers = self._ask({name: pieces[start] for name, start in starts.items()}).answers
                meter.advance(sum(len(pieces[starts[name]].piece) for name in answers))
                reached = {name: starts[name] + self._step for name in answers}
                finished += [name for name, end in reached.items() if end >= part.size]
                starts = {name: end for name, end in reached.items() if end < part.size}
        return finished

    def _count(self, part: Part, held: int) -> None:
        """Count the messages that would bring a client the rest of a part."""
        pieces = math.ceil((part.size - held) / self._step)
        traffic = self._traffic()
        traffic.down += (
            part.size - held + pieces * size_of(encode(SendPart(label_of(part), 0, b"")))
        )
        traffic.up += pieces * size_of(encode(Receipt(kept=1)))
