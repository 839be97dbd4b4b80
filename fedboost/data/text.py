"""Words, and each word with the two before it."""

import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import regex
from numpy.typing import NDArray

MOST_ORDER = 3
START = "<s>"  # stands before a line's first word
UNKNOWN = "<unknown>"

# Letters with their combining marks, which scripts such as Devanagari need, and inner joiners.
_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+(?:['\u200c\u200d][\p{L}\p{M}\p{N}]+)*")


def words(line: str) -> list[str]:
    found: list[str] = _WORD.findall(unicodedata.normalize("NFC", line).replace("’", "'").lower())
    return found


class Vocabulary:
    """Numbers the known words from 0. Every other word is `unknown`, and `start` comes last."""

    def __init__(self, known: Sequence[str]) -> None:
        self.known = known
        self.unknown = len(known)
        self.start = len(known) + 1
        self._numbers = {word: number for number, word in enumerate(known)} | {START: self.start}

    def numbers(self, some: Iterable[str]) -> list[int]:
        return [self._numbers.get(word, self.unknown) for word in some]

    def windows(self, lines: Iterable[str]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each word after the two before it, shape (words, 3), and the line that it is on."""
        stream: list[int] = []
        lengths = []
        for line in lines:
            numbers = self.numbers(words(line))
            stream += [self.start] * (MOST_ORDER - 1) + numbers
            lengths.append(len(numbers))
        flat = np.array(stream, np.int64)
        ends = np.flatnonzero(flat != self.start)
        windows = flat[ends[:, None] + np.arange(1 - MOST_ORDER, 1)]
        return windows, np.repeat(np.arange(len(lengths)), lengths)

    def is_unknown(self, windows: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether each window's own word is outside the vocabulary."""
        return np.asarray(windows[:, -1] == self.unknown)

    def pack(self, windows: NDArray[np.int64]) -> NDArray[np.int64]:
        """One number for each row of words, in the same order as the rows would sort."""
        return np.asarray(windows @ (self.start + 1) ** np.arange(windows.shape[1])[::-1])


@lru_cache(maxsize=4)
def vocabulary_of(known: tuple[str, ...]) -> Vocabulary:
    return Vocabulary(known)
