"""`loss=`: the built-in losses and a researcher's own, against SciPy's solvers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize
from scipy.special import huber
from sklearn.metrics import brier_score_loss, mean_pinball_loss

from fedboost import FedBoost, FedBoostError, Loss, register, simulate
from fedboost.core.loss_register import LOSSES, loss_named
from tests.support import Wire, pool, pooled, rows, sites, weights_on


@register
class Focal(Loss):
    name, tasks = "focal", ("classification",)

    def __init__(self, power=2.0):
        self.power = power

    def value(self, mixed, targets):
        return -((1 - mixed) ** self.power) * np.log(mixed)

    def slope(self, mixed, targets):
        return (1 - mixed) ** (self.power - 1) * (self.power * np.log(mixed) - (1 - mixed) / mixed)


FORMULAS = {
    "brier": ("classification", lambda f, y: np.mean((1 - f) ** 2)),
    "focal:1": ("classification", lambda f, y: np.mean((f - 1) * np.log(f))),
    "huber:0.3": ("regression", lambda f, y: np.mean(huber(0.3, f - y))),
    "pinball:0.9": ("regression", lambda f, y: mean_pinball_loss(y, f, alpha=0.9)),
}


def least(name):
    """The objective as a function of the weights, and its least value."""
    task, formula = FORMULAS[name]
    H, y = (central := pooled(sites(task), task)).scores, central.targets

    def objective(weights):
        return formula(weights @ H, y)

    if name.startswith("pinball"):
        costs = np.repeat([0, 0.9, 0.1], [10, len(y), len(y)]) / len(y)
        residuals = np.hstack([H.T, np.eye(len(y)), -np.eye(len(y))])
        total = np.arange(len(costs)) < 10
        return objective, linprog(costs, A_eq=[*residuals, total], b_eq=[*y, 1]).fun
    simplex = {"bounds": [(0, 1)] * 10, "constraints": {"type": "eq", "fun": lambda w: sum(w) - 1}}
    return objective, minimize(objective, np.full(10, 0.1), tol=1e-12, **simplex).fun


@pytest.mark.parametrize("name", FORMULAS)
@given(mixed=st.floats(0.05, 0.95), target=st.floats(-2, 2).filter(lambda y: not 0.04 < y < 0.96))
def test_a_slope_is_the_derivative_of_its_value(name, mixed, target):
    loss, f = loss_named(name), mixed + np.array([-1e-7, 0, 1e-7])
    low, middle, high = loss.value(f, target)
    assert middle == pytest.approx(FORMULAS[name][1](f[1:2], np.array([target])))
    assert loss.slope(f, target)[1] == pytest.approx((high - low) / 2e-7, abs=1e-5)


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize(
    ("settings", "most"), [({"method": "exact"}, 0.005), ({"cache": 10}, 0.03)]
)
def test_the_weights_minimise_it_and_only_a_smooth_convex_loss_is_certified(name, settings, most):
    task, (objective, best) = FORMULAS[name][0], least(name)
    run = simulate(FedBoost(pool(task), loss=name, **settings), sites(task), 120)
    assert objective(run.weights) - best < most * (objective(np.full(10, 0.1)) - best)
    proof = run.summary.get("certificate")
    assert bool(proof) == ("method" in settings and name in ("brier", "huber:0.3"))
    assert not proof or (proof["proven"] and proof["lower_bound"] <= best + 1e-9)


@pytest.mark.parametrize("secure", [False, True])
def test_every_test_figure_is_by_that_loss(secure, tmp_path):
    (X, y), strategy = rows(9, 200), FedBoost(pool(), method="exact", loss="brier", secure=secure)
    run = simulate(strategy, sites(), test={"bern": (X, y)}, out=tmp_path)
    expected = brier_score_loss(y, run.ensemble.predict_proba(X)[:, 1])
    assert run.summary["test"]["ensemble"]["loss"] == pytest.approx(expected)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Brier score" in page
    assert "log loss" not in page.lower()


def test_naming_the_usual_loss_changes_nothing():
    runs = [simulate(FedBoost(pool(), loss=name), sites(), 3) for name in (None, "log")]
    assert runs[0].weights.tolist() == runs[1].weights.tolist()


def test_a_real_site_uses_it_only_if_it_has_registered_it(monkeypatch):
    strategy = FedBoost(pool(), method="exact", loss="focal")
    assert weights_on(Wire(sites()), strategy, 5) == pytest.approx(
        simulate(strategy, sites(), 5).weights
    )

    def forget(name, message, reply):
        if message.metadata.group_id == "round 1":
            monkeypatch.delitem(LOSSES, "focal", raising=False)
        return reply

    with pytest.raises(FedBoostError, match=r"call fedboost\.register on its class"):
        weights_on(Wire(sites(), meddle=forget), strategy, 20)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"loss": "hinge"}, "should be one of log, squared, brier"),
        ({"loss": "huber"}, "is for regression, not classification"),
        ({"loss": "huber:-1"}, "must be above 0"),
        ({"loss": "pinball:90"}, "between 0 and 1"),
        ({"loss": "pinball:most"}, "loss pinball:most"),
        ({"loss": "brier", "joint": True}, "losses of their own"),
        ({"loss": "brier", "method": "em"}, "EM is for log loss"),
    ],
)
def test_a_loss_that_does_not_fit_is_refused(settings, words):
    with pytest.raises(FedBoostError, match=words):
        simulate(FedBoost(pool(), **settings), sites(), 1)


def test_brier_takes_two_labels_and_built_in_names_are_kept():
    with pytest.raises(FedBoostError, match="two labels, not 3"):
        simulate(FedBoost(loss="brier"), {"a": (rows(0, 30)[0], np.arange(30) % 3)}, 1)
    with pytest.raises(FedBoostError, match="needs a `name`"):
        register(type("Mine", (Focal,), {"name": "brier"}))
