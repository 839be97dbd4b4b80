"""The sampled method under masks."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from fedboost import AFLBoost, ClientData, FedBoost, FedBoostError, simulate
from fedboost.server.experiment import resolve
from fedboost.sims.grid import LocalGrid
from tests.models.test_written_words import Geometric
from tests.support import pool, sites

MASKED = {"method": "adaptive", "secure": True}


def with_domains(task):
    return {
        name: ClientData(name, X, y, np.where(X[:, 0] > 0.5, "high", "low"), test=(X, y, "low"))
        for name, (X, y) in sites(task).items()
    }


@pytest.mark.parametrize(
    ("strategy", "task", "budget"),
    [
        (FedBoost, "classification", 1),
        (FedBoost, "regression", 3),
        (AFLBoost, "classification", 3),
        (FedBoost, "classification", "12kB"),
    ],
)
def test_masks_change_no_weight(strategy, task, budget):
    plain = simulate(strategy(pool(task), budget), with_domains(task), 30)
    masked = simulate(strategy(pool(task), budget, **MASKED), with_domains(task), 30)
    # A budget in bytes also holds the sites' keys, so its draws may differ.
    assert masked.weights == pytest.approx(plain.weights, abs=0.03 if budget == "12kB" else 1e-7)
    assert masked.summary["privacy"]["sites"] == sorted(sites()) and masked.summary["test"]


def test_a_site_is_sent_only_the_rounds_draw_and_gives_only_masked_sums(monkeypatch):
    exchanges = []
    send = LocalGrid.send_and_receive

    def watched(grid, messages, **options):
        replies = send(grid, messages, **options)
        exchanges.append((messages, replies))
        return replies

    monkeypatch.setattr(LocalGrid, "send_and_receive", watched)
    simulate(FedBoost(pool(), 2, **MASKED), sites(), 3, evaluation_clients=0)
    for messages, replies in exchanges[-3:]:
        sent = [message.content["fedboost"] for message in messages]
        assert len(sent) == 4 and len({each["keys"] for each in sent}) == 1
        assert {len(each["predictors"]) for each in sent} == {2}
        assert {key for reply in replies for key in reply.content["fedboost"]} == {"sums", "reals"}


def test_a_round_that_lacks_a_site_is_dropped_and_the_run_still_learns():
    best = simulate(FedBoost(pool(), method="exact"), sites()).summary["fit"]
    run = simulate(FedBoost(pool(), 2, **MASKED), sites(), 120, dropout=0.1)
    assert run.history["loss"].isna().tolist() == (run.history["replies"] < 4).tolist()
    assert run.summary["fit"]["unpruned"] - best["unpruned"] < 0.02 * (
        best["uniform"] - best["unpruned"]
    )


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    whole = simulate(FedBoost(pool(), 2, **MASKED), sites(), 12)
    for rounds in (2, 12):
        run = simulate(FedBoost(pool(), 2, **MASKED), sites(), rounds, out=tmp_path, resume=True)
    assert run.weights.tolist() == whole.weights.tolist()


def test_text_with_no_vocabulary_can_be_secure():
    lines = {"a": ["to be or not"] * 3, "b": ["whether tis nobler"], "c": ["in the mind", "O"]}
    clients = {name: ClientData(name, said, test=(said, None)) for name, said in lines.items()}
    models = [Geometric(0.1), Geometric(0.3), Geometric(0.6)]
    plain, masked = (simulate(FedBoost(models, 1, **more), clients, 9) for more in ({}, MASKED))
    assert masked.weights == pytest.approx(plain.weights, abs=1e-7)
    for figure in ("perplexity", "bits_per_byte"):
        expected = plain.summary["test"]["ensemble"][figure]
        assert masked.summary["test"]["ensemble"][figure] == pytest.approx(expected)


def test_a_deployment_of_it_is_secure_by_default(fedboost):
    pool().save("pool")
    line = "deploy --sites a --sites b --target y --pool pool --method adaptive --budget 2"
    assert "Method adaptive under secure sums" in fedboost(line)
    served = resolve(Path("deployment/server/experiment.toml"), {})
    assert (served.method, served.secure) == ("adaptive", True)
    shutil.rmtree("deployment")
    assert "cannot be secure" in fedboost(f"{line} --clients-per-round 1", fails=True)


@pytest.mark.parametrize("settings", [{"cache": 0}, {"ledger": False}, {"clients_per_round": 2}])
def test_what_needs_single_replies_is_refused(settings):
    with pytest.raises(FedBoostError, match="leave out"):
        FedBoost(pool(), **MASKED, **settings)
