"""Text with no vocabulary: n-grams that spell, and users' own models of written words."""

from itertools import product

import numpy as np
import pytest

import fedboost
from fedboost import ClientData, FedBoost, FedBoostError, Pool, simulate
from fedboost.models.predictors.ngram import NGram
from fedboost.models.predictors.spelling import SpellingNGram
from tests.support import Wire, weights_on


class Geometric:
    """Each letter is one of 128, and a word ends after each with some chance."""

    def __init__(self, ending):
        self.ending = ending

    def score_words(self, texts):
        letter, end = np.log((1 - self.ending) / 128), np.log(self.ending / (1 - self.ending))
        return [[letter * len(word) + end for word in words] for words in texts]

    def to_bytes(self):
        return str(self.ending).encode()

    @classmethod
    def from_bytes(cls, data):
        return cls(float(data))


@pytest.mark.parametrize("context", [[], ["a"], ["b", "a"], ["never", "seen"]])
def test_an_ngrams_words_add_up_to_at_most_one_and_none_is_impossible(context):
    texts = [["a", "b", "a", "ab"], ["b", "a", "b", "<s>"], ["ba", "a", "b"]] * 3
    model = SpellingNGram.from_bytes(SpellingNGram.of_texts(texts, 3).to_bytes())
    words = ["".join(each) for size in range(1, 5) for each in product("ab<s>", repeat=size)]
    scores = model.score_words([[*context, word] for word in [*words, "語" * 400]])
    last = np.array([each[-1] for each in scores])
    assert np.isfinite(last).all() and 0.9 < np.exp(last).sum() <= 1


def test_a_unigram_gives_each_word_its_discounted_count_and_a_share_of_the_rest():
    model = SpellingNGram.of_texts([["x"] * 3 + ["y"]], 1)
    x, y = np.exp(model.score_words([["x", "y"]])[0])
    assert x - y == pytest.approx(2 / 4)  # they are spelt alike


def test_words_count_as_they_are_written_however_small_their_probability():
    lines = ["Hello,  World!", "x" * 300, "cafe\N{COMBINING ACUTE ACCENT}"]
    client = ClientData("ann", lines, test=(lines, None))
    run = simulate(FedBoost([Geometric(0.5)]), {"ann": client}, 1)
    nats = (6 + 6 + 300 + 4) * np.log(256)
    score = run.summary["test"]["ensemble"]
    assert (score["rows"], score["loss"]) == (4, pytest.approx(nats / 4))
    assert score["bits_per_byte"] == pytest.approx(nats / np.log(2) / (13 + 300 + 5))
    assert "unknown_share" not in score


def test_no_word_leaves_a_client_but_in_a_model_and_then_only_a_common_one():
    lines = [*(f"good morning {at}" for at in range(30)), "my password is Xyzzy Xyzzy"]
    grid = Wire({"ann": (lines, None)})
    strategy = FedBoost([Geometric(0.3)], method="exact", contributors=1)
    weights = weights_on(grid, strategy, 20)
    known = {word for packed in strategy.pool.packed[1:] for word in packed.model.known}
    assert known == {" good", " morning", "<s>", "<unknown>"}
    assert weights[0] < 0.5


def test_pretrained_ngrams_serve_both_kinds_of_run_and_only_one_kind_travels(fedboost, tmp_path):
    lines = ["The cat sat.", "The dog sat.", "A cat ran!"] * 20
    (tmp_path / "book.txt").write_text("\n".join(lines))
    fedboost("pretrain book.txt --order 2 --out grams")
    clients = {"ann": ClientData("ann", lines, test=(lines, None))}
    closed = simulate(FedBoost(Pool.load("grams")), clients, 1)
    assert closed.pool.packed == Pool([NGram.fit(lines, 2)]).packed

    written = simulate(FedBoost(Pool.load("grams"), vocabulary=0), clients, 1, out="run")
    assert written.ensemble.next_words("The cat", 2)[0][0] in ("sat.", "ran!")
    earlier = simulate(FedBoost(closed.pool, vocabulary=0), clients, 1)  # it must spell `The`
    assert written.ensemble.perplexity(lines) < 2 < earlier.ensemble.perplexity(lines) < np.inf
    heading = fedboost("predict run book.txt").splitlines()[0]
    assert heading == "words,perplexity,next_words,bits_per_byte"


@pytest.mark.parametrize(
    ("scores", "cause"), [([[0.3, 0.3]], "at most 0"), ([[-1.0]], "one number for each word")]
)
def test_a_model_that_gives_no_log_probabilities_is_named(monkeypatch, scores, cause):
    monkeypatch.setattr(Geometric, "score_words", lambda self, texts: scores)
    with pytest.raises(FedBoostError, match=f"predictor 'mine'.*{cause}"):
        simulate(FedBoost({"mine": Geometric(0.5)}), {"ann": (["a b"], None)}, 1)


def test_a_saved_model_scores_new_text(tmp_path):
    run = simulate(FedBoost([Geometric(0.5)]), {"ann": (["a b"], None)}, 1, out=tmp_path)
    assert fedboost.load(tmp_path).perplexity("abc") == pytest.approx(256**3)
    assert run.ensemble.bits_per_byte(["abc"]) == pytest.approx(8)
