"""Cells that cannot be read. All are told at once, so that a messy file costs one attempt."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fedboost.base.errors import FedBoostError, printable

MOST_LISTED = 40
_ALL_AS_MISSING = "To read every stray cell as missing, give --stray-as-missing"


class CellError(FedBoostError):
    """Problems with cells. `stray` says whether some are unlike the rest of their column."""

    def __init__(self, problems: Sequence[str], stray: bool = False) -> None:
        super().__init__(problems, stray)
        self.problems = problems
        self.stray = stray

    def __str__(self) -> str:
        lines = [*self.problems[:MOST_LISTED]]
        if more := len(self.problems) - len(lines):
            lines.append(f"and {more:,} more like these")
        between = ". "
        if len(lines) > 1:
            between = "\n"
            lines = [f"- {line}" for line in lines]
            lines.insert(0, f"{len(self.problems):,} columns cannot be read:")
        if self.stray:
            lines.append(_ALL_AS_MISSING)
        return printable(between.join(lines))


class Faults:
    """The errors so far, which let the reading go on past a column or a file with bad cells."""

    def __init__(self) -> None:
        self._errors: list[CellError] = []

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            self._errors.append(error)

    def raise_any(self) -> None:
        if self._errors:
            problems = dict.fromkeys(each for error in self._errors for each in error.problems)
            raise CellError([*problems], any(error.stray for error in self._errors))
