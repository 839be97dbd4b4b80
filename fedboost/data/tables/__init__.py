"""Tables as people save them. One table gives one frame, whatever its format."""

import unicodedata
from pathlib import Path

from fedboost.base.config import Reading
from fedboost.data.tables.unpack import read_text


def read_lines(path: Path, reading: Reading, every_line: bool = False) -> list[str]:
    """The lines of a plain text file, with single spaces between words, by default none empty."""
    text = unicodedata.normalize("NFC", read_text(path, reading.encoding)).rstrip()
    return [" ".join(words) for words in map(str.split, text.splitlines()) if words or every_line]
