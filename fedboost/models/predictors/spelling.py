"""An n-gram model of words as they are written, which spells any word that it has not seen."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from fedboost.core.arrays import Floats, Ints
from fedboost.data.text import START, UNKNOWN, Vocabulary
from fedboost.models.predictors.ngram import DISCOUNT, NGram

LETTERS_ORDER = 5
_RADIX = 257  # the bytes, and a mark for what stands before a word
_MARK = " "  # begins each known word, so that none is taken for `START` or `UNKNOWN`


class SpellingNGram(NGram):
    """The unknown word's share goes to all words, by a model of the bytes of the known ones.

    So it needs no vocabulary in common with anyone, and no word is impossible.
    """

    @classmethod
    def of_texts(
        cls, texts: Sequence[Sequence[str]], order: int, fewest: int = 1, persons: Any = None
    ) -> Self:
        """Fit a model that keeps only the words which at least the `fewest` persons use.

        Without each text's `persons`, a text counts as one.
        """
        writers = range(len(texts)) if persons is None else persons.tolist()
        uses = {(word, by) for words, by in zip(texts, writers, strict=True) for word in words}
        holders = Counter(word for word, _ in uses)
        kept = sorted(_MARK + word for word, count in holders.items() if count >= fewest)
        vocabulary = Vocabulary(kept)
        windows, _ = vocabulary.windows_of(map(_marked, texts))
        return cls.count(windows, np.ones(len(windows)), vocabulary, order)

    @classmethod
    def of_lower_case(cls, model: NGram) -> Self:
        """Take a model's bare, lower-case words as written ones. It must spell all others."""
        known = [word if word in (START, UNKNOWN) else _MARK + word for word in model.known]
        return cls(known, model.tables)

    def score_words(self, texts: Sequence[Sequence[str]]) -> list[Floats]:
        """Return the log probability of each word of each text, given the two before it."""
        vocabulary = self._vocabulary
        windows, _ = vocabulary.windows_of(map(_marked, texts))
        as_unknown = windows.copy()
        as_unknown[:, -1] = vocabulary.unknown
        distinct, places = np.unique(
            np.array([word for words in texts for word in words], object), return_inverse=True
        )
        scores = np.log(self.likelihoods(as_unknown, vocabulary))
        scores += self._letters.log_probabilities(distinct.tolist())[places]
        known = ~vocabulary.is_unknown(windows)
        direct = np.log(self.likelihoods(windows[known], vocabulary))
        scores[known] = np.logaddexp(scores[known], direct)
        return np.split(scores, np.cumsum([len(words) for words in texts])[:-1])

    def guess_words(self, texts: Sequence[Sequence[str]], count: int) -> list[dict[str, float]]:
        """Return, for each text, the likeliest of the known words to follow it."""
        vocabulary = self._vocabulary
        guesses = []
        for words in texts:
            chances = self.likelihoods(vocabulary.each_after(_marked(words)), vocabulary)
            likeliest = np.argsort(-chances, kind="stable")[:count]
            guesses.append({vocabulary.known[at][1:]: float(chances[at]) for at in likeliest})
        return guesses

    def _unigrams(self, counts: Floats) -> Floats:
        """Take the discount off each known word, and give it to the unknown one."""
        discounted = np.maximum(counts - DISCOUNT, 0)
        discounted[-1] += counts.sum() - discounted.sum()
        return np.asarray(discounted / counts.sum())

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary([word for word in self.known if word.startswith(_MARK)])

    @cached_property
    def _letters(self) -> "_Letters":
        return _Letters([word[1:] for word in self._vocabulary.known])


class _Letters:
    """A model of each byte of a word, and of its end, by interpolated absolute discounting."""

    def __init__(self, words: Sequence[str]) -> None:
        runs, _ = _byte_runs(words)
        self._levels = []
        for length in range(1, LETTERS_ORDER + 1):
            distinct, counts = np.unique(runs % _RADIX**length, return_counts=True)
            contexts, context_of = np.unique(distinct // _RADIX, return_inverse=True)
            totals = np.bincount(context_of, counts)
            backoff = DISCOUNT * np.bincount(context_of) / totals
            direct = (counts - DISCOUNT) / totals[context_of]
            self._levels.append((distinct, direct, contexts, backoff))

    def log_probabilities(self, words: Sequence[str]) -> Floats:
        runs, owners = _byte_runs(words)
        chances = np.full(len(runs), 1 / 256)
        for length, (distinct, direct, contexts, backoff) in enumerate(self._levels, 1):
            own = runs % _RADIX**length
            chances *= _looked_up(contexts, backoff, own // _RADIX, otherwise=1)
            chances += _looked_up(distinct, direct, own, otherwise=0)
        return np.bincount(owners, np.log(chances), len(words)).astype(float)


def _byte_runs(words: Sequence[str]) -> tuple[Ints, Ints]:
    """Return each byte with those before it, as one number, and its word. A space ends a word."""
    spelt = [f"{word} ".encode(errors="surrogatepass") for word in words]
    lengths = np.array([len(each) for each in spelt], np.int64)
    values = np.frombuffer(b"".join(spelt), np.uint8).astype(np.int64)
    within = np.arange(len(values)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    runs = np.zeros(len(values), np.int64)
    for back in range(LETTERS_ORDER):
        runs += np.where(within >= back, np.roll(values, back), _RADIX - 1) * _RADIX**back
    return runs, np.repeat(np.arange(len(words)), lengths)


def _looked_up(keys: Ints, values: Floats, wanted: Ints, otherwise: float) -> Floats:
    if not len(keys):
        return np.full(len(wanted), otherwise, float)
    places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], otherwise)


def _marked(words: Sequence[str]) -> list[str]:
    return [_MARK + word for word in words]
