"""Sites as `fedboost deploy` writes them and `fedboost site` serves them, in this process."""

import json
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import tomli_w
from flwr.app import Context, RecordDict
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from fedboost import Pool
from fedboost.base.address import Address
from fedboost.client.app import load_site
from fedboost.client.config import read_node
from fedboost.client.guard import Guard
from fedboost.client.handlers import serving
from fedboost.client.policy import policy_of
from fedboost.client.resident import ResidentStore
from fedboost.client.tuning import tune
from fedboost.protocol import messages as protocol
from fedboost.protocol.flower_internals import Messages
from fedboost.protocol.privacy.ledger import PrivacyLedger
from fedboost.server.deploy.folders import write_deployment
from fedboost.server.experiment import resolve
from fedboost.server.preparation import options_for, strategy_for
from fedboost.server.run import run_on_grid
from tests.support import SITES, Wire, linear_only, table

SCHEMA = """format = 1

[target]
name = "outcome"
labels = ["ill", "well"]

[columns]
age = { range = [0, 100] }
dose = { range = [0, 10], gaps = true }
ward = { categories = ["north", "south", "süd"] }
"""


def patients(seed=0, count=400):
    """Four sites' rows. A patient has one row or several."""
    rows, rng = table(seed, count), np.random.default_rng(seed + 1)
    return rows.assign(site=rng.choice(SITES, count), patient=rng.integers(count // 8, size=count))


def write_inputs(folder, rows=None, schema=SCHEMA):
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for name, own in (patients() if rows is None else rows).groupby("site"):
        own.drop(columns="site").to_csv(folder / f"data/{name}.csv", index=False)
    (folder / "schema.toml").write_text(schema, encoding="utf-8")


def public_models():
    rows = table(7)
    X, y = rows[["age"]], rows["outcome"]
    return {
        "age": LogisticRegression().fit(X, y),
        "prior": DummyClassifier().fit(X, y),
        "wrong": LogisticRegression().fit(X, y.map({"ill": "well", "well": "ill"})),
    }


def write_pool(folder):
    Pool(public_models()).save(folder / "pool")
    return folder / "pool"


def private(folder, **more):
    return {"joint": True, "epsilon": 4, "schema": folder / "schema.toml"} | more


class Consortium(Wire):
    def __init__(self, folder, settings, rows=None, schema=SCHEMA):
        write_inputs(folder, rows, schema)
        self.root, self.apps, self.runs = folder / "deployment", {}, 0
        given = {"data": folder / "data", "target": "outcome"} | settings
        write_deployment(resolve(None, given), Address("localhost", 8443), self.root)
        self.experiment = resolve(self.root / "server/experiment.toml", {"out": folder / "run"})
        self.settings = options_for(self.experiment).settings  # as the sites are told them
        super().__init__(dict.fromkeys(self.experiment.sites, (np.ones((1, 1)), [0])))
        self.app = self._serve

    def folder(self, name):
        return self.root / "sites" / name

    def configure(self, name, **changes):
        path = self.folder(name) / "node.toml"
        own = read_node(path, {}).as_node_config()
        path.write_text(tomli_w.dumps({k: v for k, v in (own | changes).items() if v is not None}))
        self.restart(name)

    def restart(self, name):
        self.apps.pop(name, None)

    def tune(self, name):
        """What a site does by itself after a private run."""
        with chdir(self.folder(name)):
            tune(read_node(Path("node.toml"), {}).as_node_config())

    def cost(self, name):
        return sum(PrivacyLedger(self.folder(name) / "record").spent().values())

    def serve(self, **changes):
        """An honest server's run."""
        experiment, self.runs = self.experiment.model_copy(update=changes), self.runs + 1
        self.settings = options_for(experiment).settings
        return run_on_grid(strategy_for(experiment), self, options_for(experiment))

    def asked(self, query):
        """The fields of the first such question in the log."""
        return next(
            dict(e.fields) for e in self.log if e.message.metadata.message_type == query.kind
        )

    def ask(self, name, query, fields, **settings):
        """Any server's question. Returns the reply's fields, or the text of its error."""
        message, honest = Messages().request(query.kind, 1, "any", fields), self.settings
        self.settings, self.runs = honest | settings, self.runs + bool(settings)
        reply = self._serve(message, Context(0, 0, {"who": name}, RecordDict(), {}))
        self.settings, self.runs = honest, self.runs + bool(settings)
        return reply.error.reason if reply.has_error() else Messages().fields(reply)

    def _serve(self, message, context):
        with chdir(self.folder(name := context.node_config["who"])):
            config = read_node(Path("node.toml"), {})
            if name not in self.apps:
                guard, store = Guard(policy_of(config)), ResidentStore(load_site)
                store.models = linear_only
                store.start_tuning = lambda node_config: None  # `tune` does that when asked
                self.apps[name] = serving(store.open, guard_of=lambda: guard)
            own, told = config.as_node_config(), {"settings": json.dumps(self.settings)}
            return self.apps[name](message, Context(self.runs, 0, own, RecordDict(), told))


def with_plan(fields, **changes):
    plan = protocol.read_plan(fields["plan"]).model_copy(update=changes)
    return fields | {"plan": protocol.squeezed(plan)}


def with_terms(fields, **changes):
    terms = protocol.read_plan(fields["plan"]).terms
    return with_plan(fields, terms=terms.model_copy(update=changes))


def enclosing(predictors):
    keys = protocol.key_bytes(each.key for each in predictors)
    return {"keys": keys, "predictors": [each.payload for each in predictors]}


def words(reply):
    return np.frombuffer(reply["sums"], "<u8")


def total(replies):
    return sum(map(words, replies)).astype(np.int64)


def stop_at(grid, query, count=1):
    """Run until the server has had every site's reply to that many such questions."""

    def meddle(name, message, reply):
        seen = sum(e.message.metadata.message_type == query.kind for e in grid.log)
        if message.metadata.message_type == query.kind and seen >= count * len(grid.clients):
            raise KeyboardInterrupt
        return reply

    grid.meddle = meddle
    with suppress(KeyboardInterrupt):
        grid.serve()
    grid.meddle = None
    return grid
