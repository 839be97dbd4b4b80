"""What a table of features remembers of the files that it came from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fedboost.base.config import Columns, Notation

TEXTUAL: tuple[Notation, ...] = ("verbatim", "by value", "text")  # the first wins over the others


@dataclass(frozen=True, eq=False)
class Provenance:
    """Kept in a DataFrame's `attrs`. But for `order`, columns go by their `column_key`."""

    order: tuple[str, ...] = ()  # the columns' names, as the file has them
    notations: Mapping[str, Notation] = field(default_factory=dict)
    digits: frozenset[str] = frozenset()  # typed as text, but hashed as the numbers they look like
    sparse: bool = False  # whether an absent column is 0, rather than missing
    settings: Columns | None = None
    person: tuple[str, ...] = ()  # the column that names persons, or those that their rows share

    def __deepcopy__(self, memo: object) -> "Provenance":
        """pandas deep-copies `attrs` for each column that is taken."""
        return self

    @property
    def absent(self) -> float:
        """The value of a column that the file lacks."""
        return 0.0 if self.sparse else float("nan")

    @property
    def person_column(self) -> str:
        """The one column that names persons, or nothing."""
        return self.person[0] if len(self.person) == 1 else ""

    @classmethod
    def of(cls, X: Any) -> "Provenance":
        found: Provenance = getattr(X, "attrs", {}).get("fedboost") or cls()
        return found

    @classmethod
    def joined(cls, several: Sequence["Provenance"]) -> "Provenance":
        shown: dict[str, list[Notation]] = defaultdict(list)
        for each in several:
            for key, notation in each.notations.items():
                shown[key].append(notation)
        return cls(
            notations={key: common_notation(notations) for key, notations in shown.items()},
            digits=frozenset.intersection(*(each.digits for each in several)),
            sparse=all(each.sparse for each in several),
            settings=several[0].settings,
            person=several[0].person,
        )


def common_notation(notations: Iterable[Notation | None]) -> Notation:
    """The notation of a column, from those that its files showed."""
    shown = {notation for notation in notations if notation} or {"plain"}
    if shown == {"plain", "."}:
        return "."
    textual = (notation for notation in TEXTUAL if notation in shown)
    return shown.pop() if len(shown) == 1 else next(textual, "mixed")
