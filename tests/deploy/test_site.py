"""A real site's ClientApp: what it takes from whom, and what a round costs it."""

import json
import subprocess
import sys

import pytest
from flwr.app import ArrayRecord, ConfigRecord, Context, RecordDict
from flwr.common.serde import message_to_proto

from fedboost import FedBoost, FedBoostError
from fedboost.client.app import app, load_site
from tests import support

ANSWER = """
import json, sys
from flwr.app import Context, RecordDict
from flwr.common.serde import message_from_proto
from flwr.proto.message_pb2 import Message
from fedboost.client.app import app

message = message_from_proto(Message.FromString(sys.stdin.buffer.read()))
reply = app(message, Context(1, 11, json.loads(sys.argv[1]), RecordDict(), {}))
print(reply.content["fedboost"]["values"].hex(), *sys.modules)
"""


ALLOWED = {"allow-columns": "age\ndose\nward\nsite", "allow-targets": "outcome", "separator": "|"}


def context(node, **settings):
    return Context(1, 11, node, RecordDict(), {"settings": json.dumps(settings)})


@pytest.fixture
def file(tmp_path):
    support.table().to_csv(tmp_path / "own.csv", index=False, sep="|")
    return tmp_path / "own.csv"


def test_the_server_names_columns_but_no_path_and_no_code(file):
    theirs = {"data": "elsewhere.csv", "loader": "os:abort", "plugin": ["no_such_module"]}
    node = {"name": "own", "data": str(file), **ALLOWED}
    client = load_site(context(node, target="outcome", drop=["site"], separator=";", **theirs))
    assert (client.name, list(client.X.columns)) == ("own", ["age", "dose", "ward"])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ({"data": "a.csv"}, "must give its name"),
        ({"name": "a"}, "either data or loader"),
        ({"name": "a", "data": "a.csv", "loader": "a:b"}, "either data or loader"),
        ({"name": "a", "data": "a.csv", "format": 4}, "format"),
        ({"name": "a", "data": "absent.csv", **ALLOWED}, "absent.csv"),
    ],
)
def test_a_faulty_node_config_is_explained(node, message):
    with pytest.raises(FedBoostError, match=message):
        load_site(context(node, target="outcome"))


def test_a_round_on_stored_scores_needs_neither_the_rows_nor_heavy_imports(file, tmp_path):
    node = {"name": "own", "data": str(file), "store": str(tmp_path / "store")}
    node |= ALLOWED | {"secure": False, "allow-models": True, "models": "tests.support:linear_only"}
    grid = support.Wire({})
    grid.app, grid.contexts = app, {11: context(node | {"who": "own"}, target="outcome")}
    strategy = FedBoost(method="exact")
    strategy.start(grid, ArrayRecord(), 1)
    [first] = grid.rounds()
    question = {key: first.fields[key] for key in ("catalogue", "weights")}
    first.message.content = RecordDict({"fedboost": ConfigRecord(question)})
    file.unlink()

    done = subprocess.run(
        [sys.executable, "-c", ANSWER, json.dumps(node)],
        input=message_to_proto(first.message).SerializeToString(),
        capture_output=True,
        check=True,
    )
    values, *modules = done.stdout.decode().split()
    assert bytes.fromhex(values) == first.reply.content["fedboost"]["values"]
    assert not {"pandas", "scipy", "sklearn", "skops", "pyarrow", "ray"} & set(modules)
