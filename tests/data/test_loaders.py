"""Clients from users' code, and the examples of it."""

import pickle
import runpy
import socket
import sys
from pathlib import Path

import pytest

from fedboost.base.config import Data
from fedboost.base.errors import FedBoostError
from fedboost.data.sources import open_clients

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def load(monkeypatch):
    """Open a loader's clients from a folder, and leave the imports as they were."""
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def load(reference, folder=EXAMPLES):
        monkeypatch.chdir(folder)
        return open_clients(Data(loader=reference)).clients

    yield load
    for module in ("loader", "lazy_clients", "partitioner", "mine"):
        sys.modules.pop(module, None)


def rows(client):
    return len(client.y) + len(client.test[1])


def test_loader_example(load, capsys):
    clients = pickle.loads(pickle.dumps(load("loader:hospitals")))
    assert [rows(client) for client in clients.values()] == [190, 190, 189]
    assert 20 < len(clients["bern"].test[0]) < 60
    runpy.run_path("loader.py", run_name="__main__")
    assert "zurich: 189 rows" in capsys.readouterr().out


def test_lazy_example(load, capsys):
    clients = load("lazy_clients:Phones")
    assert len(clients) == 1_000_000 and "phone-1000000" not in clients
    assert rows(clients["phone-999999"]) == 40
    runpy.run_path("lazy_clients.py", run_name="__main__")
    assert "1,000,000 clients" in capsys.readouterr().out


def test_partitioner_example_contacts_no_host(load, monkeypatch, capsys):
    calls = []

    def refuse(*arguments, **options):
        calls.append(arguments)
        raise OSError("no network in this test")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    pytest.importorskip("flwr_datasets")
    clients = load("partitioner:wineries")
    assert sum(map(rows, clients.values())) == 178
    assert clients["client-3"].X.shape[1] == 13
    runpy.run_path("partitioner.py", run_name="__main__")
    assert capsys.readouterr().out.count(" rows") == 4
    assert not calls


def test_numbers_as_names_and_lists_as_rows(load, write, tmp_path):
    write("def f(): return {7: ([[n] for n in range(50)], [0, 1] * 25, 'north')}", "mine.py")
    client = load("mine:f", tmp_path)["7"]
    assert (client.name, rows(client), client.domain, client.test[2]) == ("7", 50, "north", "north")


@pytest.mark.parametrize(
    ("code", "reference", "message"),
    [
        ("", "absent:f", "no module 'absent'"),
        ("", "mine.py:f", "is not module:function"),
        ("", "mine:f", "has no 'f'"),
        ("", "mine", "is not a function"),
        ("import absent", "mine:f", "importing it raised ModuleNotFoundError"),
        ("def f(): return 1 / 0", "mine:f", "raised ZeroDivisionError"),
        ("def f(): return 7", "mine:f", "must return a Mapping"),
        ("def f(): return {}", "mine:f", "no clients"),
        ("def f(): return {'a': ([[1], [2]], [0])}", "mine:f", "X has 2 rows and y 1"),
    ],
)
def test_loaders_that_do_not_fit(load, write, tmp_path, code, reference, message):
    write(code, "mine.py")
    with pytest.raises(FedBoostError, match=message):
        load(reference, tmp_path)["a"]
