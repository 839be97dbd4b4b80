import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedboost import Categorical, FedBoost, load, simulate
from fedboost.data.text import Vocabulary, words
from fedboost.models.predictors.ngram import NGram
from fedboost.runs.report.terminal import print_summary
from fedboost.runs.summary import read_summary

lines = st.lists(st.lists(st.sampled_from("abcdef"), min_size=1).map(" ".join), min_size=1)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Don’t, good SIR!", ["don't", "good", "sir"]),
        ("Привет, мир", ["привет", "мир"]),
        ("नमस्ते दुनिया।", ["नमस्ते", "दुनिया"]),
        ("cafe\u0301 می\u200cروم", ["café", "می\u200cروم"]),
    ],
)
def test_words_in_any_script_that_separates_them(line, expected):
    assert words(line) == expected


@given(lines, st.integers(1, 3))
def test_every_context_gives_a_distribution_under_any_vocabulary(text, order):
    model = NGram.from_bytes(NGram.fit(text, order).to_bytes())
    vocabulary = Vocabulary(["a", "b", "c", "z"])
    windows = np.indices((6, 6, 5)).reshape(3, -1).T
    chances = model.likelihoods(windows, vocabulary).reshape(36, 5)
    assert chances.sum(axis=1) == pytest.approx(np.ones(36))
    assert chances.min() > 0


def test_a_bigram_by_hand():
    """After `a` came b, b, b and c. The lone c is not kept, and its share backs off."""
    vocabulary = Vocabulary(["a", "b", "c"])
    model = NGram.fit(["a b", "a b", "a b", "a c"], 2)
    unigram = 0.95 * np.array([3, 1]) / 8 + 0.05 / 4
    found = model.likelihoods(np.array([[0, 0, 1], [0, 0, 2]]), vocabulary)
    assert found == pytest.approx(np.array([2.25 / 4, 0]) + 1.75 / 4 * unigram)


def test_a_model_is_as_small_as_what_it_saw():
    vocabulary = Vocabulary([f"w{number}" for number in range(100_000)])
    windows = vocabulary.windows(["w5 w77 w99999"] * 2)[0]
    model = NGram.count(windows, np.ones(6), vocabulary, 3)
    assert (len(model.known), [len(table) for table in model.tables]) == (4, [3, 3, 3])


def test_frequencies_are_smoothed_over_the_alphabet_and_one_more():
    model = Categorical.estimate(np.array(["a", "b", "a"]), np.array([1.0, 1, 2]), alphabet=4)
    found = model.likelihoods(np.array(["a", "b", "c", "d", "unknown"]))
    assert found == pytest.approx(0.95 * np.array([0.75, 0.25, 0, 0, 0]) + 0.01)


@pytest.mark.parametrize("method", ["adaptive", "exact"])
def test_next_word_prediction_from_contributed_models(method, tmp_path):
    verses = {"cats": ["the cat sat on the mat"] * 30, "dogs": ["a dog ran to the park"] * 30}
    test = {name: (text[:2], None) for name, text in verses.items()}
    clients = {name: (text, None) for name, text in verses.items()}
    run = simulate(FedBoost(method=method), clients, 60, test=test, out=tmp_path)
    model = load(tmp_path)
    scores = run.summary["test"]
    assert model.next_words("The cat sat")[0][0] == "on"
    perplexity = model.perplexity([verses["cats"][0], verses["dogs"][0]])
    assert perplexity == pytest.approx(scores["ensemble"]["perplexity"])
    assert perplexity < scores["uniform"]["perplexity"]


def test_the_share_of_unknown_words_stands_beside_a_perplexity(tmp_path, capsys):
    known = ["the cat sat on the mat"] * 30
    strange = ["the gnu sat", "a yak"]  # 3 of 5 are new
    run = simulate(FedBoost(), {"a": (known, None)}, 2, test={"a": (strange, None)}, out=tmp_path)
    assert {score["unknown_share"] for score in run.summary["test"].values()} == {0.6}
    assert run.ensemble.unknown_share("\n".join(strange)) == 0.6
    print_summary(read_summary(tmp_path), tmp_path)
    assert "60.0%" in capsys.readouterr().out
    assert "60.0%" in (tmp_path / "report.html").read_text()
