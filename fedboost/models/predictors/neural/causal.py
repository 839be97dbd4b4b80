"""A pre-trained causal language model, as a predictor of words.

Tokenizers differ, so models are mixed on words as they stand between spaces. Let B(x) be the
probability, after the text x, of all the tokens that show a word to have ended. Then

    p(word | context) = p(its tokens | context) × B(context + word) / B(context),

and one pass over a text gives this for all its words (Pimentel and Meister, "How to Compute the
Probability of a Word", 2024). Only the tokenizer's own split of a word is counted, so the
probabilities of all words add up to a little under 1.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Literal, NamedTuple, Self

import numpy as np

from fedboost.base.files import check_format
from fedboost.base.meter import Meter
from fedboost.core.arrays import Floats
from fedboost.data.schema import Record
from fedboost.models.archive import open_archive, zipped
from fedboost.models.header import Part
from fedboost.models.large.holder import holding
from fedboost.models.large.hub import need_neural
from fedboost.models.large.parts import path_of
from fedboost.models.predictors.neural.backbone import Backbone
from fedboost.models.predictors.neural.device import device, scoring
from fedboost.models.predictors.neural.settings import Settings
from fedboost.models.predictors.neural.tokens import Tokens, Words, WordTokenizer, tokenizer_in

FORMAT = 1
TOKENIZER = "tokenizer.json"
ADAPTER = "adapter_model.safetensors"
TOKENS_A_BATCH = 512  # on a processor; a GPU takes 32 times as many
MOST_TOKENS_GUESSED = 4  # of a next word


class Blueprint(Record):
    """All of a model but its weights and its tokenizer."""

    format: Literal[1]
    config: Settings
    start: int  # the token that stands before a text
    adapter: Settings | None = None


class _Window(NamedTuple):
    """The stretch of a text that one pass sees. Position p is where p tokens have been read."""

    text: int
    begin: int
    first: int  # the first position that this pass scores; those before are only its context
    end: int  # the last


class CausalModel:
    """A backbone, which lies in parts, and perhaps an adapter for it."""

    def __init__(self, blueprint: Blueprint, parts: Sequence[Part], adapter: bytes = b"") -> None:
        """`adapter` holds the adapter's weights, unless they are so large as to be a part."""
        self.blueprint = blueprint
        self.parts = tuple(parts)
        self._adapter = adapter

    def to_bytes(self) -> bytes:
        blueprint = json.dumps(self.blueprint.model_dump(), sort_keys=True)
        return zipped({"model.json": blueprint.encode(), ADAPTER: self._adapter})

    @classmethod
    def from_body(cls, body: bytes, parts: Sequence[Part]) -> Self:
        archive = open_archive(body)
        blueprint = Blueprint.model_validate(check_format(archive.read("model.json"), FORMAT))
        return cls(blueprint, parts, archive.read(ADAPTER))

    def score_words(self, texts: Sequence[Words]) -> list[Floats]:
        """Return the log probability of each word of each text, given all the words before it."""
        tokenized = self._tokenizer.tokens(texts)
        by_position = [np.empty((3, len(text.ids) + 1)) for text in tokenized]
        start = self.blueprint.start
        with self._network() as network:
            windows = [
                window
                for place, text in enumerate(tokenized)
                for window in _windows(place, len(text.ids), network.window - 1)
            ]
            lengths = [window.end - window.begin + 1 for window in windows]
            meter = Meter(f"Scoring with a {self._title}", sum(lengths), "tokens")
            for places in _batches(lengths):
                batch = [windows[at] for at in places]
                # Nothing follows a text's last position, so any token may stand there.
                sequences = [
                    [start, *[*tokenized[each.text].ids, start][each.begin : each.end + 1]]
                    for each in batch
                ]
                firsts = [each.first - each.begin for each in batch]
                scores = network.token_scores(sequences, firsts, self._tokenizer.opens_word)
                ends = np.cumsum([each.end - each.first + 1 for each in batch])
                for each, own in zip(batch, np.split(scores, ends[:-1], axis=1), strict=True):
                    by_position[each.text][:, each.first : each.end + 1] = own
                meter.advance(sum(lengths[at] for at in places))
        return [self._of_words(*each) for each in zip(tokenized, by_position, strict=True)]

    def guess_words(self, texts: Sequence[Words], count: int) -> list[dict[str, float]]:
        """Return, for each text, some likely next words, each with a bound on its probability.

        The likeliest first tokens are carried on for as long as the word seems not to have ended.
        """
        tokenizer = self._tokenizer
        contexts = [text.ids for text in tokenizer.tokens(texts)]
        guesses: list[dict[str, float]] = [{} for _ in texts]
        begun: list[tuple[int, list[int], float]] = [(at, [], 1.0) for at in range(len(texts))]
        with self._network() as network:
            for _ in range(MOST_TOKENS_GUESSED):
                sequences = [
                    [self.blueprint.start, *(contexts[text] + word)[1 - network.window :]]
                    for text, word, _ in begun
                ]
                longer = []
                for places in _batches(list(map(len, sequences))):
                    table = network.next_tokens([sequences[at] for at in places])
                    for at, chances in zip(places, table, strict=True):
                        text, word, chance = begun[at]
                        opening = not word and bool(contexts[text] or tokenizer.marks_first_word)
                        for token in self._likeliest(chances, opening, 1 if word else count):
                            longer.append((text, [*word, token], chance * float(chances[token])))
                begun = []
                for text, word, chance in longer:
                    spelling = tokenizer.text(word).split()
                    if chance < 0.2 * min(guesses[text].values(), default=0) and len(word) > 1:
                        continue
                    if len(spelling) == 1 and "\N{REPLACEMENT CHARACTER}" not in spelling[0]:
                        guesses[text][spelling[0]] = chance
                    begun.append((text, word, chance))
        return guesses

    def _likeliest(self, chances: Floats, opening: bool, count: int) -> list[int]:
        """Return the likeliest of the tokens that open a word, or else of those that go on."""
        tokenizer = self._tokenizer
        width = min(len(chances), len(tokenizer.opens_word))
        allowed = (
            tokenizer.opens_word if opening else ~tokenizer.opens_word
        ) & tokenizer.is_visible
        chances = chances[:width] * allowed[:width]
        likeliest = np.argpartition(-chances, min(count, width - 1))[:count]
        return [int(token) for token in likeliest if chances[token]]

    def _of_words(self, text: Tokens, by_position: Floats) -> Floats:
        following, ended, going_on = by_position
        boundaries = ended[text.ends]
        if not self._tokenizer.marks_first_word:
            boundaries[0] = going_on[0]
        so_far = np.append(0, np.cumsum(following[:-1]))
        scores = np.minimum(np.diff(so_far[text.ends] + boundaries), 0)
        return np.where(text.spelt, scores, -np.inf)

    @contextmanager
    def _network(self) -> Iterator[Backbone]:
        config = self.blueprint.config
        weights = [part for part in self.parts if part.name not in (TOKENIZER, ADAPTER)]
        key = (json.dumps(config, sort_keys=True), *weights)
        with ExitStack() as stack:
            stack.enter_context(scoring())
            network = stack.enter_context(
                holding(key, lambda: Backbone(config, [path_of(part) for part in weights]))
            )
            if self.blueprint.adapter:
                safetensors = need_neural("safetensors.torch")
                if self._adapter:
                    tensors = safetensors.load(self._adapter)
                else:
                    tensors = safetensors.load_file(path_of(self._part(ADAPTER)))
                stack.enter_context(network.adapted(self.blueprint.adapter, tensors))
            yield network

    @property
    def _tokenizer(self) -> WordTokenizer:
        return tokenizer_in(self._part(TOKENIZER))

    @property
    def _title(self) -> str:
        kind = "adapter" if self.blueprint.adapter else "model"
        return f"{self.blueprint.config.get('model_type')} {kind}"

    def _part(self, name: str) -> Part:
        return {part.name: part for part in self.parts}[name]


def _windows(text: int, length: int, most: int) -> Iterator[_Window]:
    """Cover a text's positions with passes of at most `most` tokens, which overlap by half."""
    end = min(length, most)
    yield _Window(text, 0, 0, end)
    while end < length:
        first = end + 1
        end = min(length, end + max(most // 2, 1))
        yield _Window(text, end - most, first, end)


def _batches(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Yield the places of sequences of like length, so that little of a batch is padding."""
    room = TOKENS_A_BATCH * (1 if device().type == "cpu" else 32)
    waiting = sorted(range(len(lengths)), key=lengths.__getitem__)
    while waiting:
        longest = lengths[waiting[-1]]
        batch = [waiting.pop()]
        while waiting and (len(batch) + 1) * longest <= room:
            if lengths[waiting[-1]] < 0.85 * longest and len(batch) * longest > room / 4:
                break
            batch.append(waiting.pop())
        yield batch
