import tomllib
from contextlib import chdir
from pathlib import Path

import pytest
from flwr.app import Context, RecordDict

from fedboost import FedBoost, FedBoostError
from fedboost.client.app import app
from fedboost.client.config import read_node
from fedboost.client.policy import policy_of
from fedboost.protocol import keys
from fedboost.protocol.flower_internals import Messages
from fedboost.protocol.queries.setup import Name
from tests.privacy.consortium import Consortium, write_inputs, write_pool
from tests.support import SITES, Wire, pool, sites, weights_on

DEPLOY = "deploy --data data --schema schema.toml --joint --epsilon 2 --person patient"


def policy(name):
    with chdir(f"deployment/sites/{name}"):
        return policy_of(read_node(Path("node.toml"), {}))


def test_deploy_writes_what_each_site_enforces_and_keeps_its_peers_current(fedboost, tmp_path):
    write_inputs(tmp_path)
    fedboost(DEPLOY, "--pool", write_pool(tmp_path), "--colluding", 2, "--delta", 1e-6)
    own, register = policy("bern"), Path("deployment/server/sites.toml")
    assert own.cap.model_dump() == {
        "epsilon": 2,
        "delta": 1e-6,
        "colluding": 2,
        "person": "patient",
    }
    assert own.peers == keys.read_lines(register)
    assert (own.secure, len(own.pool), list(own.declared.columns)) == (
        True,
        3,
        ["age", "dose", "ward"],
    )
    image = tomllib.loads(Path("deployment/sites/bern/image/pyproject.toml").read_text())
    assert any(each.startswith("opendp") for each in image["project"]["dependencies"])

    assert "peers.toml" in fedboost("add-site sion")
    fedboost("remove-site zug")
    assert policy("sion").peers == policy("bern").peers == keys.read_lines(register)
    assert sorted(policy("sion").peers) == [*SITES[:3], "sion"]
    assert policy("sion").cap == own.cap
    assert policy("sion").pool == own.pool
    assert keys.roster_mark(policy("bern").peers) != keys.roster_mark(own.peers)


def test_a_site_checks_that_its_peers_have_its_own_key(fedboost, tmp_path):
    write_inputs(tmp_path)
    fedboost(DEPLOY)
    keys.write_private(Path("deployment/sites/bern/keys/site.key"), keys.site_key()[0])
    with pytest.raises(FedBoostError, match="with this site's own key"):
        policy("bern")


def test_a_node_that_runs_the_servers_code_takes_no_part(fedboost, tmp_path):
    write_inputs(tmp_path)
    assert "a stock node runs the server's code" in fedboost(
        DEPLOY, "--stock-site", "bern", fails=True
    )
    with pytest.raises(FedBoostError, match="needs `fedboost site`"):
        weights_on(Wire(sites()), FedBoost(pool(), secure=True), 5)
    config = {"name": "bern", "data": "data/bern.csv", "secure": True, "peers": "peers.toml"}
    message = Messages().request(Name.kind, 1, "naming", {})
    assert "stock node cannot" in app(message, Context(1, 1, config, RecordDict(), {})).error.reason


def test_a_site_that_demands_secure_sums_answers_no_other_run(tmp_path):
    grid = Consortium(tmp_path, {"joint": True, "secure": True})
    with pytest.raises(FedBoostError, match="only in secure runs"):
        grid.serve(secure=False)
