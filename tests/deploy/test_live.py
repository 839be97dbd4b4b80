"""`fedboost site` against a real SuperLink."""

import hashlib
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedboost import Categorical, FedBoost, FedBoostError, Pool, Run, simulate
from fedboost.client.checkup import Checkup
from fedboost.client.config import read_node
from fedboost.protocol import keys
from fedboost.protocol.flower_internals import BULK_BYTES, control_interface
from fedboost.server.experiment import app_manifest
from tests import support
from tests.deploy.live import NAME, Live, free_port, stop, tunnel, until

ROWS = {name: rows.drop(columns="site") for name, rows in support.table().groupby("site")}
SETTINGS = {"target": "outcome", "budget": 4, "rounds": 3}
FOREIGN_APP = """
from pathlib import Path
from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

client, server = ClientApp(), ServerApp()

@client.query()
def write(message, context):
    Path("written").touch()
    return Message(RecordDict(), reply_to=message)

@server.main()
def main(grid, context):
    asked = [Message(RecordDict(), node, "query") for node in grid.get_node_ids()]
    assert sorted(reply.has_error() for reply in grid.send_and_receive(asked)) == [False, True]
"""
NEVER_UPLOADS = """
from fedboost.protocol.flower_internals.wire import Fleet

def send(self, reply, may_inline, send=Fleet.send):
    if reply.metadata.group_id != "round 2":
        return send(self, reply, may_inline)
    self._uploads.map = lambda upload, names: []
    send(self, reply, False)
    del self._uploads.map

Fleet.send = send
"""


@pytest.fixture
def live(tmp_path):
    with Live(tmp_path) as started:
        started.start_superlink()
        yield started


def simulated(tmp_path, names, *flags):
    (data := tmp_path / "data").mkdir()
    for name in names:
        ROWS[name].to_csv(data / f"{name}.csv", index=False)
    words = [f"--{key}={value}" for key, value in SETTINGS.items()]
    done = support.command("run", "--data", data, "--out", tmp_path / "local", *words, *flags)
    assert done.returncode == 0, done.stderr
    return Run.load(tmp_path / "local")


@pytest.mark.long
def test_the_servers_code_runs_on_a_stock_node_and_not_on_ours(live):
    stock, ours = (live.site_folder(name, ROWS[name]) for name in ("basel", "bern"))
    live.start_site(stock, stock=True)
    live.start_site(ours)
    manifest = app_manifest("foreign:server", "foreign:client", settings="")
    files = {"pyproject.toml": manifest.encode(), "foreign.py": FOREIGN_APP.encode()}
    bundle = control_interface()[3](files)[0]
    until(lambda: live.link.online() == 2)
    live.finish(live.link.start("{}", bundle))
    assert (stock / "written").exists()
    assert not (ours / "written").exists()
    assert not [path for path in ours.rglob("*") if "foreign" in path.name]
    assert "runs no app" in pd.read_csv(ours / "record/sent.csv")["error"].item()


@pytest.mark.long
def test_the_check_says_what_to_mend(live, monkeypatch):
    def faults(folder, **flags):
        monkeypatch.chdir(folder)
        found = Checkup(read_node(Path("node.toml"), flags)).findings()
        return {what: sentence for what, sound, sentence in found if not sound}

    good = live.site_folder("basel", ROWS["basel"])
    assert faults(good) == {}
    assert "`peers`" in faults(good, secure=True)["Privacy"]
    assert "has no 'weight'" in faults(good, allow_columns=["age", "weight"])["Data"]
    assert "does not answer" in faults(good, server=f"127.0.0.1:{free_port()}")["Connection"]
    unknown = live.site_folder("bern", ROWS["bern"], admitted=False)
    assert "has not been added" in faults(unknown)["Connection"]
    (unknown / "keys/ca.crt").write_bytes(keys.new_authority().certificate)
    assert "certificate does not hold" in faults(unknown)["Connection"]
    (unknown / "keys/site.key").unlink()
    assert "--make-key" in faults(unknown)["Keys"]

    with tunnel() as (proxy, asked):
        variables = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()}
        variables["HTTPS_PROXY"] = proxy
        for server in (f"127.0.0.1:{live.port}", f"{NAME}:{live.port}"):
            done = support.command("site", "--check", "--server", server, cwd=good, env=variables)
            assert done.returncode == 0, done.stdout
    assert set(asked) == {NAME}


@pytest.mark.slow
def test_both_kinds_of_node_serve_in_one_run(live, tmp_path):
    for name, stock in (("basel", True), ("bern", False)):
        live.start_site(live.site_folder(name, ROWS[name]), stock)
    run = live.run(sites=["basel", "bern"], **SETTINGS)
    expected = simulated(tmp_path, ["basel", "bern"])
    assert run.weights == pytest.approx(expected.weights, abs=1e-9)
    sent = pd.read_csv(tmp_path / "bern/record/sent.csv")
    assert sent["stage"].str.startswith("round").sum() == SETTINGS["rounds"]


@pytest.mark.slow
def test_a_reply_that_is_never_uploaded_is_left_out_after_the_timeout(live):
    live.start_site(live.site_folder("basel", ROWS["basel"]))
    folder = live.site_folder("bern", ROWS["bern"], plugin="never_uploads")
    (folder / "never_uploads.py").write_text(NEVER_UPLOADS)
    live.start_site(folder)
    run = live.run(sites=["basel", "bern"], timeout=20, **SETTINGS)
    assert run.history["replies"].tolist() == [2, 1, 2]
    [fault] = run.summary["faults"]
    # Had the SuperLink given up first, after 180 s, its reason would stand here.
    assert (fault["client"], fault["kind"], fault["detail"]) == ("bern", "missing", "")


@pytest.mark.slow
def test_a_site_outlives_its_server_and_its_record_has_every_byte(live):
    folder = live.site_folder("basel", ROWS["basel"])
    site = live.start_site(folder)
    until(live.link.online)
    stop(live.superlink)
    live.start_superlink()
    summary = live.run(sites=["basel"], **SETTINGS).summary
    assert site.poll() is None
    received = (
        summary["bytes_up"] + summary["setup_bytes"]["up"] + summary["evaluation_bytes"]["up"]
    )
    assert pd.read_csv(folder / "record/sent.csv")["bytes"].sum() == received


def test_engine_sites_refuses_too_many_clients():
    with pytest.raises(FedBoostError, match="at most 50"):
        simulate(FedBoost(support.pool()), dict.fromkeys(range(51), support.rows(0, 9)), 1, "sites")


@pytest.mark.slow
def test_a_model_too_large_for_one_request_travels():
    symbols = [hashlib.sha512(bytes(at)).hexdigest() for at in range(3)]
    rare = [np.random.default_rng(at).bytes(100).hex() for at in range(400_000)]
    large = Categorical(dict.fromkeys([*symbols, *rare], 1 / (len(rare) + 3)))
    pool = Pool({"large": large, "small": Categorical(dict.fromkeys(symbols[:2], 0.5))})
    assert max(pool.sizes) > BULK_BYTES
    clients = {"a": (None, symbols * 5)}
    weights = [
        simulate(FedBoost(pool, method="exact"), clients, 20, engine).weights
        for engine in ("local", "sites")
    ]
    assert weights[1] == pytest.approx(weights[0])
