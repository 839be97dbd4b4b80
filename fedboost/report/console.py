"""A page's sentences and tables, on the terminal."""

from collections.abc import Iterable

from rich import box, table
from rich.console import Console

from fedboost.errors import printable
from fedboost.report.layout import Table


def show(parts: Iterable[str | Table]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    for part in parts:
        if isinstance(part, str):
            console.print(printable(part), soft_wrap=True)
            continue
        shown = table.Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for place, name in enumerate(part.head):
            shown.add_column(name, justify="right" if place else "left", no_wrap=place > 0)
        for row in part.rows:
            shown.add_row(*(printable(getattr(cell, "text", str(cell))) for cell in row))
        console.print(shown)
        console.print(part.caption, soft_wrap=True)
