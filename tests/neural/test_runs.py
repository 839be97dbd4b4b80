"""Whole runs on a backbone and its adapters."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import pytest
import transformers
from scipy.special import logsumexp

import fedboost as fb
from fedboost import AFLBoost, FedBoost, FedBoostError, Pool, simulate
from fedboost.models.large import holder
from fedboost.studies.central import Pooled, optimum
from tests.neural import tiny
from tests.support import Wire, weights_on


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("models")
    tiny.write_pool(made)
    return made


@pytest.fixture(scope="module")
def pool(folder):
    return Pool.load(folder / "adapters")


@pytest.fixture(scope="module")
def networks(folder):
    load = transformers.AutoModelForCausalLM.from_pretrained
    adapters = sorted((folder / "adapters").iterdir())
    return [peft.PeftModel.from_pretrained(load(folder / "base"), each) for each in adapters]


@pytest.fixture(scope="module")
def exact(pool):
    return simulate(FedBoost(pool, method="exact", tolerance=1e-7), tiny.clients())


def logs_of(networks, lines):
    return np.array([np.hstack([tiny.by_hand(n, x.split()) for x in lines]) for n in networks])


def test_the_figures_are_those_of_the_networks_mixed_by_hand(exact, networks):
    lines = [line for client in tiny.clients().values() for line in client.test[0]]
    logs = logsumexp(logs_of(networks, lines), axis=0, b=exact.weights[:, None])
    bits = -logs.sum() / np.log(2) / sum(len(line.encode()) for line in lines)
    score = exact.summary["test"]["ensemble"]
    assert score["perplexity"] == pytest.approx(np.exp(-logs.mean()), rel=1e-4)
    assert score["bits_per_byte"] == pytest.approx(bits, rel=1e-4)
    assert exact.ensemble.perplexity(lines) == pytest.approx(score["perplexity"], rel=1e-5)
    assert exact.ensemble.bits_per_byte(lines) == pytest.approx(bits, rel=1e-4)


@pytest.mark.parametrize("strategy", [FedBoost, AFLBoost])
@pytest.mark.parametrize("budget", [1, "6kB"])
def test_one_adapter_a_message_reaches_the_best_weights(pool, strategy, budget):
    texts = [[line.split() for line in client.X] for client in tiny.clients().values()]
    every = [words for own in texts for words in own]
    scores = np.exp([np.hstack(packed.model.score_words(every)) for packed in pool.packed])
    domains = np.repeat(range(4), [sum(map(len, own)) for own in texts])
    cap = 1.0 if strategy is AFLBoost else None
    central = Pooled(scores, np.ones(len(domains)), domains, None, cap)
    run = simulate(strategy(pool, budget=budget), tiny.clients(), 400)
    best, uniform = optimum(central).loss, central.objective(np.full(6, 1 / 6))
    assert central.objective(run.weights) - best < 0.02 * (uniform - best)


def test_a_backbone_travels_once_in_pieces_and_never_to_a_client_that_has_it(pool, folder, exact):
    grid = Wire(tiny.clients(), config=lambda c: {"backbones": str(folder)} if c == "c0" else {})
    strategy = FedBoost(pool, budget="20kB", method="exact", tolerance=1e-7)
    assert weights_on(grid, strategy, 200) == pytest.approx(exact.weights, abs=2e-3)
    for name in tiny.clients():
        pieces = [each.fields.get("piece", b"") for each in grid.log if each.client == name]
        assert sum(map(len, pieces)) == (name != "c0") * sum(part.size for part in pool.parts)


def test_next_words_are_scored_by_the_mixture_and_include_the_likeliest(exact, networks):
    found = exact.ensemble.next_words("ab b", 5)
    chances = [chance for _, chance in found]
    assert len(found) == 5 and chances == sorted(chances, reverse=True)
    for word, chance in found[:2]:
        by_hand = exact.weights @ np.exp(logs_of(networks, [f"ab b {word}"])[:, -1])
        assert chance == pytest.approx(by_hand, rel=1e-3)
    usual = exact.weights @ np.exp([logs_of(networks, [f"ab b {w}"])[:, -1] for w in "ab"]).T
    assert chances[0] >= usual.max() * 0.999


def test_each_clients_own_weights_suit_it_better(exact):
    lines = tiny.clients()["c1"].X
    assert exact.ensemble_for("c1").perplexity(lines) <= exact.ensemble.perplexity(lines)


def test_a_run_folder_names_its_backbone_which_may_move(fedboost, tmp_path):
    tiny.write_pool(tmp_path, adapters=3, backbone=1)  # which no other folder has
    rows = [(name, line) for name, each in tiny.clients().items() for line in each.X]
    pd.DataFrame(rows, columns=["who", "said"]).to_csv("talk.csv", index=False)
    (tmp_path / "book.txt").write_text("\n".join(tiny.lines(7, 200)), encoding="utf-8")
    fedboost("pretrain book.txt --out grams")
    line = "run --data talk.csv --text said --client who --pool adapters --pool base --pool grams"
    output = fedboost(f"{line} --rounds 20 --keep 7")
    assert "bits a byte" in output and "Backbones took" in output
    stored = sum(file.stat().st_size for file in (tmp_path / "run").glob("[pm]*/*"))
    assert stored < (tmp_path / "base/model.safetensors").stat().st_size / 2
    had = fedboost(f"{line} --rounds 20 --backbones base --out had")
    assert fb.Run.load("had").summary["part_bytes"]["down"] < 2_000 and "Backbones" in had

    expected = fedboost("predict run talk.csv")
    shutil.move("base", "elsewhere")
    holder.release()
    assert "is no longer at" in fedboost("predict run talk.csv", fails=True)
    command = [sys.executable, "-m", "fedboost", "predict", "run", "talk.csv"]
    moved = subprocess.check_output([*command, "--backbones", "elsewhere"], text=True)
    assert moved == expected and "next_words" in moved


def test_a_resumed_run_counts_no_part_twice(pool, tmp_path):
    def run(rounds, **settings):
        strategy = FedBoost(pool, budget=2, clients_per_round=2)
        return simulate(strategy, tiny.clients(), rounds, evaluation_clients=0, **settings)

    whole = run(12)
    run(1, out=tmp_path)
    resumed = run(12, out=tmp_path, resume=True)
    assert resumed.weights == pytest.approx(whole.weights, abs=1e-5)
    assert resumed.summary["part_bytes"] == whole.summary["part_bytes"]


def test_a_deployment_has_the_parts_at_its_server_and_the_extra_in_its_image(
    fedboost, folder, tmp_path
):
    fedboost("deploy --sites a --sites b --text said --no-secure --pool", folder / "adapters")
    server = tmp_path / "deployment/server"
    copied = Pool.load(server / "pools/1/adapters")
    assert len(list(server.glob("pools/1/adapters/part-*"))) == len(copied.parts) == 2
    assert "peft" in (server / "image/pyproject.toml").read_text()


def test_a_hubs_name_is_downloaded_only_where_it_is_written(monkeypatch):
    def refuse(**request):
        raise OSError(f"no route to {request['repo_id']} at {request['revision']}")

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(FedBoostError, match="cannot be downloaded: no route to some/one at v2"):
        Pool.load("hf:some/one@v2")


@pytest.mark.parametrize("engine", ["ray", "flower", "sites"])
def test_every_engine_learns_the_same_weights_and_counts_the_same_parts(pool, engine):
    def run(engine):
        strategy = FedBoost(pool, budget=3, secure=False)  # masks would add bytes on engine sites
        return simulate(strategy, tiny.clients(2), 4, engine, workers=1)

    local, other = run("local"), run(engine)
    assert other.weights == pytest.approx(local.weights, abs=1e-4)
    assert other.summary["part_bytes"]["down"] == local.summary["part_bytes"]["down"]
    assert other.summary["test"]["ensemble"] == pytest.approx(
        local.summary["test"]["ensemble"], rel=1e-4
    )


def test_stored_networks_still_open():
    """The fixtures are never regenerated."""
    stored = Path(__file__).parents[1] / "fixtures/parts-1"
    expected = json.loads((stored / "expected.json").read_text())
    assert fb.load(stored / "words.fedboost").perplexity("ab b bab") == pytest.approx(
        expected["words"], rel=1e-4
    )
    assert fb.load(stored / "module.fedboost").predict_proba(np.ones((1, 2, 2)))[0, 0] == (
        pytest.approx(expected["module"], rel=1e-4)
    )
