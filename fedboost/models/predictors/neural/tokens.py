"""How a language model's tokens line up with words as they stand between spaces."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Flags, Ints
from fedboost.models.header import Part
from fedboost.models.large.hub import need_neural
from fedboost.models.large.parts import path_of

Words = Sequence[str]
_ANCHOR = "a"  # any word, before which or after which a token is tried


@dataclass(frozen=True)
class Tokens:
    """One text as a model sees it."""

    ids: list[int]
    ends: Ints  # (words + 1,): how many tokens stand before each word, and in all
    spelt: Flags  # (words,): whether the tokens give the word back as it was written


class WordTokenizer:
    """A tokenizer, read from its `tokenizer.json`, which is data and names no code."""

    def __init__(self, definition: str) -> None:
        self._tokenizer = need_neural("tokenizers").Tokenizer.from_str(definition)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # a user's `<|endoftext|>` is only text

    @cached_property
    def special(self) -> list[int]:
        """The tokens that stand for no text, such as the end of one."""
        added = self._tokenizer.get_added_tokens_decoder()
        return [number for number, token in added.items() if token.special]

    @cached_property
    def opens_word(self) -> Flags:
        """For each token, whether it shows that the word before it has ended."""
        opens = np.array([text[:1].isspace() for text in self._after_a_word])
        opens[self.special] = True
        return opens

    @cached_property
    def is_visible(self) -> Flags:
        """For each token, whether it holds some of a word."""
        visible = np.array([bool(text.strip()) for text in self._after_a_word])
        visible[self.special] = False
        return visible

    @cached_property
    def _after_a_word(self) -> list[str]:
        """The text that each token adds to a word. Alone, a token may lose its space."""
        anchor = self._ids(_ANCHOR)
        pairs = [[*anchor, number] for number in range(self._tokenizer.get_vocab_size())]
        length = len(self.text(anchor))
        texts = self._tokenizer.decode_batch(pairs, skip_special_tokens=False)
        return [text[length:] for text in texts]

    @cached_property
    def marks_first_word(self) -> bool:
        """Whether a text's first word opens like any other, as with SentencePiece."""
        return bool(self.opens_word[self._ids(_ANCHOR)[0]])

    def text(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=False))

    def tokens(self, texts: Sequence[Words]) -> list[Tokens]:
        """Tokenize each text whole, with one space between its words."""
        lines = [" ".join(words) for words in texts]
        encodings = self._tokenizer.encode_batch(lines, add_special_tokens=False)
        found = []
        for words, line, encoding in zip(texts, lines, encodings, strict=True):
            word_ends = np.cumsum([len(word) + 1 for word in words]) - 1
            starts = np.array([start for start, _ in encoding.offsets], np.int64)
            ends = np.searchsorted(starts, np.append(0, word_ends))
            ends[-1] = len(starts)
            spelt = np.ones(len(words), bool)
            if self.text(encoding.ids).strip() != line:
                spelt = self._spelt(words, encoding.ids, ends)
            elif not np.diff(ends).all():
                raise FedBoostError("its tokenizer joins several words into one token")
            found.append(Tokens(encoding.ids, ends, spelt))
        return found

    def _spelt(self, words: Words, ids: list[int], ends: Ints) -> Flags:
        """Find the words that survive a tokenizer which has an unknown token, or drops case."""
        given_back = (self.text(ids[ends[at] : ends[at + 1]]).strip() for at in range(len(words)))
        return np.array([text == word for text, word in zip(given_back, words, strict=True)])

    def _ids(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)


@lru_cache(maxsize=8)
def tokenizer_in(part: Part) -> WordTokenizer:
    return WordTokenizer(path_of(part).read_text(encoding="utf-8"))
