"""Fitted models: on awkward tables, as bytes, and corrected by a site."""

from dataclasses import replace
from pathlib import Path

import numba
import numpy as np
import pytest

from fedboost.base.errors import FedBoostError
from fedboost.models.joint import Model, kernels
from fedboost.models.joint.model import load_scoring
from fedboost.models.joint.own import corrections, prior
from tests.joint.tables import fit, part, plain, table

FIXTURE = Path(__file__).parents[1] / "fixtures" / "joint-1" / "model.joint"


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-250, 0), (1e300, 0), (1, 1e12)])
def test_gaps_and_categories_are_learned_at_any_scale(scale, shift):
    rows, new = table(0, 800), table(0, seed=1)
    for each in rows, new:
        each.X[:, 0] = each.X[:, 0] * scale + shift
    for model in fit(replace(rows, y=rows.y * scale + shift), 0).result().values():
        errors = (model.predict(new.X) - shift) / scale - new.y
        assert np.mean(errors**2) < 0.1 * new.y.var()


def test_a_wild_value_in_a_column_spoils_nothing():
    rows, new = table(2), table(2, seed=1)
    rows.X[:3, 0] = 1e12, -np.finfo(float).max, np.inf
    for model in fit(rows, 2).result().values():
        assert np.mean(model.predict(new.X).argmax(axis=1) == new.y) > 0.85


@pytest.mark.parametrize("X", [np.empty((50, 0)), np.ones((50, 2)), np.full((50, 1), np.nan)])
def test_with_nothing_to_learn_from_the_models_give_the_mean(X):
    y = np.arange(50) < 10
    for model in fit(plain(X, y), 2).result().values():
        np.testing.assert_allclose(Model.from_bytes(model.to_bytes()).predict(X)[:, 1], 0.2, 0.05)
    for model in fit(plain(X, y * 10.0), 0).result().values():
        np.testing.assert_allclose(model.predict(X), 2, 0.01)


@pytest.mark.parametrize(("count", "value"), [(1, 7.0), (2, 0.0), (30, -1e300)])
def test_a_constant_target_is_predicted_from_any_number_of_rows(count, value):
    X = np.arange(count)[:, None]
    for model in fit(plain(X, np.full(count, value)), 0).result().values():
        np.testing.assert_allclose(model.predict(X), value, rtol=1e-5, atol=1e-300)


def test_a_rare_label_and_an_absent_one_stay_unlikely():
    rows = table(2)
    rows.y[0] = 2
    for model in fit(rows, 4).result().values():
        chances = model.predict(rows.X, rows.folds)
        np.testing.assert_allclose(chances.sum(axis=1), 1)
        assert chances.min() > 0 and chances[:, 2:].mean() < 0.01
        assert np.mean(chances.argmax(axis=1) == rows.y) > 0.85


def test_a_prediction_averages_the_five_folds_margins():
    rows = table(3)
    for model in fit(rows, 3).result().values():
        each = [model.margins(rows.X, np.full(len(rows.y), fold)) for fold in range(5)]
        np.testing.assert_allclose(model.margins(rows.X), np.mean(each, axis=0), atol=1e-12)
        assert model.predict(rows.X[:0]).shape == (0, 3)


def test_the_first_stored_format_still_predicts():
    """The file holds trees plus a ridge, fitted on `table(2)`."""
    model, new = Model.from_bytes(FIXTURE.read_bytes()), table(2, seed=1)
    assert np.mean(model.predict(new.X).argmax(axis=1) == new.y) > 0.85
    np.testing.assert_array_equal(
        Model.from_bytes(model.to_bytes()).predict(new.X), model.predict(new.X)
    )


def test_damaged_bytes_are_refused():
    data = FIXTURE.read_bytes()
    flipped = [data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :] for at in range(0, 900, 37)]
    for damaged in b"", data[:-1], data[:200], data + b"0", *flipped:
        with pytest.raises(FedBoostError, match="damaged"):
            Model.from_bytes(damaged)


@pytest.mark.parametrize(
    ("name", "value"),
    [("children", 0), ("children", 10**6), ("roots", -1), ("columns", 4), ("values", np.inf)],
)
def test_trees_that_loop_or_point_outside_are_refused(name, value):
    model = Model.from_bytes(FIXTURE.read_bytes())
    getattr(model.trees, name)[0] = value
    with pytest.raises(FedBoostError, match="damaged"):
        Model.from_bytes(model.to_bytes())


@pytest.mark.parametrize("took_part", [True, False])
def test_corrections_learn_what_is_particular_to_a_site(took_part):
    rows, new = table(0, 1000), table(0, seed=1)
    rows.y[:150] += 2 * (rows.X[:150, 0] > 0)
    truth, site = new.y + 2 * (new.X[:, 0] > 0), part(rows, slice(150))
    joint = fit(rows if took_part else part(rows, slice(150, None)), 0).result()
    for name in "trees", "linear":
        start = joint[name].margins(site.X, site.folds)
        found = corrections(joint[name], site, start, seed=0)
        assert list(found) == ["ridge", "trees"]
        assert np.mean((joint[name].predict(new.X) - truth) ** 2) > 1.2
        for correction in found.values():
            model = Model.from_bytes((joint[name] + correction).to_bytes())
            assert np.mean((model.predict(new.X) - truth) ** 2) < 0.7
            held_out = start + correction.margins(site.X, site.folds)
            np.testing.assert_allclose(model.margins(site.X, site.folds), held_out, atol=1e-5)


def test_a_site_may_have_one_label_or_hardly_any_rows():
    rows = table(3)
    trees, site = fit(rows, 3).result()["trees"], part(rows, rows.y == 1)
    ridge = corrections(trees, site, trees.margins(site.X, site.folds), seed=0)["ridge"]
    assert (trees + ridge).predict(site.X, site.folds)[:, 1].mean() > 0.95
    for count in 0, 1:
        assert not corrections(trees, part(rows, slice(count)), np.zeros((count, 3)), 0)


def test_the_prior_follows_the_shared_weights_and_leaves_nothing_out():
    names = ["trees", "trees+ridge", "trees+trees", "linear", "linear+ridge"]
    joint = np.array([0.95 * 0.2, 0.95 * 0.4, 0.95 * 0.4, 0.05 * 0.2, 0.05 * 0.8])
    shared = {"trees": 1, "linear": 0}
    np.testing.assert_allclose(prior(names, shared), joint)
    np.testing.assert_allclose(prior(["trees", "linear"], shared), [0.95, 0.05])


def test_scoring_can_be_loaded_before_any_row_is_scored(monkeypatch):
    calls, kernel = [], kernels.forest_margins
    monkeypatch.setattr(kernels, "forest_margins", lambda *all: calls.append(all) or kernel(*all))
    load_scoring()
    rows = table(0)
    Model.from_bytes(fit(rows, 0).result()["trees"].to_bytes()).predict(rows.X)
    assert len({tuple(map(numba.typeof, each)) for each in calls}) == 1 < len(calls)
