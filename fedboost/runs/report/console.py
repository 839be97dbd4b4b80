"""Tables, and showing them and sentences on the terminal."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich import box, table
from rich.console import Console

from fedboost.base.errors import printable


@dataclass(frozen=True)
class Cell:
    text: str
    bar: float | None = None  # from 0 to 1
    tone: str = ""  # "good" or "bad"
    below: str = ""  # a second, lesser line, such as an interval


@dataclass(frozen=True)
class Table:
    """Rows of cells, of which the first names the row.

    On a page, a long table shows its top and folds the rest away.
    """

    head: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    caption: str = ""
    prose: bool = False  # whether the cells are words rather than numbers
    shown: int = 20


def show(parts: Iterable[str | Table]) -> None:
    """Print sentences and tables, with nothing in them that a terminal would act on."""
    console = Console(markup=False, highlight=False, emoji=False)
    for part in parts:
        if isinstance(part, str):
            console.print(printable(part), soft_wrap=True)
            continue
        shown = table.Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for place, name in enumerate(part.head):
            figures = place > 0 and not part.prose
            shown.add_column(
                name, justify="right" if figures else "left", no_wrap=figures, overflow="fold"
            )
        for row in part.rows:
            shown.add_row(*(printable(getattr(cell, "text", str(cell))) for cell in row))
        console.print(shown)
        if part.caption:
            console.print(part.caption, soft_wrap=True)
