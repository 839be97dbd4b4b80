"""What a reader is asked for."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from fedboost.config import Reading


@dataclass(frozen=True)
class Request:
    path: Path
    reading: Reading
    names: Collection[str] = ()  # of columns that the header should hold
    every_row: bool = False  # whether a row of empty cells counts
    target: Collection[str] = ()  # names that the target's column may have
