"""Small data, and a grid that owes nothing to the product's own."""

import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from flwr.app import ArrayRecord, Context, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.serverapp import Grid
from sklearn.linear_model import LogisticRegression, Ridge

from fedboost import ClientData, Pool, client_app
from fedboost.protocol.queries import all_queries
from fedboost.studies.central import Pooled

SITES = ("basel", "bern", "chur", "zug")

QUERIES = [query for query in all_queries() if query.__module__.startswith("fedboost.")]


def rows(seed, count, task="classification", shift=0.0):
    """Three features. `shift` turns the true direction, so that sites can differ."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 3))
    signal = X @ [2 * np.cos(shift), 2 * np.sin(shift), 0.5] + rng.logistic(size=count)
    return X, (signal > 0).astype(int) if task == "classification" else signal


def sites(task="classification", count=40):
    return {name: rows(at, count + 10 * at, task, at / 2) for at, name in enumerate(SITES)}


@cache
def models(task="classification", count=10):
    kind = LogisticRegression if task == "classification" else Ridge
    return [kind().fit(*rows(100 + at, 30, task, 5 * at / count - 2)) for at in range(count)]


@cache
def pool(task="classification", count=10):
    return Pool(models(task, count))


def pooled(clients, task="classification", cap=None):
    """The scores of `models(task)`, worked out without the product."""
    X, y = (np.concatenate(part) for part in zip(*clients.values(), strict=True))
    domains = np.repeat(np.arange(len(clients)), [len(part[1]) for part in clients.values()])
    if task == "regression":
        scores = np.array([model.predict(X) for model in models(task)])
        return Pooled(scores, np.ones(len(y)), domains, y, cap)
    scores = np.array([model.predict_proba(X)[np.arange(len(y)), y] for model in models(task)])
    return Pooled(0.999 * scores + 0.0005, np.ones(len(y)), domains, None, cap)


def table(seed=0, count=240):
    """A table with a client column, text, missing values and a label."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "site": rng.choice(SITES[:3], count),
            "age": rng.integers(20, 80, count).astype(float),
            "dose": rng.normal(5, 2, count).round(2),
            "ward": rng.choice(["north", "south", "süd"], count),
        }
    )
    risk = (frame["age"] - 50) / 10 + 2 * (frame["ward"] == "north") + rng.logistic(size=count)
    frame["outcome"] = np.where(risk > 0.5, "ill", "well")
    frame.loc[rng.random(count) < 0.1, "dose"] = np.nan
    return frame


def linear_only(task):
    return {"linear": LogisticRegression() if task == "classification" else Ridge()}


@dataclass
class Exchanged:
    client: str
    message: object
    reply: object

    @property
    def stage(self):
        return self.message.metadata.group_id

    @property
    def fields(self):
        return self.message.content["fedboost"]


class Wire(Grid):
    """Unnamed nodes, each with its own ClientApp context. Every message goes through protobuf.

    `meddle(client, message, reply)` may return another reply, or None to lose it.
    """

    def __init__(self, clients, node_ids=None, meddle=None, shuffle=None, config=None, models=None):
        self.clients = {
            name: each if isinstance(each, ClientData) else ClientData(name, *each)
            for name, each in clients.items()
        }
        self.app = client_app(
            lambda context: self.clients[context.node_config["who"]], models=models
        )
        self.meddle, self.shuffle, self.config = meddle, shuffle, config or (lambda name: {})
        self.contexts, self.log = {}, []
        for node, name in zip(node_ids or range(11, 11 + len(clients)), clients, strict=True):
            self.join(node, name)

    def join(self, node, name):
        self.contexts[node] = Context(1, node, {"who": name, **self.config(name)}, RecordDict(), {})

    def get_node_ids(self):
        return list(self.contexts)

    def send_and_receive(self, messages, *, timeout=None):
        replies = []
        for message in map(_over_the_wire, messages):
            if context := self.contexts.get(message.metadata.dst_node_id):
                name, reply = context.node_config["who"], self.app(message, context)
                reply = self.meddle(name, message, reply) if self.meddle else reply
                self.log.append(Exchanged(name, message, reply))
                replies += [] if reply is None else [_over_the_wire(reply)]
        if self.shuffle:
            self.shuffle.shuffle(replies)
        return replies

    def rounds(self):
        return [each for each in self.log if each.stage.startswith("round")]

    def predictors_sent(self):
        counts = Counter()
        for each in self.log:
            counts[each.client] += len(each.fields.get("predictors", ()))
        return counts

    set_run = run = create_message = push_messages = pull_messages = None


def _over_the_wire(message):
    return message_from_proto(message_to_proto(message))


def weights_on(grid, strategy, rounds):
    return strategy.start(grid, ArrayRecord(), rounds).arrays["weights"].numpy()


def command(*words, cwd=None, **options):
    """Run `fedboost` in a process of its own."""
    line = [sys.executable, "-m", "fedboost", *map(str, words)]
    return subprocess.run(line, cwd=cwd, capture_output=True, text=True, check=False, **options)
