"""Adapters among Shakespeare's roles: python -m benchmarks.adapters DATA_FOLDER ADAPTERS

ADAPTERS is what `examples/fit_adapters.py` made of the public books. This prints the gap that
sampled rounds leave, the parts that are sent, and the memory. It then draws test loss against
bytes, beside Flower's FedAvg on one adapter. In that figure every client has the backbone.
"""

import argparse
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import peft
import psutil
import torch
import transformers
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from benchmarks.neural import speeches_in
from benchmarks.speed.measure import print_header, print_row
from examples.fit_adapters import BACKBONE, with_new_adapter
from fedboost import ClientData, FedBoost, Pool, simulate
from fedboost.models.predictors.neural.causal import CausalModel
from fedboost.protocol.flower_internals import DirectMessages
from fedboost.runs.report import plots
from fedboost.studies.output import quiet_log

ROLES = 30
WORDS = 120, 60  # of a role, at least: for training, and for testing
COHORT = 10
ROUNDS = 1, 2, 3, 5, 8, 12, 20, 30, 50, 100, 200
AVERAGING_ROUNDS = 1, 2, 4, 8
AVERAGING_RATE = 3e-3  # Adam's, as for the adapters of the books


def roles_in(data):
    """Return some roles, each with a few of its shorter speeches for training and for testing."""
    speeches = speeches_in(data).sample(frac=1, random_state=0)
    speeches["words"] = speeches["text"].str.split().str.len()
    clients = {}
    for (play, role), own in speeches[speeches["words"] <= 40].groupby(
        ["play", "role"], sort=False
    ):
        said = own["words"].cumsum().to_numpy()
        if said[-1] >= 2 * sum(WORDS) and len(clients) < ROLES:
            middle = np.searchsorted(said, WORDS[0]) + 1
            end = np.searchsorted(said, said[middle - 1] + WORDS[1]) + 1
            name, texts = f"{play}/{role}", list(own["text"])
            clients[name] = ClientData(name, texts[:middle], test=(texts[middle:end], None))
    return clients


def remember_scores():
    """Let later runs reuse the scores of the first, which is the one that is measured."""
    score_words, known = CausalModel.score_words, {}

    def remembering(model, texts):
        own = known.setdefault((model.parts, model.to_bytes()), {})
        new = [words for words in texts if tuple(words) not in own]
        own.update(zip(map(tuple, new), score_words(model, new) if new else (), strict=True))
        return [own[tuple(words)] for words in texts]

    CausalModel.score_words = remembering


@contextmanager
def memory_gained():
    """Yield a list, whose one entry ends as the most bytes that the process gained meanwhile."""
    process, done = psutil.Process(), threading.Event()
    before, gained = process.memory_info().rss, [0]

    def watch():
        while not done.wait(0.01):
            gained[0] = max(gained[0], process.memory_info().rss - before)

    threading.Thread(target=watch).start()
    try:
        yield gained
    finally:
        done.set()


def sampled(pool, clients, rounds, **settings):
    return simulate(FedBoost(pool, 2, COHORT), clients, rounds, **settings).summary


def measure(pool, clients):
    """Print the first run's figures, and return its test figures."""
    _ = transformers.GPT2LMHeadModel, peft.PeftModel  # the libraries' code is no backbone
    with memory_gained() as gained:
        summary = sampled(pool, clients, ROUNDS[-1])
    best = simulate(FedBoost(pool, method="exact", tolerance=1e-7), clients).summary["fit"]
    gap = (summary["fit"]["unpruned"] - best["unpruned"]) / (best["uniform"] - best["unpruned"])
    backbone = sum(part.size for part in pool.parts)
    print_header("predictors", "gap closed", "backbones sent a client", "memory, in backbones", "s")
    print_row(
        len(pool),
        f"{1 - gap:.2%}",
        f"{summary['part_bytes']['down'] / len(clients) / backbone:.4f}",
        f"{gained[0] / backbone:.2f}",
        summary["seconds"],
    )
    return summary["test"]


def averaged(clients):
    """Yield the bytes and the test loss of FedAvg on one adapter, with an epoch a client."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(BACKBONE, pad_token="<|endoftext|>")
    model = with_new_adapter(transformers.AutoModelForCausalLM.from_pretrained(BACKBONE))
    tests = [text.split() for client in clients.values() for text in client.test[0]]

    def adapter():
        state = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
        return ArrayRecord({name: tensor.clone() for name, tensor in state.items()})

    def trained(arrays, texts):
        peft.set_peft_model_state_dict(model, arrays.to_torch_state_dict())
        weights = [each for each in model.parameters() if each.requires_grad]
        optimizer = torch.optim.Adam(weights, AVERAGING_RATE)
        by_length = sorted((tokenizer.eos_token + text for text in texts), key=len)
        for half in filter(len, np.array_split(by_length, 2)):
            batch = tokenizer(half.tolist(), padding=True, return_tensors="pt")
            labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
            model(**batch, labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        words = sum(len(text.split()) for text in texts)
        return RecordDict({"arrays": adapter(), "metrics": MetricRecord({"num-examples": words})})

    arrays, sent = adapter(), 0
    for number in range(1, AVERAGING_ROUNDS[-1] + 1):
        replies = []
        for node, name in enumerate(rng.choice(list(clients), COHORT, replace=False)):
            content = trained(arrays, clients[name].X)
            sent += arrays.count_bytes() + content["arrays"].count_bytes()
            replies.append(
                Message(content, reply_to=DirectMessages().request("train", node, "", {}))
            )
        arrays, _ = FedAvg().aggregate_train(number, replies)
        if number in AVERAGING_ROUNDS:
            peft.set_peft_model_state_dict(model, arrays.to_torch_state_dict())
            scores = Pool([(model, tokenizer)]).packed[0].model.score_words(tests)
            yield sent, -np.concatenate(scores).mean()


def main(data, adapters, figure):
    clients = roles_in(data)
    pool = Pool.load(f"hf:{BACKBONE}") + Pool.load(adapters)
    remember_scores()
    test = measure(pool, clients)
    runs = [sampled(pool, clients, rounds) for rounds in ROUNDS]
    curves = {
        "FedBoost": [
            (s["bytes_down"] + s["bytes_up"], s["test"]["ensemble"]["loss"]) for s in runs
        ],
        "FedAvg on an adapter": list(averaged(clients)),
    }
    words = [text.split() for client in clients.values() for text in client.test[0]]
    levels = {
        "best single model": test["best_single"]["loss"],
        "uniform weights": test["uniform"]["loss"],
        "backbone alone": -np.concatenate(pool.packed[0].model.score_words(words)).mean(),
    }
    print_header("approach", "test loss", "perplexity", "MB")
    for name, (sent, loss) in ({n: c[-1] for n, c in curves.items()}).items():
        print_row(name, f"{loss:.3f}", f"{np.exp(loss):.0f}", f"{sent / 1e6:.0f}")
    for name, loss in levels.items():
        print_row(name, f"{loss:.3f}", f"{np.exp(loss):.0f}", "")
    lines = [plots.Curve(name, *np.transpose(points)) for name, points in curves.items()]
    plot = plots.Lines("adapters", "", "bytes", "test loss a word", lines, levels, "bytes")
    plots.figure_of(plot).savefig(figure, dpi=150)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("adapters", type=Path)
    parser.add_argument("--figure", type=Path, default=Path("adapters.png"))
    arguments = parser.parse_args()
    with quiet_log():
        main(arguments.data, arguments.adapters, arguments.figure)
