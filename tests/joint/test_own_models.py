"""The trees and linear models that a site fits on its rows alone."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import fedboost
from fedboost.core.families import family_of
from fedboost.models.joint import FoldedRows, Model
from fedboost.models.joint.local_kernel import grow_trees
from fedboost.models.joint.own import models_alone
from tests.joint.tables import hashed, table


def grown(cells, y, leaves, categorical):
    """One tree by least squares, with no penalty and at least five rows in a leaf."""
    columns = len(cells)
    return grow_trees(
        cells,
        np.full(columns, 256),
        np.full(columns, categorical),
        np.arange(columns)[None],
        -y[None, :, None],
        np.ones((1, len(y), 1)),
        np.ones(1),
        leaves,
        np.array([0.0, 5.0, 0.0]),
        np.zeros((1, columns)),
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_tree_is_the_one_that_scikit_learn_grows_best_leaf_first(seed):
    rng = np.random.default_rng(seed)
    cells = rng.integers(1, 40, (4, 500), np.uint8)
    y = np.sin(cells[0] / 5) + (cells[1] > 20) * (cells[2] / 20) + rng.normal(size=500) / 3
    *_, leaves, sums = grown(cells, y, 9, categorical=False)
    found = (-sums[0] / sums[1])[0, leaves[0], 0]
    tree = DecisionTreeRegressor(max_leaf_nodes=9, min_samples_leaf=5).fit(cells.T, y)
    np.testing.assert_allclose(found, tree.predict(cells.T))


@pytest.mark.parametrize(
    ("categorical", "high"),
    [(True, [0, 3, 4, 7]), (False, [0, 1, 2]), (False, [0, 7]), (False, [0])],
)
def test_one_split_parts_any_categories_and_sends_gaps_to_either_side(categorical, high):
    cells = (np.arange(80, dtype=np.uint8) % 8)[None]
    y = np.isin(cells[0], high).astype(float)
    *_, leaves, _ = grown(cells, y, 2, categorical)
    assert len({*zip(y.tolist(), leaves[0].tolist(), strict=True)}) == len(set(leaves[0])) == 2


@pytest.mark.parametrize("labels", [0, 2, 4])
def test_each_model_beats_a_constant_on_new_rows_and_can_be_stored(labels):
    rows, new = table(labels, 600), table(labels, seed=1)
    family = family_of("classification" if labels else "regression", labels)
    models = models_alone(rows, family, seed=0)
    assert list(models) == ["linear", "straight", "trees"]
    for model in models.values():
        target = model.target
        margins = Model.from_bytes(model.to_bytes()).margins(new.X)
        found, constant = (
            family.losses(family.expected(each), target.truths(new.y)).mean()
            for each in (margins, np.tile(target.base, (len(new.y), 1)))
        )
        assert found < 0.95 * constant


def test_held_out_predictions_learn_nothing_from_noise():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(300, 20)), hashed(np.arange(300) // 2)]
    rows = FoldedRows.of(X, rng.normal(size=300), np.arange(300) % 5, np.arange(21) == 20)
    for model in models_alone(rows, family_of("regression"), seed=0).values():
        assert np.mean((model.predict(X, rows.folds) - rows.y) ** 2) > 0.97 * rows.y.var()


@pytest.mark.parametrize("scale", [1e-200, 1, 1e300])
def test_awkward_columns_give_finite_predictions(scale):
    values = np.random.default_rng(0).normal(size=50)
    X = np.c_[values * scale, np.full(50, np.nan), np.zeros(50), np.full(50, -1)]
    rows = FoldedRows.of(X, values * scale, np.arange(50) % 5, [False, False, False, True])
    models = models_alone(rows, family_of("regression"), seed=0)
    assert all(np.isfinite(model.predict(X)).all() for model in models.values())
    np.testing.assert_allclose(models["linear"].predict(X) / scale, values, atol=0.3)


def test_a_stored_model_that_a_site_fitted_alone_keeps_its_labels():
    stored = Path(__file__).parents[1] / "fixtures/own-1"
    model = fedboost.load(stored / "model.fedboost")
    expected = pd.read_csv(stored / "expected.csv")
    assert {"a/own/straight", "a/own/trees"} <= {*model.pool.names}
    assert list(model.classes_) == ["ill", "well"]
    np.testing.assert_allclose(model.predict_proba(expected[["dose"]])[:, 0], expected["ill"])
