"""Differential privacy for whole clients, with a trusted server."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
import pytest
from flwr.app import ArrayRecord
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import fftconvolve
from scipy.stats import binom, norm
from sklearn.linear_model import LogisticRegression

from fedboost import AFLBoost, Categorical, ClientData, FedBoost, FedBoostError, Pool, Run, simulate
from fedboost.base.config import Learning
from fedboost.protocol.privacy import noise, sampled
from fedboost.protocol.queries.hidden import JudgeClipped, UnitVector
from fedboost.strategies.federation.central import CentralAggregator
from tests.models.test_written_words import Geometric
from tests.support import Wire, pool, rows, sites, table

HIDDEN = {"epsilon": 1, "unit": "client"}
COINS = Pool({side: Categorical({side: 1}) for side in "ht"})


class Tossers(Mapping):
    """Clients of ten tosses. Four in five are `many`, with nine heads, and the rest have two."""

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __iter__(self):
        return map(str, range(self.count))

    def __getitem__(self, name):
        domain, heads = ("many", 9) if int(name) % 5 else ("few", 2)
        tosses = ["h"] * heads + ["t"] * (10 - heads)
        return ClientData(name, None, tosses, domain, test=(None, tosses))


@pytest.fixture
def seeded(monkeypatch):
    """Cohorts and noise from a seed, in the place of the system's randomness."""
    rng, random = np.random.default_rng(0), Random(0)
    monkeypatch.setattr(sampled, "SystemRandom", lambda: random)
    monkeypatch.setattr(
        noise, "noised", lambda steps, deviation: np.rint(rng.normal(steps, deviation))
    )


@pytest.fixture
def little_noise(monkeypatch):
    """So that a small cohort shows what a large one would."""
    monkeypatch.setattr(
        "fedboost.strategies.federation.central.noise_within", lambda *_: noise.SENSITIVITY // 3
    )


def epsilon_by_convolution(multiplier, rate, sums, delta, grid=2e-3):
    """From the loss log(P/Q) of P = (1 − rate) N(0, σ²) + rate N(1, σ²) against Q = N(0, σ²)."""
    x = np.linspace(-9 * multiplier, 1 + 9 * multiplier, 400_001)
    without = norm.pdf(x, 0, multiplier)
    mixed = (1 - rate) * without + rate * norm.pdf(x, 1, multiplier)
    places = np.log(mixed / without) / grid
    lowest = int(np.floor(places.min()))
    below, share = np.divmod(places - lowest, 1)
    size = int(below.max()) + 2
    one = sum(
        np.bincount(below.astype(int) + up, mixed * part, size)
        for up, part in enumerate([1 - share, share])
    )
    every = np.ones(1)
    for _ in range(sums):
        every = fftconvolve(every, one / one.sum())
    losses = (np.arange(len(every)) + lowest * sums) * grid
    epsilons = np.linspace(0, 4, 2001)
    above = losses > 0
    deltas = [every[above] @ (-np.expm1(np.minimum(each - losses[above], 0))) for each in epsilons]
    return epsilons[np.argmax(np.array(deltas) <= delta)]


@pytest.mark.parametrize(("rate", "sums"), [(0.02, 20), (1.0, 4)])
def test_the_noise_is_the_least_that_a_second_accountant_allows(rate, sums):
    deviation = sampled.noise_within(1.0, 1e-5, rate, sums)
    assert 0.99 < sampled.epsilon_spent(deviation, rate, sums, 1e-5) <= 1
    second = epsilon_by_convolution(deviation / noise.SENSITIVITY, rate, sums, 1e-5)
    assert second == pytest.approx(1, abs=0.02)


def test_each_client_is_in_a_cohort_with_the_same_chance_by_itself(seeded):
    cohorts = [sampled.poisson_sample(20, 0.25) for _ in range(8000)]
    inside = np.array([np.bincount(each, minlength=20) for each in cohorts])
    low, high = binom.interval(1 - 1e-9, 8000, 0.25)
    assert inside.max() == 1 and low <= inside.sum(axis=0).min() <= inside.sum(axis=0).max() <= high
    assert inside.sum(axis=1).var() == pytest.approx(20 * 0.25 * 0.75, rel=0.12)


@given(st.lists(st.lists(st.floats(), min_size=4, max_size=4), min_size=1, max_size=5))
def test_no_reply_moves_a_sum_by_more_than_is_charged(replies):
    query = JudgeClipped(np.ones(3), np.ones(3), np.ones(1))

    def total(some):
        aggregator = CentralAggregator(Learning(**HIDDEN))
        aggregator.allowance = type("Allowance", (), {"noise": 0})
        aggregator._is_paid_for = True
        answers = {at: UnitVector(np.array(values)) for at, values in enumerate(some)}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(noise, "noised", lambda steps, deviation: steps)
            patch.setattr(noise, "in_rows", lambda steps: steps)
            return aggregator.total(None, {"": query}, answers)[0]

    assert np.linalg.norm(total(replies) - total(replies[1:])) <= noise.SENSITIVITY


@given(
    st.lists(st.tuples(st.floats(-1e300, 1e300), st.sampled_from("abz")), max_size=30),
    st.booleans(),
)
def test_no_rows_move_a_rounds_sum_by_more_than_is_charged(held, by_domain):
    def first_sum(own):
        X, _ = rows(0, len(own), "regression")
        odd = ClientData("odd", X, [value for value, _ in own], [domain for _, domain in own])
        other = ClientData("other", *rows(1, 9, "regression"), "a")
        seen = []
        kind, domains = (AFLBoost, ["a", "b"]) if by_domain else (FedBoost, [])
        with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
            patch.setattr(noise, "noised", lambda steps, deviation: seen.append(steps) or steps)
            strategy = kind(pool("regression"), 4, domains=domains, **HIDDEN)
            simulate(strategy, {"odd": odd, "other": other}, 1, evaluation_clients=0)
        return seen[0]

    assert np.linalg.norm(first_sum(held) - first_sum([])) <= noise.SENSITIVITY


def test_a_lazy_crowd_learns_the_mean_and_its_test_loss(tmp_path, seeded):
    strategy = FedBoost(COINS, clients_per_round=80, **HIDDEN)
    run = simulate(strategy, Tossers(20_000), 40, out=tmp_path)
    heads = run.named_weights["h"]
    assert heads == pytest.approx(0.8 * 0.9 + 0.2 * 0.2, abs=0.06)
    privacy = run.summary["privacy"]
    assert 0.98 < privacy["epsilon"] <= 1 and (privacy["sums"], privacy["rate"]) == (41, 0.004)
    loss = -0.76 * np.log(heads) - 0.24 * np.log(1 - heads)
    assert run.summary["test"]["ensemble"]["loss"] == pytest.approx(loss, abs=0.5)
    statement = " ".join((tmp_path / "privacy.txt").read_text().split())
    assert "Who is trusted The server." in statement and "differs from the sites' ε" in statement


def test_aflboost_serves_the_declared_domains_alike(little_noise, seeded):
    strategy = AFLBoost(COINS, clients_per_round=40, domains=["many", "few"], **HIDDEN)
    run = simulate(strategy, Tossers(400), 150)
    assert run.named_weights["h"] == pytest.approx(0.5, abs=0.06)  # where their losses are equal


def test_what_a_run_writes_depends_on_the_clients_only_through_noisy_sums(tmp_path, monkeypatch):
    """With those held fixed, other rows, failures and cohorts leave every file as it was."""
    monkeypatch.setattr(
        noise, "noised", lambda steps, _: 2**16 * 90 // np.arange(1, len(steps) + 1)
    )
    monkeypatch.setattr("secrets.token_hex", lambda count: "0" * count)
    others = {name: (X[:7, :2], y[:7]) for name, (X, y) in sites().items()} | {"zug": rows(9, 99)}
    written = []
    for at, clients in enumerate([sites(), others]):
        out = tmp_path / str(at) / "run"
        simulate(FedBoost(pool(), 3, 2, **HIDDEN), clients, 6, test=clients, out=out)
        files = {path.name: path.read_bytes() for path in out.glob("*") if path.is_file()}
        with np.load(out / "checkpoint.npz") as arrays:
            files["checkpoint.npz"] = {key: array.tobytes() for key, array in arrays.items()}
        written.append(files)
    assert written[0] == written[1] and b"zug" not in b"".join(map(str.encode, map(str, written)))


def test_a_resumed_run_draws_no_rounds_noise_twice(tmp_path, monkeypatch):
    noised, drawn = noise.noised, []

    def dying(steps, deviation):
        drawn.append(deviation)
        if len(drawn) in (3, 6):  # in round 3, and in the test
            raise KeyboardInterrupt
        return noised(steps, deviation)

    def run(rounds):
        strategy = FedBoost(pool(), **HIDDEN)
        return simulate(strategy, sites(), rounds, test=sites(), out=tmp_path, resume=True)

    monkeypatch.setattr(noise, "noised", dying)
    for rounds in (5, 50):
        with pytest.raises(KeyboardInterrupt):
            run(rounds)
    finished = run(50)
    assert run(99).weights.tolist() == finished.weights.tolist()
    assert len(drawn) == finished.summary["privacy"]["sums"] == 6 and len(set(drawn)) == 1
    assert finished.summary["rounds"] == 4 and finished.summary["privacy"]["epsilon"] <= 1


def test_a_finished_run_with_no_checkpoint_is_not_paid_for_again(tmp_path):
    first = simulate(FedBoost(COINS, **HIDDEN), Tossers(20), 2, out=tmp_path)
    (tmp_path / "checkpoint.npz").unlink()
    again = simulate(FedBoost(COINS, **HIDDEN), Tossers(20), 2, out=tmp_path, resume=True)
    assert again.weights.tolist() == first.weights.tolist()


def test_unsound_test_rows_take_no_other_client_out_of_the_test(monkeypatch):
    seen = []
    monkeypatch.setattr(noise, "noised", lambda steps, deviation: seen.append(steps) or steps)
    X, y = rows(0, 9)
    clients = [ClientData(str(at), X, y, test=(X, y)) for at in range(40)]
    clients[0] = ClientData("0", X, y, test=(X[:, :1], y))
    simulate(FedBoost(pool(), **HIDDEN), clients, 1)
    assert noise.in_rows(seen[-1])[0] * np.sqrt(3) == pytest.approx(39, abs=0.01)


def test_in_a_flower_app_a_client_tells_only_its_name_and_unit_vectors(caplog):
    lines = {name: (["to be or not", f"said {name}"], None) for name in "abc"}
    grid = Wire(lines)
    strategy = FedBoost([Geometric(0.2), Geometric(0.5)], **HIDDEN)
    with caplog.at_level("INFO", "flwr"):
        result = strategy.start(grid, ArrayRecord(), 3)
    told = {key for each in grid.log for key in each.reply.content["fedboost"]}
    assert told == {"name", "version", "values"}
    assert np.isfinite(strategy.ensemble(result.arrays).perplexity("or not"))
    assert "[ROUND 3/3]" in caplog.text


def test_the_command_takes_columns_and_labels_from_the_pool(fedboost):
    public = table(1).dropna()
    columns = (["age"], ["age", "dose"])
    Pool([LogisticRegression().fit(public[c], public["outcome"]) for c in columns]).save("pool")
    table().dropna().to_csv("table.csv", index=False)
    line = "run --data table.csv --target outcome --client site --pool pool --rounds 5"
    output = fedboost(f"{line} --epsilon 1 --unit client")
    assert "Whole clients are hidden" in output and "rows not counted" in output
    assert Run.load("run").summary["notes"] == []
    assert "replies" not in pd.read_csv("run/history.csv")
    assert fedboost("predict run table.csv").startswith("prediction,probability_ill")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"unit": "client"}, "protects nothing without epsilon"),
        (HIDDEN | {"secure": True}, "the server is trusted"),
        (HIDDEN | {"joint": True}, "the pool must be public"),
        (HIDDEN | {"method": "exact"}, "a method of its own"),
        (HIDDEN | {"models": None}, "give one with --pool"),
        (HIDDEN | {"domains": ["a"]}, "only AFLBoost needs"),
        ({"fraction_train": 0.1}, "Flower's strategies; here, clients_per_round"),
        ({"min_available_nodes": 2}, "sites names the clients"),
    ],
)
def test_settings_that_cannot_hold_are_refused(settings, cause):
    with pytest.raises(FedBoostError, match=cause):
        FedBoost(**{"models": COINS} | settings)


def test_a_stored_run_resumes_within_what_it_had_paid_for(tmp_path):
    """The fixture was stopped in round 3 of 5, and is never regenerated."""
    shutil.copytree(Path(__file__).parents[1] / "fixtures/hidden-1", tmp_path / "run")
    run = simulate(FedBoost(COINS, **HIDDEN), Tossers(20), 9, out=tmp_path / "run", resume=True)
    assert (run.summary["rounds"], run.summary["privacy"]["sums"]) == (4, 6)
