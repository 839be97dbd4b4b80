"""The census: what the server knows of all clients' data together, from which it makes a schema.

A plain run adds it up from the clients' descriptions. A secure run gets the same totals as masked
sums, and from each site by itself only its columns' names and kinds.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self, get_args

from fedboost.base.config import Notation
from fedboost.data.describe import ColumnSummary, Description
from fedboost.data.schema import Label, Tensor
from fedboost.data.values import column_key

TELLING_ROWS = 20  # with fewer, all of a client's values may differ by chance
NOTATIONS: tuple[Notation, ...] = get_args(Notation)


class Outline(Protocol):
    """The shape of one client's data. A `Description` has all this, and more."""

    @property
    def name(self) -> str: ...
    @property
    def form(self) -> str: ...
    @property
    def named(self) -> bool: ...
    @property
    def sparse(self) -> bool: ...
    @property
    def columns(self) -> Sequence[ColumnSummary]: ...
    @property
    def tensors(self) -> tuple[Tensor, ...]: ...


class ColumnCounts(NamedTuple):
    """What decides a column's use. Each adds up over clients."""

    present: int  # values
    varying: int  # clients with more than one value
    repeating: int  # clients whose values are no counter
    telling_present: int  # at clients with `TELLING_ROWS` values or more
    telling_distinct: int
    terse: int  # such clients whose values are no prose
    identifying: int  # clients at which it names persons or records


@dataclass(frozen=True)
class Targets:
    """The targets that one client holds, or that all sites of a secure run hold together."""

    holder: str  # as an error names it
    labels: Sequence[Label] | None  # None: too many, or not whole numbers
    range: tuple[float, float] | None  # None: the target is not numeric


@dataclass(frozen=True)
class Census:
    clients: Sequence[Outline]
    rows: int
    columns: Mapping[str, Sequence[int]]  # by `column_key`: the sum of the clients' `counts_of`
    targets: Sequence[Targets]
    words: Counter[str] = field(default_factory=Counter)  # or symbols
    wholes: Sequence[int] = ()  # the sum of the clients' `whole_numbers`, if those were asked for

    @classmethod
    def of(cls, descriptions: Sequence[Description]) -> Self:
        """Add up the descriptions of the clients that have rows."""
        clients = [description for description in descriptions if description.rows]
        columns = {
            key: [sum(counts) for counts in zip(*map(counts_of, summaries), strict=True)]
            for key, summaries in by_column(clients).items()
        }
        targets = [Targets(f"client {each.name!r}", each.labels, each.range) for each in clients]
        words: Counter[str] = Counter()
        for client in clients:
            words.update(client.counts)
        wholes = [sum(rows) for rows in zip(*(each.wholes for each in clients), strict=False)]
        return cls(clients, sum(client.rows for client in clients), columns, targets, words, wholes)


def by_column(clients: Sequence[Outline]) -> dict[str, list[ColumnSummary]]:
    """Return the clients' summaries of each column, by its `column_key`."""
    held: dict[str, list[ColumnSummary]] = defaultdict(list)
    for client in clients:
        for summary in client.columns:
            held[column_key(summary.name)].append(summary)
    return held


def counts_of(summary: ColumnSummary) -> list[int]:
    """Return a client's `ColumnCounts`, and then for each of `NOTATIONS` whether it has that."""
    filled = bool(summary.kind)
    telling = summary.present >= TELLING_ROWS
    counts = ColumnCounts(
        present=summary.present,
        varying=summary.distinct > 1,
        repeating=filled and not summary.counter,
        telling_present=telling * summary.present,
        telling_distinct=telling * summary.distinct,
        terse=telling and not summary.prose,
        identifying=summary.identifier,
    )
    notations = [filled and summary.notation == notation for notation in NOTATIONS]
    return [int(count) for count in (*counts, *notations)]
