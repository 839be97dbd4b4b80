"""Pre-trained language models: python -m benchmarks.neural DATA_FOLDER [--parts PART ...]

mixture   Three models of the hub and n-grams, weighed on Shakespeare's speeches.
scoring   Each model's bits a byte and speed, against a plain loop of `transformers`.
treebank  Seven published models' scores of the Penn Treebank, mixed. This needs no PyTorch.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import fedboost
from benchmarks.speed.measure import print_header, print_row
from fedboost import ClientData, FedBoost, Pool, simulate
from fedboost.base.config import Reading
from fedboost.cli.pretrain import pretrain_pool
from fedboost.studies.output import quiet_log

MODELS = "openai-community/gpt2", "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
SPEECHES = 300
LONGEST = 120  # words of a speech


def speeches_in(data):
    """Return each speech, with its play and its role."""
    lines = pd.read_csv(data / "shakespeare.csv.gz", keep_default_na=False)
    speaker = lines[["play", "role"]]
    turn = (speaker != speaker.shift()).any(axis=1).cumsum()
    return lines.groupby(turn).agg(
        play=("play", "first"),
        role=("role", "first"),
        text=("text", lambda said: " ".join(" ".join(said).split()[:LONGEST])),
    )


def halves(data):
    """Return a sample of the speeches of every other play, and all those of the other plays."""
    speeches = speeches_in(data)
    is_private = speeches["play"].isin(sorted(set(speeches["play"]))[::2])
    return speeches[is_private].sample(SPEECHES, random_state=0), speeches[~is_private]


def mixture(data, models):
    private, public = halves(data)
    with tempfile.TemporaryDirectory() as scratch:
        plays = Path(scratch, "other-plays.txt")
        plays.write_text("\n".join(public["text"]), encoding="utf-8")
        pretrain_pool([plays, data / "corpora"], Path(scratch, "grams"), [3], 1, Reading())
        pool = [*(f"hf:{name}" for name in models), Path(scratch, "grams")]
        run = fedboost.run(private, text="text", client="play", pool=pool, test_fraction=0.5)
    test = run.summary["test"]
    print_header("mixture", "test perplexity", "bits a byte")
    for name in ("best_single", "uniform", "ensemble"):
        label = test[name].get("predictor", name)
        print_row(label, f"{test[name]['perplexity']:.0f}", f"{test[name]['bits_per_byte']:.3f}")
    gain = 1 - test["ensemble"]["perplexity"] / test["best_single"]["perplexity"]
    print(f"{gain:.0%} less than the best, on {test['ensemble']['rows']:,} test words.")
    print(run.named_weights.round(3).to_string())


def plain_loop(name, texts):
    """Return the nats of the texts' own tokens, and the seconds that a text at a time takes."""
    import torch
    import transformers

    from fedboost.models.predictors.neural.device import device, scoring

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    network = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    network.to(device())

    def nats_of(text):
        ids = torch.tensor([[tokenizer.eos_token_id, *tokenizer.encode(text)]], device=device())
        return float(network(ids, labels=ids).loss) * (ids.shape[1] - 1)

    with scoring():  # the same threads as the product has
        nats_of(texts[0])
        started = time.perf_counter()
        return sum(map(nats_of, texts)), time.perf_counter() - started


def scoring(data, models):
    lines = pd.read_csv(data / "shakespeare.csv.gz", keep_default_na=False)["text"]
    samples = {
        "speeches": list(halves(data)[0]["text"][: SPEECHES // 3]),
        "lines": list(lines.sample(SPEECHES // 3, random_state=0)),
    }
    print_header("model", "texts", "bits a byte", "of its own tokens", "words a second", "speed-up")
    for name in models:
        model = Pool.load(f"hf:{name}").packed[0].model
        for kind, texts in samples.items():
            own_nats, own_seconds = plain_loop(name, texts)
            words = [text.split() for text in texts]
            model.score_words(words[:1])
            started = time.perf_counter()
            nats = -np.concatenate(model.score_words(words)).sum()
            seconds = time.perf_counter() - started
            size = sum(len(text.encode()) for text in texts)
            bits = nats / np.log(2) / size
            own_bits = own_nats / np.log(2) / size
            print_row(
                name,
                kind,
                f"{bits:.3f}",
                f"{own_bits:.3f} ({bits / own_bits - 1:+.1%})",
                f"{sum(map(len, words)) / seconds:.0f}",
                f"{own_seconds / seconds:.1f}",
            )


class Published:
    """A model of which only the scores are known. A word is the number of its row."""

    def __init__(self, scores):
        self.scores = scores

    def score_words(self, texts):
        return [[self.scores[int(w)] if w.isdecimal() else 0 for w in words] for words in texts]

    def to_bytes(self):
        return self.scores.tobytes()

    @classmethod
    def from_bytes(cls, data):
        return cls(np.frombuffer(data))


def treebank_problem(data, clients):
    """Return the pool, and clients among whom the validation and the test words are dealt."""
    valid, test = (pd.read_csv(data / f"treebank-{part}.csv.gz") for part in ("valid", "test"))
    every = pd.concat([valid, test])
    pool = Pool({name: Published(every[name].to_numpy(float)) for name in every})
    rows = np.arange(len(every)).astype(str)
    parts = (np.array_split(each, clients) for each in np.split(rows, [len(valid)]))
    return pool, {
        str(at): ClientData(str(at), [" ".join(own)], test=([" ".join(held)], None))
        for at, (own, held) in enumerate(zip(*parts, strict=True))
    }


def treebank(data, models):
    pool, clients = treebank_problem(data, 100)
    print_header("method", "test perplexity", "best single model")
    cases = {"exact": {"method": "exact", "tolerance": 1e-7}, "3 a message": {"budget": 3}}
    for name, settings in cases.items():
        test = simulate(FedBoost(pool, **settings), clients).summary["test"]
        print_row(name, *(f"{test[key]['perplexity']:.2f}" for key in ("ensemble", "best_single")))


PARTS = {"mixture": mixture, "scoring": scoring, "treebank": treebank}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--models", nargs="+", default=MODELS, help="Names on the hub.")
    arguments = parser.parse_args()
    for part in arguments.parts:
        with quiet_log():
            PARTS[part](arguments.data, arguments.models)
