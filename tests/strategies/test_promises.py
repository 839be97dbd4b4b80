"""What would seem to work and would not is refused, or said."""

import sys

import numpy as np
import pandas as pd
import pytest
from flwr.app import Array, ArrayRecord
from flwr.client.mod import secagg_mod, secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import LocalDpMod, fixedclipping_mod, message_size_mod
from flwr.serverapp import strategy as flowers
from sklearn.dummy import DummyClassifier

from fedboost import FedBoost, FedBoostError, client_app, simulate
from fedboost.models import outputs
from tests.support import Wire, linear_only, pool, rows, sites, weights_on


def modded(mod):
    grid = Wire(sites())
    app = ClientApp(mods=[lambda *arguments: mod(*arguments)])
    grid.app = client_app(lambda context: grid.clients[context.node_config["who"]], app=app)
    return grid


@pytest.mark.parametrize(
    "mod", [secagg_mod, secaggplus_mod, fixedclipping_mod, LocalDpMod(1.0, 1.0, 1.0, 1e-5)]
)
def test_flowers_privacy_mods_are_refused_before_a_client_says_anything(mod):
    with pytest.raises(FedBoostError, match=r"every client failed.*(would not protect|[mM]od)"):
        weights_on(grid := modded(mod), FedBoost(pool()), 1)
    assert all(each.reply.has_error() for each in grid.log)


def test_other_mods_work():
    plain = weights_on(Wire(sites()), FedBoost(pool(), 4), 2)
    assert weights_on(modded(message_size_mod), FedBoost(pool(), 4), 2).tolist() == plain.tolist()


@pytest.mark.parametrize("side", ["Server", "Client"])
@pytest.mark.parametrize("clipping", ["Fixed", "Adaptive"])
def test_flowers_privacy_wrappers_are_refused_before_any_message(side, clipping):
    wrapper = getattr(flowers, f"DifferentialPrivacy{side}Side{clipping}Clipping")
    norm = {"clipping_norm": 1.0} if clipping == "Fixed" else {}
    strategy = wrapper(FedBoost(pool()), noise_multiplier=0.1, num_sampled_clients=4, **norm)
    with pytest.raises(FedBoostError, match=r"DifferentialPrivacy\w+ would not protect"):
        weights_on(grid := Wire(sites()), strategy, 1)
    assert not grid.log


@pytest.mark.parametrize("weights", [[1.1, -0.1], [0.6, 0.6], [np.nan, 1]])
def test_weights_off_the_simplex_make_no_ensemble(weights):
    weights_on(Wire(sites()), strategy := FedBoost(pool(count=2)), 1)
    with pytest.raises(FedBoostError, match="must sum to 1"):
        strategy.ensemble(ArrayRecord({"weights": Array(np.array(weights))}))


def test_a_subclass_whose_noise_would_not_be_saved_is_refused():
    class Noisy(FedBoost):
        def aggregate_train(self, server_round, replies):
            metrics = super().aggregate_train(server_round, replies)[1]
            return ArrayRecord({"weights": Array(np.eye(10)[0])}), metrics

    with pytest.raises(FedBoostError, match="Noisy changes the weights"):
        simulate(Noisy(pool()), sites(), 1)


def test_a_timeout_that_does_not_apply_is_said_not_to(caplog):
    simulate(FedBoost(pool()), sites(), 1)
    assert "timeout" not in caplog.text
    simulate(FedBoost(pool()), sites(), 1, timeout=1)
    assert "timeout does not apply to engine local" in caplog.text


@pytest.mark.parametrize("engine", ["ray", "flower"])
def test_an_engine_without_ray_gives_the_remedy(engine, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(FedBoostError, match=r"needs Ray.*use engine local"):
        simulate(FedBoost(pool()), sites(), 1, engine)


def test_rounding_decides_no_verdict():
    clients = {name: (X, np.full(len(y), 0.7)) for name, (X, y) in sites().items()}
    strategy = FedBoost(pool("regression", 3), method="exact", task="regression")
    summary = simulate(strategy, clients, 3, test=clients).summary
    assert {score["loss"] for score in summary["test"].values()} == {0}
    assert not {site["verdict"] for site in summary["sites"]} & {"gains", "loses"}


def test_control_characters_in_names_are_spelled_out(caplog):
    caplog.set_level("INFO")
    X, y = rows(0, 30)
    frame = pd.DataFrame(X).add_prefix("x").assign(**{"\x1b[31m": 1})
    simulate(FedBoost(), {"a": (frame, y)}, 1, models=linear_only)
    assert "each client: \\x1b[31m" in caplog.text
    with pytest.raises(FedBoostError) as caught:
        simulate(FedBoost(pool(), sites=["\x1b[2J"], wait=0.01), sites(), 1)
    assert "absent: \\x1b[2J" in str(caught.value)


def test_scoring_in_pieces_changes_no_figure(monkeypatch):
    X, y = np.zeros((90, 1)), np.arange(90) % 30

    def summary():
        given = [DummyClassifier().fit(X[:count], y[:count]) for count in (40, 75)]
        clients = {"a": (X[:50], y[:50]), "b": (X[50:], y[50:])}
        return simulate(FedBoost(given, method="exact"), clients, 4, test=clients).summary["test"]

    whole = summary()
    for module in (outputs, sys.modules["fedboost.protocol.site.scores"]):
        monkeypatch.setattr(module, "MOST_OUTPUTS", 7 * 30)
    assert summary() == whole
