"""Reading tables as people save them. One table gives one frame, whatever its format.

`formats` picks a file's reader, which gives `cells`: named columns that have no kinds yet. Then
`columns` reads each as numbers, dates or categories. Under differential privacy, `fixed` reads
the file in their place, and guesses nothing.
"""

import unicodedata
from pathlib import Path

from fedboost.base.config import Reading
from fedboost.data.tables.unpack import read_text


def read_lines(path: Path, reading: Reading, every_line: bool = False) -> list[str]:
    """Read a text file's lines, with single spaces between words, and by default none empty."""
    text = unicodedata.normalize("NFC", read_text(path, reading.encoding)).rstrip()
    return [" ".join(words) for words in map(str.split, text.splitlines()) if words or every_line]
