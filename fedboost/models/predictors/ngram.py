"""Sparse n-gram language models."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats, Ints
from fedboost.data.text import MOST_ORDER, START, UNKNOWN, Vocabulary, words
from fedboost.models.archive import open_archive, zipped
from fedboost.models.predictors.categorical import SMOOTHING

DISCOUNT = 0.75
RARE = -1  # stands for the words that followed a context only once
_WRITTEN = "written.zip"


class NGram:
    """Counts of runs of one to three words, smoothed by interpolated absolute discounting.

    It lists its own words, so it fits any run: words outside the run's vocabulary are merged
    into one unknown word when it scores. Runs of two or three words that were seen only once are
    not kept, since together they would spell out the text.
    """

    def __init__(self, known: Sequence[str], tables: Sequence[Ints], written: bytes = b"") -> None:
        # `tables[k]` has a row for each run of k + 1 words: their places in `known`, and its count.
        self.known = list(known)
        self.tables = list(tables)
        self.written = written  # a `SpellingNGram` of the same text, for runs with no vocabulary
        self._bound: tuple[Vocabulary, Floats, list[_Level]] | None = None

    @classmethod
    def fit(cls, lines: Sequence[str], order: int) -> Self:
        vocabulary = Vocabulary(sorted({word for line in lines for word in words(line)}))
        windows = vocabulary.windows(lines)[0]
        return cls.count(windows, np.ones(len(windows)), vocabulary, order)

    @classmethod
    def count(cls, windows: Ints, counts: Floats, vocabulary: Vocabulary, order: int) -> Self:
        """Fit a model to windows of words, each of which occurred `counts` times."""
        if not 1 <= order <= MOST_ORDER or not len(windows):
            raise FedBoostError(f"an n-gram model needs words, and an order from 1 to {MOST_ORDER}")
        tables = [_tally(windows[:, -1:], counts)]
        for length in range(2, order + 1):
            table = _tally(windows[:, -length:], counts)
            once = table[:, -1] == 1
            contexts = vocabulary.pack(table[:, :-2])
            table[once, -2] = RARE
            table = table[np.isin(contexts, contexts[~once])]
            tables.append(_tally(table[:, :-1], table[:, -1].astype(float)))
        used = np.unique(np.concatenate([table[:, :-1].ravel() for table in tables]))
        used = used[used != RARE]
        for table in tables:
            runs = table[:, :-1]
            runs[runs != RARE] = np.searchsorted(used, runs[runs != RARE])
        names = [*vocabulary.known, UNKNOWN, START]
        return cls([names[number] for number in used], tables)

    def likelihoods(self, windows: Ints, vocabulary: Vocabulary) -> Floats:
        """Return the probability of each window's last word, given the words before it."""
        if self._bound is None or self._bound[0] is not vocabulary:
            self._bound = self._bind(vocabulary)
        _, unigrams, levels = self._bound
        probabilities = unigrams[windows[:, -1]]
        for length, level in enumerate(levels, 2):
            runs = vocabulary.pack(windows[:, -length:])
            rows, contexts = _find(level.contexts, runs // (vocabulary.start + 1))
            probabilities[rows] *= level.backoff[contexts]
            seen, places = _find(level.runs, runs[rows])
            probabilities[rows[seen]] += level.direct[places]
        return probabilities

    def _bind(self, vocabulary: Vocabulary) -> tuple[Vocabulary, Floats, list["_Level"]]:
        """Restate the counts in a run's vocabulary, as unigrams and a level for each longer run."""
        numbers = np.array(vocabulary.numbers(self.known))
        seen = numbers[self.tables[0][:, 0]]
        counts = self.tables[0][:, 1]
        unigrams = self._unigrams(np.bincount(seen, counts, vocabulary.unknown + 1).astype(float))
        levels = [_Level.of(table, numbers, vocabulary) for table in self.tables[1:]]
        return vocabulary, unigrams, levels

    def _unigrams(self, counts: Floats) -> Floats:
        """Return each word's probability from its count. The unknown word comes last."""
        return np.asarray((1 - SMOOTHING) * counts / counts.sum() + SMOOTHING / len(counts))

    def to_bytes(self) -> bytes:
        entries = {"words.txt": "\n".join(self.known).encode()}
        for order, table in enumerate(self.tables, 1):
            buffer = io.BytesIO()
            np.save(buffer, np.asfortranarray(table, "<i4"))
            entries[f"{order}.npy"] = buffer.getvalue()
        if self.written:
            entries[_WRITTEN] = self.written
        return zipped(entries)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        archive = open_archive(data)
        names = archive.namelist()
        tables = [
            np.load(archive.open(f"{order}.npy"), allow_pickle=False).astype(np.int64)
            for order in range(1, sum(name.endswith(".npy") for name in names) + 1)
        ]
        written = archive.read(_WRITTEN) if _WRITTEN in names else b""
        return cls(archive.read("words.txt").decode().split("\n"), tables, written)


@dataclass(frozen=True)
class _Level:
    """The probabilities for runs of one length.

    P(word | context) = direct[run] + backoff[context] × P(word | a shorter context).
    """

    runs: Ints
    direct: Floats
    contexts: Ints
    backoff: Floats

    @classmethod
    def of(cls, table: Ints, numbers: Ints, vocabulary: Vocabulary) -> "_Level":
        runs = vocabulary.pack(numbers[table[:, :-1]])
        counts = table[:, -1]
        kept = table[:, -2] != RARE
        radix = vocabulary.start + 1
        contexts, context_of = np.unique(runs // radix, return_inverse=True)
        shares = (counts - DISCOUNT) * kept / np.bincount(context_of, counts)[context_of]
        distinct, run_of = np.unique(runs[kept], return_inverse=True)
        direct = np.bincount(run_of, shares[kept]).astype(float)
        return cls(distinct, direct, contexts, 1 - np.bincount(context_of, shares).astype(float))


def _tally(runs: Ints, counts: Floats) -> Ints:
    """Return each distinct run, with the sum of its counts in a last column."""
    radix = runs.max(initial=0) + 2
    packed = (runs + 1) @ radix ** np.arange(runs.shape[1])[::-1]
    _, firsts, places = np.unique(packed, return_index=True, return_inverse=True)
    return np.column_stack([runs[firsts], np.bincount(places, counts).astype(np.int64)])


def _find(known: Ints, wanted: Ints) -> tuple[Ints, Ints]:
    """Return which of `wanted` are in the sorted `known`, and where."""
    places = np.searchsorted(known, wanted)
    inside = np.flatnonzero(places < len(known))
    found = inside[known[places[inside]] == wanted[inside]]
    return found, places[found]
