"""One real model, which is downloaded from the Hugging Face Hub."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from fedboost import ClientData, FedBoost, Pool, simulate

GUIDE = Path(__file__).parents[2] / "docs/how-to/neural.md"
NAME = "distilbert/distilgpt2"
LINES = [
    "The ferry leaves at seven in the morning, and it takes about two hours to reach the island. "
    "Most people bring their own food, because the only shop there is closed for the winter.",
    "When the rain had stopped, we walked down to the river to see how far the water had risen. "
    "The old bridge was still standing, but the path on the other side was gone.",
    "She opened the letter, read it twice, and put it back in the drawer without a word. "
    "It was not until the next day that she told her brother what the bank had decided.",
]


def test_its_bits_a_byte_are_those_of_its_own_tokens_and_it_guesses_words():
    client = ClientData("one", LINES[:1], test=(LINES, None))
    run = simulate(FedBoost(Pool.load(f"hf:{NAME}")), {"one": client}, 1)

    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    network = transformers.AutoModelForCausalLM.from_pretrained(NAME)
    nats = 0
    for line in LINES:
        ids = torch.tensor([[tokenizer.eos_token_id, *tokenizer.encode(line)]])
        with torch.no_grad():
            nats += float(network(ids, labels=ids).loss) * (ids.shape[1] - 1)
    own = nats / np.log(2) / sum(len(line.encode()) for line in LINES)
    assert run.summary["test"]["ensemble"]["bits_per_byte"] == pytest.approx(own, rel=0.02)
    assert run.ensemble.next_words("He was the president of the United", 3)[0][0].startswith(
        "States"
    )


def test_the_guide_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "page"}
    for code in re.findall(r"^```py\n(.*?)^```", GUIDE.read_text(), re.M | re.S):
        exec(code, names)
    assert len(names["run"].pool.parts) == 1
