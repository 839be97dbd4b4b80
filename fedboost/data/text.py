"""Words: in lower case, each with the two before it; or as they are written, in their line."""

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


def written_words(line: str) -> list[str]:
    """Return what stands between the spaces of a line, with its case and punctuation."""
    return unicodedata.normalize("NFC", line).split()


def located_words(lines: Sequence[str]) -> tuple[NDArray[np.void], NDArray[np.int64]]:
    """Return each written word as its `text`, its `place` there and its `bytes`; and its line.

    A word's bytes are those of UTF-8, with the space before it unless it comes first.
    """
    texts = [written_words(line) for line in lines]
    lengths = np.array([len(each) for each in texts], np.int64)
    line_of = np.repeat(np.arange(len(texts)), lengths)
    located = np.empty(len(line_of), [("text", object), ("place", "i4"), ("bytes", "i4")])
    located["text"] = np.array([" ".join(each) for each in texts], object)[line_of]
    located["place"] = np.arange(len(line_of)) - (np.cumsum(lengths) - lengths)[line_of]
    located["bytes"] = [len(word.encode(errors="replace")) for each in texts for word in each]
    located["bytes"] += located["place"] > 0
    return located, line_of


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
        """Return each word after the two before it, shape (words, 3), and the line it is on."""
        return self.windows_of(map(words, lines))

    def each_after(self, context: Sequence[str]) -> NDArray[np.int64]:
        """Return a window for each known word, as if it came after these."""
        before = [self.start] * MOST_ORDER + self.numbers(context)
        windows = np.tile([*before[1 - MOST_ORDER :], 0], (self.unknown, 1))
        windows[:, -1] = np.arange(self.unknown)
        return windows

    def windows_of(
        self, texts: Iterable[Sequence[str]]
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the `windows` of lines that have been split into words."""
        stream: list[int] = []
        lengths = []
        for text in texts:
            numbers = self.numbers(text)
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
