import numpy as np
import pytest

from fedboost import FedBoost, FedBoostError, Pool, Run, load, simulate
from fedboost.config import Running
from fedboost.server.conduct import Orders, conduct
from fedboost.studies.central import optimum
from tests.support import SITES, Wire, linear_only, models, pool, pooled, rows, sites

NAMED = dict(zip(pool().names, models(), strict=True))


@pytest.mark.parametrize("store_kept", [True, False])
def test_sites_are_sent_only_what_they_lack(tmp_path, store_kept):
    def run(given, clients, stores, **orders):
        grid = Wire(clients, config=lambda name: {"store": str(tmp_path / stores / name)})
        orders = Orders(Running(), {}, **orders)
        return conduct(FedBoost(given, method="exact"), grid, orders), grid.predictors_sent()

    run(dict(list(NAMED.items())[:8]), sites(), "stores", out=tmp_path / "first")
    drifted = sites(count=60) | {"new": rows(77, 50)}
    stores = "stores" if store_kept else "empty"
    second, sent = run(
        dict(list(NAMED.items())[8:]), drifted, stores, start_from=tmp_path / "first"
    )
    assert sent == dict.fromkeys(SITES, 2 if store_kept else 10) | {"new": 10}
    central = pooled(drifted)
    assert central.objective(second.weights) == pytest.approx(optimum(central).loss, abs=1e-4)


def test_the_earlier_weights_are_the_starting_point(tmp_path):
    first = simulate(FedBoost(pool(), method="exact"), sites(), out=tmp_path)
    again = simulate(FedBoost(method="exact"), sites(), start_from=tmp_path)
    assert again.history["loss"][0] < first.history["loss"][2]
    assert again.summary["bytes_down"] < first.summary["bytes_down"] / 5
    sampled = simulate(FedBoost(), sites(), 1, start_from=tmp_path)
    assert sampled.weights == pytest.approx(first.weights, abs=0.02)


@pytest.mark.parametrize(("method", "refitted"), [("exact", {"bern/linear"}), ("adaptive", set())])
def test_a_new_site_contributes_and_a_changed_one_never_scores_its_old_rows(
    method, refitted, tmp_path
):
    first = simulate(FedBoost(method=method), sites(), 20, models=linear_only, out=tmp_path)
    grown = tuple(map(np.concatenate, zip(sites()["bern"], rows(8, 20), strict=True)))
    clients = sites() | {"bern": grown, "new": rows(77, 50)}
    second = simulate(FedBoost(method="exact"), clients, models=linear_only, start_from=tmp_path)
    fresh = {name for name, each in second.pool.items() if each not in first.pool.packed}
    assert fresh == {"new/linear"} | refitted
    assert not second.summary["faults"]


def test_contributed_models_cannot_come_back_under_another_split(tmp_path):
    first = simulate(FedBoost(), sites(), 1, models=linear_only, out=tmp_path)
    with pytest.raises(FedBoostError, match="seed must stay 0"):
        simulate(FedBoost(seed=1), sites(), 1, start_from=tmp_path)
    with pytest.raises(FedBoostError, match="'basel/linear' was fitted at client 'basel'"):
        simulate(FedBoost(first.pool), sites(), 1)
    assert len(simulate(FedBoost(first.pool), {"other": rows(3, 9)}, 1).weights) == 4


@pytest.mark.parametrize("keep", [2, "by size"])
def test_pruning_to_a_size_reports_its_cost_and_leaves_the_weights(keep, tmp_path):
    keep = f"{2 * max(pool().sizes)}B" if keep == "by size" else keep
    run = simulate(FedBoost(pool()), sites(), 30, test=sites(), keep=keep, out=tmp_path)
    saved, central = load(tmp_path), pooled(sites())
    kept = np.isin(run.pool.names, saved.pool.names)
    cost = central.objective(kept * run.weights / run.weights[kept].sum())
    assert run.summary["model"]["cost"] == pytest.approx(cost - central.objective(run.weights))
    assert len(saved.pool) == 2
    assert np.count_nonzero(Run.load(tmp_path).weights) == len(Pool.load(tmp_path / "pool")) == 10


@pytest.mark.parametrize("tolerance", [None, 0.01])
def test_pruning_keeps_within_its_tolerance(tolerance):
    run = simulate(FedBoost(pool(), method="exact"), sites(), prune_tolerance=tolerance)
    assert run.summary["model"]["cost"] <= (tolerance or 1e-4)
    assert len(run.ensemble.pool) <= np.count_nonzero(optimum(pooled(sites())).weights > 1e-9) + 1
